"""A sweep's events by key, kept so that they can be added to and asked about one at a time.

A sweep lines events up once and answers all queries in a pass. A track is that line-up with room
to grow. Nothing leaves it, so a query may come from any time, and no timestamp can empty it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine import track_kernels as loops
from eventsift.featurize.engine.digests import Codes
from eventsift.featurize.engine.sweep import Timeline, spans, take
from eventsift.featurize.engine.track_kernels import FREE, IS_KEY, KEYS, USED, WANTED, WIDTH

_FULLEST = 0.7


class Tracks:
    def __init__(self, shapes: Sequence[tuple[Sequence[bool], int]]) -> None:
        """Per track: which of an event's values are digests, and how many measures read them."""
        widest = max((len(is_key) for is_key, _ in shapes), default=0)
        self._shapes = np.zeros((len(shapes), IS_KEY + 1 + widest), np.int64)
        for track, (is_key, measures) in enumerate(shapes):
            self._shapes[track, : IS_KEY + 1 + len(is_key)] = 1 + len(is_key), measures, 0, *is_key
        self._table = np.zeros((1024, 3), np.int64)
        self._arena = np.zeros(1024, np.int64)
        self._tallies = np.zeros(FREE + 64, np.int64)
        self._tallies[USED] = 1  # A start of 0 means none.
        self._caches = loops.new_caches()
        self._undoing: list[Callable[[], object]] = []

    def fill(self, track: int, keys: Codes, timeline: Timeline, values: list[np.ndarray]) -> None:
        """Start a track from a whole history, lined up as a sweep would."""
        rows, times, starts = timeline.by_key(keys.rows, len(keys))
        sizes, width = np.diff(starts).astype(np.int64), 1 + len(values)
        powers = np.ceil(np.log2(np.maximum(sizes * width, 1))).astype(np.int64)
        lengths = 1 << powers
        self._make_room(len(keys), int(lengths.sum()))
        begins = self._tallies[USED] + np.cumsum(lengths) - lengths
        places = np.repeat(begins - starts[:-1].astype(np.int64) * width, sizes)
        places += np.arange(len(rows)) * width
        self._arena[places] = times
        for word, column in enumerate(values, 1):
            lined = take(column, rows)
            kernels.order_ties(starts, times, lined)
            self._arena[places + word] = lined.view(np.int64)
        loops.settle(self._table, track, keys.keys, begins * 64 + powers, sizes)
        self._tallies[[KEYS, USED]] += len(keys), lengths.sum()

    def _make_room(self, keys: int, words: int) -> None:
        keys += int(self._tallies[KEYS])
        if keys > _FULLEST * len(self._table):
            table = np.zeros((1 << int(keys / _FULLEST).bit_length(), 3), np.int64)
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
        """Call it within `tentatively`. The arguments are those of `track_kernels.write`."""
        self._write(jobs, cells, times, rows, adding)
        self.if_taken_back(lambda: self._write(jobs, cells, times, rows, not adding))

    def if_taken_back(self, undo: Callable[[], object]) -> None:
        self._undoing.append(undo)

    def _write(
        self, jobs: np.ndarray, cells: np.ndarray, times: np.ndarray, rows: np.ndarray, adding: bool
    ) -> None:
        done, turns, wanted = 0, len(jobs) * len(rows), 0
        while done < turns:
            self._make_room(turns - done, wanted)
            state = self._table, self._arena, self._tallies, self._shapes, *self._caches
            done = loops.write(*state, jobs, cells, times, rows, adding, done)
            wanted = int(self._tallies[WANTED])

    @contextmanager
    def tentatively(self, *, keep: bool = True) -> Iterator[None]:
        """Take back what the block wrote if it fails, or is not to be kept."""
        try:
            yield
            if keep:
                self._undoing.clear()
        finally:
            while self._undoing:
                self._undoing.pop()()

    def read(
        self, what: int, jobs: np.ndarray, cells: np.ndarray, times: np.ndarray, order: np.ndarray
    ) -> np.ndarray:
        """A row of answers per job and query. `order` lists the queries, earliest first."""
        state = self._table, self._arena, self._shapes, *self._caches
        answers = loops.read(*state, what, jobs, cells, times, order)
        return answers.reshape(-1, 5) if what == loops.SUMMARY else answers.reshape(-1)

    def sizes(self, track: int, digests: np.ndarray) -> np.ndarray:
        return loops.find(self._table, track, digests)[1]

    def times(self, track: int, digests: np.ndarray) -> np.ndarray:
        """The time of every event of these keys, key after key."""
        starts, sizes = loops.find(self._table, track, digests)
        steps = spans(np.zeros_like(starts), sizes) * self._shapes[track, WIDTH]
        return self._arena[np.repeat(starts, sizes) + steps]

    def following(
        self, track: int, word: int, digests: np.ndarray, times: np.ndarray, reach: int, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A value of the events that `track_kernels.following` finds, and their ordinals."""
        width = self._shapes[track, WIDTH]
        starts, firsts, counts = loops.following(
            self._table, self._arena, track, width, digests, times, reach, most
        )
        ordinals = spans(firsts, counts)
        values = self._arena[np.repeat(starts + word, counts) + ordinals * width]
        return values.view(np.float64), ordinals

    def saved(self) -> dict[str, np.ndarray]:
        arena = self._arena[: self._tallies[USED]]
        return {"table": self._table.copy(), "arena": arena.copy(), "tallies": self._tallies.copy()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._table, self._arena, self._tallies = (saved[n] for n in ("table", "arena", "tallies"))
        self._caches = loops.new_caches()
        self._make_room(0, 1)
