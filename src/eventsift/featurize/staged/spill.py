"""Rows that wait on disk, because there are too many to hold."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from eventsift.featurize.staged.partitioning import read_block, split_by, write_block

_SAMPLE = 100_000


class Spill:
    def __init__(self, folder: Path, most: int, tables: Iterable[pl.DataFrame] = ()) -> None:
        """`most` rows may be in memory at a time. The folder's owner removes the files."""
        self.folder, self.most, self.rows = folder, most, 0
        self._files: list[Path] = []
        for table in tables:
            self.add(table)

    def add(self, table: pl.DataFrame) -> None:
        if table.height:
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                self._files.append(Path(file.name))
            write_block(table, self._files[-1])
            self.rows += table.height

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._batches(consume=False)

    def _batches(self, *, consume: bool) -> Iterator[pl.DataFrame]:
        """The rows in order, in batches of a fraction of `most`."""
        waiting: list[pl.DataFrame] = []
        held = 0
        for file in self._files:
            waiting.append(read_block(file))
            held += waiting[-1].height
            if consume:
                file.unlink()
            if 4 * held >= self.most:
                yield pl.concat(waiting, rechunk=True)
                waiting, held = [], 0
        if waiting:
            yield pl.concat(waiting, rechunk=True)

    def whole(self) -> pl.DataFrame:
        return pl.concat(map(read_block, self._files), rechunk=True)

    def first(self) -> pl.DataFrame:
        return read_block(self._files[0]).head(1)

    @property
    def parts(self) -> int:
        """How many parts it takes for each to fill half of the memory allowed."""
        return 2 * self.rows // self.most + 1

    def sample(self, column: str) -> np.ndarray:
        step = self.rows // max(_SAMPLE, 100 * self.parts) + 1
        parts = (read_block(file)[column].gather_every(step) for file in self._files)
        return np.concatenate([part.to_numpy(writable=True) for part in parts])

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Spill:
        return Spill(self.folder, self.most, map(change, self))

    def split(self, where: Callable[[pl.DataFrame], np.ndarray]) -> dict[int, Spill]:
        """Move the rows into one spill for each value of `where`, in ascending order."""
        parts: dict[int, Spill] = {}
        for table in self._batches(consume=True):
            for place, rows in split_by(table, where(table)):
                if place not in parts:
                    parts[place] = Spill(self.folder, self.most)
                parts[place].add(rows)
        return dict(sorted(parts.items()))

    def zeros(self, size: int, dtype: DTypeLike) -> np.ndarray:
        """An array that lies in a file, so that the system pages it in and out."""
        with tempfile.TemporaryFile(dir=self.folder) as file:  # It lasts as long as the array.
            return np.asarray(np.memmap(file, dtype, "w+", shape=max(size, 1)))[:size]

    def mapped(self, read: Callable[[pl.DataFrame], np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """One value for each row, in a file."""
        values, at = self.zeros(self.rows, dtype), 0
        for table in self:
            values[at : at + table.height] = read(table)
            at += table.height
        return values

    def column(self, name: str, dtype: pl.DataType) -> np.ndarray:
        in_numpy = pl.Series(dtype=dtype).to_numpy().dtype
        return self.mapped(lambda table: table[name].to_numpy(), in_numpy)
