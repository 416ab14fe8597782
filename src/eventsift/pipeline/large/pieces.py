"""A history that lies in files: rows by their unit, and events by their digest.

So a group stays together, and whatever might count twice meets in one piece.
"""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from eventsift.errors import InputError
from eventsift.memory import check_room
from eventsift.pipeline.history import History


def file_of(folder: Path, table: str, piece: int) -> Path:
    return folder / f"{table}.{piece:05}.parquet"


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
    tables: tuple[str, ...]  # "rows", and "events" if there is a log.
    stamps: dict[Path, tuple[int, int] | None]
    scratch: object = field(default=None, repr=False)  # Keeps a temporary folder alive.

    @classmethod
    def open(cls, folder: Path, count: int, *, has_log: bool, scratch: object = None) -> Self:
        tables = ("rows", "events") if has_log else ("rows",)
        folder = folder.absolute()
        files = [file_of(folder, table, piece) for table in tables for piece in range(count)]
        return cls(folder, count, tables, {file: _stamp(file) for file in files}, scratch)

    def _file(self, table: str, piece: int) -> Path:
        file = file_of(self.folder, table, piece)
        if _stamp(file) != self.stamps[file]:
            raise InputError(f"The model {self.folder} has changed on disk. Load it again.")
        return file

    def _scan(self, table: str, pieces: Collection[int]) -> pl.LazyFrame:
        return pl.scan_parquet([self._file(table, piece) for piece in pieces], glob=False)

    def blank(self) -> History:
        return History(*(self._scan(table, [0]).head(0).collect() for table in self.tables))

    def piece(self, number: int, tables: Collection[str]) -> History:
        """The tables that are not named come without rows."""
        scans = {table: self._scan(table, [number]) for table in self.tables}
        return History(*((s if t in tables else s.head(0)).collect() for t, s in scans.items()))

    def whole(self, table: str, columns: Collection[str] | None = None) -> pl.DataFrame:
        scan = self._scan(table, range(self.count))
        names = [n for n in scan.collect_schema() if columns is None or n in columns]
        scan = scan.select(pl.selectors.by_name(names))
        check_room(_bytes(scan), f"Holding all of the model's {table}")
        return scan.collect(engine="in-memory")

    def history(self) -> History:
        size = sum(_bytes(self._scan(table, range(self.count))) for table in self.tables)
        check_room(size, "Holding all of the model's history")
        return History(*map(self.whole, self.tables))

    def copy_to(self, folder: Path) -> None:
        for table in self.tables:
            for piece in range(self.count):
                shutil.copy2(self._file(table, piece), file_of(folder, table, piece))
