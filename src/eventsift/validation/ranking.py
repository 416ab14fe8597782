"""Order within groups, and each group's average precision and NDCG."""

import numpy as np
import polars as pl

from eventsift.tables import is_positive
from eventsift.validation.curves import ratio


def rank_in_groups(
    scores: np.ndarray, groups: np.ndarray, ties: np.ndarray | None = None
) -> np.ndarray:
    """Each row's place in its group, from 1. Equal scores go by `ties`, then by input order."""
    keys = {"group": groups, "score": -scores.astype(np.float64)}
    if ties is not None:
        keys["tie"] = ties
    sorting = pl.arg_sort_by(list(keys), maintain_order=True)
    order = pl.DataFrame(keys).select(sorting).to_series().to_numpy()
    in_order = groups[order]
    position = np.arange(len(order))
    starts = np.where(in_order != np.roll(in_order, 1), position, 0)
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = position - np.maximum.accumulate(starts) + 1
    return ranks


class RankedGroups:
    """Candidates in score order, cut at `k`. Each method gives one value per group.

    With `shuffled`, the value is the exact mean over all orders: what random scores would get.
    """

    def __init__(self, labels: np.ndarray, groups: np.ndarray, ranks: np.ndarray, k: int) -> None:
        _, self._group, self._sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._labels = labels.astype(np.float64)
        self._ranks = ranks
        self._k = k

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values) / self._sizes

    def average_precision(self, shuffled: bool = False) -> np.ndarray:
        """NaN for a group with nothing relevant."""
        hit = is_positive(self._labels)
        relevant = self._sum(hit)
        if shuffled:
            others = ratio(relevant - 1, self._sizes - 1)[self._group]
            hits_so_far = self.mean(hit)[self._group] * (1 + (self._ranks - 1) * others)
        else:
            hits_so_far = np.zeros(len(hit))
            hits_so_far[hit] = rank_in_groups(-self._ranks[hit], self._group[hit])
        precisions = self._sum(hits_so_far / self._ranks * (self._ranks <= self._k))
        return ratio(precisions, np.minimum(relevant, self._k), otherwise=np.nan)

    def ndcg(self, shuffled: bool = False) -> np.ndarray:
        """1 for a group with nothing relevant."""
        gains = np.exp2(self._labels) - 1
        ideal = self._discounted_sum(gains, rank_in_groups(gains, self._group))
        if shuffled:
            gains = self.mean(gains)[self._group]
        return ratio(self._discounted_sum(gains, self._ranks), ideal, otherwise=1.0)

    def _discounted_sum(self, gains: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return self._sum(gains / np.log2(ranks + 1) * (ranks <= self._k))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._group, values, minlength=len(self._sizes))
