"""The driver for the service and for small batches: events by key, added and read one at a time.

A sweep lines events up once and answers all queries in a pass. A stream of the store is that
line-up with room to grow. Nothing expires, so a query may come from any time.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine import store_kernels as loops
from eventsift.featurize.engine.digests import Codes
from eventsift.featurize.engine.folds import Fold, State
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.store_kernels import (
    FREE,
    IS_KEY,
    KEYS,
    STREAM,
    USED,
    WANTED,
    WIDTH,
    WORD,
)
from eventsift.featurize.engine.sweep import Timeline, spans, take
from eventsift.featurize.specs import Measure, Spec

_MAX_LOAD = 0.7  # Of the hash table.
_NO_CARRY = np.empty((0, 0)), np.empty(0, np.int64)
NUMBERS, DIGESTS = np.dtype(np.float64), np.dtype(np.uint64)


class Queries(NamedTuple):
    """Each job is asked for each row. Answers come job after job."""

    jobs: np.ndarray  # From `EventStore.job`.
    cells: np.ndarray  # Rows of values, among them the digests of the keys.
    times: np.ndarray
    order: np.ndarray  # The rows to answer. It is fastest with each key's earliest first.


class EventStore:
    def __init__(self, streams: Sequence[Sequence[bool]]) -> None:
        """Per stream: which of an event's values are digests."""
        self._shapes = np.zeros((len(streams), IS_KEY + 1 + max(map(len, streams))), np.int64)
        for stream, is_key in enumerate(streams):
            self._shapes[stream, : IS_KEY + 1 + len(is_key)] = 1 + len(is_key), 0, *is_key
        self._measures: list[dict[Hashable, int]] = [{} for _ in streams]
        self._table = np.zeros((1024, 3), np.int64)
        self._arena = np.zeros(1024, np.int64)
        self._tallies = np.zeros(FREE + 64, np.int64)
        self._tallies[USED] = 1  # A start of 0 means none.
        self._checkpoints, self._inside = loops.new_caches()
        self._undoing: list[Callable[[], object]] = []

    @property
    def keys(self) -> int:
        return int(self._tallies[KEYS])

    def fill(self, stream: int, keys: Codes, timeline: Timeline, values: list[np.ndarray]) -> None:
        """Start a stream from a whole history."""
        rows, times, starts = timeline.by_key(keys.rows, len(keys))
        lined = (kernels.order_ties(starts, times, take(column, rows)) for column in values)
        self.add_keys(stream, keys.keys, np.diff(starts).astype(np.int64), times, lined)

    def add_keys(
        self,
        stream: int,
        keys: np.ndarray,
        sizes: np.ndarray,
        times: np.ndarray,
        values: Iterable[np.ndarray],
    ) -> None:
        """Add keys that the stream lacks, with their events lined up as in a sweep."""
        width = self._shapes[stream, WIDTH]
        powers = np.ceil(np.log2(np.maximum(sizes * width, 1))).astype(np.int64)
        lengths = 1 << powers
        self._make_room(len(keys), int(lengths.sum()))
        begins = self._tallies[USED] + np.cumsum(lengths) - lengths
        places = np.repeat(begins - (np.cumsum(sizes) - sizes) * width, sizes)
        places += np.arange(len(times)) * width
        self._arena[places] = times
        for word, column in enumerate(values, 1):
            self._arena[places + word] = column.view(np.int64)
        loops.register(self._table, stream, keys, begins * 64 + powers, sizes)
        self._tallies[[KEYS, USED]] += len(keys), lengths.sum()

    def _make_room(self, keys: int, words: int) -> None:
        keys += self.keys
        if keys > _MAX_LOAD * len(self._table):
            table = np.zeros((1 << int(keys / _MAX_LOAD).bit_length(), 3), np.int64)
            loops.rehash(self._table, table)
            self._table = table
        used = int(self._tallies[USED])
        if used + words > len(self._arena):
            arena = np.zeros(2 * (used + words), np.int64)  # Untouched pages take no memory.
            arena[:used] = self._arena[:used]
            self._arena = arena

    def write(
        self,
        jobs: np.ndarray,
        cells: np.ndarray,
        times: np.ndarray,
        rows: np.ndarray,
        *,
        adding: bool = True,
    ) -> None:
        """Call it within a `transaction`. The arguments are those of `store_kernels.write`."""
        self._write(jobs, cells, times, rows, adding)
        self.on_rollback(lambda: self._write(jobs, cells, times, rows[::-1].copy(), not adding))

    def on_rollback(self, undo: Callable[[], object]) -> None:
        self._undoing.append(undo)

    def _write(
        self, jobs: np.ndarray, cells: np.ndarray, times: np.ndarray, rows: np.ndarray, adding: bool
    ) -> None:
        done, turns, wanted = 0, len(jobs) * len(rows), 0
        while done < turns:
            self._make_room(turns - done, wanted)
            state = self._table, self._arena, self._tallies, self._shapes
            caches = self._checkpoints, self._inside
            done = loops.write(*state, *caches, jobs, cells, times, rows, adding, done)
            wanted = int(self._tallies[WANTED])

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """Roll back what the block wrote if it fails, or is not to be kept."""
        try:
            yield
            if keep:
                self._undoing.clear()
        finally:
            while self._undoing:
                self._undoing.pop()()

    def job(self, spec: Spec, stream: int, word: int, key: int) -> tuple[int, ...]:
        """What a read needs to know of an aggregate. Those with one measure share checkpoints."""
        traits, numbers, number = spec.traits, self._measures[stream], 0
        if traits.fold or traits.measure is Measure.DISTINCT:
            number = numbers.setdefault(
                (traits.fold, word, spec.window, spec.half_life), len(numbers)
            )
        return stream, key, word, number, spec.window or 0, spec.half_life or 0

    def dtype(self, queries: Queries) -> np.dtype:
        """Of the values that these read."""
        stream, word = queries.jobs.item(STREAM), queries.jobs.item(WORD)
        return DIGESTS if self._shapes.item(stream, IS_KEY + word) else NUMBERS

    def bounds(self, what: int, queries: Queries) -> np.ndarray:
        return loops.read_bounds(self._table, self._arena, self._shapes, *queries[:3], what)

    def distinct(self, queries: Queries) -> np.ndarray:
        caches = self._checkpoints, self._inside
        return loops.read_distinct(self._table, self._arena, self._shapes, *caches, *queries)

    def fold(self, fold: Fold, queries: Queries, carried: tuple[np.ndarray, ...]) -> np.ndarray:
        dtype = self.dtype(queries)
        states = np.zeros((len(queries.jobs) * len(queries.times), len(fold._fields)), dtype)
        held = self._table, self._arena, self._shapes, self._checkpoints
        return loops.read_fold(fold, dtype)(*held, *queries, *carried, states)

    def sizes(self, stream: int, digests: np.ndarray) -> np.ndarray:
        return loops.find(self._table, stream, digests)[1]

    def times(self, stream: int, digests: np.ndarray) -> np.ndarray:
        """The time of every event of these keys, key after key."""
        starts, sizes = loops.find(self._table, stream, digests)
        steps = spans(np.zeros_like(starts), sizes) * self._shapes[stream, WIDTH]
        return self._arena[np.repeat(starts, sizes) + steps]

    def following(
        self, stream: int, word: int, digests: np.ndarray, times: np.ndarray, reach: int, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A value of the events that `store_kernels.following` finds, and their ordinals."""
        width = self._shapes[stream, WIDTH]
        starts, firsts, counts = loops.following(
            self._table, self._arena, stream, width, digests, times, reach, most
        )
        ordinals = spans(firsts, counts)
        values = self._arena[np.repeat(starts + word, counts) + ordinals * width]
        return values.view(np.float64), ordinals

    def saved(self) -> dict[str, np.ndarray]:
        arena = self._arena[: self._tallies[USED]]
        return {"table": self._table.copy(), "arena": arena.copy(), "tallies": self._tallies.copy()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._table, self._arena, self._tallies = (saved[n] for n in ("table", "arena", "tallies"))
        self._checkpoints, self._inside = loops.new_caches()
        self._make_room(0, 1)


class Stored(Scope):
    """Each row's past, read from a store for many aggregates of one kind at once.

    Keys, inputs and windows come from the jobs. `spec` stands for them all in everything else.
    """

    def __init__(self, spec: Spec, store: EventStore, queries: Queries) -> None:
        self.spec, self.store, self.queries = spec, store, queries

    def now(self) -> np.ndarray:
        return self.queries.times[None].repeat(len(self.queries.jobs), axis=0).ravel()

    def count(self) -> np.ndarray:
        return self.store.bounds(loops.COUNT, self.queries)

    def first_time(self) -> np.ndarray:
        return self.store.bounds(loops.FIRST_TIME, self.queries)

    def last_time(self) -> np.ndarray:
        return self.store.bounds(loops.LAST_TIME, self.queries)

    def distinct(self) -> np.ndarray:
        return self.store.distinct(self.queries)

    def carried(self) -> tuple[np.ndarray, np.ndarray]:
        """The state that each row's fold starts from, and the time of its last event, if any."""
        return _NO_CARRY

    def fold(self) -> State:
        fold = self.spec.traits.fold
        return fold(*self.store.fold(fold, self.queries, self.carried()).T)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        if answers.dtype == np.uint64:
            return answers
        return loops.blank_without_key(answers.astype(np.float64), *self.queries[:2])
