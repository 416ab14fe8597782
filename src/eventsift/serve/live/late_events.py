"""Corrects the stored values that a late event changes.

A feature such as the mean of the gaps stores a gap with each event, and a late event changes the
gap of the one that follows it. So the events after a late one are computed again from their
records. Those that changed are written again, which may in turn change others.
"""

from typing import NamedTuple

import numpy as np

from eventsift.featurize.specs import Measure, Node, Spec
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.plan import Plan
from eventsift.serve.compute.streams import Address, Stream
from eventsift.serve.live.records import UNKNOWN, RecomputePlan, Records
from eventsift.tables import TIME

MAX_REVISED = 256  # Events per late event and key, so that its cost has a bound.


class Slots(NamedTuple):
    record: list[int]
    keys: dict[Stream, int]


class _ChangedEvents(NamedTuple):
    stream: Stream
    keys: np.ndarray
    times: np.ndarray


def _is_ordinal(node: Node) -> bool:
    return isinstance(node, Spec) and node.traits.measure is Measure.ORDINAL


class _FeedRecords(Records):
    """The records of the rows, or of one log's events."""

    def __init__(self, engine: LiveEngine, feed: str) -> None:
        schema = engine.schema

        def is_recorded(node: Node) -> bool:
            return not schema.moves(node, feed) or _is_ordinal(node)

        own = (stream for stream in schema.streams.values() if stream.feed == feed)
        moving = [stream for stream in own if any(schema.moves(n, feed) for n in stream.nodes)]
        super().__init__(engine, RecomputePlan(engine, feed, (), is_recorded), moving)
        self._readers: dict[Stream, list[tuple[Spec, Address]]] = {}
        for (asker, spec), index in schema.stored.items():
            if asker == feed:
                self._readers.setdefault(schema.addresses[spec].stream, []).append((spec, index))
        self._again: list[np.ndarray] = []

    def _renumber(self, spec: Spec, places: np.ndarray, ordinals: np.ndarray) -> None:
        records = self[places]
        records[:, self.inputs.index((spec, False))] = ordinals
        self.change(places, records)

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
                    self._renumber(spec, found[-1], ordinals.astype(np.float64).view(np.uint64))
        return np.unique(np.concatenate(found))

    def revise(self, engine: LiveEngine, changes: list[_ChangedEvents]) -> list[_ChangedEvents]:
        """Compute again the events that these may have changed. Returns those that did."""
        places, caused = self._following(engine, changes), []
        if not len(places):
            return []
        old, new, start = self[places], self[places], len(self.inputs)
        frame = self.recompute(engine, old)
        new[:, start:-1], times = frame.bits[self.outputs].T, frame.array(TIME)
        self.change(places, new)
        for stream in self.streams:
            own = slice(start, start := start + 1 + len(stream.values))
            changed = (old[:, own] != new[:, own]).any(axis=1).nonzero()[0]
            if not len(changed):
                continue
            job = np.array([[stream.number, *range(len(stream.values) + 2)]])
            for records, adding in ((old, False), (new, True)):
                cells = np.ascontiguousarray(np.vstack([records[:, 0], records[:, own].T]))
                engine.store.write(job, cells.view(np.float64), times, changed, adding=adding)
                caused.append(_ChangedEvents(stream, records[changed, own.start], times[changed]))
            for spec, _ in self._readers.get(stream, ()):
                if _is_ordinal(spec):  # An event whose key is now empty will get no other.
                    self._renumber(spec, places[changed], UNKNOWN)
                    self._again.append(places[changed])
        return caused


class LateEvents:
    def __init__(self, engine: LiveEngine) -> None:
        schema = engine.schema
        feeds = sorted({feed for feed, _ in schema.stored})
        self.records = {feed: _FeedRecords(engine, feed) for feed in feeds}
        self._read = list(dict.fromkeys(schema.addresses[s].stream for _, s in schema.stored))

    def slots(self, plan: Plan, feed: str) -> Slots:
        """Have a plan compute what `add` takes."""
        keys = {stream: plan.key(stream.key).index for stream in self._read if stream.feed == feed}
        return Slots(self.records[feed].slots(plan) if feed in self.records else [], keys)

    def add(
        self, engine: LiveEngine, frame: RequestFrame, slots: Slots, latest: dict[str, int]
    ) -> bool:
        """Take in a frame that was just written. Returns whether any stored value changed."""
        if not (len(frame.fresh) and (slots.record or slots.keys)):
            return False
        times = frame.array(TIME)
        if slots.record:
            self.records[frame.where].add(frame, slots.record)
        newest = max(latest.get(feed, 0) for feed in self.records)
        late = frame.fresh[times[frame.fresh] < newest]
        pending = [
            _ChangedEvents(stream, frame.bits[slot, late], times[late])
            for stream, slot in (slots.keys.items() if len(late) else ())
        ]
        revised = False
        while pending:
            pending = [new for own in self.records.values() for new in own.revise(engine, pending)]
            revised |= bool(pending)
        return revised
