"""Ways to join the learners' calibrated log odds into one score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eventsift.featurize.engine.labels import fold_of
from eventsift.learners.losses import Loss
from eventsift.options import BLENDS
from eventsift.selection.samples import Sample

_NEGLIGIBLE = 0.04  # A learner with less weight is not worth training and storing.
_CLEARLY = 2.0  # Standard errors by which another blend must beat the mean.


@dataclass(frozen=True)
class Blend:
    method: str
    weights: tuple[float, ...]

    def __call__(self, margins: list[np.ndarray]) -> np.ndarray:
        if self.method == "vote":
            # At every threshold, the median is above it exactly when most learners are.
            return np.median(margins, axis=0)
        return weighted_sum(self.weights, margins)


def weighted_sum(weights: Sequence[float], margins: list[np.ndarray]) -> np.ndarray:
    """Added one by one, since NumPy's sums round differently as the number of rows changes."""
    total = np.zeros(len(margins[0]))
    for weight, one in zip(weights, margins, strict=True):
        total += weight * one.astype(np.float64)
    return total


def fit_blend(method: str, margins: list[np.ndarray], loss: Loss) -> Blend:
    from scipy.optimize import minimize

    even = np.full(len(margins), 1 / len(margins))
    if method in ("mean", "vote") or len(margins) == 1:
        return Blend(method, tuple(even.tolist()))
    table = np.array(margins)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, apart = weights @ table, weights - even
        return loss(scores) + apart @ apart, table @ loss.derivatives(scores).gradient + 2 * apart

    bounds = [(0, None)] * len(even) if method == "weighted" else None
    weights = minimize(cost, even, jac=True, bounds=bounds, method="L-BFGS-B").x
    if method == "weighted":
        weights = np.where(weights >= _NEGLIGIBLE * weights.sum(), weights, 0)
        weights = weights / weights.sum() if weights.any() else even
    return Blend(method, tuple(weights.tolist()))


def cross_fitted(method: str, margins: list[np.ndarray], sample: Sample) -> np.ndarray:
    """The blend of held-out margins, each half with weights that were fitted on the other."""
    rows = sample.held_out
    first, blended = fold_of(sample.cases.units[rows]) % 2 == 0, np.empty(len(rows))
    for half in (first, ~first):
        fitted = method if (~half).any() else "mean"
        blend = fit_blend(
            fitted, [m[~half] for m in margins], sample.loss(rows[~half | half.all()])
        )
        blended[half] = blend([m[half] for m in margins])
    return blended


def clearly_best(sample: Sample, blended: dict[str, np.ndarray]) -> str:
    """The plain mean, unless a blend with more freedom is clearly better than the simpler ones."""
    best = "mean"
    for method in BLENDS[1:]:
        if sample.advantage(blended[method], blended[best]) > _CLEARLY:
            best = method
    return best
