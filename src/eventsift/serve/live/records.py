"""A line of 64-bit words for each recorded row. Changes are taken back with the streams'."""

import numpy as np

from eventsift.featurize.engine.store import EventStore

UNKNOWN = np.array(np.nan).view(np.uint64)


class Records:
    def __init__(self, store: EventStore, width: int) -> None:
        self._store, self._lines, self._size = store, np.empty((0, width), np.uint64), 0

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return self._lines[places]

    def fill(self, columns: list[np.ndarray]) -> None:
        self.restore(np.column_stack([column.view(np.uint64) for column in columns]))

    def add(self, new: np.ndarray) -> None:
        start, stop = self._size, self._size + len(new)
        if stop > len(self._lines):
            lines = np.empty((2 * stop, self._lines.shape[1]), np.uint64)
            lines[:start] = self._lines[:start]
            self._lines = lines
        self._lines[start:stop], self._size = new, stop
        self._store.on_rollback(lambda: setattr(self, "_size", start))

    def change(self, places: np.ndarray, new: np.ndarray) -> None:
        old, self._lines[places] = self._lines[places], new
        self._store.on_rollback(lambda: self._lines.__setitem__(places, old))

    def saved(self) -> np.ndarray:
        return self._lines[: self._size].copy()

    def restore(self, lines: np.ndarray) -> None:
        self._lines, self._size = lines, len(lines)
