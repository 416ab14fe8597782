"""How much of each class is flagged as the threshold falls, and the metrics read off that."""

import math
from dataclasses import dataclass

import numpy as np

from eventsift.tables import is_positive


@dataclass(frozen=True)
class Curve:
    """Weight flagged at each threshold. The first point flags nothing and the last everything."""

    positives: np.ndarray
    negatives: np.ndarray

    @property
    def flagged(self) -> np.ndarray:
        return self.positives + self.negatives

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.positives, self.flagged)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.positives[-1] > 0 and self.negatives[-1] > 0)

    def auc(self) -> float:
        if not self.has_both_classes:
            return math.nan
        area = np.trapezoid(self.positives, self.negatives)
        return float(area / self.positives[-1] / self.negatives[-1])

    def average_precision(self) -> float:
        return weighted_mean(self.precision[1:], np.diff(self.positives))

    def precision_at(self, count: float) -> float:
        flagged = self.flagged
        count = min(count, flagged[-1])
        return _interpolate(count, flagged, self.positives) / count if count else math.nan

    def recall_at(self, false_positive_rate: float) -> float:
        if not self.has_both_classes:
            return math.nan
        found = _interpolate(
            false_positive_rate, self.negatives / self.negatives[-1], self.positives
        )
        return found / self.positives[-1]


class ScoreLevels:
    """Rows sorted once by distinct score, so that any weighting of them gives a curve cheaply."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray) -> None:
        ascending, level = np.unique(scores, return_inverse=True)
        self.scores = ascending[::-1]
        self._cells = 2 * (len(ascending) - level) + is_positive(labels)

    def curve(self, weights: np.ndarray) -> Curve:
        totals = np.bincount(self._cells, weights, minlength=2 * len(self.scores) + 2)
        return Curve(positives=totals[1::2].cumsum(), negatives=totals[::2].cumsum())


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), otherwise), where=bottom > 0)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    total = weights.sum()
    return float((values * weights).sum() / total) if total > 0 else math.nan


def _interpolate(at: float, x: np.ndarray, y: np.ndarray) -> float:
    """A cut inside a run of tied scores takes its share of the run; a vertical step is climbed."""
    before = int(np.searchsorted(x, at, side="right")) - 1
    return float(np.interp(at, x[before : before + 2], y[before : before + 2]))
