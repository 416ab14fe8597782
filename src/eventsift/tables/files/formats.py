"""Read one file, in the format and compression that its name says."""

import bz2
import csv
import gzip
import lzma
import zipfile
import zlib
from compression import zstd
from pathlib import Path
from typing import IO, Any

import polars as pl

from eventsift.errors import InputError
from eventsift.memory import check_room
from eventsift.tables.files.delimited import read_delimited
from eventsift.tables.files.headers import HEAD_ROWS, find_header, name_columns
from eventsift.tables.files.json_lines import read_json_lines
from eventsift.tables.files.spreadsheets import unescape_formulas
from eventsift.tables.raw import find_column, listing

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_TABLES = (".csv", ".tsv", ".psv", *PARQUET, *JSON_LINES[:2], *SHEETS)
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    csv.Error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
    pl.exceptions.PolarsError,
)


def is_table(path: Path) -> bool:
    """Whether a file found in a folder is meant as data, unlike a README or `_SUCCESS`."""
    return format_of(path) in _TABLES or path.suffix.lower() in _OPENERS


def stem(path: Path) -> str:
    """`ads` for `data/ads.csv.gz`."""
    return _unpacked(path).stem


def read_file(path: Path, encoding: str, columns: list[str] | None) -> pl.DataFrame:
    """The file's rows. Formats that can skip columns read only `columns`."""
    name, suffix = str(path), format_of(path)
    try:
        if suffix in PARQUET:
            return _read_parquet(path, columns)
        check_room(path.stat().st_size, f"Reading {name}")
        if suffix in SHEETS:
            return _read_sheet(path)
        if suffix in JSON_LINES:
            return read_json_lines(_open(path), name, encoding)
        return unescape_formulas(read_delimited(lambda: _open(path), name, encoding))
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text. Save it as UTF-8, or name its encoding with "
            "--encoding (such as cp1252 or utf-16)."
        ) from error
    except _DAMAGE as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0][:200].rstrip(".")
    return InputError(
        f"{path} cannot be read: {reason}. Check that the file is whole and that its suffix "
        "says what it holds: CSV, TSV, Parquet, JSON Lines or xlsx."
    )


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [item for item in archive.namelist() if not item.endswith("/")]
        files = [item for item in files if not Path(item).name.startswith(".")]
        if len(files) != 1:
            raise InputError(
                f"{path} holds {len(files)} files ({listing(files)}), and a zip must hold one "
                "table. Unpack it and name the file or the folder."
            )
        try:
            return archive.open(files[0])
        except RuntimeError as error:  # It has a password, or a rare kind of compression.
            raise InputError(f"{path} cannot be unpacked here. Unpack it first.") from error


_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip,
}


def _open(path: Path) -> IO[bytes]:
    opener = _OPENERS.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")


def decompressed(path: Path, stream: IO[bytes]) -> IO[bytes]:
    """The content of a file that is open already."""
    opener = _OPENERS.get(path.suffix.lower())
    return opener(stream) if opener else stream


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def format_of(path: Path) -> str:
    return _unpacked(path).suffix.lower()


def _read_parquet(path: Path, columns: list[str] | None) -> pl.DataFrame:
    scan = pl.scan_parquet(path.absolute(), glob=False)
    names = scan.collect_schema().names()
    cells = scan.select(pl.len()).collect().item() * len(columns or names)
    check_room(8 * cells, f"Reading {path}")
    if columns is None:
        return scan.collect()
    wanted = dict.fromkeys(find_column(column, names, str(path), "") for column in columns)
    return pl.read_parquet(path.absolute(), glob=False, columns=list(wanted))


def _read_sheet(path: Path) -> pl.DataFrame:
    import fastexcel

    try:
        sheet = fastexcel.read_excel(path).load_sheet(0, header_row=None, dtypes="string")
        cells = sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise _unreadable(path, error) from error
    position = find_header(cells.head(HEAD_ROWS).rows(), str(path))
    return name_columns(cells.slice(position + 1), cells.row(position), str(path))
