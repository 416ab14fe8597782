"""The loops of a sweep. Events and queries come sorted by key, then by time.

A query sees the events `lo <= i < hi`. Both bounds only move forward, so each loop is one pass.
The busiest loops fill arrays that NumPy made, since it asks for huge pages and Numba does not.
"""

import numpy as np
from numba import njit

u32 = np.uint32  # An unsigned index spares Numba its test for a negative one.

# A summary of some numbers: how many, their sum, their squared deviations, the least, the most.
Summary = tuple[float, float, float, float, float]
KNOWN, SUM, SQUARES, LEAST, MOST = range(5)
NOTHING: Summary = (0.0, 0.0, 0.0, np.inf, -np.inf)
_LONG_TIE = 200  # From this many events, a call to NumPy's sort pays.


@njit(cache=True, nogil=True)
def count_keys(codes: np.ndarray, starts: np.ndarray) -> None:
    for code in codes:
        if code >= 0:
            starts[u32(code + 1)] += 1
    for code in range(1, len(starts)):
        starts[code] += starts[code - 1]


@njit(cache=True, nogil=True)
def deal(codes: np.ndarray, next_free: np.ndarray) -> None:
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
    earliest = np.iinfo(np.int64).min + back  # Before it, subtracting would wrap round.
    for key in range(len(starts) - 1):
        at, end = starts[key], starts[key + 1]
        for query in range(asked_starts[key], asked_starts[key + 1]):
            edge = max(asked[u32(query)], earliest) - back
            if at + 4 <= end:  # Most steps are short, and adding up beats a branch that guesses.
                step = 0
                for ahead in range(4):
                    step += times[u32(at + ahead)] < edge
                at += step
            while at < end and times[u32(at)] < edge:
                at += 1
            places[u32(query)] = at
    return places


def order_ties(starts: np.ndarray, times: np.ndarray, values: np.ndarray) -> None:
    """Sort the values of tied events, so that no result depends on the order of arrival."""
    long = np.empty((len(values) // _LONG_TIE + 1, 2), np.int64)
    for start, stop in long[: _order_short_ties(starts, times, values, long)].tolist():
        tie = values[start:stop]
        tie.sort()
        if tie[-1] != tie[-1]:  # NumPy puts NaN last.
            tie[:] = np.roll(tie, np.count_nonzero(np.isnan(tie)))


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
    tail = head = distinct = 0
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
def merge_summaries(a: Summary, b: Summary) -> Summary:
    if b[0] == 0:
        return a
    if a[0] == 0:
        return b
    known, apart = a[0] + b[0], b[1] / b[0] - a[1] / a[0]
    squares = a[2] + b[2] + apart * apart * a[0] * b[0] / known
    return known, a[1] + b[1], squares, min(a[3], b[3]), max(a[4], b[4])


@njit(cache=True, nogil=True, inline="always")
def add_value(summary: Summary, value: float) -> Summary:
    return summary if np.isnan(value) else merge_summaries(summary, (1.0, value, 0.0, value, value))


@njit(cache=True, nogil=True, inline="always")
def _get(table: np.ndarray, row: int) -> Summary:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3], table[row, 4]


@njit(cache=True, nogil=True, inline="always")
def _put(table: np.ndarray, row: int, summary: Summary) -> None:
    table[row, 0], table[row, 1], table[row, 2], table[row, 3], table[row, 4] = summary


@njit(cache=True, nogil=True)
def merge_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    for row in range(len(first)):
        _put(first, row, merge_summaries(_get(first, row), _get(second, row)))
    return first


@njit(cache=True, nogil=True)
def summarise_past(
    values: np.ndarray,
    starts: np.ndarray,
    asked_starts: np.ndarray,
    hi: np.ndarray,
    carried: np.ndarray,
    summaries: np.ndarray,
) -> np.ndarray:
    for key in range(len(starts) - 1):
        summary, at = _get(carried, key), starts[key]
        for query in range(asked_starts[key], asked_starts[key + 1]):
            while at < hi[query]:
                summary = add_value(summary, values[at])
                at += 1
            _put(summaries, query, summary)
    return summaries


@njit(cache=True, nogil=True)
def summarise_window(
    values: np.ndarray, lo: np.ndarray, mid: np.ndarray, hi: np.ndarray, summaries: np.ndarray
) -> np.ndarray:
    """Summaries that never subtract, so an event that has left the window leaves no trace.

    The clock is cut into blocks as long as the window, and `mid` is the cut inside each window.
    Events before it are folded backwards, once per block, and events after it forwards.
    """
    cut, at, folded = -1, 0, NOTHING
    for query in range(len(hi) - 1, -1, -1):
        if mid[query] != cut:
            cut, at, folded = mid[query], mid[query], NOTHING
        while at > lo[query]:
            at -= 1
            folded = add_value(folded, values[at])
        _put(summaries, query, folded)
    cut = -1
    for query in range(len(hi)):
        if mid[query] != cut:
            cut, at, folded = mid[query], mid[query], NOTHING
        while at < hi[query]:
            folded = add_value(folded, values[at])
            at += 1
        _put(summaries, query, merge_summaries(_get(summaries, query), folded))
    return summaries


@njit(cache=True, nogil=True, inline="always")
def fade_and_add(total: float, then: int, now: int, value: float, half_life: int) -> float:
    if total != 0 and now > then:
        total *= np.exp2((then - now) / half_life)
    return total if np.isnan(value) else total + value


@njit(cache=True, nogil=True)
def decay(
    values: np.ndarray,
    times: np.ndarray,
    starts: np.ndarray,
    asked_starts: np.ndarray,
    hi: np.ndarray,
    carried: np.ndarray,
    carried_time: np.ndarray,
    half_life: int,
) -> np.ndarray:
    """The decayed sum as it stood at the last event that each query sees."""
    sums = np.empty(len(hi))
    for key in range(len(starts) - 1):
        total, then, at = carried[key], carried_time[key], starts[key]
        for query in range(asked_starts[key], asked_starts[key + 1]):
            while at < hi[query]:
                total = fade_and_add(total, then, times[at], values[at], half_life)
                then = max(then, times[at])
                at += 1
            sums[query] = total
    return sums


@njit(cache=True, nogil=True, inline="always")
def _on_grid(value: float, bound: float) -> float:
    """Round to a grid on which sums below `bound` are exact, and so the same in any order."""
    return (value + bound) - bound


def summarise_keys(codes: np.ndarray, values: np.ndarray, keys: int) -> np.ndarray:
    """One summary per key, with the same bits whatever the order of the rows."""
    return _summarise_keys(codes, values, np.empty((keys, 5)), np.zeros((keys, 2)))


@njit(cache=True, nogil=True)
def _summarise_keys(
    codes: np.ndarray, values: np.ndarray, summaries: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    keys = len(summaries)
    for key in range(keys):
        _put(summaries, key, NOTHING)
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value):
            summaries[key, KNOWN] += 1
            summaries[key, LEAST] = min(summaries[key, LEAST], value)
            summaries[key, MOST] = max(summaries[key, MOST], value)
    for key in range(keys):
        known, _, _, least, most = _get(summaries, key)
        if known > 1:
            for i, size in enumerate((max(-least, most), (most - least) ** 2)):
                if size > 0:
                    bounds[key, i] = 3 * np.exp2(np.ceil(np.log2(size * known)))
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value):
            summaries[key, SUM] += _on_grid(value, bounds[key, 0])
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value) and bounds[key, 1] > 0:
            apart = value - summaries[key, SUM] / summaries[key, KNOWN]
            summaries[key, SQUARES] += _on_grid(apart * apart, bounds[key, 1])
    return summaries
