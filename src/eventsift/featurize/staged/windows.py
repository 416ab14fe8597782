"""Windows over one giant key, whose events lie in files and are never held at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Value
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.kernels import count_distinct, summarise_window
from eventsift.featurize.engine.sweep import window_start
from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.featurize.staged.spill import Spill
from eventsift.featurize.staged.stages import COUNTS, KEY, Traffic
from eventsift.featurize.staged.values import column_for
from eventsift.tables import TIME

_READ_THE_ENDS = ("gap", "age", "last")


class Windows:
    def __init__(self, traffic: Traffic, slices: Iterable[Spill]) -> None:
        """`slices` come in time order, and each fits in memory."""
        self.traffic, self.slices = traffic, list(slices)
        self.lined, self.codes = cache(self._lined), cache(self._codes)

    def _lined(self, of: tuple[Node, ...]) -> tuple[np.ndarray, ...]:
        """The times, then the values, of the events that have one. Ties are in order of value."""
        names = [TIME, *map(column_for, of)]

        def known(part: Spill) -> pl.DataFrame:
            events = part.whole().filter(COUNTS).select(names).fill_nan(None).drop_nulls()
            digests = (column != 0 for column in events if column.dtype == pl.UInt64)
            return events.filter(True, *digests).sort(names)

        first = self.slices[0]
        events = Spill(first.folder, first.most, map(known, self.slices))
        return tuple(events.column(name, self.traffic.schema[name]) for name in names)

    def _codes(self, of: tuple[Node, ...]) -> np.ndarray:
        """A value's code is its first place among all the values, sorted."""
        values, files = self.lined(of)[1], self.slices[0]
        ordered, codes = (files.zeros(len(values), dtype) for dtype in (values.dtype, np.int64))
        ordered[:] = values
        ordered.sort()
        for start in range(0, len(values), files.most):
            rows = slice(start, start + files.most)
            codes[rows] = np.searchsorted(ordered, values[rows])
        return codes

    def value(self, spec: Spec, asked: Frame) -> Value:
        assert spec.over
        order = np.argsort(asked.array(TIME))
        lined, now = self.lined(spec.of), asked.array(TIME)[order]
        edges = window_start(now, spec.over), now - now % spec.over, now
        lo, mid, hi = (np.searchsorted(lined[0], edge) for edge in edges)
        if spec.kind not in _READ_THE_ENDS:
            return KINDS[spec.kind].run(_Scope(self, spec, order, lo, mid, hi))
        ends = np.union1d(lo[lo < hi], hi[lo < hi] - 1)
        names = [TIME, *map(column_for, spec.of)]
        events = {name: column[ends] for name, column in zip(names, lined, strict=True)}
        events[KEY] = np.full(len(ends), asked.array(KEY)[0])
        engine = self.traffic.engine(Frame(pl.DataFrame(events)))
        return engine.value(spec, Frame(asked.table))  # `asked` would keep this sweep for the next.


@dataclass(frozen=True, eq=False)
class _Scope:
    """The measures that the catalogue's reducers read. Query `i` sees events `lo[i]:hi[i]`."""

    windows: Windows
    spec: Spec
    order: np.ndarray  # The rows that ask, earliest first.
    lo: np.ndarray
    mid: np.ndarray
    hi: np.ndarray

    def distinct(self) -> np.ndarray:
        codes, start = self.windows.codes(self.spec.of), self.lo[0]
        inside = self.windows.slices[0].zeros(len(codes), np.int32)
        counts = np.empty_like(self.hi)
        return count_distinct(codes[start:], inside, self.lo - start, self.hi - start, counts)

    def summary(self) -> np.ndarray:
        values, out = self.windows.lined(self.spec.of)[1], np.empty((len(self.hi), 5))
        return summarise_window(values, self.lo, self.mid, self.hi, out)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return answers[np.argsort(self.order)]
