"""What can be told of a spec from the tables' columns alone, before any row is read."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from eventsift.featurize.specs import Node, Spec, expanded
from eventsift.tables import ROWS, TIME

ASKED = "@asked"  # The rows to score. No log can have a name with this sign.
type Sort = Literal["number", "key", "bag", "text"]
type Input = tuple[Node, Sort]


@dataclass(frozen=True, eq=False)
class Shape:
    blanks: dict[str, pl.DataFrame]  # Each table's columns, by its name.
    sets: frozenset[str] = frozenset()
    grouped: bool = False  # Whether every group lies within one piece.

    def timed(self, table: str) -> bool:
        return TIME in self.blanks[table].columns

    def source(self, spec: Spec) -> str:
        """The table whose rows an aggregate reads."""
        return spec.source if spec.source in self.blanks else ROWS

    def in_the_past(self, spec: Spec, table: str) -> bool:
        return spec.in_the_past(self.timed(table) and self.timed(self.source(spec)))

    def by_fold(self, spec: Spec, table: str) -> bool:
        return spec.source == "labels" and not self.in_the_past(spec, table)

    def sort(self, node: Node, table: str) -> Sort:
        """What a node's values are. Texts count as keys."""
        node = expanded(node)
        if isinstance(node, str):
            keyed = self.blanks[table].schema.get(node) in (pl.String, pl.UInt64)
            return "bag" if node in self.sets else "key" if keyed else "number"
        if node.traits.keeps_type:
            return self.sort(node.of[0], self.source(node))
        gives = node.traits.gives
        return gives if gives in ("key", "bag") else "number"

    def is_text(self, node: Node, table: str) -> bool:
        node = expanded(node)
        spelled = isinstance(node, str) or node.parses_text
        return spelled and self.sort(node, table) == "key"

    def inputs(self, spec: Spec) -> list[Input]:
        """What an aggregate reads of each event: its `of`, then its `per`."""
        found: list[Input] = []
        for node, taken in spec.taken:
            own = self.sort(node, self.source(spec))
            sorts: dict[str, Sort] = {"any": own, "key": "key", "text": "text"}
            sorts["bag"] = "bag" if own == "bag" else "key"  # A single value is a bag of one.
            found.append((node, sorts.get(taken, "number")))
        return found + [(node, "key") for node in spec.per]
