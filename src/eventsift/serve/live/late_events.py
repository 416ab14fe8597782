"""Mends what a late event makes untrue.

A feature such as the mean of the gaps stores a gap with each event, and a late event changes the
gap of the one that follows it. So each event keeps a line with what its stored values were made
from. The events that follow a late one are computed again, and those that changed are put right,
which may in turn disturb others.
"""

from typing import NamedTuple

import numpy as np

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.specs import Measure, Node, Spec, expanded
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.plan import Plan, Slot
from eventsift.serve.compute.streams import Address, Stream, column_of
from eventsift.serve.live.records import UNKNOWN, Records
from eventsift.serve.requests.reading import TypedColumns
from eventsift.tables import TIME

MAX_REVISED = 256  # Events per late event and key, so that its cost has a bound.


class Slots(NamedTuple):
    line: list[int]
    keys: dict[Stream, int]


class _ChangedEvents(NamedTuple):
    stream: Stream
    keys: np.ndarray
    times: np.ndarray


class _RecomputePlan(Plan):
    """A plan that is given all that no late event can change, and the ordinals."""

    def __init__(self, engine: LiveEngine, feed: str) -> None:
        super().__init__(engine, feed, ())
        self.inputs: list[tuple[Node, bool]] = []

    def _input(self, node: Node, keyed: bool) -> Slot | None:
        node = expanded(node)
        if self._schema.moves(node, self._where) and not _is_ordinal(node):
            return None
        name = "digest" if keyed else "number", node
        if name not in self._slots:
            self.inputs.append((node, keyed))
            self.given(name)
        return self._slots[name]

    def number(self, node: Node) -> Slot:
        return self._input(node, False) or super().number(node)

    def digest(self, node: Node) -> Slot:
        return self._input(node, True) or super().digest(node)


def _is_ordinal(node: Node) -> bool:
    return isinstance(node, Spec) and node.traits.measure is Measure.ORDINAL


class _FeedRecords:
    """The lines of one feed: an event's inputs, what it wrote to each stream, then its time."""

    def __init__(self, engine: LiveEngine, feed: str) -> None:
        self.feed, schema = feed, engine.schema
        own = (stream for stream in schema.streams.values() if stream.feed == feed)
        self._streams = [t for t in own if any(schema.moves(node, feed) for node in t.nodes)]
        self._plan = _RecomputePlan(engine, feed)
        self._outputs = self._written(self._plan)
        self._inputs = self._plan.inputs
        self._plan.finish()
        self.lines = Records(engine.store, len(self._inputs) + len(self._outputs) + 1)
        self._readers: dict[Stream, list[tuple[Spec, Address]]] = {}
        for (asker, spec), index in schema.stored.items():
            if asker == feed:
                self._readers.setdefault(schema.addresses[spec].stream, []).append((spec, index))
        self._again: list[np.ndarray] = []

    def slots(self, plan: Plan) -> list[int]:
        return [plan.value(*one).index for one in self._inputs] + self._written(plan)

    def _written(self, plan: Plan) -> list[int]:
        return [slot.index for stream in self._streams for slot in plan.stored(stream)]

    def fill(self, engine: Engine) -> None:
        source = engine.rows if self.feed == "rows" else engine.events
        assert source is not None
        columns = [column_of(engine, source, *one) for one in self._inputs]
        for stream in self._streams:
            columns.append(engine.key(stream.key, source))
            columns += [column_of(engine, source, *value) for value in stream.values]
        self.lines.fill([*columns, source.array(TIME)])

    def _number(self, spec: Spec, places: np.ndarray, ordinals: np.ndarray) -> None:
        lines = self.lines[places]
        lines[:, self._inputs.index((spec, False))] = ordinals
        self.lines.change(places, lines)

    def _following(self, engine: LiveEngine, changes: list[_ChangedEvents]) -> np.ndarray:
        found = [np.arange(0), *self._again]
        self._again.clear()
        for stream, keys, times in changes:
            for spec, index in self._readers.get(stream, ()):
                reach = spec.window or 0
                if spec.traits.measure is Measure.LAST_TIME and index.stream is stream:
                    reach = -1  # Only the very next event has this one as its last.
                since = times if _is_ordinal(spec) else times + 1
                places, ordinals = engine.store.following(
                    index.stream.number, index.word, keys, since, reach, MAX_REVISED
                )
                found.append(places.astype(np.int64))
                if _is_ordinal(spec):
                    self._number(spec, found[-1], ordinals.astype(np.float64).view(np.uint64))
        return np.unique(np.concatenate(found))

    def revise(self, engine: LiveEngine, changes: list[_ChangedEvents]) -> list[_ChangedEvents]:
        """Compute again the events that these may have changed. Returns what that disturbs."""
        places, caused = self._following(engine, changes), []
        if not len(places):
            return []
        old, new, start = self.lines[places], self.lines[places], len(self._inputs)
        times = old[:, -1].copy().view(np.int64)
        frame = RequestFrame(TypedColumns(len(places), {TIME: times}), self.feed)
        self._plan.run(engine, frame, old[:, :start].T)
        new[:, start:-1] = frame.bits[self._outputs].T
        self.lines.change(places, new)
        for stream in self._streams:
            own = slice(start, start := start + 1 + len(stream.values))
            changed = (old[:, own] != new[:, own]).any(axis=1).nonzero()[0]
            if not len(changed):
                continue
            job = np.array([[stream.number, *range(len(stream.values) + 2)]])
            for lines, adding in ((old, False), (new, True)):
                cells = np.ascontiguousarray(np.vstack([lines[:, 0], lines[:, own].T]))
                engine.store.write(job, cells.view(np.float64), times, changed, adding=adding)
                caused.append(_ChangedEvents(stream, lines[changed, own.start], times[changed]))
            for spec, _ in self._readers.get(stream, ()):
                if _is_ordinal(spec):  # An event whose key is now empty will get no other.
                    self._number(spec, places[changed], UNKNOWN)
                    self._again.append(places[changed])
        return caused


class LateEvents:
    def __init__(self, engine: LiveEngine) -> None:
        schema = engine.schema
        self._feeds = {
            feed: _FeedRecords(engine, feed) for feed in sorted({f for f, _ in schema.stored})
        }
        self._read = list(dict.fromkeys(schema.addresses[s].stream for _, s in schema.stored))
        self.lines: dict[str, Records] = {feed: book.lines for feed, book in self._feeds.items()}

    def slots(self, plan: Plan, feed: str) -> Slots:
        """Have a plan compute what `add` takes."""
        keys = {stream: plan.key(stream.key).index for stream in self._read if stream.feed == feed}
        own = (book.slots(plan) for book in self._feeds.values() if book.feed == feed)
        return Slots(next(own, []), keys)

    def fill(self, engine: Engine) -> None:
        for book in self._feeds.values():
            book.fill(engine)

    def add(
        self, engine: LiveEngine, frame: RequestFrame, slots: Slots, latest: dict[str, int]
    ) -> bool:
        """Take in a frame that was just written. Returns whether any stored value changed."""
        if not (len(frame.fresh) and (slots.line or slots.keys)):
            return False
        times = frame.array(TIME)
        if slots.line:
            line = np.vstack([frame.bits[slots.line], times.view(np.uint64)])
            self.lines[frame.where].add(line.T[frame.fresh])
        newest = max(latest.get(feed, 0) for feed in self._feeds)
        late = frame.fresh[times[frame.fresh] < newest]
        pending = [
            _ChangedEvents(stream, frame.bits[slot, late], times[late])
            for stream, slot in (slots.keys.items() if len(late) else ())
        ]
        revised = False
        while pending:
            pending = [new for book in self._feeds.values() for new in book.revise(engine, pending)]
            revised |= bool(pending)
        return revised
