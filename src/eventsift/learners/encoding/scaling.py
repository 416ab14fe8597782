"""Numbers on a common scale, for the learners that are not trees."""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

_KNOTS = 64
_SAMPLE_ROWS = 20_000


class Scaler(NamedTuple):
    """Maps each column through its quantiles to a normal distribution, to tame outliers."""

    knots: np.ndarray  # columns x quantiles
    levels: np.ndarray  # what each knot becomes
    flagged: np.ndarray  # the columns that get a missing-value indicator

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        sample = numbers[:: max(1, len(numbers) // _SAMPLE_ROWS)]
        # Knots are evenly spaced in z-score, which makes them dense in the tails.
        shares = np.array([NormalDist().cdf(z) for z in np.linspace(-3, 3, _KNOTS)])
        knots, levels = np.zeros((2, numbers.shape[1], _KNOTS))
        patterns: dict[bytes, int] = {}
        for column, values in enumerate(sample.T):
            missing = np.isnan(values)
            if missing.any() and not missing.all():
                patterns.setdefault(missing.tobytes(), column)
            known = np.sort(values[np.isfinite(values)])
            if len(known):
                knots[column] = known[(shares * len(known)).astype(int)]
                ends = (np.searchsorted(known, knots[column], side) for side in ("left", "right"))
                mid_ranks = sum(ends) / (2 * len(known))
                levels[column] = [NormalDist().inv_cdf(rank) for rank in np.asarray(mid_ranks)]
        return cls(knots, levels, np.array(list(patterns.values()), np.int64))

    @property
    def width(self) -> int:
        return len(self.knots) + len(self.flagged)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        """The scaled columns, with the median for a missing value, then the flags."""
        scaled = np.empty((self.width, len(numbers)), np.float32)
        for column, (knots, levels) in enumerate(zip(self.knots, self.levels, strict=True)):
            scaled[column] = np.interp(numbers[:, column], knots, levels)
        scaled[len(self.knots) :] = np.isnan(numbers[:, self.flagged]).T
        scaled[np.isnan(scaled)] = 0
        return scaled.T
