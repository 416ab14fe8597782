"""Cuts a graph of specs into levels of stages. A level is one shuffle out and one back.

Derives and lookups need only their row, and run wherever it lies. An aggregate runs where its
key's events meet, once every aggregate beneath it has become a column.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.featurize.staged.values import UNIT_LABELS, Sort, is_text_of
from eventsift.tables import TIME

ROWS, EVENTS, ASKED = "rows", "events", "asked"
# Inputs that a lookup reads only while it learns.
_LEARNED_FROM = {"viewed": 0, "linked_mean": 1, "sharers_mean": 1}

Input = tuple[Node, Sort]


@dataclass(frozen=True, eq=False)
class Shape:
    """What planning knows of the data."""

    blanks: dict[str, pl.DataFrame]  # Each table's columns.
    sets: frozenset[str] = frozenset()
    grouped: bool = False  # Whether every group lies within one piece.

    def timed(self, table: str) -> bool:
        return TIME in self.blanks[table].columns

    def source(self, spec: Spec) -> str:
        return EVENTS if spec.source == "log" and EVENTS in self.blanks else ROWS

    def in_the_past(self, spec: Spec, table: str) -> bool:
        return self.timed(table) and self.timed(self.source(spec)) and not spec.whole

    def by_fold(self, spec: Spec, table: str) -> bool:
        return spec.source == "labels" and not self.in_the_past(spec, table)

    def sort(self, node: Node, table: str) -> Sort:
        if isinstance(node, str):
            keyed = self.blanks[table].schema.get(node) in (pl.String, pl.UInt64)
            return "bag" if node in self.sets else "key" if keyed else "number"
        if node.expansion:
            return self.sort(node.expansion, table)
        if node.kind == "last":
            return self.sort(node.of[0], self.source(node))
        gives = KINDS[node.kind].gives
        return gives if gives in ("key", "bag") else "number"

    def inputs(self, spec: Spec) -> list[Input]:
        """What an aggregate reads of each event: its `of`, then its `per`."""
        found: list[Input] = []
        for node, taken in spec.taken:
            own = self.sort(node, self.source(spec))
            if taken == "bag":  # A single value is a bag of one, and travels as its digest.
                found.append((node, "bag" if own == "bag" else "key"))
            else:
                found.append(
                    (node, own if taken == "any" else "key" if taken == "key" else "number")
                )
        return found + [(node, "key") for node in spec.per]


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
        form = KINDS[spec.kind].form
        if spec.source == "group" or spec.kind == "rank_within":
            if not shape.grouped:
                raise InputError(
                    f"{spec.name} compares candidates. At this size, that needs --group and --item."
                )
            return deepest(spec.inputs, on)
        if form == "derive":
            return deepest(spec.inputs, on)
        if form == "lookup":
            read = [*spec.of[: _LEARNED_FROM.get(spec.kind)], *spec.by * (spec.kind == "viewed")]
            by_fold = KINDS[spec.kind].reads_labels and (spec.whole or not shape.timed(ROWS))
            return deepest([*read, *[UNIT_LABELS] * by_fold], on)
        source, key = shape.source(spec), spec.on or spec.by
        asking = [*spec.by, *[UNIT_LABELS] * shape.by_fold(spec, on)]
        level = max(deepest(asking, on), deepest([*key, *spec.of, *spec.per], source))
        name = source, key, spec.source == "labels" and not is_text_of(spec)
        stage = stages.setdefault((level, *name), Stage(*name))
        stage.asks.setdefault((on, spec.by), []).append(spec)
        return level + 1

    levels = deepest(nodes, table)
    return [[s for name, s in stages.items() if name[0] == level] for level in range(levels)]


def tables_read(nodes: Iterable[Node], shape: Shape) -> set[str]:
    return {stage.source for level in plan(nodes, ASKED, shape) for stage in level}
