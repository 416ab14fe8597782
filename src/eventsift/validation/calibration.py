"""From a model's margins to probabilities, without changing their order."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from eventsift.tables import is_positive
from eventsift.validation.curves import weighted_mean

_MIN_SLOPE = 1e-3  # Per standard deviation: flat to the eye, yet the order survives.
_GAIN_FROM_LUCK = 1.0  # Akaike's price for one parameter, in log-likelihood.
_LINEAR_LOGITS = 15.0
_LARGEST_LOGIT = 36.0  # Beyond it a float64 probability rounds to 1.


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: a logistic curve with a positive slope."""

    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(
        cls, margins: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Fit on held-out margins. Weight thinned rows by how many rows each stands for."""
        positive = is_positive(labels)
        weights = _in_cases(positive, np.ones(len(labels)) if weights is None else weights)
        if not weights.any():
            return cls()
        # Platt's prior, one imagined mistake per class, keeps a perfect split from certainty.
        positives, negatives = weights[positive].sum(), weights[~positive].sum()
        targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        margins = margins.astype(np.float64)
        centre = weighted_mean(margins, weights)
        spread = math.sqrt(weighted_mean((margins - centre) ** 2, weights))
        if spread <= 1e-12 * abs(centre):
            spread = 1.0
        standard = (margins - centre) / spread
        ones = np.ones_like(standard)

        rate = weighted_mean(targets, weights)
        flat = np.array([math.log(rate / (1 - rate)), 0.0])
        free, gain = _regress(np.stack([ones, standard]), 0.0, flat, targets, weights)
        # Shrink by the part of the gain that luck explains: a useless score gets the base rate.
        trust = 1 - _GAIN_FROM_LUCK / max(gain, _GAIN_FROM_LUCK) if free[1] > 0 else 0.0
        start = flat + trust * (free - flat)
        slope = max(start[1], _MIN_SLOPE)
        (intercept,), _ = _regress(ones[None], slope * standard, start[:1], targets, weights)
        return cls(float(slope / spread), float(intercept - slope * centre / spread))

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        logits = self.slope * margins.astype(np.float64) + self.intercept
        # Extreme logits are compressed rather than cut off, which would tie the top scores.
        linear = np.clip(logits, -_LINEAR_LOGITS, _LINEAR_LOGITS)
        compressed = linear + np.arcsinh(logits - linear)
        return np.exp(-np.logaddexp(0, -np.clip(compressed, -_LARGEST_LOGIT, _LARGEST_LOGIT)))


def _in_cases(positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale weights so that the scarcer class sums to its effective number of rows.

    The prior then has the same force whatever unit the weights came in.
    """
    weights = weights.astype(np.float64)
    classes = [side for side in (weights[positive], weights[~positive]) if side.any()]
    if not classes:
        return weights
    cases, total = min((side.sum() ** 2 / (side**2).sum(), side.sum()) for side in classes)
    return weights * (cases / total)


def _regress(
    inputs: np.ndarray,
    offset: np.ndarray | float,
    start: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Logistic regression on soft targets: the coefficients, and the log-likelihood gained."""
    # Slow to import, and scoring does not need them.
    from scipy.optimize import minimize
    from scipy.special import expit

    # einsum, unlike BLAS, adds in the same order however many threads there are.
    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("i,in->n", coefficients, inputs) + offset
        loss = (weights * (np.logaddexp(0, logits) - targets * logits)).sum()
        return loss, np.einsum("in,n->i", inputs, weights * (expit(logits) - targets))

    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B")
    return best.x, loss_and_gradient(start)[0] - best.fun
