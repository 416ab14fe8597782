"""Results that are computed once, even across threads, and kept within one budget.

First to go is what took least time per byte and has not been used lately (GreedyDual-Size). That
time leaves out what went into its inputs, which are kept or not on their own merits.
"""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
import polars as pl

from eventsift.memory import capacity

_SMALL = 200_000  # Results of fewer bytes cost more to compute again than to keep.
_LOCK = threading.Lock()


@cache
def budget() -> float:
    """In bytes, for all caches together."""
    return min(2.2e9, capacity() / 6)


class _Clock(threading.local):
    charged = 0.0  # The seconds of this thread that some result has been charged with.


@dataclass
class _Kept:
    size: int
    cost: float  # Seconds per byte.
    worth: float


class Cache:
    _clock = _Clock()
    _holders: ClassVar[WeakSet[Cache]] = WeakSet()
    _floor = 0.0  # The worth of the last result to go.

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[Any]] = {}
        self._kept: dict[Hashable, _Kept] = {}

    def get[T](self, key: Hashable, compute: Callable[[], T], *, for_good: bool = False) -> T:
        with _LOCK:
            result = self._results.get(key)
            mine = result is None
            if result is None:
                result = self._results[key] = Future()
            elif kept := self._kept.get(key):
                kept.worth = Cache._floor + kept.cost
        started, charged = time.perf_counter(), self._clock.charged
        if mine:
            try:
                result.set_result(compute())
            except BaseException as error:
                result.set_exception(error)
                with _LOCK:
                    del self._results[key]
                raise
        value = result.result()
        seconds = time.perf_counter() - started - (self._clock.charged - charged)
        self._clock.charged += seconds
        if mine and not for_good and (size := _size(value)) >= _SMALL:
            self._keep(key, size, seconds / size)
        return value

    def _keep(self, key: Hashable, size: int, cost: float) -> None:
        with _LOCK:
            held = [(one, *entry) for one in self._holders for entry in one._kept.items()]
            excess = size + sum(kept.size for *_, kept in held) - budget()
            for one, other, kept in sorted(held, key=lambda e: e[2].worth) if excess > 0 else ():
                del one._kept[other], one._results[other]
                Cache._floor, excess = kept.worth, excess - kept.size
                if excess <= 0:
                    break
            self._kept[key] = _Kept(size, cost, Cache._floor + cost)
            self._holders.add(self)


def _size(value: object, depth: int = 2) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series):
        return 16 * len(value)
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    held = value if isinstance(value, tuple) else list(parts.values())
    return sum(_size(part, depth - 1) for part in held) if depth else 0
