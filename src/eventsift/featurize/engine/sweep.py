"""The driver for batches: one pass over a source's events by one key, which can be resumed.

Events change the state, and queries only read it. The state (`Memory`) is flat arrays: per key,
the events that a window can still reach, and a carry that sums up all the older ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.digests import EMPTY, Codes, find_sorted, pick
from eventsift.featurize.engine.folds import Fold, empty_state
from eventsift.featurize.engine.kernels import FOREVER, NEVER

type Memory = dict[str, np.ndarray]


class ByKey(NamedTuple):
    """Rows grouped by key, and in time order within each key."""

    rows: np.ndarray
    times: np.ndarray
    starts: np.ndarray  # Where each key's rows begin, and where the last one's end.


@dataclass(frozen=True, eq=False)
class Timeline:
    order: np.ndarray  # Rows, earliest first; ties keep the order of arrival.
    times: np.ndarray  # Their times, in that order.

    @classmethod
    def of(cls, times: np.ndarray) -> Timeline:
        size = len(times)
        if size < 2 or (times[1:] >= times[:-1]).all():
            return cls(np.arange(size, dtype=np.int32), times.copy())
        # Sorting plain integers is several times faster than an argsort, so where time and row
        # fit in one integer together they are sorted as one.
        start, bits = int(times.min()), size.bit_length()
        if int(times.max()) - start <= FOREVER:
            offsets = times - start
            tick = max(int(np.gcd.reduce(offsets[:: max(size // 1000, 1)])), 1)
            ticks = offsets // tick
            if int(ticks.max()).bit_length() + bits < 64 and (ticks * tick == offsets).all():
                packed = np.sort((ticks << bits) | np.arange(size))
                order = (packed & ((1 << bits) - 1)).astype(np.int32)
                return cls(order, (packed >> bits) * tick + start)
        order = np.argsort(times, kind="stable").astype(np.int32)
        return cls(order, times[order])

    def by_key(self, codes: np.ndarray, keys: int) -> ByKey:
        """Rows whose code is -1 are left out."""
        starts = np.zeros(keys + 1, np.int32)
        kernels.count_keys(codes, starts)
        places = take(codes, self.order)
        kernels.assign_places(places, starts.copy())
        rows = kernels.scatter(self.order, places, np.empty(starts[-1], np.int32))
        times = kernels.scatter(self.times, places, np.empty(starts[-1], np.int64))
        return ByKey(rows, times, starts)


class Saved:
    """What a memory holds of some keys. Without a memory, they have no past."""

    def __init__(self, memory: Memory | None, keys: np.ndarray) -> None:
        self.memory, self._keys = memory or {}, keys
        if memory:
            self._places = find_sorted(memory["keys"], keys)
            self.begins = pick(memory["starts"][:-1], self._places, 0)
            self.sizes = pick(memory["starts"][1:], self._places, 0) - self.begins

    @cached_property
    def events(self) -> np.ndarray:
        """The places in the memory of these keys' events, key after key."""
        return spans(self.begins, self.sizes) if self.memory else np.empty(0, np.int64)

    def carry(self, name: str, absent: np.ndarray | np.generic) -> np.ndarray:
        """Per key, what stands for the events too old to be remembered one by one."""
        if self.memory:
            return pick(self.memory[name].reshape(-1, *absent.shape), self._places, absent)
        return np.full((len(self._keys), *absent.shape), absent)

    def count(self) -> np.ndarray:
        return self.carry("count", np.int64(0))

    def first_time(self) -> np.ndarray:
        return self.carry("first", np.int64(FOREVER))

    def last_time(self) -> np.ndarray:
        return self.carry("last", np.int64(NEVER))

    def states(self, name: str, fold: Fold, dtype: np.dtype) -> np.ndarray:
        return self.carry(name, np.array(empty_state(fold, dtype), dtype))


class Sweep:
    """The events of the keys asked about, lined up with the queries.

    Methods return one value per query, in the sweep's own order; `to_rows` restores the input's.
    """

    def __init__(self, asked: Codes, queries: ByKey, events: ByKey, saved: Saved) -> None:
        self.keys, self.size, self.saved = asked.keys, len(asked.rows), saved
        self.asked_rows, self.now, self.asked_starts = queries
        self.rows, self.times, self.starts = events
        self.hi = self.locate(self.now, 0)
        self._window: tuple[int, np.ndarray] | None = None

    @classmethod
    def of(
        cls, asked: Codes, asked_at: Timeline, codes: np.ndarray, events_at: Timeline, saved: Saved
    ) -> Self:
        """`codes` are the events' codes in `asked`, and -1 for events of any other key."""
        queries = asked_at.by_key(asked.rows, len(asked))
        if saved.memory:
            codes, events_at = _after_saved(saved, codes, events_at)
        same = codes is asked.rows and events_at is asked_at
        return cls(asked, queries, queries if same else events_at.by_key(codes, len(asked)), saved)

    def locate(self, moments: np.ndarray, back: int) -> np.ndarray:
        places = np.empty(len(moments), np.int32)
        return kernels.locate(self.starts, self.times, self.asked_starts, moments, back, places)

    @cached_property
    def asked_keys(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.keys), dtype=np.int32), np.diff(self.asked_starts))

    @cached_property
    def _row_places(self) -> np.ndarray:
        """Reading from scattered places is faster than writing to them."""
        places = np.arange(self.size, dtype=np.int32)
        return kernels.scatter(places, self.asked_rows, np.empty_like(places))

    def lo(self, over: int | None) -> np.ndarray:
        if over is None:
            return self.starts[self.asked_keys]
        window = self._window  # Specs on one window tend to come together.
        if window is None or window[0] != over:
            window = self._window = over, self.locate(self.now, over)
        return window[1]

    def candidates(self, name: str, values: np.ndarray) -> np.ndarray:
        """A value per event, from memory and the new events, in the sweep's order."""
        if memory := self.saved.memory:
            values = np.concatenate([memory[f"values {name}"][self.saved.events], values])
        return kernels.order_ties(self.starts, self.times, take(values, self.rows))

    def count(self, over: int | None) -> np.ndarray:
        counts = self.hi - self.lo(over)
        return counts if over else counts + self.saved.count()[self.asked_keys]

    def first_time(self, over: int | None) -> np.ndarray:
        lo = self.lo(over)
        first = pick(self.times, np.where(lo < self.hi, lo, -1), FOREVER)
        if over:
            return first
        return np.minimum(first, self.saved.first_time()[self.asked_keys])

    def last_time(self, over: int | None) -> np.ndarray:
        last = pick(self.times, np.where(self.lo(over) < self.hi, self.hi - 1, -1), NEVER)
        if over:
            return last
        return np.maximum(last, self.saved.last_time()[self.asked_keys])

    def next_time(self) -> np.ndarray:
        after = self.locate(self.now + 1, 0)
        inside = after < self.starts[self.asked_keys + 1]
        return pick(self.times, np.where(inside, after, -1), FOREVER)

    def distinct(self, lined_codes: np.ndarray, zeros: np.ndarray, over: int) -> np.ndarray:
        """`zeros` has a place for each code."""
        counts = np.empty_like(self.hi)
        return kernels.count_distinct(lined_codes, zeros, self.lo(over), self.hi, counts)

    def fold_window(self, fold: Fold, lined: np.ndarray, over: int) -> np.ndarray:
        cuts = self.now // over * over  # NumPy divides far faster than it takes a remainder.
        bounds = self.lo(over), self.locate(cuts, 0), self.hi
        states = np.empty((len(self.hi), len(fold._fields)), lined.dtype)
        return kernels.fold_window(fold, lined.dtype)(lined, self.times, *bounds, states)

    def fold_past(self, fold: Fold, lined: np.ndarray, half_life: int, name: str) -> np.ndarray:
        """`name` is that of the fold's carry in the memory."""
        bounds = self.starts, self.asked_starts, self.hi
        carried = self.saved.states(name, fold, lined.dtype), self.saved.last_time()
        states = np.empty((len(self.hi), len(fold._fields)), lined.dtype)
        loop = kernels.fold_past(fold, lined.dtype)
        return loop(lined, self.times, *bounds, *carried, half_life, states)

    def ordinals(self) -> np.ndarray:
        """Per new event, how many of its key came before it, ties counted in order of arrival."""
        keys = np.repeat(np.arange(len(self.keys)), np.diff(self.starts))
        before = np.arange(len(keys)) - self.starts[keys] + self.saved.count()[keys]
        return before[self.rows >= len(self.saved.events)]

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        """Answers in the order of the input. A row without a key has no answer."""
        if len(answers) == self.size:
            return take(answers, self._row_places)
        answers = answers if answers.dtype == np.uint64 else answers.astype(np.float64)
        return kernels.scatter(answers, self.asked_rows, np.full(self.size, blank_of(answers)))

    def remember(self, lined: dict[str, np.ndarray], carries: Memory) -> Memory:
        """The state after this sweep, which must have asked once per key, in the keys' order.

        Events from the time asked on are kept one by one. `carries` sums up the values before it.
        """
        sizes = self.starts[1:] - self.hi
        kept = spans(self.hi, sizes)
        return {
            "keys": self.keys,
            "starts": np.concatenate([[0], np.cumsum(sizes)]),
            "times": self.times[kept],
            "count": self.count(None),
            "first": self.first_time(None),
            "last": self.last_time(None),
            **{f"values {name}": values[kept] for name, values in lined.items()},
            **carries,
        }


def _after_saved(
    saved: Saved, codes: np.ndarray, events_at: Timeline
) -> tuple[np.ndarray, Timeline]:
    """The remembered events and then the new ones, in time order within each key."""
    old_times, old_keys = saved.memory["times"][saved.events], len(saved.sizes)
    times = np.concatenate([old_times, events_at.times])
    order = np.arange(len(times), dtype=np.int32)
    order[len(old_times) :] = events_at.order + len(old_times)
    if len(events_at.times) and events_at.times[0] < old_times.max(initial=NEVER):
        merged = Timeline.of(times)
        order, times = order[merged.order], merged.times
    old_codes = np.repeat(np.arange(old_keys, dtype=np.int32), saved.sizes)
    return np.concatenate([old_codes, codes]), Timeline(order, times)


def take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, without NumPy's copy of 32-bit places. None may be negative."""
    return kernels.gather(values, places, np.empty(len(places), values.dtype))


def blank_of(values: np.ndarray) -> np.generic:
    return EMPTY if values.dtype == np.uint64 else np.float64(np.nan)


def window_start(now: np.ndarray, over: int) -> np.ndarray:
    return np.maximum(now, NEVER + over) - over


def spans(begins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges `begin, ..., begin + size - 1`, end to end."""
    return np.arange(sizes.sum()) + np.repeat(begins - (np.cumsum(sizes) - sizes), sizes)
