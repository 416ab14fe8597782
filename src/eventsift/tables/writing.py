"""Results out. A file appears whole or not at all."""

import os
import tempfile
from pathlib import Path

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.formats import PARQUET

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would, before the work that fills it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {target / 'scores.csv'}.")
    if target.suffix.lower() not in (*_SEPARATORS, *PARQUET):
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .tsv or .parquet.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only. Choose another.")


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    check_output(path)
    target = Path(path).expanduser().resolve()
    suffix = Path(path).suffix.lower()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            draft = Path(folder, target.name)
            if suffix in PARQUET:
                frame.write_parquet(draft, compression_level=1)  # As small, and a third faster.
            else:
                frame.write_csv(draft, separator=_SEPARATORS[suffix])
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from error
