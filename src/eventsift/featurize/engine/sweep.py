"""One pass over a source's events by one key, resumed from what an earlier pass remembered.

Events change the state, and queries only read it. The state (`Memory`) is flat arrays: per key,
the events that a window can still reach, and a carry that sums up all the older ones.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.digests import EMPTY, Codes, find_sorted, pick

type Memory = dict[str, np.ndarray]
NEVER = np.iinfo(np.int64).min
FOREVER = np.iinfo(np.int64).max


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

    def by_key(self, codes: np.ndarray, keys: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows by code, then time; their times; and where each code starts. -1 is left out."""
        starts = np.zeros(keys + 1, np.int32)
        kernels.count_keys(codes, starts)
        places = take(codes, self.order)
        kernels.deal(places, starts.copy())
        rows = kernels.scatter(self.order, places, np.empty(starts[-1], np.int32))
        return rows, kernels.scatter(self.times, places, np.empty(starts[-1], np.int64)), starts


class Sweep:
    """The events of the keys asked about, lined up with the queries.

    Methods return one value per query, in the sweep's own order; `to_rows` restores the input's.
    """

    def __init__(
        self,
        asked: Codes,
        asked_at: Timeline,
        event_codes: np.ndarray,
        events_at: Timeline,
        memory: Memory | None = None,
    ) -> None:
        """`event_codes` are codes of `asked`, and -1 for events of any other key."""
        self.memory, self.keys, self.size = memory or {}, asked.keys, len(asked.rows)
        grouped = asked_at.by_key(asked.rows, len(asked))
        self.asked_rows, self.now, self.asked_starts = grouped
        self.remembered = np.empty(0, np.int64)  # The events taken from memory come first.
        if memory:
            event_codes, events_at = self._recall(event_codes, events_at)
        if event_codes is not asked.rows or events_at is not asked_at:
            grouped = events_at.by_key(event_codes, len(asked))
        self.rows, self.times, self.starts = grouped
        self.hi = self.locate(self.now, 0)
        self._window: tuple[int, np.ndarray] | None = None

    def _recall(self, codes: np.ndarray, events_at: Timeline) -> tuple[np.ndarray, Timeline]:
        self.places = find_sorted(self.memory["keys"], self.keys)
        begins = pick(self.memory["starts"][:-1], self.places, 0)
        sizes = pick(self.memory["starts"][1:], self.places, 0) - begins
        self.remembered = spans(begins, sizes)
        times = np.concatenate([self.memory["times"][self.remembered], events_at.times])
        rows = np.concatenate([np.arange(sizes.sum()), events_at.order + sizes.sum()])
        merged = Timeline.of(times)
        old_codes = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        order = rows[merged.order].astype(np.int32)
        return np.concatenate([old_codes, codes]), Timeline(order, merged.times)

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

    def _carry(self, name: str, absent: object, dtype: type | np.dtype) -> np.ndarray:
        """Per key, what stands for the events too old to be remembered one by one."""
        blank = np.asarray(absent, dtype)
        if self.memory:
            return pick(self.memory[name], self.places, blank)
        return np.full((len(self.keys), *blank.shape), blank)

    def line_up(self, name: str, values: np.ndarray) -> np.ndarray:
        """A value per event, from memory and the new events, in the sweep's order."""
        if self.memory:
            values = np.concatenate([self.memory[f"values {name}"][self.remembered], values])
        lined = take(values, self.rows)
        kernels.order_ties(self.starts, self.times, lined)
        return lined

    def count(self, over: int | None) -> np.ndarray:
        counts = self.hi - self.lo(over)
        return counts if over else counts + self._carry("count", 0, np.int64)[self.asked_keys]

    def first_time(self, over: int | None) -> np.ndarray:
        lo = self.lo(over)
        first = pick(self.times, np.where(lo < self.hi, lo, -1), FOREVER)
        if over:
            return first
        return np.minimum(first, self._carry("first", FOREVER, np.int64)[self.asked_keys])

    def last_time(self, over: int | None) -> np.ndarray:
        last = pick(self.times, np.where(self.lo(over) < self.hi, self.hi - 1, -1), NEVER)
        if over:
            return last
        return np.maximum(last, self._carry("last", NEVER, np.int64)[self.asked_keys])

    def next_time(self) -> np.ndarray:
        after = self.locate(self.now + 1, 0)
        inside = after < self.starts[self.asked_keys + 1]
        return pick(self.times, np.where(inside, after, -1), FOREVER)

    def distinct(self, lined_codes: np.ndarray, size: int, over: int) -> np.ndarray:
        inside, counts = np.zeros(size, np.int32), np.empty_like(self.hi)
        return kernels.count_distinct(lined_codes, inside, self.lo(over), self.hi, counts)

    def summary(self, name: str, lined: np.ndarray, over: int | None) -> np.ndarray:
        out = np.empty((len(self.hi), 5))
        if over:
            mid = self.locate(self.now - self.now % over, 0)
            return kernels.summarise_window(lined, self.lo(over), mid, self.hi, out)
        carried = self._carry(f"summary {name}", kernels.NOTHING, np.float64)
        return kernels.summarise_past(lined, self.starts, self.asked_starts, self.hi, carried, out)

    def last(self, name: str, lined: np.ndarray, over: int | None) -> np.ndarray:
        """The latest value that is not empty; of tied ones, the greatest."""
        blank = blank_of(lined)
        places = pick(latest_known(lined), self.hi - 1, -1)
        places[places < self.lo(over)] = -1
        found = pick(lined, places, blank)
        if over:
            return found
        carried = self._carry(f"latest {name}", blank, lined.dtype)[self.asked_keys]
        return np.where(places < 0, carried, found)

    def decayed(self, name: str, lined: np.ndarray, half_life: int) -> np.ndarray:
        carried = self._carry(f"decayed {half_life} {name}", 0, np.float64)
        then = self._carry("last", NEVER, np.int64)
        return kernels.decay(
            lined, self.times, self.starts, self.asked_starts, self.hi, carried, then, half_life
        )

    def ordinals(self) -> np.ndarray:
        """Per new event, how many of its key came before it, ties counted in order of arrival."""
        keys = np.repeat(np.arange(len(self.keys)), np.diff(self.starts))
        before = np.arange(len(keys)) - self.starts[keys] + self._carry("count", 0, np.int64)[keys]
        return before[self.rows >= len(self.remembered)]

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


def take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, without NumPy's copy of 32-bit places. None may be negative."""
    return kernels.gather(values, places, np.empty(len(places), values.dtype))


def blank_of(values: np.ndarray) -> np.generic:
    return EMPTY if values.dtype == np.uint64 else np.float64(np.nan)


def is_known(values: np.ndarray) -> np.ndarray:
    return values != EMPTY if values.dtype == np.uint64 else ~np.isnan(values)


def latest_known(values: np.ndarray) -> np.ndarray:
    """For each place, the last one up to it that is not empty, or -1."""
    places = np.arange(len(values), dtype=np.int32)
    return np.maximum.accumulate(np.where(is_known(values), places, -1))


def window_start(now: np.ndarray, over: int) -> np.ndarray:
    return np.maximum(now, NEVER + over) - over


def spans(begins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges `begin, ..., begin + size - 1`, end to end."""
    return np.arange(sizes.sum()) + np.repeat(begins - (np.cumsum(sizes) - sizes), sizes)
