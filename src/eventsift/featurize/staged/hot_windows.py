"""Windows over one hot key: a sweep whose events lie in mapped files, and never in memory."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import polars as pl

from eventsift.featurize.engine.folds import State
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.past import Swept
from eventsift.featurize.engine.sweep import ByKey, Saved, Sweep, window_start
from eventsift.featurize.engine.values import Value
from eventsift.featurize.specs import Node, Spec
from eventsift.featurize.staged.spill import Spill
from eventsift.featurize.staged.stages import COUNTS, KEY, Exchange
from eventsift.featurize.staged.values import column_for
from eventsift.tables import TIME


class EventFiles:
    """The key's times and inputs in the order of a sweep, a file for each."""

    def __init__(self, exchange: Exchange, slices: Iterable[Spill]) -> None:
        """`slices` come in time order, and each fits in memory."""
        self.exchange, self.slices = exchange, list(slices)
        self.lined, self.codes = cache(self._lined), cache(self._codes)

    def _lined(self, name: str) -> np.ndarray:
        order = list(dict.fromkeys([TIME, name]))  # Ties go by value, with empty ones first.

        def in_order(part: Spill) -> pl.DataFrame:
            return part.whole().filter(COUNTS).select(order).fill_nan(None).sort(order).select(name)

        first = self.slices[0]
        events = Spill(first.folder, first.most, map(in_order, self.slices))
        return events.column(name, self.exchange.schema[name])

    def _codes(self, of: Node) -> np.ndarray:
        """A digest's code is its first place among all the digests, sorted."""
        digests, files = self.lined(column_for(of)), self.slices[0]
        ordered, codes = (files.zeros(len(digests), dtype) for dtype in (np.uint64, np.int64))
        ordered[:] = digests
        ordered.sort()
        for start in range(0, len(digests), files.most):
            some = digests[start : start + files.most]
            codes[start : start + files.most] = np.where(some, np.searchsorted(ordered, some), -1)
        return codes

    def value(self, spec: Spec, frame: Frame) -> Value:
        engine, times = self.exchange.engine(frame), self.lined(TIME)

        def candidates() -> Sweep:
            asked = engine.codes((KEY,), frame)
            queries = engine.timeline(frame).by_key(asked.rows, 1)
            events = ByKey(np.empty(0), times, np.array([0, len(times)]))
            return _Bisecting(asked, queries, events, Saved(None, asked.keys))

        scope = _Window(engine, spec, frame, frame.cache.get("hot sweep", candidates))
        scope.files = self
        return scope.reduce()


class _Bisecting(Sweep):
    """It jumps to each query's events, so that the files' other pages stay on disk."""

    def locate(self, moments: np.ndarray, back: int) -> np.ndarray:
        return np.searchsorted(self.times, window_start(moments, back)).astype(np.int32)


class _Window(Swept):
    files: EventFiles

    def lined(self) -> np.ndarray:
        if not self.spec.of:
            return np.broadcast_to(1.0, len(self.sweep.times))
        return self.files.lined(column_for(self.spec.of[0]))

    def fold(self) -> State:
        return self.spec.traits.fold(*self.states().T)  # Uncached, to keep the memory small.

    def distinct(self) -> np.ndarray:
        assert self.spec.window
        codes = self.files.codes(self.spec.of[0])
        zeros = self.files.slices[0].zeros(len(codes), np.int32)
        return self.sweep.distinct(codes, zeros, self.spec.window)
