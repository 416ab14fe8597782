"""The loops of `Tracks`. They fold events with the steps of `kernels`, in the same order.

A key's events lie together in the arena, earliest first, each as a time and then its values.
A busy key also has marks: per measure, the fold as it stood at every STEP-th event. A query goes
on from the nearest mark, so it costs the same however long the past is. Marks are only a cache.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.typed import Dict

from eventsift.featurize.engine.digests import ODD, scramble
from eventsift.featurize.engine.kernels import (
    NOTHING,
    Summary,
    add_value,
    fade_and_add,
    merge_summaries,
)

COUNT, FIRST_TIME, LAST_TIME, SUMMARY, DECAYED, LATEST, DISTINCT = range(7)
DIGEST, BLOCK, SIZE = range(3)  # A row of the key table. A block is its start * 64 + log2(length).
KEYS, USED, WANTED, FREE = range(4)  # The tallies. From FREE on: a free block of each length.
WIDTH, MEASURES, IS_KEY = range(3)  # A track's shape. From IS_KEY on: which words are digests.
STEP = 16
_BUSY = 2 * STEP
_AHEAD, _BEHIND = 0, 6  # A mark holds two folds, each after the place at which it began.
_TAIL, _HEAD, _FOUND, _WORD, _FURTHEST = range(5)  # Mark 0 holds a measure's cursors instead.
_NEVER, _FOREVER = np.iinfo(np.int64).min, np.iinfo(np.int64).max
_MARKS = types.float64[:, :, ::1]

compiled = njit(cache=True, nogil=True)
inlined = njit(cache=True, nogil=True, inline="always")


@compiled
def new_caches() -> tuple[Any, Any]:
    """The marks of each busy key, and how often each value lies inside its window."""
    return Dict.empty(types.int64, _MARKS), Dict.empty(types.int64, types.int64)


@compiled
def _named(digest: Any, number: int) -> Any:
    name = scramble(np.uint64(digest) + np.uint64(number + 1) * ODD)
    return np.int64(max(name, np.uint64(1)))


@inlined
def _slot(table: np.ndarray, name: int) -> int:
    mask = len(table) - 1
    slot = name & mask
    while table[slot, DIGEST] != name and table[slot, DIGEST] != 0:
        slot = (slot + 1) & mask
    return slot


@compiled
def rehash(old: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, DIGEST] != 0:
            slot = _slot(table, old[row, DIGEST])
            for field in range(3):
                table[slot, field] = old[row, field]


@compiled
def settle(
    table: np.ndarray, track: int, digests: np.ndarray, blocks: np.ndarray, sizes: np.ndarray
) -> None:
    for key in range(len(digests)):
        name = _named(digests[key], track)
        slot = _slot(table, name)
        table[slot, DIGEST], table[slot, BLOCK], table[slot, SIZE] = name, blocks[key], sizes[key]


@compiled
def find(table: np.ndarray, track: int, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key's events start, and how many there are."""
    starts, sizes = np.empty(len(digests), np.int64), np.empty(len(digests), np.int64)
    for key in range(len(digests)):
        slot = _slot(table, _named(digests[key], track))
        starts[key], sizes[key] = table[slot, BLOCK] >> 6, table[slot, SIZE]
    return starts, sizes


@inlined
def _before(arena: np.ndarray, start: int, width: int, size: int, time: int) -> int:
    """How many of the first `size` events came before `time`. Most times are near the end."""
    low, high, stride = 0, size, 1
    while high > 0:
        probe = max(high - stride, 0)
        if arena[start + probe * width] < time:
            low = probe + 1
            break
        high, stride = probe, stride * 4
    while low < high:
        middle = (low + high) >> 1
        if arena[start + middle * width] < time:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def following(
    table: np.ndarray,
    arena: np.ndarray,
    track: int,
    width: int,
    digests: np.ndarray,
    times: np.ndarray,
    reach: int,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per key and time: where the key starts, and the span of its events from that time on.

    `reach` is how much later they may be: 0 for any time, and -1 for just the next moment.
    """
    starts, sizes = find(table, track, digests)
    firsts, counts = np.empty_like(starts), np.empty_like(starts)
    for at in range(len(digests)):
        start, size, last = starts[at], sizes[at], _FOREVER - 1
        first = _before(arena, start, width, size, times[at])
        if reach > 0:
            last = min(times[at], last - reach) + reach
        elif reach < 0 and first < size:
            last = arena[start + first * width]
        firsts[at] = first
        counts[at] = min(_before(arena, start, width, size, last + 1) - first, most)
    return starts, firsts, counts


@inlined
def _less(a: int, b: int, is_key: int) -> Any:
    """The order of `order_ties`, on the values' bits."""
    if is_key:
        return np.uint64(a) < np.uint64(b)
    x, y = np.int64(a).view(np.float64), np.int64(b).view(np.float64)
    return x < y or (x != x and y == y)


@compiled
def _slide(
    arena: np.ndarray,
    start: int,
    width: int,
    cursors: np.ndarray,
    inside: Any,
    name: int,
    lo: int,
    hi: int,
) -> None:
    """Move a window of distinct values, either way, until it spans `lo <= i < hi`."""
    tail, head, word = int(cursors[_TAIL]), int(cursors[_HEAD]), int(cursors[_WORD])
    firsts = tail, max(hi, tail), lo, max(head, lo)
    stops = min(lo, head), head, min(tail, hi), hi
    for part in range(4):  # Two stretches leave, and then two enter.
        change = -1 if part < 2 else 1
        for at in range(firsts[part], stops[part]):
            digest = arena[start + at * width + word]
            if digest != 0:
                value = _named(digest, name)
                before = inside.setdefault(value, 0)
                inside[value] = before + change
                if before == 0 or before + change == 0:
                    cursors[_FOUND] += change
                if before + change == 0:
                    inside.pop(value)
    cursors[_TAIL], cursors[_HEAD] = lo, hi


@compiled
def _forget(
    arena: np.ndarray,
    start: int,
    width: int,
    size: int,
    marks: np.ndarray,
    inside: Any,
    name: int,
    at: int,
) -> None:
    """Drop what the marks know of the events from `at` on, which are about to change."""
    for measure in range(len(marks)):
        for mark in range(at // STEP + 1, min(size // STEP + 1, marks.shape[1])):
            marks[measure, mark, _AHEAD] = 0
        if marks[measure, 0, _FURTHEST] > at:
            marks[measure, 1:, _BEHIND] = marks[measure, 0, _FURTHEST] = 0
        if marks[measure, 0, _HEAD] > at:
            cursors = marks[measure, 0]
            tail = min(int(cursors[_TAIL]), at)
            _slide(arena, start, width, cursors, inside, name + measure, tail, at)


@inlined
def _move(arena: np.ndarray, source: int, target: int, words: int) -> None:
    if target < source:
        for word in range(words):
            arena[target + word] = arena[source + word]
    else:
        for word in range(words - 1, -1, -1):
            arena[target + word] = arena[source + word]


@compiled
def _enlarge(
    table: np.ndarray, arena: np.ndarray, tallies: np.ndarray, slot: int, width: int
) -> bool:
    """Give a key a block with room for one more event. False if the arena is full."""
    block, size, power = table[slot, BLOCK], table[slot, SIZE], 0
    while 1 << power < (size + 1) * width:
        power += 1
    start = tallies[FREE + power]
    if start:
        tallies[FREE + power] = arena[start]
    elif tallies[USED] + (1 << power) > len(arena):
        tallies[WANTED] = 1 << power
        return False
    else:
        start = tallies[USED]
        tallies[USED] += 1 << power
    if block:
        _move(arena, block >> 6, start, size * width)
        arena[block >> 6], tallies[FREE + (block & 63)] = tallies[FREE + (block & 63)], block >> 6
    table[slot, BLOCK] = start * 64 + power
    return True


@compiled
def write(
    table: np.ndarray,
    arena: np.ndarray,
    tallies: np.ndarray,
    shapes: np.ndarray,
    all_marks: Any,
    inside: Any,
    jobs: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    rows: np.ndarray,
    adding: bool,
    done: int,
) -> int:
    """Add or remove each of `rows` for each job. Stops, and says where, if the arena is full.

    A job is a track, the cells that take each event's ordinal, those of its key, then of its
    values.
    """
    bits = cells.view(np.int64)
    for turn in range(done, len(jobs) * len(rows)):
        job, row = turn // len(rows), rows[turn % len(rows)]
        track, digest, time = jobs[job, 0], bits[jobs[job, 2], row], times[row]
        if digest == 0:
            cells[jobs[job, 1], row] = np.nan
            continue
        name, width = _named(digest, track), shapes[track, WIDTH]
        slot = _slot(table, name)
        if table[slot, DIGEST] == 0:
            table[slot, DIGEST] = name
            tallies[KEYS] += 1
        size, block = table[slot, SIZE], table[slot, BLOCK]
        full = adding and (block == 0 or (size + 1) * width > 1 << (block & 63))
        if full and not _enlarge(table, arena, tallies, slot, width):
            return turn
        start = table[slot, BLOCK] >> 6
        stop = _before(arena, start, width, size, time + 1)
        tie = _before(arena, start, width, stop, time)
        if not adding and tie == stop:
            continue
        if tie < size and name in all_marks:
            _forget(arena, start, width, size, all_marks[name], inside, name, tie)
        first, last = start + tie * width, start + stop * width
        if adding:
            cells[jobs[job, 1], row] = size
            _move(arena, last, last + width, (size - stop) * width)
            arena[last] = time
        for word in range(1, width):
            value, is_key = bits[jobs[job, 2 + word], row], shapes[track, IS_KEY + word]
            if adding:
                at = last + word
                while at >= first + width and _less(value, arena[at - width], is_key):
                    arena[at] = arena[at - width]
                    at -= width
                arena[at] = value
            else:
                for at in range(first + word, last - width, width):
                    if not _less(arena[at], value, is_key):
                        arena[at] = arena[at + width]
        if not adding:
            _move(arena, last, last - width, (size - stop) * width)
        table[slot, SIZE] += 1 if adding else -1
    return len(jobs) * len(rows)


@inlined
def _marked(marks: np.ndarray, measure: int, mark: int, side: int) -> Summary:
    a, b, c = marks[measure, mark, side + 1], marks[measure, mark, side + 2], side + 3
    return a, b, marks[measure, mark, c], marks[measure, mark, c + 1], marks[measure, mark, c + 2]


@inlined
def _mark(
    marks: np.ndarray, measure: int, mark: int, side: int, origin: int, fold: Summary
) -> None:
    marks[measure, mark, side] = origin + 1
    for part in range(5):
        marks[measure, mark, side + 1 + part] = fold[part]


@compiled
def _with_room(all_marks: Any, name: int, measures: int, size: int) -> None:
    marks = np.zeros((measures, size * 5 // (4 * STEP) + 2, 12))
    if name in all_marks:
        old = all_marks[name]
        for measure in range(measures):
            for mark in range(old.shape[1]):
                for part in range(12):
                    marks[measure, mark, part] = old[measure, mark, part]
    all_marks[name] = marks


@compiled
def read(
    table: np.ndarray,
    arena: np.ndarray,
    shapes: np.ndarray,
    all_marks: Any,
    inside: Any,
    what: int,
    jobs: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """One measure, for each job and row. Times and latest values come as bits.

    A job is a track, the cells of the key, the word that holds the value (0 for a 1), the
    measure's number within the track, and the window or half-life (0 for none).
    """
    answers = np.empty((len(jobs), len(times), 5 if what == SUMMARY else 1))
    exact, bits, values = answers.view(np.int64), cells.view(np.int64), arena.view(np.float64)
    marks, marked = np.zeros((1, 1, 12)), 0
    for job in range(len(jobs)):
        track, word, measure, over = jobs[job, 0], jobs[job, 2], jobs[job, 3], jobs[job, 4]
        width, is_key = shapes[track, WIDTH], shapes[track, IS_KEY + word]
        windowed = over > 0 and what != DECAYED
        for row in rows:
            name, now = _named(bits[jobs[job, 1], row], track), times[row]
            slot = _slot(table, name)
            start, size = table[slot, BLOCK] >> 6, table[slot, SIZE]
            hi = _before(arena, start, width, size, now)
            lo = _before(arena, start, width, hi, max(now, _NEVER + over) - over) if windowed else 0
            if what == COUNT:
                answers[job, row, 0] = hi - lo
                continue
            if what == FIRST_TIME:
                exact[job, row, 0] = arena[start + lo * width] if lo < hi else _FOREVER
                continue
            if what == LAST_TIME:
                exact[job, row, 0] = arena[start + (hi - 1) * width] if lo < hi else _NEVER
                continue
            busy = hi - lo > _BUSY
            if busy and (marked != name or marks.shape[1] <= size // STEP):
                if name not in all_marks or all_marks[name].shape[1] <= size // STEP:
                    _with_room(all_marks, name, shapes[track, MEASURES], size)
                marks, marked = all_marks[name], name
            if what == DISTINCT:
                if busy:
                    marks[measure, 0, _WORD] = word
                    _slide(arena, start, width, marks[measure, 0], inside, name + measure, lo, hi)
                    answers[job, row, 0] = marks[measure, 0, _FOUND]
                    continue
                found, first = 0, start + lo * width + word
                for at in range(first, start + hi * width, width):
                    new = arena[at] != 0
                    for other in range(first, at, width):
                        new &= arena[other] != arena[at]
                    found += new
                answers[job, row, 0] = found
                continue

            # As in `summarise_window`: forwards from the cut in the clock, and backwards from it.
            cut = 0
            if windowed and what == SUMMARY:
                cut = _before(arena, start, width, hi, now - now % over)
            fold, at = NOTHING, cut
            if busy:
                for mark in range(hi // STEP, cut // STEP, -1):
                    if marks[measure, mark, _AHEAD] == cut + 1:
                        fold, at = _marked(marks, measure, mark, _AHEAD), mark * STEP
                        break
            elif what == LATEST:
                at = lo
            while at < hi:
                place = start + at * width
                value = values[place + word] if word else 1.0
                if what == SUMMARY:
                    fold = add_value(fold, value)
                elif what == DECAYED:
                    then = arena[place - width] if at else _NEVER
                    fold = (
                        fade_and_add(fold[0], then, arena[place], value, over),
                        0.0,
                        0.0,
                        0.0,
                        0.0,
                    )
                elif arena[place + word] != 0 if is_key else value == value:
                    fold = at + 1.0, 0.0, 0.0, 0.0, 0.0
                at += 1
                if busy and at % STEP == 0:
                    _mark(marks, measure, at // STEP, _AHEAD, cut, fold)
            if what == DECAYED:
                answers[job, row, 0] = fold[0]
            elif what == LATEST:
                if fold[0] > lo:
                    exact[job, row, 0] = arena[start + int(fold[0] - 1) * width + word]
                else:
                    answers[job, row, 0] = 0.0 if is_key else np.nan
            else:
                behind, at = NOTHING, cut
                if busy and lo < cut:
                    marks[measure, 0, _FURTHEST] = max(marks[measure, 0, _FURTHEST], cut)
                    for mark in range(max((lo + STEP - 1) // STEP, 1), (cut + STEP - 1) // STEP):
                        if marks[measure, mark, _BEHIND] == cut + 1:
                            behind, at = _marked(marks, measure, mark, _BEHIND), mark * STEP
                            break
                while at > lo:
                    at -= 1
                    behind = add_value(behind, values[start + at * width + word] if word else 1.0)
                    if busy and at and at % STEP == 0:
                        _mark(marks, measure, at // STEP, _BEHIND, cut, behind)
                fold = merge_summaries(behind, fold)
                for part in range(5):
                    answers[job, row, part] = fold[part]
    return answers


@compiled
def look_up(keys: np.ndarray, answers: np.ndarray, jobs: np.ndarray, cells: np.ndarray) -> None:
    """Read many sorted tables at once. A job: the cells out, those of the key, and a table's span.

    Each table starts with the answer for a key that it lacks, and then that for an empty key.
    """
    digests = cells.view(np.uint64)
    for out, key, start, stop in jobs:
        own = keys[start + 1 : stop]
        for row in range(cells.shape[1]):
            at = np.searchsorted(own, digests[key, row])
            known = at < len(own) and own[at] == digests[key, row]
            cells[out, row] = answers[start + 1 + at if known else start]
