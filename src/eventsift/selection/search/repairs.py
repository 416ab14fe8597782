"""What a repair of a drifting column does to a model's inputs."""

from eventsift.featurize.specs import (
    KINDS,
    Node,
    Spec,
    columns_of,
    make,
    walk,
)
from eventsift.selection.drift import Repair
from eventsift.selection.inputs import Inputs


def with_repair(inputs: Inputs, repair: Repair, required: dict[Node, str]) -> Inputs:
    """A repair changes what a row's own value says. History by that column stays."""
    raw = (repair.column, make("number", repair.column), make("spelling", repair.column))
    new = repair.replacement
    is_key = new is not None and KINDS[new.kind].gives == "key"

    def reads_it(node: Node) -> bool:
        own = all(KINDS[s.kind].form == "derive" for s in walk([node]) if isinstance(s, Spec))
        read = columns_of([node])  # A clock must not live on in a sum with another column.
        affected = repair.column in read if new is None else read == {repair.column}
        return own and affected and node not in required

    def swap(nodes: tuple[Node, ...], fits: bool) -> tuple[Node, ...]:
        swapped = (new if n in raw and fits else None if reads_it(n) else n for n in nodes)
        return tuple(dict.fromkeys(filter(None, swapped)))

    return Inputs(
        swap(inputs.features, not is_key), swap(inputs.ids, is_key), swap(inputs.native, is_key)
    )
