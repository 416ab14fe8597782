"""A cheap test of whether a feature or a key explains what the current model gets wrong.

Rows are cut into chunks: blocks of time, or folds. A value counts only as far as the errors of its
rows in one chunk agree with those in the others. Noise, and what holds for one period alone, then
score zero on average, however many values there are.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numba import njit

from eventsift.featurize.engine.digests import EMPTY
from eventsift.featurize.engine.evaluator import Value
from eventsift.featurize.engine.labels import fold_of
from eventsift.featurize.specs import Node
from eventsift.selection.samples import Sample

BINS = 12
_EDGE_ROWS = 1000
_FEW_VALUES = 2 * BINS
_PRIOR = 1.0  # Of curvature that each value starts from: log odds vary by about 1 between values.


class Merit(NamedTuple):
    gain: float
    z: float  # The gain in standard deviations of luck.


@njit(cache=True, nogil=True)
def _agreement(
    slots: np.ndarray, size: int, slopes: np.ndarray, curves: np.ndarray, starts: np.ndarray
) -> tuple[float, float]:
    table = np.zeros((size, 3), np.float32)  # Total curvature; earlier slopes; their squares.
    for row in range(len(slots)):
        table[slots[row], 0] += curves[row]
    gain = variance = 0.0
    for chunk in range(len(starts) - 1):
        for row in range(starts[chunk], starts[chunk + 1]):
            slot = slots[row]
            share = slopes[row] / (table[slot, 0] + _PRIOR)
            gain += share * table[slot, 1]
            variance += share * share * table[slot, 2]
        for row in range(starts[chunk], starts[chunk + 1]):
            table[slots[row], 1] += slopes[row]
            table[slots[row], 2] += slopes[row] ** 2
    return gain, gain / np.sqrt(variance + 1e-12)


@njit(cache=True, nogil=True)
def _bin(values: np.ndarray, places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.empty(len(places), np.uint8)
    for row in range(len(places)):
        value, below = values[places[row]], 1
        for edge in edges:
            below += value > edge
        bins[row] = 0 if np.isnan(value) else below
    return bins


_THIRDS = np.append(0, np.arange(BINS) * 3 // BINS + 1).astype(np.uint8)


class Screen:
    """Everything here is in the order of the chunks."""

    def __init__(self, sample: Sample) -> None:
        chunks = _chunks(sample)
        self.order = np.argsort(chunks, kind="stable")
        self.places = sample.places[self.order]
        self.chunks = np.unique(chunks, return_inverse=True)[1][self.order]
        self.starts = np.append(0, np.cumsum(np.bincount(self.chunks)))
        self.loss, self.ranking = sample.loss(self.order), sample.study.task.ranks
        self.rng = np.random.default_rng(sample.study.settings.seed)
        self.bins: dict[Node, np.ndarray] = {}
        self._merits: dict[Node, Merit] = {}  # Against the current margins.

    def aim_at(self, margins: np.ndarray) -> None:
        """Look for what a model with these margins misses."""
        self.margins = margins[self.order].astype(np.float64)
        for _ in range(0 if self.ranking else 2):  # A chunk's own base rate is no feature's merit.
            self._differentiate()
            self._step(self.chunks, 1.0)
        self._differentiate()
        # Bins are cut where the errors are, so that a rare class gets bins of its own.
        chances = np.abs(self.slopes) + 1e-9
        self.edge_rows = self.rng.choice(self.places, _EDGE_ROWS, p=chances / chances.sum())

    def _differentiate(self) -> None:
        self._merits = {}
        self.slopes, self.curves, _ = self.loss.derivatives(self.margins)

    def _step(self, slots: np.ndarray, length: float) -> None:
        steps = np.bincount(slots, self.slopes) / (np.bincount(slots, self.curves) + _PRIOR)
        self.margins -= length * np.clip(steps, -3, 3)[slots]

    def add(self, node: Node, value: Value) -> None:
        assert isinstance(value, np.ndarray)
        values = value.astype(np.float64, copy=False)
        known = np.sort(values[self.edge_rows])
        known = known[~np.isnan(known)]
        edges = known[np.arange(1, BINS) * len(known) // BINS] if len(known) else np.empty(0)
        if len(known) and edges[-1] == known[-1] > known[0]:
            # A top value that is common would otherwise share a bin with the rare ones below it.
            edges[edges == known[-1]] = known[known < known[-1]][-1]
        self.bins[node] = _bin(values, self.places, edges)

    def _merit(self, slots: np.ndarray, size: int) -> Merit:
        return Merit(*_agreement(slots, size, self.slopes, self.curves, self.starts))

    def of_key(self, digests: np.ndarray) -> Merit:
        """Keys are hashed to slots. Collisions, as between empty keys here, only add noise."""
        size = 1 << (2 * len(digests)).bit_length()
        spread = np.arange(len(digests), dtype=np.uint64)
        slots = np.where(digests == EMPTY, spread, digests) & np.uint64(size - 1)
        return self._merit(slots.view(np.int64), size)

    def is_ordered(self, values: np.ndarray) -> bool:
        """Whether neighbouring values have like errors, as amounts do and codes do not."""
        known = ~np.isnan(values)
        distinct, codes = np.unique(values[known], return_inverse=True)
        if len(distinct) <= _FEW_VALUES:
            return False
        curves = np.bincount(codes, self.curves[known])
        slopes = np.bincount(codes, self.slopes[known])
        slopes -= curves * slopes.sum() / (curves.sum() + _PRIOR)
        # Count each value once, so that a busy one does not outvote the rest.
        errors = np.sign(slopes) * np.sqrt(np.abs(slopes) / np.sqrt(curves + _PRIOR))
        errors -= errors.mean()
        bins = np.arange(len(distinct)) * BINS // len(distinct)
        spread = (np.bincount(bins, errors) ** 2 / np.bincount(bins)).sum() / (errors.var() + 1e-12)
        return bool(spread > 3 * BINS)

    def _of_feature(self, node: Node) -> tuple[Merit, np.ndarray]:
        fine = self.bins[node]
        cuts = [fine, _THIRDS.take(fine)]  # Three bins find a weak trend that twelve would miss.
        merits = [self._merit(bins, BINS + 1) for bins in cuts]
        best = int(merits[1].z > merits[0].z and merits[1].gain > 0.5 * merits[0].gain)
        return merits[best], cuts[best]

    def merit(self, node: Node) -> Merit:
        if node not in self._merits:
            self._merits[node] = self._of_feature(node)[0]
        return self._merits[node]

    def pick(self, candidates: list[Node], most: int, least_z: float, damping: float) -> list[Node]:
        """The best candidates, each judged with `damping` of the earlier ones taken out."""
        waiting = []
        for place, node in enumerate(candidates):
            merit = self.merit(node)
            waiting += [(-merit.gain, place)] if merit.z >= least_z else []
        heapq.heapify(waiting)
        picked: list[Node] = []
        seen: set[bytes] = set()
        while waiting and len(picked) < most:
            _, place = heapq.heappop(waiting)
            merit, bins = self._of_feature(candidates[place])
            fingerprint = self.bins[candidates[place]].tobytes()
            if merit.z < least_z or fingerprint in seen:
                continue
            if waiting and merit.gain < -0.9 * waiting[0][0]:
                heapq.heappush(waiting, (-merit.gain, place))
                continue
            picked.append(candidates[place])
            seen.add(fingerprint)
            self._step(bins, damping)
            self._differentiate()
        return picked


def _chunks(sample: Sample) -> np.ndarray:
    times, study = sample.cases.times, sample.study
    if times is not None and study.plan.method_for_choices == "time":
        blocks = study.plan.block(times)
        if study.plan.delay:  # Labels then come steadily, and agreement over days counts too.
            blocks = np.searchsorted(np.sort(times)[:: len(times) // 12 + 1], times)
        if len(np.unique(blocks)) >= 3:
            return blocks
    owners = sample.cases.entities if study.plan.inner_method == "entities" else None
    return fold_of(sample.cases.units if owners is None else owners)
