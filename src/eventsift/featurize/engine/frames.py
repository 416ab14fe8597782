"""A table, together with what has been computed from it."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np
import polars as pl

from eventsift.tables import TIME

T = TypeVar("T")
ROW = "@row"  # A digest of the row's key and values, by which it is known again.
UNIT = "@unit"  # A digest of what shares a fold: the row's group, its entity, or the row.
HELD = "@held"  # Whether a row without a time is among those that were counted at fit.

CACHE_BYTES = 900_000_000
_SMALL = 200_000  # Results this small cost more to compute again than to keep.


class Cache:
    """Computes each thing once, even across threads, and forgets some when full.

    First to go is what took least time per byte and has not been used lately (GreedyDual-Size).
    """

    def __init__(self, limit: float = CACHE_BYTES) -> None:
        self.limit = limit
        self._results: dict[Hashable, Future[Any]] = {}
        self._costs: dict[Hashable, tuple[int, float]] = {}  # Bytes, and seconds per byte.
        self._worth: dict[Hashable, float] = {}
        self._bytes, self._floor = 0, 0.0
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            result = self._results.get(key)
            mine = result is None
            if result is None:
                result = self._results[key] = Future()
            elif key in self._costs:
                self._worth[key] = self._floor + self._costs[key][1]
        if not mine:
            return result.result()
        started = time.perf_counter()
        try:
            value = compute()
        except BaseException as error:
            result.set_exception(error)
            with self._lock:
                del self._results[key]
            raise
        result.set_result(value)
        self._account(key, _size(value), time.perf_counter() - started)
        return value

    def _account(self, key: Hashable, size: int, seconds: float) -> None:
        if size < _SMALL:
            return
        with self._lock:
            self._costs[key], self._worth[key] = (
                (size, seconds / size),
                self._floor + seconds / size,
            )
            self._bytes += size
            while self._bytes > self.limit and len(self._costs) > 1:
                others = (other for other in self._worth if other != key)
                cheapest = min(others, key=self._worth.__getitem__)
                self._floor = self._worth.pop(cheapest)
                self._bytes -= self._costs.pop(cheapest)[0]
                del self._results[cheapest]


def _size(value: object, depth: int = 2) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series):
        return 16 * len(value)
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    held = value if isinstance(value, tuple) else list(parts.values())
    return sum(_size(part, depth - 1) for part in held) if depth else 0


class Frame:
    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table
        self.timed = TIME in table.columns
        self.cache = Cache()

    def __len__(self) -> int:
        return self.table.height

    def array(self, column: str) -> np.ndarray:
        return self.cache.get(("array", column), lambda: self.table[column].to_numpy(writable=True))

    def take(self, rows: np.ndarray) -> "Frame":
        """Some of the rows, by ascending index. All of them is this very frame, cache and all."""
        return self if len(rows) == len(self) else Frame(self.table[rows])
