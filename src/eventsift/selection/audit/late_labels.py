"""Labels that are still to come, which make the last rows look clean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

_BINS = 30
_MIN_POSITIVES = 40
_MIN_EVIDENCE = 16.0  # Chi-squared, beyond the usual swings of the rate.
_YOUNGEST = slice(-2, None)  # Of the bins.
_MAX_REPORTED = 0.6  # Of the youngest rows' positives, for the fall to count.
_COMPLETE = 0.9  # The share of positives that must have been reported for rows to be used.
_MIN_KEPT = 0.3  # Of the rows, even if labels take longer than the whole period.


@dataclass(frozen=True)
class LateLabels:
    complete_until: int  # Later rows still lack many of their positives.
    usual_rate: float
    last_rate: float


def find_late_labels(times: np.ndarray, positive: np.ndarray) -> LateLabels | None:
    """Fit the rate as a level times the share reported by each age, against a level alone."""
    edges = np.unique(np.quantile(times, np.linspace(0, 1, _BINS + 1)[1:], method="lower"))
    if positive.sum() < _MIN_POSITIVES or len(edges) < 6:
        return None
    bins = np.searchsorted(edges, times)
    rows, hits = np.bincount(bins), np.bincount(bins, positive)
    ages = np.bincount(bins, (times.max() - times) / np.ptp(times)) / rows

    curves = _reporting_curves(ages)
    expected = curves * rows * (hits.sum() / (curves @ rows))[:, None]
    deviances = 2 * (xlogy(hits, hits) - xlogy(hits, expected)).sum(axis=1)
    best = int(deviances.argmin())
    # Fraud comes in waves, so a lull must be far deeper than the others to count.
    swings = max(deviances[best] / (len(rows) - 4), 1)
    reported = curves[best] / curves[best, 0]
    if (deviances[0] - deviances[best]) / swings < _MIN_EVIDENCE:
        return None
    kept = np.flatnonzero((reported >= _COMPLETE) | (np.cumsum(rows) <= _MIN_KEPT * len(times)))
    lengths = np.diff(edges, prepend=times.min())

    def usual_and_last(per: np.ndarray) -> tuple[float, float]:
        usual, last = (hits[part].sum() / max(per[part].sum(), 1) for part in (kept, _YOUNGEST))
        return float(usual), float(last)

    (usual, last), (usual_pace, last_pace) = usual_and_last(rows), usual_and_last(lengths)
    # A rush of good customers lowers the rate too, but the positives keep coming.
    if last > _MAX_REPORTED * usual or last_pace > 0.8 * usual_pace:
        return None
    return LateLabels(int(edges[kept[-1]]), usual, last)


def _reporting_curves(ages: np.ndarray) -> np.ndarray:
    """Shares reported by each age, given as a part of the period. The first curve has no delay."""
    curves = [np.ones(len(ages))]
    for wait in (0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6):
        for length in np.geomspace(0.02, 1, 18):
            progress = np.maximum(ages - wait, 0) / length
            for shape in (np.minimum(progress, 1), -np.expm1(-2 * progress)):
                curves += [at_once + (1 - at_once) * shape for at_once in (0.01, 0.15, 0.3, 0.45)]
    return np.array(curves)
