"""Any source of rows, as one flat table."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.values import as_text
from eventsift.tables.files.formats import is_table, read_file
from eventsift.tables.files.headers import check_distinct, check_width, is_saved_index
from eventsift.tables.files.json_lines import DEEPEST_NESTING
from eventsift.tables.raw import RawTable, find_column, listing, match_column

# A path, glob or folder; a Polars, pandas or Arrow table; or a list of these, which is stacked.
# Naming pandas and Arrow here would import them.
type Source = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | Any

LONGEST_CELL = 131_072


def read_table(
    source: Source,
    *,
    name: str = "the table",
    encoding: str = "utf-8",
    columns: Iterable[str] | None = None,
    optional: Collection[str] = (),
) -> RawTable:
    """Read every row, in order. Text files come as String columns, exactly as typed.

    Stacked tables must have the same columns, except for the `optional` ones.
    """
    if isinstance(source, RawTable):
        return source
    wanted, sources = None if columns is None else list(columns), sources_in(source)
    if not sources:
        raise InputError(f"The list given for {name} is empty. Name at least one table.")
    check_encoding(encoding)
    tables, names, seen = [], [], set()
    for place, one in enumerate(sources, start=1):
        if not isinstance(one, str | os.PathLike):
            names.append(name if len(sources) == 1 else f"part {place} of {name}")
            tables.append(_tidy(_as_polars(one, names[-1]), names[-1], wanted))
            continue
        names.append(str(one))
        for file in _files(one):
            if file.resolve() not in seen:  # Named twice, its events would count twice.
                seen.add(file.resolve())
                tables.append(_tidy(read_file(file, encoding, wanted), str(file), wanted))
    return tables[0] if len(tables) == 1 else stack_tables(tables, listing(names, 3), optional)


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError, UnicodeError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Try utf-8, cp1252 or utf-16."
        ) from None


def sources_in(source: Source) -> list[Source]:
    """A list of tables, of which a single table is the only entry."""
    return list(source) if isinstance(source, list | tuple) else [source]


def _files(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [
            file
            for file in path.rglob("*")
            if is_table(file) and not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        problem = "holds no CSV, TSV, Parquet, JSON Lines or xlsx file"
    else:
        files = [Path(file) for file in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        problem = "is not a regular file" if path.exists() else "does not exist"
    if files := sorted(filter(Path.is_file, files)):
        return files
    raise InputError(f"{source} {problem}. Check the path.")


def _as_polars(source: Any, name: str) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect(engine="in-memory")  # The streaming engine may reorder rows.
    if hasattr(source, "select_dtypes"):
        return _from_pandas(source, name)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    raise InputError(
        f"Cannot read {name} from a {type(source).__name__}. "
        "Give a path, or a Polars, pandas or Arrow table."
    )


def _from_pandas(frame: Any, name: str) -> pl.DataFrame:
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    check_distinct([str(column) for column in frame.columns], name)
    # Arrow refuses a column of objects that mixes numbers and text.
    objects = {column: "string" for column, kind in frame.dtypes.items() if kind == "object"}
    return pl.from_pandas(frame.astype(objects))


def _tidy(frame: pl.DataFrame, name: str, wanted: list[str] | None) -> RawTable:
    check_distinct(frame.columns, name)
    columns = [flat for column in frame for flat in _flatten(column, name, depth=0)]
    check_width(len(columns), name)
    check_distinct([column.name for column in columns], name)
    table = RawTable(pl.DataFrame(columns), name)
    if wanted is not None:
        found = dict.fromkeys(table.find(column, "") for column in wanted)
        table = RawTable(pl.DataFrame([table.frame[column] for column in found]), name)
    for column in table.frame:
        if column.dtype == pl.String:
            table.refuse(
                column.name,
                column.str.len_bytes() > LONGEST_CELL,
                f"which is over the limit of {LONGEST_CELL:,} bytes. Shorten or remove it.",
            )
    return table


def _flatten(column: pl.Series, name: str, depth: int) -> Iterator[pl.Series]:
    """Records become `outer.inner` columns, lists become words, and the rest plain values."""
    if depth > DEEPEST_NESTING:
        raise InputError(
            f"{name}: column {column.name!r} is nested over {DEEPEST_NESTING} deep. Flatten it."
        )
    kind = column.dtype
    if isinstance(kind, pl.Struct):
        for field in column.struct.unnest():
            yield from _flatten(field.alias(f"{column.name}.{field.name}"), name, depth + 1)
    elif isinstance(kind, pl.List | pl.Array) and not kind.inner.is_nested():
        yield column.cast(pl.List(pl.String)).list.join(" ")
    elif kind.is_nested() or kind == pl.Object:
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        yield pl.Series(column.name, cells, pl.String)
    elif kind == pl.Binary:
        yield column.bin.encode("hex")
    elif kind == pl.Duration:
        yield column.dt.total_seconds(fractional=True)
    elif kind in (pl.Categorical, pl.Enum, pl.Null, pl.Time):
        yield column.cast(pl.String)
    else:
        yield column


def stack_tables(tables: list[RawTable], name: str, optional: Collection[str]) -> RawTable:
    for column in optional:
        tables = _all_with(tables, column)
    first = tables[0]
    names = [column for column in first.frame.columns if not is_saved_index(column)]
    for table in tables:
        for column in table.frame.columns:
            if not is_saved_index(column):
                find_column(column, names, first.name, f"{table.name} has it")
    stacked = []
    for column in names:
        pieces = [table.frame[table.find(column, f"{first.name} has it")] for table in tables]
        if len({piece.dtype for piece in pieces}) > 1:
            pieces = [as_text(piece) for piece in pieces]
        stacked.append(pl.concat([piece.alias(column) for piece in pieces]))
    parts = tuple((table.name, table.frame.height) for table in tables)
    return RawTable(pl.DataFrame(stacked), name, parts)


def _all_with(tables: list[RawTable], column: str) -> list[RawTable]:
    """If some of the tables have the column, the others get an empty one."""
    found = [match_column(column, table.frame.columns) for table in tables]
    if not any(found):
        return tables
    empty = pl.lit(None, pl.String).alias(column)
    return [
        table if has else RawTable(table.frame.with_columns(empty), table.name)
        for table, has in zip(tables, found, strict=True)
    ]
