"""Cuts a graph of specs into levels of stages. A level is one shuffle out and one back.

Derives and lookups need only their row, and run wherever it lies. An aggregate runs where its
key's events meet, once every aggregate beneath it has become a column.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from eventsift.errors import InputError
from eventsift.featurize.shape import ASKED, Shape
from eventsift.featurize.specs import Node, Spec
from eventsift.featurize.staged.values import UNIT_LABELS
from eventsift.tables import ROWS


@dataclass(eq=False)
class Stage:
    """Aggregates with one source and one key. The source's events are sent once for all."""

    source: str
    key: tuple[Node, ...]
    labels: bool
    asks: dict[tuple[str, tuple[Node, ...]], list[Spec]] = field(default_factory=dict)

    @property
    def tables(self) -> set[str]:
        return {self.source, *(table for table, _ in self.asks)}


def plan(nodes: Iterable[Node], table: str, shape: Shape) -> list[list[Stage]]:
    """The stages that these nodes need on this table, level by level."""
    depths: dict[tuple[Node, str], int] = {}
    stages: dict[tuple[int, str, tuple[Node, ...], bool], Stage] = {}

    def depth(node: Node, on: str) -> int:
        if (node, on) not in depths:
            depths[node, on] = 0 if isinstance(node, str) else place(node, on)
        return depths[node, on]

    def deepest(inputs: Iterable[Node], on: str) -> int:
        return max((depth(node, on) for node in inputs), default=0)

    def place(spec: Spec, on: str) -> int:
        if spec.expansion:
            return depth(spec.expansion, on)
        traits = spec.traits
        if spec.source == "group" or traits.in_group:
            if not shape.grouped:
                raise InputError(
                    f"{spec.name} compares candidates. At this size, that needs --group and --item."
                )
            return deepest(spec.inputs, on)
        if traits.form == "derive":
            return deepest(spec.inputs, on)
        if traits.form == "lookup":
            by_fold = traits.reads_labels and not spec.in_the_past(shape.timed(ROWS))
            return deepest([*spec.scoring_inputs, *[UNIT_LABELS] * by_fold], on)
        source, key = shape.source(spec), spec.key
        asking = [*spec.by, *[UNIT_LABELS] * shape.by_fold(spec, on)]
        level = max(deepest(asking, on), deepest([*key, *spec.of, *spec.per], source))
        name = source, key, spec.source == "labels"
        stage = stages.setdefault((level, *name), Stage(*name))
        stage.asks.setdefault((on, spec.by), []).append(spec)
        return level + 1

    levels = deepest(nodes, table)
    return [[s for name, s in stages.items() if name[0] == level] for level in range(levels)]


def tables_read(nodes: Iterable[Node], shape: Shape) -> set[str]:
    return {stage.source for level in plan(nodes, ASKED, shape) for stage in level}
