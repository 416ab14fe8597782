"""Which features cannot be had once the data outgrow the driver, and a recipe without them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from eventsift.errors import InputError
from eventsift.featurize.kinds.collaborative import FACTORS
from eventsift.featurize.specs import Node, formula
from eventsift.selection.recipe import Member, Recipe

_MOST_FACTOR_CELLS = 250_000_000  # A gigabyte, which every Python worker then holds.
_OF_EVERYONE = {
    "linked_mean": "its table needs every entity's value on the driver",
    "propagated": "its table needs every entity's links on the driver",
    "sharers_mean": "its table needs every entity's links on the driver",
    "item_pair": "its table holds all that each user viewed, which is as large as the log",
    "viewed": "its table holds all that each user viewed, which is as large as the log",
}


def out_of_reach(features: Iterable[Node], users: int, snapshots: int) -> dict[Node, str]:
    """The features that cannot be had at full size, each with the reason."""

    def reason(node: Node) -> str | None:
        if isinstance(node, str):
            return None
        if node.expansion:
            return reason(node.expansion)
        if node.kind == "als_pair":  # It needs to know who viewed, and not what.
            cells = users * max(snapshots, 1) * int(node.arg or FACTORS)
            too_large = f"the factors of {users:,} users would not fit in memory"
            return too_large if cells > _MOST_FACTOR_CELLS else None
        return _OF_EVERYONE.get(node.kind) or next(filter(None, map(reason, node.inputs)), None)

    return {node: why for node in features if (why := reason(node))}


def without_features(recipe: Recipe, lost: Collection[Node]) -> Recipe:
    """Members name features by their place, so those places move up with them."""
    before = recipe.inputs.features
    features = tuple(node for node in before if node not in lost)
    places = {before.index(node): place for place, node in enumerate(features)}

    def moved(member: Member) -> Member:
        params = member.params
        if member.learner in recipe.baselines:
            if (node := recipe.baselines[member.learner]) in lost:
                raise InputError(
                    f"--models {member.learner} needs {formula(node)}, which cannot be had at "
                    "this size. Choose another learner."
                )
            params = params | {"column": places[params["column"]]}
        blind_to = [places[place] for place in member.blind_to if place in places]
        return replace(member, params=params, blind_to=blind_to)

    return replace(
        recipe,
        inputs=replace(recipe.inputs, features=features),
        members=tuple(map(moved, recipe.members)),
        baselines={name: node for name, node in recipe.baselines.items() if node not in lost},
    )
