"""Ids and pairs of ids as one-hot features."""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from eventsift.learners.base import Dataset
from eventsift.learners.targets import base_rate, targets_of, weights_of

_MAX_CELLS = 8_000_000  # rows x crosses


class Crosses(NamedTuple):
    """A term is a pair of code columns; a column paired with itself stands for the plain id."""

    terms: np.ndarray  # terms x 2
    keys: np.ndarray  # each term's known pairs of codes, sorted, end to end
    bounds: np.ndarray  # where each term starts in `keys`

    @classmethod
    def fit(cls, train: Dataset, crossed_columns: int, min_count: int, max_features: int) -> Self:
        """Every id, and the pairs among the most predictive columns seen `min_count` times.

        Where that makes over `max_features` features, the rarest are left out.
        """
        varied = [j for j, codes in enumerate(train.codes.T) if codes.min() < codes.max()]
        ranked = sorted(varied, key=lambda column: -_label_agreement(train, column))
        crossed = ranked[:crossed_columns]
        pairs = sorted(combinations(range(len(crossed)), 2), key=sum)[: _MAX_CELLS // len(train)]
        terms = [(j, j) for j in varied] + [(crossed[a], crossed[b]) for a, b in pairs]
        seen = [np.unique(_keys(train.codes, *term), return_counts=True) for term in terms]
        all_counts = np.concatenate([np.zeros(max_features + 1), *(counts for _, counts in seen)])
        floor = np.partition(all_counts, -max_features - 1)[-max_features - 1] + 1
        known = [np.zeros(0, np.int64)]
        for (first, second), (keys, counts) in zip(terms, seen, strict=True):
            known.append(keys[counts >= (floor if first == second else max(floor, min_count))])
        bounds = np.cumsum([len(keys) for keys in known])
        return cls(np.array(terms, np.int64).reshape(-1, 2), np.concatenate(known), bounds)

    @property
    def width(self) -> int:
        return len(self.keys)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        """Each row's feature in each term, rows x terms. An unknown one is `width`."""
        features = np.full((len(self.terms), len(codes)), self.width, np.int32)
        for term, (first, second) in enumerate(self.terms):
            start, stop = self.bounds[term : term + 2]
            if start < stop:
                known, keys = self.keys[start:stop], _keys(codes, first, second)
                places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
                features[term] = np.where(known[places] == keys, start + places, self.width)
        return features.T


def _keys(codes: np.ndarray, first: int, second: int) -> np.ndarray:
    return codes[:, first].astype(np.int64) << 32 | codes[:, second]


def _label_agreement(train: Dataset, column: int) -> float:
    """How strongly different rows with the same code agree on their label."""
    codes, weights = train.codes[:, column], weights_of(train)
    residuals = weights * (targets_of(train) - base_rate(train))
    agreement = np.bincount(codes, residuals) ** 2 - np.bincount(codes, residuals**2)
    return float(np.sum(agreement / (np.bincount(codes, weights) + 10)))
