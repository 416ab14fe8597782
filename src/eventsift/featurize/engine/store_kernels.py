"""The loops of `EventStore`. They fold events in the order that a sweep does, to the same bits.

A key's events lie together in the arena, earliest first, each as a time and then its values.
A busy key also has checkpoints: per measure, the fold's state at every STEP-th event. A query goes
on from the nearest one, so it costs the same however long the past is. They are only a cache.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.typed import Dict

from eventsift.featurize.engine.digests import ODD, scramble
from eventsift.featurize.engine.folds import Event, Kernel, State, load, per_fold, save
from eventsift.featurize.engine.kernels import FOREVER, NEVER, elapsed

COUNT, FIRST_TIME, LAST_TIME = range(3)
DIGEST, BLOCK, SIZE = range(3)  # A row of the key table. A block is its start * 64 + log2(length).
KEYS, USED, WANTED, FREE = range(4)  # The tallies. From FREE on: a free block of each length.
WIDTH, IS_KEY = range(2)  # A stream's shape. From IS_KEY on: which words are digests.
# A job for a read: the stream, the row of cells with the keys, the word that holds the value (0 if
# there is none), the measure's number within the stream, its window and its half-life (0 if none).
STREAM, KEY, WORD, MEASURE, WINDOW, HALF_LIFE = range(6)
STEP = 16
_BUSY = 2 * STEP
# A checkpoint holds a forward and a backward fold: where each began (plus 1), then their states.
_AHEAD, _BEHIND, _STATES = range(3)
_TAIL, _HEAD, _FOUND, _WORD, _FURTHEST, _CURSORS = range(6)  # Checkpoint 0 holds cursors instead.
_CHECKPOINTS = types.int64[:, :, ::1]

compiled = njit(cache=True, nogil=True)
inlined = njit(cache=True, nogil=True, inline="always")


@compiled
def new_caches() -> tuple[Any, Any]:
    """The checkpoints of each busy key, and how often each value lies inside its window."""
    return Dict.empty(types.int64, _CHECKPOINTS), Dict.empty(types.int64, types.int64)


@compiled
def _name(digest: Any, number: int) -> Any:
    """A digest made distinct for each number, so that one hash table serves them all."""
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
def register(
    table: np.ndarray, stream: int, digests: np.ndarray, blocks: np.ndarray, sizes: np.ndarray
) -> None:
    for key in range(len(digests)):
        name = _name(digests[key], stream)
        slot = _slot(table, name)
        table[slot, DIGEST], table[slot, BLOCK], table[slot, SIZE] = name, blocks[key], sizes[key]


@compiled
def find(table: np.ndarray, stream: int, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key's events start, and how many there are."""
    starts, sizes = np.empty(len(digests), np.int64), np.empty(len(digests), np.int64)
    for key in range(len(digests)):
        slot = _slot(table, _name(digests[key], stream))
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
    stream: int,
    width: int,
    digests: np.ndarray,
    times: np.ndarray,
    reach: int,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per key and time: where the key starts, and the span of its events from that time on.

    `reach` is how much later they may be: 0 for any time, and -1 for just the next moment.
    """
    starts, sizes = find(table, stream, digests)
    firsts, counts = np.empty_like(starts), np.empty_like(starts)
    for at in range(len(digests)):
        start, size, last = starts[at], sizes[at], FOREVER - 1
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
    tail, head, word = cursors[_TAIL], cursors[_HEAD], cursors[_WORD]
    firsts = tail, max(hi, tail), lo, max(head, lo)
    stops = min(lo, head), head, min(tail, hi), hi
    for part in range(4):  # Two stretches leave, and then two enter.
        change = -1 if part < 2 else 1
        for at in range(firsts[part], stops[part]):
            digest = arena[start + at * width + word]
            if digest != 0:
                value = _name(digest, name)
                before = inside.setdefault(value, 0)
                inside[value] = before + change
                if before == 0 or before + change == 0:
                    cursors[_FOUND] += change
                if before + change == 0:
                    inside.pop(value)
    cursors[_TAIL], cursors[_HEAD] = lo, hi


@compiled
def _invalidate(
    arena: np.ndarray,
    start: int,
    width: int,
    size: int,
    marks: np.ndarray,
    inside: Any,
    name: int,
    at: int,
) -> None:
    """Drop what the checkpoints know of the events from `at` on, which are about to change."""
    for measure in range(len(marks)):
        for mark in range(at // STEP + 1, min(size // STEP + 1, marks.shape[1])):
            marks[measure, mark, _AHEAD] = 0
        if marks[measure, 0, _FURTHEST] > at:
            marks[measure, 1:, _BEHIND] = marks[measure, 0, _FURTHEST] = 0
        if marks[measure, 0, _HEAD] > at:
            cursors = marks[measure, 0]
            tail = min(cursors[_TAIL], at)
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
    checkpoints: Any,
    inside: Any,
    jobs: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    rows: np.ndarray,
    adding: bool,
    done: int,
) -> int:
    """Add or remove each of `rows` for each job. Stops, and says where, if the arena is full.

    A job is a stream, the cells that take each event's ordinal, those of its key, then of its
    values.
    """
    bits = cells.view(np.int64)
    for turn in range(done, len(jobs) * len(rows)):
        job, row = turn // len(rows), rows[turn % len(rows)]
        stream, digest, time = jobs[job, 0], bits[jobs[job, 2], row], times[row]
        if digest == 0:
            cells[jobs[job, 1], row] = np.nan
            continue
        name, width = _name(digest, stream), shapes[stream, WIDTH]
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
        if tie < size and name in checkpoints:
            _invalidate(arena, start, width, size, checkpoints[name], inside, name, tie)
        first, last = start + tie * width, start + stop * width
        if adding:
            cells[jobs[job, 1], row] = size
            _move(arena, last, last + width, (size - stop) * width)
            arena[last] = time
        for word in range(1, width):
            value, is_key = bits[jobs[job, 2 + word], row], shapes[stream, IS_KEY + word]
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


@compiled
def _checkpoints(checkpoints: Any, name: int, measure: int, size: int, words: int) -> np.ndarray:
    """A key's checkpoints, grown to hold this measure over this many events."""
    old = checkpoints[name] if name in checkpoints else np.zeros((0, 0, _CURSORS), np.int64)
    measures, length, width = old.shape
    if measure < measures and size // STEP < length and words <= width:
        return old
    room = size * 5 // (4 * STEP) + 2 if size // STEP >= length else length
    marks = np.zeros((max(measures, measure + 1), room, max(width, words)), np.int64)
    for place in np.ndindex(old.shape):
        marks[place] = old[place]
    checkpoints[name] = marks
    return marks


@inlined
def _seen(
    table: np.ndarray, arena: np.ndarray, name: int, width: int, now: int, window: int
) -> tuple[int, int, int, int]:
    """Where a key's events start, how many it has, and those that a query sees: `lo <= i < hi`."""
    slot = _slot(table, name)
    start, size = table[slot, BLOCK] >> 6, table[slot, SIZE]
    hi = _before(arena, start, width, size, now)
    lo = _before(arena, start, width, hi, max(now, NEVER + window) - window) if window else 0
    return start, size, lo, hi


@compiled
def read_bounds(
    table: np.ndarray,
    arena: np.ndarray,
    shapes: np.ndarray,
    jobs: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    what: int,
) -> np.ndarray:
    """COUNT, FIRST_TIME or LAST_TIME, for each job and row."""
    answers, bits = np.empty((len(jobs), len(times)), np.int64), cells.view(np.int64)
    for job in range(len(jobs)):
        stream, window = jobs[job, STREAM], jobs[job, WINDOW]
        width = shapes[stream, WIDTH]
        for row in range(len(times)):
            name = _name(bits[jobs[job, KEY], row], stream)
            start, _, lo, hi = _seen(table, arena, name, width, times[row], window)
            if what == COUNT:
                answers[job, row] = hi - lo
            elif what == FIRST_TIME:
                answers[job, row] = arena[start + lo * width] if lo < hi else FOREVER
            else:
                answers[job, row] = arena[start + (hi - 1) * width] if lo < hi else NEVER
    return answers.ravel()


@compiled
def read_distinct(
    table: np.ndarray,
    arena: np.ndarray,
    shapes: np.ndarray,
    checkpoints: Any,
    inside: Any,
    jobs: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    answers, bits = np.zeros((len(jobs), len(times)), np.int64), cells.view(np.int64)
    for job in range(len(jobs)):
        stream, word, measure = jobs[job, STREAM], jobs[job, WORD], jobs[job, MEASURE]
        width = shapes[stream, WIDTH]
        for row in rows:
            name = _name(bits[jobs[job, KEY], row], stream)
            start, size, lo, hi = _seen(table, arena, name, width, times[row], jobs[job, WINDOW])
            if hi - lo > _BUSY:
                cursors = _checkpoints(checkpoints, name, measure, size, _CURSORS)[measure, 0]
                cursors[_WORD] = word
                _slide(arena, start, width, cursors, inside, name + measure, lo, hi)
                answers[job, row] = cursors[_FOUND]
                continue
            first = start + lo * width + word
            for at in range(first, start + hi * width, width):
                new = arena[at] != 0
                for other in range(first, at, width):
                    new &= arena[other] != arena[at]
                answers[job, row] += new
    return answers.ravel()


@compiled
def blank_without_key(answers: np.ndarray, jobs: np.ndarray, cells: np.ndarray) -> np.ndarray:
    bits, rows = cells.view(np.int64), cells.shape[1]
    for job in range(len(jobs)):
        for row in range(rows):
            if bits[jobs[job, KEY], row] == 0:
                answers[job * rows + row] = np.nan
    return answers


@inlined
def _state_at(marks: np.ndarray, measure: int, mark: int, side: int, words: int) -> int:
    return (measure * marks.shape[1] + mark) * marks.shape[2] + _STATES + side * words


@per_fold
def read_fold(empty: State) -> Kernel:
    words, merges, one = len(empty), hasattr(empty, "merge"), type(empty[0])(1)

    def loop(
        table: np.ndarray,
        arena: np.ndarray,
        shapes: np.ndarray,
        checkpoints: Any,
        jobs: np.ndarray,
        cells: np.ndarray,
        times: np.ndarray,
        rows: np.ndarray,
        carried: np.ndarray,
        carried_at: np.ndarray,
        states: np.ndarray,
    ) -> np.ndarray:
        """As `fold_past` and `fold_window`. `carried` has a state for each row, or is empty."""
        bits, marks = cells.view(np.int64), np.zeros((0, 0, 0), np.int64)
        for job in range(len(jobs)):
            stream, word, measure = jobs[job, STREAM], jobs[job, WORD], jobs[job, MEASURE]
            window, width, marked = jobs[job, WINDOW], shapes[stream, WIDTH], 0
            for row in rows:
                name, now = _name(bits[jobs[job, KEY], row], stream), times[row]
                start, size, lo, hi = _seen(table, arena, name, width, now, window)
                cut = _before(arena, start, width, hi, now - now % window) if window else 0
                busy = hi - lo > _BUSY
                if busy and marked != name:
                    marks = _checkpoints(checkpoints, name, measure, size, _STATES + 2 * words)
                    marked = name

                state, at, then = empty, cut, NEVER
                if len(carried):
                    state, then = load(empty, carried, row * words), carried_at[row]
                for mark in range(hi // STEP if busy else 0, cut // STEP, -1):
                    if marks[measure, mark, _AHEAD] == cut + 1:
                        state = load(empty, marks, _state_at(marks, measure, mark, _AHEAD, words))
                        at = mark * STEP
                        then = arena[start + (at - 1) * width]
                        break
                while at < hi:
                    place, at = start + at * width, at + 1
                    time, value = arena[place], load(one, arena, place + word) if word else one
                    waited, then = 0 if window else elapsed(then, time), time
                    state = state.step(Event(value, time, waited, jobs[job, HALF_LIFE]))
                    if busy and at % STEP == 0:
                        marks[measure, at // STEP, _AHEAD] = cut + 1
                        save(state, marks, _state_at(marks, measure, at // STEP, _AHEAD, words))

                if merges and lo < cut:
                    behind, at = empty, cut
                    if busy:
                        marks[measure, 0, _FURTHEST] = max(marks[measure, 0, _FURTHEST], cut)
                        for mark in range(max(-(-lo // STEP), 1), -(-cut // STEP)):
                            if marks[measure, mark, _BEHIND] == cut + 1:
                                kept = _state_at(marks, measure, mark, _BEHIND, words)
                                behind, at = load(empty, marks, kept), mark * STEP
                                break
                    while at > lo:
                        at -= 1
                        place = start + at * width
                        value = load(one, arena, place + word) if word else one
                        behind = empty.step(Event(value, arena[place], 0, 0)).merge(behind)
                        if busy and at and at % STEP == 0:
                            marks[measure, at // STEP, _BEHIND] = cut + 1
                            kept = _state_at(marks, measure, at // STEP, _BEHIND, words)
                            save(behind, marks, kept)
                    state = behind.merge(state)
                save(state, states, (job * len(times) + row) * words)
        return states

    return loop
