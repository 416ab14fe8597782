"""The batch engine, reading the past from streams and a whole log a few keys at a time."""

from dataclasses import dataclass

import numpy as np

from eventsift.featurize.engine.digests import EMPTY, combine, digest_numbers
from eventsift.featurize.engine.evaluator import Engine, Value
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.store import EventStore, Queries, Stored
from eventsift.featurize.specs import Node, Spec
from eventsift.serve.compute.frames import GatheredEvents, RequestFrame
from eventsift.serve.compute.nodes import covers, firsts, indexed, is_aggregate
from eventsift.serve.compute.scopes import Counted
from eventsift.serve.compute.streams import StoreSchema
from eventsift.serve.compute.whole_log import WholeLog
from eventsift.tables import ROWS, TIME


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveEngine(Engine):
    """`logs` have no rows, and nor has `rows` if it has a time."""

    schema: StoreSchema
    store: EventStore
    whole_logs: dict[str, WholeLog]

    def _evaluate(self, node: Node, frame: Frame) -> Value:
        if isinstance(frame, RequestFrame):
            if (slot := frame.ready(("number", node))) is not None:
                return frame.cells[slot]
            if isinstance(node, str) and type(frame.texts.get(node)) is list:
                return frame.typed.series(node)
        return super()._evaluate(node, frame)

    def digests(self, node: Node, frame: Frame) -> np.ndarray:
        if isinstance(frame, RequestFrame):
            if (slot := frame.ready(("digest", node))) is not None:
                return frame.bits[slot]
            if isinstance(node, str) and node in frame.typed.text_digests:
                return frame.typed.text_digests[node]
        return super().digests(node, frame)

    def _reads_log(self, spec: Spec) -> bool:
        return spec.source in self.whole_logs and is_aggregate(spec)

    def _scope(self, spec: Spec, frame: Frame) -> Scope:
        if _holds(frame, spec):
            return super()._scope(spec, frame)
        if spec.in_the_past(self.timed(spec, frame)):
            if spec in self.schema.addresses:
                jobs = np.array([self.schema.job(self.store, spec, 0)])
                keys = np.array([self.key(spec.by, frame)]).view(np.float64)
                order = self.timeline(frame).order.astype(np.int64)
                return Stored(spec, self.store, Queries(jobs, keys, frame.array(TIME), order))
        elif self._reads_log(spec) and self.schema.is_counted(spec, getattr(frame, "where", ROWS)):
            key, asked = spec.key, self.key(spec.by, frame)
            if spec.of:
                first = [digest_numbers(np.ones(len(frame)))]
                key, asked = firsts(spec), combine([asked] * bool(spec.by) + first)
            stream = self.schema.arrivals(spec.source, key)
            return Counted(spec, self.store.sizes(stream.number, asked), asked)
        return super()._scope(spec, frame)

    def source(self, spec: Spec, frame: Frame) -> Frame:
        if not self._reads_log(spec):
            return super().source(spec, frame)
        if _holds(frame, spec):
            return frame
        key, by = indexed(spec)

        def gather() -> Frame:
            asked, stream = np.unique(self.key(by, frame)), self.schema.arrivals(spec.source, key)
            places = np.sort(self.store.times(stream.number, asked[asked != EMPTY]))
            return GatheredEvents(self.whole_logs[spec.source].take(places), spec.source, key)

        return frame.cache.get(("gathered", spec.source, key, by), gather)


def _holds(frame: Frame, spec: Spec) -> bool:
    return isinstance(frame, GatheredEvents) and covers(frame.where, frame.complete, spec)
