"""Reads a request as `Layout` reads a file.

Polars takes longer to start on a column than a live request may last. So cells that are already
in their plain spelling are taken as they are, and any other column goes to the layout's reader.
"""

import re
import unicodedata
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_numbers, digest_strings
from eventsift.featurize.engine.sweep import NEVER
from eventsift.serve.requests.cells import Cells, Texts
from eventsift.serve.requests.sides import LiveSides
from eventsift.tables import ROWS, TIME, Clock, Column, Layout, Target

_EPOCHS = range(631_152_000 * 10**9, 4_102_444_800 * 10**9)  # 1990 to 2100.
_LATEST = 2**62

# Each looks at a whole column, joined by zero bytes and with one at either end.
_ODD_TEXT = re.compile(r"\0(?:\s|(?:True|TRUE|False|FALSE)\0)|\s\0|\.0+\0")
_ODD_CODE = re.compile(
    r"[^\w\0.:%+-]|\.0+\0|\0(?i:n/?a[nt]?|null|none|nil|-|true|false)\0", re.ASCII
)
_GROUPED = re.compile(r"\d[,'\u2019\s]\d|\.\d{3}\.\d{3}")
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
_NOT_WHOLE = re.compile(r"[^0-9\0]")
_NOT_A_NUMBER = re.compile(r"[^0-9.eE+\-\0]")
_TICKS = re.compile(r"(?:\0[0-9]{1,19}(?:\.[0-9]{1,9})?)+\0")
_ISO = re.compile(r"(?:\0(?:19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?)+\0", re.ASCII)


class TypedColumns:
    """Columns by name: lists of text, floats (NaN is empty), or times (NEVER is empty)."""

    def __init__(self, size: int, columns: dict[str, Any]) -> None:
        self.size, self.columns = size, columns

    @cached_property
    def text_digests(self) -> dict[str, np.ndarray]:
        texts = {name: held for name, held in self.columns.items() if type(held) is list}
        digests = digest_strings(list(chain.from_iterable(texts.values())))
        return dict(zip(texts, digests.reshape(len(texts), self.size), strict=True))

    def digests(self, name: str) -> np.ndarray:
        text = self.text_digests.get(name)
        return digest_numbers(self.columns[name]) if text is None else text

    def series(self, name: str) -> pl.Series:
        held = self.columns[name]
        if type(held) is list:
            return pl.Series(name, held, pl.String)
        series = pl.Series(name, held, nan_to_null=True)
        blank = held.dtype == np.int64 and (held == NEVER).any()
        return series.replace(NEVER, None) if blank else series


class Reader:
    def __init__(self, layout: Layout, target: Target, sides: LiveSides) -> None:
        self._target, self._sides = target, sides
        self.own = layout.own_inputs(target)
        self.time = layout.time_of(target)
        needed, known = layout.needed_in(target), {column.name for column in self.own}
        self._joins = []
        for join in layout.joins:
            brings = [name for name in sides[join.name].brings if name in needed - known]
            if join.left.get(target) in known and brings and not join.many:
                self._joins.append((join, brings))
                known.update(brings)
        keys = (layout.group, layout.item) if layout.group else (layout.entity,)
        self.required = [name for name in (self.time, *keys[: 2 * (target == ROWS)]) if name]
        names = {name: name for name in layout.outputs(target) if name in known}
        if log := layout.logs.get(target):
            names[log.key] = names.pop(log.key_in_file)
        self.outputs = names | ({TIME: self.time} if self.time else {})

    def read(self, cells: Cells) -> TypedColumns:
        columns = {column.name: read_column(column, cells) for column in self.own}
        self._require(columns, cells)
        for join, brings in self._joins:
            left, times = join.left[self._target], columns.get(self.time or "")
            found = self._sides[join.name].find(columns[left], times, brings)
            if blank := _first_blank(found, self.required):
                name, row = blank
                raise InputError(
                    f"{cells.where(row)}: the side table {join.name!r} gives no {name!r} for "
                    f"{left!r} {columns[left][row]!r}, and every row needs one. Send it to "
                    f"/tables/{join.name} first."
                )
            columns |= found
        return TypedColumns(cells.size, {name: columns[own] for name, own in self.outputs.items()})

    def _require(self, columns: dict[str, Any], cells: Cells) -> None:
        if blank := _first_blank(columns, self.required):
            raise InputError(
                f"{cells.where(blank[1])}: the field {blank[0]!r} is empty, or is a time outside "
                "the years 1678 to 2261, but every row needs one."
            )


def _first_blank(columns: dict[str, Any], names: list[str]) -> tuple[str, int] | None:
    for name in names:
        held = columns.get(name)
        if type(held) is list:
            if None in held:
                return name, held.index(None)
        elif held is not None and held.min() == NEVER:
            return name, int(held.argmin())
    return None


def read_column(column: Column, cells: Cells) -> Any:
    source = cells.find(column.name)
    if (plain := _plain(column, cells.columns[source])) is not None:
        return plain
    try:
        series = column.read(cells.raw(source), source)
    except pl.exceptions.PolarsError, OverflowError:
        raise InputError(f"The field {source!r} cannot be read as a {column.role}.") from None
    if series.dtype == pl.String:
        return series.to_list()
    return (series.fill_null(NEVER) if column.role == "time" else series).to_numpy(writable=True)


def _plain(column: Column, texts: Texts) -> Any:
    known = list(filter(None, texts))
    joined = "\0".join(["", *known, ""])
    if joined.count("\0") != len(known) + 1 or not unicodedata.is_normalized("NFC", joined):
        return None
    try:
        if column.role == "time":
            whole = len(known) == len(texts)
            return _plain_times(column.clock or Clock(), known, joined) if whole else None
        if column.role == "number":
            if _NOT_A_NUMBER.search(joined):
                return None
            numbers = np.array([float(text) if text else np.nan for text in texts])
            return None if np.isinf(numbers).any() else numbers
    except ValueError:
        return None
    if _NOT_WHOLE.search(joined):
        odd = _ODD_CODE if column.numeric else _ODD_TEXT
        if column.numeric and _GROUPED.search(joined):
            return None  # What such a number means depends on the rest of its column.
        if odd.search(joined):
            return _respelled(
                column, texts, {text for text in set(known) if odd.search(f"\0{text}\0")}
            )
    return known if len(known) == len(texts) else [text or None for text in texts]


def _respelled(column: Column, texts: Texts, odd: set[str]) -> Texts | None:
    spellings: dict[str | None, str | None] = {"": None}
    spellings |= {text: whole[1] for text in odd if (whole := _WHOLE_FLOAT.fullmatch(text))}
    others = odd.difference(spellings)
    if len(others) > 20 or any(len(text) > 200 for text in others):
        return None
    spellings |= {text: _read_alone(column, text) for text in others}
    return list(map(spellings.get, texts, texts, strict=False))


@lru_cache(maxsize=20_000)
def _read_alone(column: Column, text: str) -> str | None:
    return column.read(Cells(1, {column.name: [text]}).raw(column.name), column.name)[0]


def _plain_times(clock: Clock, texts: list[str], joined: str) -> np.ndarray | None:
    if clock.format:
        return None
    if clock.dated and _ISO.fullmatch(joined):
        return np.array([text.rstrip("Z") for text in texts], "datetime64[ns]").view(np.int64)
    if not _TICKS.fullmatch(joined):
        return None
    if "." in joined:
        parts = (text.partition(".") for text in texts)
        times = [int(whole + rest.ljust(9, "0")) * clock.tick // 10**9 for whole, _, rest in parts]
    else:
        times = [int(text) * clock.tick for text in texts]
    least, most = min(times), max(times)
    usual = least in _EPOCHS and most in _EPOCHS if clock.dated else most < _LATEST
    return np.array(times, np.int64) if usual else None
