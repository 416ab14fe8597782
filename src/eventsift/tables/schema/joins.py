"""One side table: how it is read, and how its columns reach the rows and the logs."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.progress import warn
from eventsift.tables.cells.clock import Clock, require_times
from eventsift.tables.cells.columns import TIME, WEIGHT, Column
from eventsift.tables.cells.durations import LONGEST
from eventsift.tables.cells.values import as_number, as_text
from eventsift.tables.raw import RawTable

type Target = str  # The rows, or a log, by its name.

KEY = "@key"

_MIN_MATCH_RATIO = 0.25  # Of the share of keys that matched at fit.
_MIN_KEYS = 20  # With fewer matches expected, a handful of new keys would look like a fault.


@dataclass(frozen=True)
class Join:
    name: str
    left: dict[Target, str]  # The key, in each table that this join goes to.
    right: str
    columns: dict[str, Column]  # By their names in the side table.
    at: str | None = None  # The side table's time, in a dated join.
    many: bool = False  # Many rows per key, so that each column is a set.
    weight: str | None = None
    matched: dict[Target, float] = field(default_factory=dict)  # Share of keys found at fit.

    @property
    def brings(self) -> list[str]:
        return [column.name for column in self.columns.values()]

    def read(self, raw: RawTable, clock: Clock | None, only: Collection[str]) -> pl.DataFrame:
        """The side table, typed, with those of its columns that are named in `only`."""

        def find(column: str) -> str:
            return raw.find(column, f"the side table {self.name!r} had it at fit")

        typed = [as_text(raw.frame[find(self.right)]).alias(KEY)]
        if self.at and clock:
            typed.append(clock.read(raw, find(self.at)).alias(TIME))
            require_times(raw, find(self.at), typed[-1])
        if self.weight:
            typed.append(as_number(raw, find(self.weight)).fill_null(1.0).alias(WEIGHT))
        typed += [c.read(raw, find(source)) for source, c in self.columns.items() if c.name in only]
        if keyless := typed[0].null_count():
            warn(f"{raw.name}: {keyless:,} row(s) have no {self.right!r} and can match nothing.")
        table = pl.DataFrame(typed).drop_nulls(KEY)
        if not table[KEY].is_duplicated().any():
            return table
        if self.at:  # Sorting by every column settles ties in time, whatever the file's order.
            return table.sort(pl.all()).unique([KEY, TIME], keep="last", maintain_order=True)
        table = table.unique(maintain_order=True)
        repeated = table[KEY].filter(table[KEY].is_duplicated())
        if len(repeated) and not self.many:
            raise InputError(
                f"{raw.name}: column {self.right!r} holds {repeated[0]!r} in rows that differ, "
                f"but the side table {self.name!r} has one row per key. Keep one of them."
            )
        return table

    def attach(
        self, frame: pl.DataFrame, target: Target, side: pl.DataFrame, time: str | None
    ) -> pl.DataFrame:
        """Add the side table's columns. The rows, and their order, stay as they are."""
        keys = frame.select(pl.col(self.left[target]).alias(KEY))
        if not self.at:
            found = keys.join(side, on=KEY, how="left", maintain_order="left")
        else:
            side = side.sort(TIME)
            moments = frame[time] if time else pl.lit(LONGEST, pl.Int64)
            found = (
                keys.with_columns(moments.alias(TIME))
                .with_row_index("@row")
                .sort(TIME)
                .join_asof(side, on=TIME, by=KEY, allow_exact_matches=False, check_sortedness=False)
                .sort("@row")
            )
        return frame.hstack([found[name] for name in self.brings if name in found.columns])

    def check_matches(
        self, keys: pl.Series, target: Target, side: pl.DataFrame, table: str
    ) -> None:
        if not (share := self.matched.get(target, 0)):
            return
        found, total = count_matches(keys.drop_nulls().unique(), side)
        if share * total >= _MIN_KEYS and found < _MIN_MATCH_RATIO * share * total:
            raise InputError(
                f"{table}: only {found:,} of {total:,} values of {self.left[target]!r} are in the "
                f"side table {self.name!r}, against {share:.0%} at fit. Add its new rows with "
                f"--join {self.name}=FILE (for --test, --test-join)."
            )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        columns = {source: Column.from_json(column) for source, column in data["columns"].items()}
        return replace(cls(**data), columns=columns)


def count_matches(keys: pl.Series, side: pl.DataFrame) -> tuple[int, int]:
    """How many of the keys the side table has, and how many there are."""
    return int(keys.is_in(side[KEY].implode()).sum()), len(keys)
