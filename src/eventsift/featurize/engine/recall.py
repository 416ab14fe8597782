"""A few questions to a long memory, at a cost that does not grow with it.

A resumed sweep reads again every remembered event of the keys asked about. This one sweeps only
the new events, finds its places in the memory by bisection, and takes up folds from checkpoints
that stay with a loaded model. The folds run in the same order, and so give the same bits.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numba import njit

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import (
    Codes,
    as_digests,
    combine,
    encode,
    find_sorted,
    pick,
)
from eventsift.featurize.engine.sweep import (
    FOREVER,
    NEVER,
    Memory,
    Sweep,
    Timeline,
    blank_of,
    is_known,
    latest_known,
    spans,
    window_start,
)

type Runs = tuple[np.ndarray, np.ndarray, np.ndarray]  # Per key: origin, end and carry.
STRIDE = 64  # Events between checkpoints.
FEWEST_EVENTS = 5000  # Fewer are read again faster than they are bisected.
MOST_ROWS = 3000  # Each query folds the new events anew.


def resumed(
    asked: Codes,
    asked_at: Timeline,
    event_codes: np.ndarray,
    events_at: Timeline,
    memory: Memory,
    kept: Cache,
) -> Sweep:
    """The cheaper of the two sweeps. `kept` holds what has been worked out from this memory."""
    places = find_sorted(memory["keys"], asked.keys)
    places, starts = places[places >= 0], memory["starts"]
    recalled, rows = (starts[places + 1] - starts[places]).sum(), len(asked.rows) + len(event_codes)
    if recalled > FEWEST_EVENTS and rows <= MOST_ROWS:
        latest = kept.get("latest", memory["times"].max)
        if not len(event_codes) or events_at.times[0] > latest:
            return Recall(asked, asked_at, event_codes, events_at, memory, kept)
    return Sweep(asked, asked_at, event_codes, events_at, memory)


class Recall(Sweep):
    """`super()` measures the new events alone. Arrays here have an entry per query."""

    def __init__(
        self,
        asked: Codes,
        asked_at: Timeline,
        event_codes: np.ndarray,
        events_at: Timeline,
        memory: Memory,
        kept: Cache,
    ) -> None:
        super().__init__(asked, asked_at, event_codes, events_at)
        self._given = asked, asked_at, event_codes, events_at
        self.old, self.kept = memory, kept
        self._key_places = find_sorted(memory["keys"], self.keys)
        self.place = self._key_places[self.asked_keys]
        self._bounds = memory["starts"][:-1], memory["starts"][1:]
        self.begin, self.end = (pick(bounds, self.place, 0) for bounds in self._bounds)
        self.old_hi = self._bisected(self.now)
        self._values: dict[str, np.ndarray] = {}

    def _bisected(self, moments: np.ndarray) -> np.ndarray:
        return _bisect(self.old["times"], self.begin, self.end, moments)

    def _old_lo(self, over: int | None) -> np.ndarray:
        return self._bisected(window_start(self.now, over)) if over else self.begin

    def _carried(self, name: str, absent: object) -> np.ndarray:
        return pick(self.old[name], self.place, absent)

    @cached_property
    def _read_again(self) -> Sweep:
        return Sweep(*self._given, self.old)

    def line_up(self, name: str, values: np.ndarray) -> np.ndarray:
        self._values[name] = values
        return super().line_up(name, values)

    def count(self, over: int | None) -> np.ndarray:
        counts = super().count(over) + self.old_hi - self._old_lo(over)
        return counts if over else counts + self._carried("count", 0)

    def ordinals(self) -> np.ndarray:
        before = self.old["count"][self._key_places] + self._sizes()[self._key_places]
        before[self._key_places < 0] = 0
        return super().ordinals() + np.repeat(before, np.diff(self.starts))

    def _sizes(self) -> np.ndarray:
        return self.kept.get("sizes", lambda: np.diff(self.old["starts"]))

    def first_time(self, over: int | None) -> np.ndarray:
        lo = self._old_lo(over)
        first = pick(self.old["times"], np.where(lo < self.old_hi, lo, -1), FOREVER)
        first = first if over else np.minimum(first, self._carried("first", FOREVER))
        return np.minimum(first, super().first_time(over))

    def last_time(self, over: int | None) -> np.ndarray:
        places = np.where(self._old_lo(over) < self.old_hi, self.old_hi - 1, -1)
        last = pick(self.old["times"], places, NEVER)
        last = last if over else np.maximum(last, self._carried("last", NEVER))
        return np.maximum(last, super().last_time(over))

    def last(self, name: str, lined: np.ndarray, over: int | None) -> np.ndarray:
        values, blank = self.old[f"values {name}"], blank_of(lined)
        latest = self.kept.get(("known", name), lambda: latest_known(values))
        places = pick(latest, self.old_hi - 1, -1)
        inside = places >= self._old_lo(over)
        older = blank if over else self._carried(f"latest {name}", blank)
        new = super().last(name, lined, over)
        return np.where(is_known(new), new, np.where(inside, pick(values, places, blank), older))

    def distinct_values(self, name: str, lined: np.ndarray, over: int) -> np.ndarray:
        if (self.old_hi < self.end).any():
            lined = self._read_again.line_up(name, self._values[name])
            codes = encode(as_digests(lined))
            return self._read_again.distinct(codes.rows, len(codes), over)

        def with_keys(keys: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
            return combine([np.repeat(keys, sizes), as_digests(values)])

        def sightings() -> tuple[Codes, np.ndarray]:
            """Codes of the pairs, latest first; and the places of their last sightings."""
            pairs = with_keys(self.old["keys"], self._sizes(), self.old[f"values {name}"])
            codes = encode(pairs[::-1].copy())
            return codes, np.sort(len(pairs) - 1 - codes.first)

        codes, lasts = self.kept.get(("sightings", name), sightings)
        lo, pairs = self._old_lo(over), with_keys(self.keys, np.diff(self.starts), lined)
        seen_at = len(codes.rows) - 1 - pick(codes.first, codes.find(pairs), len(codes.rows))
        remembered = np.searchsorted(lasts, self.end) - np.searchsorted(lasts, lo)
        return remembered + _unseen(encode(pairs).rows, seen_at, self.lo(over), self.hi, lo)

    def summary(self, name: str, lined: np.ndarray, over: int | None) -> np.ndarray:
        values, begins, ends = self.old[f"values {name}"], *self._bounds
        if not over:
            carries = self.old[f"summary {name}"]
            folded = self._folded(
                ("past", name), values, lambda: (begins, ends, carries), self.old_hi
            )
            return _fold(lined, self.lo(None), self.hi, folded)
        cuts = self.now - self.now % over
        lo, mid, new_mid = self._old_lo(over), self._bisected(cuts), self.locate(cuts, 0)
        if ((self.lo(over) < new_mid) & (lo < mid)).any():  # That fold starts among new events.
            sweep = self._read_again
            return sweep.summary(name, sweep.line_up(name, self._values[name]), over)
        size = len(values)

        def onwards(cut: int, backwards: bool) -> Runs:
            origins = _bisect(self.old["times"], begins, ends, np.full(len(begins), cut))
            first, last = (size - origins, size - begins) if backwards else (origins, ends)
            return first, last, _nothing(len(begins))

        behind, ahead = _nothing(len(cuts)), _nothing(len(cuts))
        for cut in np.unique(cuts[lo < self.old_hi]):
            own, (on, back) = cuts == cut, (partial(onwards, cut, way) for way in (False, True))
            ahead[own] = self._folded(("ahead", name, cut), values, on, self.old_hi, own)
            behind[own] = self._folded(("behind", name, cut), values[::-1], back, size - lo, own)
        behind = _fold(lined[::-1], len(lined) - new_mid, len(lined) - self.lo(over), behind)
        return kernels.merge_rows(behind, _fold(lined, new_mid, self.hi, ahead))

    def _folded(
        self,
        name: Hashable,
        values: np.ndarray,
        runs: Callable[[], Runs],
        stops: np.ndarray,
        own: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """For these queries, the summary of their key's run from its origin to their stop."""

        def compute() -> tuple[Checkpoints, np.ndarray]:
            origins, ends, carries = runs()
            marks = Checkpoints.of(origins, ends)
            out = np.empty((marks.starts[-1], 5))
            return marks, kernels.summarise_past(values, *marks.as_queries(), carries, out)

        marks, summaries = self.kept.get(name, compute)
        nearest, start = marks.before(self.place[own], stops[own])
        return _fold(values, start, stops[own], pick(summaries, nearest, kernels.NOTHING))

    def decayed(self, name: str, lined: np.ndarray, half_life: int) -> np.ndarray:
        times, carry = self.old["times"], f"decayed {half_life} {name}"
        values = (
            self.old[f"values {name}"]
            if name
            else self.kept.get("ones", lambda: np.ones(len(times)))
        )

        def compute() -> tuple[Checkpoints, np.ndarray]:
            marks, carries = Checkpoints.of(*self._bounds), (self.old[carry], self.old["last"])
            return marks, kernels.decay(values, times, *marks.as_queries(), *carries, half_life)

        def then(places: np.ndarray) -> np.ndarray:
            previous = pick(times, np.where(places > self.begin, places - 1, -1), NEVER)
            return np.maximum(previous, self._carried("last", NEVER))

        marks, sums = self.kept.get(carry, compute)
        nearest, start = marks.before(self.place, self.old_hi)
        old = _apart(start, self.old_hi)
        folded = kernels.decay(values, times, *old, pick(sums, nearest, 0), then(start), half_life)
        new = _apart(self.lo(None), self.hi)
        return kernels.decay(lined, self.times, *new, folded, then(self.old_hi), half_life)


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """Evenly spaced places in each key's run of events, from its origin on."""

    origins: np.ndarray
    starts: np.ndarray  # Where each key's checkpoints begin.

    @classmethod
    def of(cls, origins: np.ndarray, ends: np.ndarray) -> Self:
        return cls(origins, np.append(0, np.cumsum((ends - origins) // STRIDE + 1)))

    def as_queries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = np.diff(self.starts)
        places = np.repeat(self.origins, counts) + STRIDE * spans(0 * counts, counts)
        return _narrow(np.append(self.origins, 0), self.starts, places)

    def before(self, keys: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last checkpoint up to each stop, and its place. A key of -1 has none to fold."""
        origins = np.where(keys < 0, stops, self.origins[keys])
        passed = (stops - origins) // STRIDE
        return np.where(keys < 0, -1, self.starts[keys] + passed), origins + STRIDE * passed


def _narrow(*places: np.ndarray) -> tuple[Any, ...]:
    return tuple(array.astype(np.int32) for array in places)


def _apart(lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a kernel that folds by key: each query as a key of its own."""
    return _narrow(np.append(lo, 0), np.arange(len(lo) + 1), hi)


def _fold(values: np.ndarray, lo: np.ndarray, hi: np.ndarray, carried: np.ndarray) -> np.ndarray:
    return kernels.summarise_past(values, *_apart(lo, hi), carried, np.empty_like(carried))


def _nothing(size: int) -> np.ndarray:
    return np.tile(kernels.NOTHING, (size, 1))


@njit(cache=True, nogil=True)
def _bisect(times: np.ndarray, begins: np.ndarray, ends: np.ndarray, at: np.ndarray) -> np.ndarray:
    places = np.empty(len(at), np.int64)
    for i in range(len(at)):
        places[i] = begins[i] + np.searchsorted(times[begins[i] : ends[i]], at[i])
    return places


@njit(cache=True, nogil=True)
def _unseen(
    codes: np.ndarray, seen_at: np.ndarray, lo: np.ndarray, hi: np.ndarray, old_lo: np.ndarray
) -> np.ndarray:
    """The different values among new events that the remembered part of the window lacks."""
    counts, counted_for = np.zeros(len(lo), np.int64), np.full(len(codes), -1)
    for query in range(len(lo)):
        for at in range(lo[query], hi[query]):
            if codes[at] >= 0 and seen_at[at] < old_lo[query] and counted_for[codes[at]] != query:
                counted_for[codes[at]] = query
                counts[query] += 1
    return counts
