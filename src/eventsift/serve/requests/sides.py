"""Side tables that are read and updated a key at a time, whatever their size."""

from bisect import bisect_left, insort
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_strings, digest_text, encode, pick
from eventsift.featurize.engine.evaluator import SetColumn
from eventsift.featurize.engine.sweep import FOREVER, NEVER, Timeline
from eventsift.pipeline.history import set_columns
from eventsift.serve.requests.cells import Cells, Texts
from eventsift.tables import TIME, Layout, Sides, listing
from eventsift.tables.schema.joins import KEY, Join

_WHEN = itemgetter(TIME)


class UnknownTable(InputError):
    pass


class LiveSide:
    """The model's table, under the rows that have been sent since."""

    def __init__(self, join: Join, layout: Layout, table: pl.DataFrame) -> None:
        self.join, self._clock = join, layout.clock
        self._table = table.drop(set(join.brings) - layout.needed(), strict=False).rechunk()
        self.brings = [name for name in join.brings if name in self._table.columns]
        self.sent: dict[str, list[dict[str, Any]]] = {}
        self._columns = self._table.to_dict()
        self._kinds = dict(self._table.schema)
        self._keys = encode(digest_text(table[KEY]))
        if join.at:
            by_time = Timeline.of(table[TIME].to_numpy(writable=True))
            self._rows, self._times, self._starts = by_time.by_key(self._keys.rows, len(self._keys))

    @property
    def fields(self) -> list[str]:
        join = self.join
        own = [source for source, column in join.columns.items() if column.name in self.brings]
        return list(dict.fromkeys(filter(None, [join.right, join.at, join.weight, *own])))

    def read(self, cells: Cells) -> list[dict[str, Any]]:
        raw = cells.raw(*dict.fromkeys(map(cells.find, self.fields)))
        key = cells.find(self.join.right)
        blank = pl.Series([not (text and text.strip()) for text in cells.columns[key]])
        raw.refuse(key, blank, "but every row of a side table needs its key.")
        try:
            return self.join.read(raw, self._clock, only=self.brings).to_dicts()
        except pl.exceptions.PolarsError, OverflowError:
            raise InputError(f"One of {listing(self.fields)} cannot be read.") from None

    def update(self, rows: list[dict[str, Any]]) -> None:
        """As with `--join`: rows replace those with the same key, and time if they have one."""
        if not self.join.at:
            self.sent |= {row[KEY]: [] for row in rows}
        for row in rows:
            held = self.sent.setdefault(row[KEY], [])
            if self.join.at:
                insort(held, row, key=_WHEN)  # After any of the same time, so it is the one found.
            else:
                held.append(row)

    def find(self, keys: Texts, times: np.ndarray | None, names: list[str]) -> dict[str, Any]:
        codes = self._keys.find(digest_strings(keys))
        places = pick(self._keys.first, codes, -1)
        newer = {at: self.sent[key][-1] for at, key in enumerate(keys) if key in self.sent}
        if self.join.at:
            for at, now in enumerate([FOREVER] * len(keys) if times is None else times.tolist()):
                places[at], then = self._latest(codes[at], now)
                if newer.pop(at, None):
                    sent = self.sent[keys[at] or ""]
                    earlier = bisect_left(sent, now, key=_WHEN)
                    if earlier and sent[earlier - 1][TIME] >= then:
                        newer[at] = sent[earlier - 1]
        wanted = places.tolist()
        found = {}
        for name in names:
            values = self._gather(name, wanted)
            for at, row in newer.items():
                values[at] = row[name]
            found[name] = _as_held(values, self._kinds[name])
        return found

    def _gather(self, name: str, places: list[int]) -> list[Any]:
        column, used = self._columns[name], list({*places} - {-1})
        values = [column[at] for at in used] if len(used) < 30 else column.gather(used).to_list()
        return list(map(dict(zip(used, values, strict=True)).get, places))

    def _latest(self, code: int, now: int) -> tuple[int, int]:
        if code >= 0:
            start, stop = self._starts[code : code + 2]
            if (at := start + self._times[start:stop].searchsorted(now) - 1) >= start:
                return self._rows[at], self._times[at]
        return -1, NEVER

    def whole(self) -> pl.DataFrame:
        """A table of sets, as it now stands."""
        sent = pl.DataFrame([row for rows in self.sent.values() for row in rows], self._kinds)
        return pl.concat([self._table.join(sent, on=KEY, how="anti"), sent])


def _as_held(values: list[Any], kind: pl.DataType) -> Any:
    if kind == pl.String:
        return values
    if kind == pl.Int64:
        return np.array([NEVER if value is None else value for value in values], np.int64)
    return np.array(values, np.float64)


class LiveSides:
    def __init__(self, layout: Layout, sides: Sides) -> None:
        self._layout = layout
        self.tables = {j.name: LiveSide(j, layout, sides.tables[j.name]) for j in layout.joins}

    def __getitem__(self, name: str) -> LiveSide:
        if name not in self.tables:
            known = f"It has {listing(self.tables)}." if self.tables else "It has none."
            raise UnknownTable(f"The model has no side table named {name[:80]!a}. {known}")
        return self.tables[name]

    def update(self, name: str, rows: list[dict[str, Any]]) -> None:
        self[name].update(rows)
        if self[name].join.many:
            vars(self).pop("sets", None)

    @cached_property
    def sets(self) -> dict[str, SetColumn]:
        many = {name: side.whole() for name, side in self.tables.items() if side.join.many}
        return set_columns(self._layout, Sides(self._layout, many))
