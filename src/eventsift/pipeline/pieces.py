"""A history that lies in files: rows by their unit, and events by their digest.

So a group stays together, and whatever might count twice meets in one piece.
"""

import shutil
import tempfile
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from eventsift import cleanup
from eventsift.errors import InputError
from eventsift.memory import check_room
from eventsift.pipeline.history import History
from eventsift.tables import stored_name


class ScratchFolder:
    """A temporary folder that is removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="eventsift-"))
        cleanup.at_exit(weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True))


def file_of(folder: Path, table: str, piece: int) -> Path:
    return folder / f"{stored_name(table)}.{piece:05}.parquet"


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None


def _bytes(scan: pl.LazyFrame) -> int:
    """In memory, at least."""
    sizes = {pl.String: 16, pl.Float32: 4, pl.Boolean: 0}
    row = sum(sizes.get(type(dtype), 8) for dtype in scan.collect_schema().dtypes())
    return row * scan.select(pl.len()).collect().item()


@dataclass(frozen=True, eq=False)
class Pieces:
    folder: Path
    count: int
    tables: tuple[str, ...]
    stamps: dict[Path, tuple[int, int] | None]
    scratch: ScratchFolder | None = field(default=None, repr=False)  # Keeps that folder alive.

    @classmethod
    def open(cls, folder: Path, count: int, tables: Collection[str]) -> Self:
        folder = folder.absolute()
        files = [file_of(folder, table, piece) for table in tables for piece in range(count)]
        return cls(folder, count, tuple(tables), {file: _stamp(file) for file in files})

    @classmethod
    def written(cls, scratch: ScratchFolder, count: int, blank: History) -> Self:
        """Those that a fit has just written. A partition that got no rows wrote no file."""
        for table, empty in blank.tables().items():
            for piece in range(count):
                if not (file := file_of(scratch.path, table, piece)).exists():
                    empty.write_parquet(file)
        pieces = cls.open(scratch.path, count, blank.tables())
        return replace(pieces, scratch=scratch)

    def _file(self, table: str, piece: int) -> Path:
        file = file_of(self.folder, table, piece)
        if _stamp(file) != self.stamps[file]:
            raise InputError(f"The model {self.folder} has changed on disk. Load it again.")
        return file

    def _scan(self, table: str, pieces: Collection[int]) -> pl.LazyFrame:
        return pl.scan_parquet([self._file(table, piece) for piece in pieces], glob=False)

    def blank(self) -> History:
        return History.of({name: self._scan(name, [0]).head(0).collect() for name in self.tables})

    def piece(self, table: str, number: int) -> pl.DataFrame:
        return self._scan(table, [number]).collect()

    def size(self, table: str) -> int:
        return self._scan(table, range(self.count)).select(pl.len()).collect().item()

    def whole(self, table: str, columns: Collection[str] | None = None) -> pl.DataFrame:
        scan = self._scan(table, range(self.count))
        names = [n for n in scan.collect_schema() if columns is None or n in columns]
        scan = scan.select(pl.selectors.by_name(names))
        check_room(_bytes(scan), f"Holding all of the model's {stored_name(table)}")
        return scan.collect(engine="in-memory")

    def history(self) -> History:
        size = sum(_bytes(self._scan(table, range(self.count))) for table in self.tables)
        check_room(size, "Holding all of the model's history")
        return History.of({name: self.whole(name) for name in self.tables})

    def copy_to(self, folder: Path) -> None:
        for table in self.tables:
            for piece in range(self.count):
                shutil.copy2(self._file(table, piece), file_of(folder, table, piece))
