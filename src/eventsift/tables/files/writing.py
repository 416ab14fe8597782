"""Results out. A file appears whole or not at all."""

import os
from pathlib import Path

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.files.atomic import check_writable, draft_of, local_path
from eventsift.tables.files.formats import PARQUET
from eventsift.tables.files.spreadsheets import escape_formulas

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would, before the work that fills it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {target / 'scores.csv'}.")
    if target.suffix.lower() not in (*_SEPARATORS, *PARQUET):
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .tsv or .parquet.")
    check_folder_of(path)


def check_folder_of(path: str | os.PathLike[str]) -> None:
    if not (folder := local_path(path).parent).is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Create it.")
    check_writable(path)


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    check_output(path)
    suffix = Path(path).suffix.lower()
    with draft_of(path) as draft:
        if suffix in PARQUET:
            frame.write_parquet(draft, compression_level=1)  # As small, and a third faster.
        else:
            escape_formulas(frame).write_csv(draft, separator=_SEPARATORS[suffix])
