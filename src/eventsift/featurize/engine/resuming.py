"""Small batches after a long history, at a cost that does not grow with it.

A resumed sweep reads again every remembered event of the keys asked about. So a loaded model that
scores batch after batch keeps those keys in an `EventStore`, as the service does. Each batch adds
its own events, reads, and rolls them back.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import as_digests, pick
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.kernels import FOREVER, NEVER, order_ties
from eventsift.featurize.engine.past import Swept, carry_name, events_timeline, input_name, input_of
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.store import EventStore, Queries, Stored
from eventsift.featurize.engine.sweep import Memory, Saved, blank_of, spans
from eventsift.featurize.engine.values import Value, Values
from eventsift.featurize.specs import Spec
from eventsift.tables import TIME

MIN_EVENTS = 5000  # Fewer remembered events are swept again faster.
MAX_ROWS = 3000  # More rows and new events are swept faster than they are added one by one.
_MAX_NEW_KEYS = 100_000  # A key that was rolled back keeps its slot, until the store is renewed.
_WRITE = np.array([[0, 0, 1, 2]])  # The one stream, then the rows of `_Resumed.cells`.


def resumed(engine: Values, spec: Spec, frame: Frame, memory: Memory, kept: Cache) -> Scope:
    """The past from the cheaper driver. `kept` lasts as long as the memory does."""

    def worth_a_store() -> _Batch | None:
        source = engine.source(spec, frame)
        # A command scores one batch, and filling a store for that would cost more than it saves.
        token = engine.rows.cache.get("batch", object)
        if kept.get("first batch", lambda: token) is token or len(frame) + len(source) > MAX_ROWS:
            return None
        saved = Saved(memory, engine.codes(spec.by, frame).keys)
        return _Batch(engine, spec, frame, saved) if saved.sizes.sum() > MIN_EVENTS else None

    name = "small batch", spec.source, spec.key, spec.by
    batch = engine.once(frame, name, spec.by + spec.key, worth_a_store)
    if batch is None:
        return Swept.of(engine, spec, frame, memory)
    # A store tells values apart by their digests, where a memory keeps numbers as they are.
    of_digests = spec.traits.takes == ("key",)
    values = [input_of(engine, spec, batch.source)] if spec.of else []
    stream = kept.get(
        (input_name(spec), of_digests),
        lambda: _SavedStream(memory, spec, of_digests),
        for_good=True,
    )
    return _Resumed(spec, stream, batch, list(map(as_digests, values)) if of_digests else values)


class _Batch:
    """A stage's queries and new events, in the form that a store takes them."""

    def __init__(self, engine: Values, spec: Spec, frame: Frame, saved: Saved) -> None:
        self.source, self.saved = engine.source(spec, frame), saved
        self.asked = engine.codes(spec.by, frame)
        cells = np.array([engine.key(spec.by, frame)]).view(np.float64)
        by_key = engine.timeline(frame).by_key(self.asked.rows, len(self.asked)).rows
        self.queries = cells, frame.array(TIME), by_key.astype(np.int64)
        self.keys, timeline = (
            engine.key(spec.key, self.source),
            events_timeline(engine, spec, self.source),
        )
        self.times = np.empty_like(timeline.times)
        self.times[timeline.order] = timeline.times
        self.rows = timeline.order[self.asked.find(self.keys)[timeline.order] >= 0].astype(np.int64)


class _SavedStream:
    """One input of a stage's memory, in a store that takes in each key when it is first asked."""

    def __init__(self, memory: Memory, spec: Spec, of_digests: bool) -> None:
        self._times, self.lock = memory["times"], threading.Lock()
        self._values = [memory[f"values {input_name(spec)}"]] if spec.of else []
        if of_digests and self._values[0].dtype != np.uint64:
            self._values = [order_ties(memory["starts"], self._times, as_digests(self._values[0]))]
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


class _Resumed(Stored):
    """The store's measures, joined with the carries that stand for all older events."""

    def __init__(
        self, spec: Spec, stream: _SavedStream, batch: _Batch, values: list[np.ndarray]
    ) -> None:
        self.spec, self.stream, self.batch, self.saved = spec, stream, batch, batch.saved
        # The write fills the first row with ordinals, and reads the keys and the input after it.
        written = (row.view(np.float64) for row in (batch.keys, *values))
        self.cells = np.array([np.zeros(len(batch.keys)), *written])

    def reduce(self) -> Value:
        batch = self.batch
        with self.stream.lock:
            self.store = store = self.stream.holding(batch.asked.keys, self.saved)
            jobs = np.array([store.job(self.spec, 0, len(self.spec.of), 0)])
            self.queries = Queries(jobs, *batch.queries)
            with store.transaction(keep=False):
                store.write(_WRITE, self.cells, batch.times, batch.rows)
                return super().reduce()

    def _carry(self, per_key: Callable[[], np.ndarray], absent: Any) -> Any:
        """A window never reaches the events that a carry stands for."""
        return absent if self.spec.window else pick(per_key(), self.batch.asked.rows, absent)

    def count(self) -> np.ndarray:
        return super().count() + self._carry(self.saved.count, 0)

    def first_time(self) -> np.ndarray:
        return np.minimum(super().first_time(), self._carry(self.saved.first_time, FOREVER))

    def last_time(self) -> np.ndarray:
        return np.maximum(super().last_time(), self._carry(self.saved.last_time, NEVER))

    def ordinals(self) -> np.ndarray:
        return self.to_rows(self.cells[0] + self._carry(self.saved.count, 0))

    def carried(self) -> tuple[np.ndarray, np.ndarray]:
        if self.spec.window:
            return super().carried()
        fold, dtype = self.spec.traits.fold, self.store.dtype(self.queries)
        states = self._carry(partial(self.saved.states, carry_name(self.spec), fold, dtype), 0)
        return states.view(np.float64), self._carry(self.saved.last_time, NEVER)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self.batch.asked.rows < 0, blank_of(answers), answers)
