"""Results out. A file appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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
    check_folder_of(path)


def check_folder_of(path: str | os.PathLike[str]) -> None:
    folder = Path(path).expanduser().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Create it.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only. Choose another.")


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            draft = Path(folder, target.name)
            yield draft
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from error


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    check_output(path)
    suffix = Path(path).suffix.lower()
    with draft_of(path) as draft:
        if suffix in PARQUET:
            frame.write_parquet(draft, compression_level=1)  # As small, and a third faster.
        else:
            frame.write_csv(draft, separator=_SEPARATORS[suffix])
