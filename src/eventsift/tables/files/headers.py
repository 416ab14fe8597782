"""Find the header of a CSV file or a sheet, below any titles, and name the columns from it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from eventsift.errors import InputError
from eventsift.progress import say

MAX_COLUMNS = 10_000
HEAD_ROWS = 200
# Our own columns, and the names that Polars would take for patterns.
_RESERVED = re.compile(r"@(time|label|weight|key|row|unit|held|place)|\*|\^.*\$")

Record = Sequence[str | None]


def filled(record: Record) -> int:
    return sum(bool(cell and cell.strip()) for cell in record)


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells. Lines with one cell are titles, and are ignored."""
    widths = Counter(len(record) for record in records if filled(record) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def find_header(records: Sequence[Record], name: str) -> int:
    """The position of the first record that spans the table. Titles fill only its left edge."""
    if not any(map(filled, records)):
        raise InputError(f"{name} is empty. Give a table with a header and at least one row.")
    width = usual_width(records)
    fullest = max((filled(record) for record in records if len(record) == width), default=1)

    def spans(record: Record) -> bool:
        if len(record) == width:
            return 2 * filled(record) > fullest or filled(record[-1:]) == 1
        return 2 * filled(record) > fullest and not str(record[0]).startswith("#")

    spanning = [at for at, record in enumerate(records) if spans(record)]
    position = _below_titles(records, spanning) if spanning else 0
    check_width(len(records[position]), name)
    if titles := sum(filled(record) > 0 for record in records[:position]):
        say(f"{name}: skipped {titles} line(s) of text above the header.")
    return position


def _below_titles(records: Sequence[Record], spanning: list[int]) -> int:
    """A comment, or a line above a blank one, may be as wide as the table by chance.

    It is passed over if a line of names follows, and then one with numbers.
    """
    for at, below in pairwise(spanning):
        record = records[at]
        if not str(record[0]).startswith("#") and filled(records[at + 1]):
            names = filled(record) >= filled(records[spanning[0]]) and not _has_number(record)
            return at if names and _has_number(records[below]) else spanning[0]
    return spanning[0]


def _has_number(record: Record) -> bool:
    return any(re.match(r"\s*[-+]?\.?\d", cell or "") for cell in record)


def name_columns(body: pl.DataFrame, header: Record, name: str) -> pl.DataFrame:
    """Give the text below a header its names, without the rows and margins that hold nothing."""
    columns = []
    for position, column in enumerate(body):
        title = (header[position] or "").strip() if position < len(header) else ""
        if title or not _blank(column).all():
            columns.append(column.alias(title or f"Unnamed: {position}"))
    check_distinct([column.name for column in columns], name)

    blank = pl.repeat(True, body.height, eager=True)
    for column in columns:
        blank &= _blank(column)
        if not blank.any():
            return pl.DataFrame(columns)
    return pl.DataFrame(columns).filter(~blank)


def is_saved_index(column: str) -> bool:
    """True for the names under which pandas and R save their row numbers."""
    return bool(re.fullmatch(r"|Unnamed: 0(\.\d+)?|__index_level_0__", column))


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Leave some out."
        )


def check_distinct(columns: Sequence[str], name: str) -> None:
    for column, count in Counter(columns).items():
        if _RESERVED.fullmatch(column):
            raise InputError(f"{name} has a column named {column!r}, which is reserved. Rename it.")
        if count > 1:
            raise InputError(
                f"{name} has {count} columns named {column!r}. Give each its own name in the "
                "header, or add a header if there is none."
            )


def _blank(column: pl.Series) -> pl.Series:
    return (column.str.strip_chars() == "").fill_null(True)
