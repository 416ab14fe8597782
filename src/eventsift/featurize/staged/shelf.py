"""Rows that wait in files, each for the place that it goes to."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.featurize.staged.dealing import dealt, read_block, write_block


class Shelf:
    def __init__(self, scratch: Path, *, compressed: bool = False) -> None:
        """The owner of `scratch` removes whatever is never taken."""
        self._folder, self._compressed = Path(tempfile.mkdtemp(dir=scratch)), compressed
        self._turns: dict[int, list[int]] = defaultdict(list)

    def deal(self, turn: int, table: pl.DataFrame, places: np.ndarray) -> None:
        """Threads may deal at once, each with its own turn."""
        for place, rows in dealt(table, places):
            write_block(rows, self._folder / f"{place}-{turn}", compressed=self._compressed)
            self._turns[place].append(turn)

    @property
    def places(self) -> list[int]:
        return sorted(self._turns)

    def _files(self, place: int) -> list[Path]:
        return [self._folder / f"{place}-{turn}" for turn in sorted(self._turns.get(place, ()))]

    def read(self, place: int) -> Iterator[pl.DataFrame]:
        """The place's rows in the order of the turns."""
        return map(read_block, self._files(place))

    def take(self, place: int) -> Iterator[pl.DataFrame]:
        """The same, and they leave the shelf."""
        files = self._files(place)
        self._turns.pop(place, None)
        for file in files:
            rows = read_block(file)
            file.unlink()
            yield rows
