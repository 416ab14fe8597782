"""The fold behind sums, means, spreads and extremes, which one pass gives together."""

from typing import NamedTuple

import numpy as np
from numba import njit

from eventsift.featurize.engine.folds import Event, load, save

_KNOWN, _TOTAL, _SQUARES, _LEAST, _MOST = range(5)


class Summary(NamedTuple):
    known: float = 0.0  # How many values are not empty.
    total: float = 0.0
    squares: float = 0.0  # The sum of squared deviations from the mean.
    least: float = np.inf
    most: float = -np.inf

    def step(self, event: Event) -> Summary:
        value = event.value
        return self if np.isnan(value) else self.merge(Summary(1.0, value, 0.0, value, value))

    def merge(self, later: Summary) -> Summary:
        if later.known == 0:
            return self
        if self.known == 0:
            return later
        known = self.known + later.known
        apart = later.total / later.known - self.total / self.known
        squares = self.squares + later.squares + apart * apart * self.known * later.known / known
        least, most = min(self.least, later.least), max(self.most, later.most)
        return Summary(known, self.total + later.total, squares, least, most)

    @staticmethod
    def of_keys(codes: np.ndarray, values: np.ndarray, keys: int) -> np.ndarray:
        return _summarise_keys(codes, values, np.empty((keys, 5)), np.zeros((keys, 2)))


_EMPTY = Summary()


@njit(cache=True, nogil=True, inline="always")
def _on_grid(value: float, bound: float) -> float:
    """Round to a grid on which sums below `bound` are exact, and so the same in any order."""
    return (value + bound) - bound


@njit(cache=True, nogil=True)
def _summarise_keys(
    codes: np.ndarray, values: np.ndarray, summaries: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    keys = len(summaries)
    for key in range(keys):
        save(_EMPTY, summaries, 5 * key)
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value):
            summaries[key, _KNOWN] += 1
            summaries[key, _LEAST] = min(summaries[key, _LEAST], value)
            summaries[key, _MOST] = max(summaries[key, _MOST], value)
    for key in range(keys):
        known, _, _, least, most = load(_EMPTY, summaries, 5 * key)
        if known > 1:
            for i, size in enumerate((max(-least, most), (most - least) ** 2)):
                if size > 0:
                    bounds[key, i] = 3 * np.exp2(np.ceil(np.log2(size * known)))
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value):
            summaries[key, _TOTAL] += _on_grid(value, bounds[key, 0])
    for row in range(len(codes)):
        key, value = codes[row], values[row]
        if key >= 0 and not np.isnan(value) and bounds[key, 1] > 0:
            apart = value - summaries[key, _TOTAL] / summaries[key, _KNOWN]
            summaries[key, _SQUARES] += _on_grid(apart * apart, bounds[key, 1])
    return summaries
