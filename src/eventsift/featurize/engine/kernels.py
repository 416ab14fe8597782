"""The loops of a sweep. Events and queries come sorted by key, then by time.

A query sees the events `lo <= i < hi`. Both bounds only move forward, so each loop is one pass.
The busiest loops fill arrays that NumPy made, since it asks for huge pages and Numba does not.
"""

import numpy as np
from numba import njit

from eventsift.featurize.engine.folds import Event, Kernel, State, load, per_fold, save

u32 = np.uint32  # An unsigned index spares Numba its test for a negative one.
NEVER = np.iinfo(np.int64).min
FOREVER = np.iinfo(np.int64).max
_LONG_TIE = 200  # From this many events, a call to NumPy's sort pays.


@njit(cache=True, nogil=True)
def count_keys(codes: np.ndarray, starts: np.ndarray) -> None:
    for code in codes:
        if code >= 0:
            starts[u32(code + 1)] += 1
    for code in range(1, len(starts)):
        starts[code] += starts[code - 1]


@njit(cache=True, nogil=True)
def assign_places(codes: np.ndarray, next_free: np.ndarray) -> None:
    """Replace each code by the next free place of its key."""
    for i in range(len(codes)):
        code = codes[i]
        if code >= 0:
            codes[i] = next_free[u32(code)]
            next_free[u32(code)] += 1


@njit(cache=True, nogil=True)
def scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Values whose place is -1 are left out."""
    for i in range(len(places)):
        if places[i] >= 0:
            out[u32(places[i])] = values[i]
    return out


@njit(cache=True, nogil=True)
def gather(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> np.ndarray:
    for i in range(len(places)):
        out[i] = values[u32(places[i])]
    return out


@njit(cache=True, nogil=True)
def locate(
    starts: np.ndarray,
    times: np.ndarray,
    asked_starts: np.ndarray,
    asked: np.ndarray,
    back: int,
    places: np.ndarray,
) -> np.ndarray:
    """For each query, its key's first event that is not before `back` ago."""
    earliest = NEVER + back  # Before it, subtracting would wrap round.
    for key in range(len(starts) - 1):
        at, end = starts[key], starts[key + 1]
        for query in range(asked_starts[key], asked_starts[key + 1]):
            edge = max(asked[u32(query)], earliest) - back
            if at + 4 <= end:  # Most steps are short, so count them without a branch.
                step = 0
                for ahead in range(4):
                    step += times[u32(at + ahead)] < edge
                at += step
            while at < end and times[u32(at)] < edge:
                at += 1
            places[u32(query)] = at
    return places


def order_ties(starts: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sort in place the values of tied events, so that the order of arrival changes nothing."""
    long = np.empty((len(values) // _LONG_TIE + 1, 2), np.int64)
    for start, stop in long[: _order_short_ties(starts, times, values, long)].tolist():
        tie = values[start:stop]
        tie.sort()
        if tie[-1] != tie[-1]:  # NumPy puts NaN last.
            tie[:] = np.roll(tie, np.count_nonzero(np.isnan(tie)))
    return values


@njit(cache=True, nogil=True)
def _order_short_ties(
    starts: np.ndarray, times: np.ndarray, values: np.ndarray, long: np.ndarray
) -> int:
    """Notes the long ones in `long`, and returns how many there are."""
    found = 0
    for key in range(len(starts) - 1):
        at, end = starts[key], starts[key + 1]
        while at < end:
            stop = at + 1
            while stop < end and times[stop] == times[at]:
                stop += 1
            if stop - at >= _LONG_TIE:
                long[found, 0], long[found, 1] = at, stop
                found, at = found + 1, stop
                continue
            gap = 1
            while gap < (stop - at) // 3:
                gap = 3 * gap + 1
            while gap > 0:  # Shell sort: no set-up for the usual two or three, and NaN goes first.
                for i in range(at + gap, stop):
                    value, j = values[i], i
                    while j - gap >= at:
                        other = values[j - gap]
                        if not (value < other or (value != value and other == other)):
                            break
                        values[j] = other
                        j -= gap
                    values[j] = value
                gap //= 3
            at = stop
    return found


@njit(cache=True, nogil=True)
def count_distinct(
    codes: np.ndarray, inside: np.ndarray, lo: np.ndarray, hi: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`inside` starts as a 0 for each code."""
    tail = head = np.int64(lo[0]) if len(lo) else 0
    distinct = 0
    for query in range(len(lo)):
        while head < hi[query]:
            code = codes[u32(head)]
            if code >= 0:
                distinct += inside[u32(code)] == 0
                inside[u32(code)] += 1
            head += 1
        while tail < lo[query]:
            code = codes[u32(tail)]
            if code >= 0:
                inside[u32(code)] -= 1
                distinct -= inside[u32(code)] == 0
            tail += 1
        counts[query] = distinct
    return counts


@njit(cache=True, nogil=True, inline="always")
def elapsed(then: int, now: int) -> int:
    return max(now - then, 0) if then != NEVER else 0


@per_fold
def fold_past(empty: State) -> Kernel:
    width = len(empty)

    def loop(
        values: np.ndarray,
        times: np.ndarray,
        starts: np.ndarray,
        asked_starts: np.ndarray,
        hi: np.ndarray,
        carried: np.ndarray,
        carried_at: np.ndarray,
        half_life: int,
        states: np.ndarray,
    ) -> np.ndarray:
        """Each key goes on from its `carried` state, whose last event came at `carried_at`."""
        for key in range(len(starts) - 1):
            state, then, at = load(empty, carried, key * width), carried_at[key], starts[key]
            for query in range(asked_starts[key], asked_starts[key + 1]):
                while at < hi[u32(query)]:
                    time = times[u32(at)]
                    state = state.step(Event(values[u32(at)], time, elapsed(then, time), half_life))
                    then, at = time, at + 1
                save(state, states, query * width)
        return states

    return loop


@per_fold
def fold_window(empty: State) -> Kernel:
    width = len(empty)

    def loop(
        values: np.ndarray,
        times: np.ndarray,
        lo: np.ndarray,
        mid: np.ndarray,
        hi: np.ndarray,
        states: np.ndarray,
    ) -> np.ndarray:
        """It never subtracts, so an event that has left the window leaves no trace.

        The clock is cut into blocks as long as the window, and `mid` is the cut inside each window.
        Events before it are folded backwards, once per block, and events after it forwards.
        """
        cut, at, state = -1, 0, empty
        for query in range(len(hi) - 1, -1, -1):
            if mid[query] != cut:
                cut, at, state = mid[query], mid[query], empty
            while at > lo[query]:
                at -= 1
                state = empty.step(Event(values[u32(at)], times[u32(at)], 0, 0)).merge(state)
            save(state, states, query * width)
        cut = -1
        for query in range(len(hi)):
            if mid[query] != cut:
                cut, at, state = mid[query], mid[query], empty
            while at < hi[query]:
                state = state.step(Event(values[u32(at)], times[u32(at)], 0, 0))
                at += 1
            save(load(empty, states, query * width).merge(state), states, query * width)
        return states

    return loop
