"""A table as it was read, and how its columns and rows are named in messages."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eventsift.errors import InputError


@dataclass(frozen=True, eq=False)
class RawTable:
    frame: pl.DataFrame
    name: str
    parts: tuple[tuple[str, int], ...] = ()  # The files of a folder, and their numbers of rows.
    positions: Sequence[int] | None = None  # For a slice or a sample: its rows in the whole table.

    def slices(self, rows: int) -> Iterator[RawTable]:
        for first in range(0, self.frame.height, rows):
            positions = range(first, first + rows)
            yield replace(self, frame=self.frame.slice(first, rows), positions=positions)

    def sample(self, rows: int) -> RawTable:
        """About this many rows, chosen by their content, so that their order plays no part."""
        if self.frame.height <= rows:
            return self
        hashes = self.frame.hash_rows().to_numpy()
        # Equal rows are drawn together, so a table of few distinct rows might otherwise give none.
        limit = max(rows * 2**64 // self.frame.height, hashes.min())
        positions = np.flatnonzero(hashes <= limit)
        return replace(self, frame=self.frame[positions], positions=positions.tolist())

    def position(self, index: int) -> int:
        """The row's place in the whole table."""
        return index if self.positions is None else self.positions[index]

    def find(self, column: str, option: str) -> str:
        """The table's own spelling of `column`, which the user gave with `option`."""
        return find_column(column, self.frame.columns, self.name, option)

    def where(self, index: int) -> str:
        """The file and the row, counted from 1 below the header."""
        index = self.position(index)
        for name, height in self.parts:
            if index < height:
                return f"{name}, row {index + 1}"
            index -= height
        return f"{self.name}, row {index + 1}"

    def refuse(self, column: str, bad: pl.Series, complaint: str) -> None:
        """Stop at the first row where `bad` is true, if there is one."""
        if not bad.any():
            return
        index = bad.arg_true()[0]
        value = self.frame[column].slice(index, 1).cast(pl.String)[0]
        holds = f"holds {value[:80]!r}" if value and value.strip() else "is empty"
        raise InputError(f"{self.where(index)}: column {column!r} {holds}, {complaint}")


def match_column(column: str, names: Collection[str]) -> str | None:
    """The name that is `column` exactly, or the only one that is, case and punctuation aside."""
    if column in names:
        return column
    letters = _letters(column)
    alike = [name for name in names if _letters(name) == letters]
    return alike[0] if len(alike) == 1 else None


def find_column(column: str, names: Collection[str], table: str, option: str) -> str:
    found = match_column(column, names)
    if found is not None:
        return found
    by_likeness = difflib.get_close_matches(column, list(names), n=3)
    if by_likeness:
        hint = f"Did you mean {' or '.join(map(repr, by_likeness))}?"
    else:
        hint = f"Its columns are {listing(names)}."
    asked_by = f" ({option})" if option else ""
    raise InputError(f"{table} has no column {column!r}{asked_by}. {hint}")


def listing(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name
