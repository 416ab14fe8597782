"""CSV and its relatives, read as text.

Arrow reads the rows: unlike Polars it notices a row that is too short, and unlike DuckDB it
accepts mixed line ends and lines of spaces.
"""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from itertools import islice, pairwise
from typing import IO, Any

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.files.headers import HEAD_ROWS, filled, find_header, name_columns, usual_width

Opener = Callable[[], IO[bytes]]

_MAX_TITLE_LINES = 10
_BLOCK_BYTES = 16 << 20  # Also the longest row that Arrow is sure to read.


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]
    header_line: int  # Counted from 1. Titles may stand above it.
    width: int  # Of the rows, which may end in empty cells that the header lacks.
    padded: bool  # Whether spaces stand around quoted values.
    has_rows: bool


def sniff(start: str, name: str) -> Dialect:
    """How a file is written, judged by its first lines."""
    head = "".join(islice(io.StringIO(start.removeprefix("\ufeff"), newline=None), HEAD_ROWS))
    separator = _find_separator(head)
    tight = _tightened(head, separator)
    reader = csv.reader(io.StringIO(tight), delimiter=separator)
    try:
        numbered = [(record, reader.line_num) for record in reader]
    except csv.Error as error:
        raise _broken(name, reader.line_num, error) from error
    records = [record for record, _ in numbered]
    position = find_header(records, name)
    header, header_line = numbered[position]
    while not filled(header[-1:]):
        header.pop()
    body = [record for record in records[position + 1 :] if filled(record)]
    width = max(len(header), usual_width(body), min(map(len, body), default=0))
    has_rows = bool(body) or head.count("\n") >= HEAD_ROWS
    return Dialect(separator, header, header_line, width, tight != head, has_rows)


def read_delimited(opener: Opener, name: str, encoding: str) -> pl.DataFrame:
    dialect = sniff(_lines(opener, encoding, HEAD_ROWS), name)
    separator, header, header_line, width, padded, has_rows = astuple(dialect)
    if not has_rows:
        return name_columns(pl.DataFrame(schema=_schema(len(header))), header, name)
    if padded:
        whole = _tightened(_lines(opener, encoding, None), separator).encode()
        opener, encoding = partial(io.BytesIO, whole), "utf-8"

    def check_lines() -> None:
        with io.TextIOWrapper(opener(), encoding) as text:
            _check_lines(text, separator, header_line, len(header), width, name)

    try:
        with opener() as stream:
            frame = _read_rows(stream, encoding, separator, header_line, width)
    except ValueError:
        check_lines()
        raise
    # Arrow lets a quote that is never closed swallow the rest of the file.
    swallowed = frame[:, -1].tail(1).str.contains("[\r\n]").any()
    if swallowed or any(column.count() for column in frame.get_columns()[len(header) :]):
        check_lines()
    return name_columns(frame, header, name)


def _lines(opener: Opener, encoding: str, count: int | None) -> str:
    with io.TextIOWrapper(opener(), encoding) as text:
        return "".join(islice(text, count)).removeprefix("\ufeff")


def _tightened(text: str, separator: str) -> str:
    """Without spaces around quoted values. Arrow would take the quotes for part of the value."""
    edge = f"[^{re.escape(separator)}\\n]"
    return re.sub(rf'(?<!{edge}) *+("(?:[^"]++|"")*+") *+(?!{edge})', r"\1", text)


def _find_separator(head: str) -> str:
    """The separator that most often gives neighbouring lines the same number of cells.

    DuckDB's sniffer prefers whichever gives the most cells. Where decimal commas outnumber the
    semicolons, it splits at the commas and skips the header.
    """

    def agreement(separator: str) -> tuple[int, int]:
        widths = []
        with suppress(csv.Error):  # Under the wrong separator, a wide line is one huge cell.
            for row in filter(None, csv.reader(io.StringIO(head), delimiter=separator)):
                widths.append(len(row))
        pairs = sum(above == below > 1 for above, below in pairwise(widths))
        # In a file of one column, a stray bar or semicolon is part of a value.
        is_stray = not widths or (widths[0] == 1 and 2 * pairs < widths.count(1) - _MAX_TITLE_LINES)
        return (0, 0) if is_stray else (pairs, widths[0] - 1)

    best = max("\t;|,", key=agreement)
    return best if any(agreement(best)) else ","


def _schema(width: int) -> dict[str, type[pl.String]]:
    return {str(position): pl.String for position in range(width)}


def _read_rows(
    stream: IO[bytes], encoding: str, separator: str, skip: int, width: int
) -> pl.DataFrame:
    import pyarrow
    from pyarrow import csv as arrow_csv

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    names = list(_schema(width))
    table = arrow_csv.read_csv(
        stream,
        arrow_csv.ReadOptions(
            column_names=names, skip_rows=skip, encoding=encoding, block_size=_BLOCK_BYTES
        ),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pyarrow.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return pl.DataFrame(table)


def _check_lines(
    text: IO[str], separator: str, header_line: int, named: int, width: int, name: str
) -> None:
    """Name the first broken line. This is slow, so it runs only when something looks wrong."""
    reader = csv.reader(islice(text, header_line, None), delimiter=separator, strict=True)
    line = header_line + 1
    try:
        for record in reader:
            if filled(record) and (len(record) != width or filled(record[named:])):
                expected = named if filled(record[named:]) else width
                raise InputError(
                    f"{name}, line {line}: found {len(record)} values where {expected} were "
                    f"expected: {separator.join(record)[:80]!r}. Put quotes around a value that "
                    f"holds {separator!r}, or export the file again if it was cut off."
                )
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise _broken(name, line, error) from error


def _broken(name: str, line: int, error: csv.Error) -> InputError:
    return InputError(
        f"{name}, line {line}: a quote is not closed, or a value is too long ({error}). "
        "Mend the line, or export the file again if it was cut off."
    )
