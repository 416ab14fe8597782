"""A request's rows as columns of text, which is also how the journal holds them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.tables import RawTable, as_text, match_column, read_table
from eventsift.tables.files.headers import check_distinct
from eventsift.tables.files.json_lines import DEEPEST_NESTING
from eventsift.tables.files.reading import LONGEST_CELL

type Texts = list[str | None]
type Row = Mapping[str, Any]
type Rows = Iterable[Row] | Any  # Or anything that `predict` reads.

MAX_FIELDS = 2000
NAME = "the request"
_TEXT = {str, type(None)}


@dataclass(eq=False)
class Cells:
    size: int
    columns: dict[str, Texts]
    given: dict[str, Any] = field(default_factory=dict)  # Columns before they became text.
    lacking: dict[str, int] = field(default_factory=dict)  # The first row without each field.
    absent: set[str] | None = None  # If set, fields that are absent go here, and read as empty.

    @classmethod
    def of(cls, rows: Rows) -> Cells:
        if isinstance(rows, Mapping):
            rows = [rows]
        if not isinstance(rows, list | tuple):
            table = read_table(rows, name=NAME).frame
            spelled = (as_text(c) if c.dtype.is_float() else c.cast(pl.String) for c in table)
            texts = {column.name: column.to_list() for column in spelled}
            return cls(table.height, texts, table.to_dict(as_series=False))
        given, lacking = _by_column(rows)
        if any(kind is dict for values in given.values() for kind in {*map(type, values)}):
            given, lacking = _by_column([dict(_flattened(row, "", 0)) for row in rows])
        check_distinct(list(map(str, given)), NAME)
        return cls(len(rows), {n: _texts(n, v) for n, v in given.items()}, given, lacking)

    @classmethod
    def stacked(cls, parts: list[Cells]) -> Cells:
        """One under another. A field keeps its first spelling, as in a folder of files."""
        columns: dict[str, Texts] = {}
        size = 0
        for part in parts:
            unfilled = [name for name in columns if name not in part.columns]
            for name, texts in part.columns.items():
                if name not in columns and (earlier := match_column(name, unfilled)):
                    unfilled.remove(name := earlier)
                elif name not in columns:
                    columns[name] = [None] * size
                columns[name] += texts
            for name in unfilled:
                columns[name] += [None] * part.size
            size += part.size
        return cls(size, columns)

    def find(self, name: str) -> str:
        """The request's own spelling of a field that every row must have."""
        found = match_column(name, self.columns)
        if found is None and self.absent is not None:
            self.absent.add(name)
            found, self.columns[name] = name, [None] * self.size
        if found is None or found in self.lacking:
            raise InputError(
                f"{self.where(self.lacking.get(found or '', 0))}: the field {name!r} is missing. "
                "Send it, as null if it is not known."
            )
        return found

    def where(self, row: int) -> str:
        return f"{NAME}, row {row + 1}"

    def raw(self, *names: str) -> RawTable:
        columns = [pl.Series(name, self.columns[name], pl.String) for name in names]
        return RawTable(pl.DataFrame(columns), NAME)


def _by_column(rows: list[Any] | tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, int]]:
    for place, row in enumerate(rows):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise InputError(f"{NAME}, row {place + 1} of 'rows' is not an object of fields.")
    if rows and len({*map(len, rows)}) == 1 and 1 < len(rows[0]) <= MAX_FIELDS:
        try:
            columns = zip(*map(itemgetter(*rows[0]), rows), strict=True)
            return dict(zip(rows[0], columns, strict=True)), {}
        except KeyError:
            pass
    names = dict.fromkeys(name for row in rows for name in row)
    if len(names) > MAX_FIELDS:
        raise InputError(f"{NAME} has {len(names):,} fields. The limit is {MAX_FIELDS:,}.")
    lacking = {n: next((at for at, row in enumerate(rows) if n not in row), -1) for n in names}
    given = {name: [row.get(name) for row in rows] for name in names}
    return given, {name: row for name, row in lacking.items() if row >= 0}


def _flattened(row: Row, prefix: str, depth: int) -> Iterable[tuple[str, Any]]:
    """Records become `outer.inner` fields, as in a JSON Lines file."""
    if depth > DEEPEST_NESTING:
        raise InputError(f"{NAME}: the field {prefix[:80]!r} is nested too deep. Flatten it.")
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.", depth + 1)
        else:
            yield f"{prefix}{name}", value


def _texts(name: str, values: Any) -> Texts:
    kinds = {*map(type, values)}
    texts: Texts
    if kinds <= _TEXT:
        texts = list(values)
    elif kinds == {int}:
        texts = list(map(str, values))
    elif kinds <= {int, float}:
        texts = [str(value) if value == value else None for value in values]
    else:
        texts = [_text(name, value) for value in values]
    joined = f"{name}{''.join(filter(None, texts))}"
    if not joined.isascii() or len(joined) > LONGEST_CELL:
        for row, text in enumerate(texts):
            try:
                size = len(f"{name}{text}".encode())
            except UnicodeEncodeError:
                raise InputError(f"{NAME}, row {row + 1}: {name!a} is not valid text.") from None
            if size > LONGEST_CELL:
                raise InputError(
                    f"{NAME}, row {row + 1}: the field {name[:80]!r} is over the limit of "
                    f"{LONGEST_CELL:,} bytes. Shorten or remove it."
                )
    return texts


def _text(name: str, value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        if any(isinstance(one, list | tuple | dict) for one in value):
            raise InputError(f"{NAME}: the list in {name!a} holds more than plain values.")
        return " ".join(filter(None, (_text(name, one) for one in value)))
    text = str(value)
    return None if text in ("nan", "NaT", "<NA>") else text
