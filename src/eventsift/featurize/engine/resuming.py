"""Small batches after a long history, at a cost that does not grow with it.

A resumed sweep reads again every remembered event of the keys asked about. So a loaded model that
scores batch after batch keeps those keys in an `EventStore`, as the service does. Each batch adds
its own events, reads, and rolls them back.
"""

import threading
from collections.abc import Callable

import numpy as np

from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import as_digests, pick
from eventsift.featurize.engine.folds import State, empty_state
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.kernels import FOREVER, NEVER, order_ties
from eventsift.featurize.engine.past import Swept, carry_name, events_timeline, input_name, input_of
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.store import EventStore, Queries, Stored
from eventsift.featurize.engine.sweep import Memory, Saved, blank_of, spans
from eventsift.featurize.engine.values import Values
from eventsift.featurize.specs import Spec
from eventsift.tables import TIME

MIN_EVENTS = 5000  # Fewer remembered events are swept again faster.
MAX_ROWS = 3000  # More rows and new events are swept faster than they are added one by one.
_MAX_NEW_KEYS = 100_000  # A key that was rolled back keeps its slot, until the store is renewed.


def resumed(engine: Values, spec: Spec, frame: Frame, memory: Memory, kept: Cache) -> Scope:
    """The past from the cheaper driver. `kept` lasts as long as the memory does."""
    asked, source = engine.codes(spec.by, frame), engine.source(spec, frame)
    # A command scores one batch, and filling a store for that would cost more than it saves.
    batch = engine.rows.cache.get("batch", object)
    if kept.get("first batch", lambda: batch) is not batch and len(frame) + len(source) <= MAX_ROWS:
        name = "saved", spec.source, spec.key, spec.by
        saved = engine.once(frame, name, spec.by, lambda: Saved(memory, asked.keys))
        if saved.sizes.sum() > MIN_EVENTS:
            return Resumed(engine, spec, frame, saved, kept)
    return Swept.of(engine, spec, frame, memory)


class SavedStream:
    """One input of a stage's memory, in a store that takes in each key when it is first asked."""

    def __init__(self, times: np.ndarray, values: list[np.ndarray]) -> None:
        self._times, self._values = times, values
        self.lock = threading.Lock()
        self._renew()

    def _renew(self) -> None:
        self._store = EventStore([[values.dtype == np.uint64 for values in self._values]])

    def holding(self, keys: np.ndarray, saved: Saved) -> EventStore:
        if self._store.keys > len(self._times) + _MAX_NEW_KEYS:
            self._renew()
        if (missing := self._store.sizes(0, keys) < saved.sizes).any():
            sizes = saved.sizes[missing]
            places = spans(saved.begins[missing], sizes)
            values = [values[places] for values in self._values]
            self._store.add_keys(0, keys[missing], sizes, self._times[places], values)
        return self._store


class Resumed(Scope):
    """The measures of `Stored`, with the carries of the events that are older than the store."""

    def __init__(self, engine: Values, spec: Spec, frame: Frame, saved: Saved, kept: Cache) -> None:
        self.engine, self.spec, self.frame, self.saved = engine, spec, frame, saved
        self.asked, self.source = engine.codes(spec.by, frame), engine.source(spec, frame)
        name = input_name(spec), self._of_digests
        self.stream = kept.get(name, self._new_stream, for_good=True)

    @property
    def _of_digests(self) -> bool:
        """A store tells values apart by their digests, where a memory keeps numbers."""
        return self.spec.traits.takes == ("key",)

    def _new_stream(self) -> SavedStream:
        memory = self.saved.memory
        if not self.spec.of:
            return SavedStream(memory["times"], [])
        values = memory[f"values {input_name(self.spec)}"]
        if self._of_digests and values.dtype != np.uint64:
            values = order_ties(memory["starts"], memory["times"], as_digests(values))
        return SavedStream(memory["times"], [values])

    def _read[T](self, read: Callable[[Stored], T]) -> T:
        """Add the new events of the keys asked about, read, and roll them back."""
        engine, spec, source = self.engine, self.spec, self.source
        keys, timeline = engine.key(spec.key, source), events_timeline(engine, spec, source)
        inputs = [input_of(engine, spec, source)] if spec.of else []
        inputs = list(map(as_digests, inputs)) if self._of_digests else inputs
        # The rows of cells: ordinals, which the write fills, then keys and the input.
        self._cells = np.array(
            [np.zeros(len(keys)), *(row.view(np.float64) for row in (keys, *inputs))]
        )
        times = np.empty_like(timeline.times)
        times[timeline.order] = timeline.times
        rows = timeline.order[self.asked.find(keys)[timeline.order] >= 0].astype(np.int64)
        asked = np.array([engine.key(spec.by, self.frame)]).view(np.float64)
        order = engine.timeline(self.frame).order.astype(np.int64)
        with self.stream.lock:
            store = self.stream.holding(self.asked.keys, self.saved)
            jobs = np.array([store.job(spec, 0, len(inputs), 0)])
            with store.transaction(keep=False):
                store.write(np.array([[0, 0, 1, 2]]), self._cells, times, rows)
                return read(Stored(spec, store, Queries(jobs, asked, self.now(), order)))

    def _carry(self, per_key: Callable[[], np.ndarray], absent: int) -> np.ndarray | int:
        """A window never reaches the events that a carry stands for."""
        return absent if self.spec.window else pick(per_key(), self.asked.rows, absent)

    def now(self) -> np.ndarray:
        return self.frame.array(TIME)

    def count(self) -> np.ndarray:
        return self._read(Stored.count) + self._carry(self.saved.count, 0)

    def first_time(self) -> np.ndarray:
        return np.minimum(
            self._read(Stored.first_time), self._carry(self.saved.first_time, FOREVER)
        )

    def last_time(self) -> np.ndarray:
        return np.maximum(self._read(Stored.last_time), self._carry(self.saved.last_time, NEVER))

    def ordinals(self) -> np.ndarray:
        written = self._read(lambda _: self._cells[0].copy())
        return self.to_rows(written + self._carry(self.saved.count, 0))

    def distinct(self) -> np.ndarray:
        return self._read(Stored.distinct)

    def fold(self) -> State:
        spec, fold, saved = self.spec, self.spec.traits.fold, self.saved

        def read(stored: Stored) -> State:
            if spec.window:
                return stored.fold()
            dtype = stored.store.dtype(stored.queries.jobs[0])
            empty = empty_state(fold, dtype)
            states = pick(saved.states(carry_name(spec), fold, dtype), self.asked.rows, empty)
            then = pick(saved.last_time(), self.asked.rows, NEVER)
            return stored.fold((states.view(np.float64), then))

        key = fold, spec.source, spec.key, spec.by, spec.of, spec.over
        return self.engine.once(self.frame, key, spec.inputs, lambda: self._read(read))

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self.asked.rows < 0, blank_of(answers), answers)
