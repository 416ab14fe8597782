"""A table, together with what has been computed from it."""

import threading
from collections import OrderedDict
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

CACHE_BYTES = 1_500_000_000
_SMALL = 200_000  # Results this small cost more to compute again than to keep.


class Cache:
    """Computes each thing once, even across threads, and forgets old ones when full."""

    def __init__(self, limit: float = CACHE_BYTES) -> None:
        self.limit = limit
        self._results: dict[Hashable, Future[Any]] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            result = self._results.get(key)
            mine = result is None
            if result is None:
                result = self._results[key] = Future()
            elif key in self._sizes:
                self._sizes.move_to_end(key)
        if not mine:
            return result.result()
        try:
            value = compute()
        except BaseException as error:
            result.set_exception(error)
            with self._lock:
                del self._results[key]
            raise
        result.set_result(value)
        self._account(key, _size(value))
        return value

    def _account(self, key: Hashable, size: int) -> None:
        if size < _SMALL:
            return
        with self._lock:
            self._sizes[key] = size
            self._bytes += size
            while self._bytes > self.limit and len(self._sizes) > 1:
                oldest, freed = self._sizes.popitem(last=False)
                del self._results[oldest]
                self._bytes -= freed


def _size(value: object, depth: int = 2) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series):
        return 16 * len(value)
    parts = getattr(value, "__dict__", {}) if depth else {}
    return sum(_size(part, depth - 1) for part in list(parts.values()))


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
