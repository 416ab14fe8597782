"""The rows of the side tables, which a model carries with it."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.columns import TIME, WEIGHT
from eventsift.tables.files.formats import stem
from eventsift.tables.files.reading import Source, read_table
from eventsift.tables.raw import listing
from eventsift.tables.schema.joins import KEY, Join
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.options import split_name

_MIN_INDEXED_ROWS = 50_000  # A shorter side table is joined whole.


@dataclass(frozen=True, eq=False)
class Sides:
    layout: Layout
    tables: dict[str, pl.DataFrame]  # By the name of the join, in the layout's order.
    _indexes: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)

    def rows_for(self, name: str, keys: pl.Series) -> pl.DataFrame:
        """A table with at least the rows of these keys, so that a join need not hash all of it."""
        table = self.tables[name]
        if table.height < max(4 * len(keys), _MIN_INDEXED_ROWS):
            return table
        if name not in self._indexes:
            hashes = table[KEY].hash()
            order = hashes.arg_sort()
            self._indexes[name] = hashes.gather(order).to_numpy(), order.to_numpy()
        (known, places), asked = self._indexes[name], np.unique(keys.hash().to_numpy())
        first, last = (np.searchsorted(known, asked, side) for side in ("left", "right"))
        found = pl.int_ranges(pl.Series(first), pl.Series(last), eager=True).explode().drop_nulls()
        return table[np.sort(places[found.to_numpy()])]

    def sets(self, column: str) -> pl.DataFrame:
        """The members of a set-valued column: key, value and weight, sorted by key and value."""
        table = next(table for table in self.tables.values() if column in table.columns)
        weight = table[WEIGHT] if WEIGHT in table.columns else pl.lit(1.0)
        members = table.select(key=table[KEY], value=table[column], weight=weight)
        strongest = members.drop_nulls("value").group_by("key", "value").max()
        return strongest.sort("key", "value")

    def unchecked(self) -> Sides:
        """Without the check that keys match as well as at fit, which a slice may well fail."""
        joins = tuple(replace(join, matched={}) for join in self.layout.joins)
        return replace(self, layout=replace(self.layout, joins=joins))

    def refreshed(self, layout: Layout, updates: Iterable[str | tuple[str, Source]]) -> Sides:
        """Add rows to side tables. They replace those with the same key (and time, if dated)."""
        tables, indexes = dict(self.tables), dict(self._indexes)
        for update in updates:
            name, source = split_name(update) if isinstance(update, str) else update
            join = _named(layout.joins, name, source)
            indexes.pop(join.name, None)
            held = tables[join.name]
            held = held.drop(set(join.brings) - layout.needed(), strict=False)
            raw = read_table(source, name=f"the table {join.name!r}", encoding=layout.encoding)
            fresh = join.read(raw, layout.clock, only=held.columns)
            same = [KEY, TIME] if join.at else [KEY]
            kept = held.join(fresh, on=same, how="anti", maintain_order="left")
            tables[join.name] = pl.concat([kept, fresh], how="diagonal")
        return Sides(layout, tables, indexes)

    def save(self, folder: str | os.PathLike[str], keep: Collection[str]) -> None:
        """Store the columns in `keep`, and those that keys, times and later joins come from."""
        needed = self.layout.needed(keep)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for position, join in enumerate(self.layout.joins):
            table = self.tables[join.name].drop(set(join.brings) - needed, strict=False)
            used = any(name in table.columns for name in join.brings)
            (table if used else table.clear()).write_parquet(_file(folder, position))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], layout: Layout) -> Sides:
        tables = {}
        for position, join in enumerate(layout.joins):
            file = _file(folder, position)
            damaged = InputError(f"{file} is missing or damaged. Copy or fit the model again.")
            if file.is_symlink() or not file.is_file():
                raise damaged
            try:
                tables[join.name] = pl.read_parquet(file, glob=False)
            except (OSError, pl.exceptions.PolarsError) as error:
                raise damaged from error
            if tables[join.name].schema.get(KEY) != pl.String:
                raise damaged
        return cls(layout, tables)


def _file(folder: str | os.PathLike[str], position: int) -> Path:
    # Named by position, so that no stored text ever becomes part of a path.
    return Path(folder, f"side-{position}.parquet").absolute()


def _named(joins: tuple[Join, ...], name: str | None, source: Source) -> Join:
    if name is None and len(joins) == 1:
        return joins[0]
    name = name or stem(Path(str(source)))
    by_name = {join.name: join for join in joins}
    if name not in by_name:
        known = f"Write NAME=FILE with one of {listing(by_name)}" if joins else "Leave it out"
        raise InputError(f"--join: the model has no side table named {name!r}. {known}.")
    return by_name[name]
