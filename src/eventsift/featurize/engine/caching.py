"""Results that are computed once, even across threads, and kept within one budget.

When the budget is full, the result that took least time per byte and has not been used lately is
dropped first (GreedyDual-Size). That time leaves out its inputs, which are cached on their own.
"""

import threading
import time
from collections.abc import Callable, Hashable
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


class _Entry:
    value: Any
    done = False
    size = 0
    cost = worth = 0.0  # The cost is in seconds per byte.

    def __init__(self) -> None:
        self.computing = threading.Lock()


class Cache:
    _clock = _Clock()
    _holders: ClassVar[WeakSet[Cache]] = WeakSet()
    _floor = 0.0  # The worth of the last result to go.

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._large: dict[Hashable, _Entry] = {}  # Those that count against the budget.

    def get[T](self, key: Hashable, compute: Callable[[], T], *, for_good: bool = False) -> T:
        with _LOCK:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = _Entry()
            entry.worth = Cache._floor + entry.cost
        if entry.done:
            return entry.value
        started, charged = time.perf_counter(), self._clock.charged
        with entry.computing:
            if mine := not entry.done:
                entry.value, entry.done = compute(), True
        seconds = time.perf_counter() - started - (self._clock.charged - charged)
        self._clock.charged += seconds
        if mine and not for_good and (size := _size(entry.value)) >= _SMALL:
            entry.size, entry.cost = size, seconds / size
            self._make_room_for(key, entry)
        return entry.value

    def _make_room_for(self, key: Hashable, new: _Entry) -> None:
        with _LOCK:
            held = [(one, *item) for one in self._holders for item in one._large.items()]
            excess = new.size + sum(entry.size for *_, entry in held) - budget()
            for one, other, entry in sorted(held, key=lambda e: e[2].worth) if excess > 0 else ():
                del one._large[other], one._entries[other]
                Cache._floor, excess = entry.worth, excess - entry.size
                if excess <= 0:
                    break
            self._large[key], new.worth = new, Cache._floor + new.cost
            self._holders.add(self)


def _size(value: object, depth: int = 2) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series):
        return 16 * len(value)
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    held = value if isinstance(value, tuple) else list(parts.values())
    return sum(_size(part, depth - 1) for part in held) if depth else 0
