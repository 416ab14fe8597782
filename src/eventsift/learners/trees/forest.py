"""Extremely randomised trees (Geurts et al., 2006) with hierarchical shrinkage.

Cuts are drawn among a column's quantiles, so heavy tails do not waste them. Shrinkage (Agarwal et
al., 2022) pulls each node towards its parent, which lets one set of deep trees suit both clean
and noisy labels: its strength is picked on the validation rows without growing anything again.

Measured on six public tables, scikit-learn's ExtraTreesClassifier and LightGBM's forest mode take
3 to 9 times the CPU time. This forest has the lowest held-out loss on four of the tables, and is
within 0.001 of the lowest on the other two. See docs/learners.md.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numba import njit

from eventsift.learners.base import Dataset, Setup
from eventsift.learners.losses import pointwise_loss
from eventsift.learners.options import option, read_options
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import (
    base_rate,
    informative,
    log_odds,
    targets_of,
    thinned,
    weights_of,
)
from eventsift.learners.trees.arrays import MISSING_LEFT, Trees, link_trees

_BINS = 255  # bin 0 holds the missing values
_SHRINKAGES = (1.0, 5.0, 25.0, 100.0, 400.0, 1600.0)
_DEFAULT_SHRINKAGE = 5.0
_PRIOR_ROWS = 20  # a category's label rate is smoothed with this many rows at the base rate


@dataclass(frozen=True)
class Options:
    trees: int | None = option(None, minimum=1)
    tree_rows: int = option(20_000, minimum=10)  # bounds the time and the size on large data
    min_leaf: int | None = option(None, minimum=1)
    feature_fraction: float | None = option(None, minimum=0, maximum=1)
    shrinkage: float | None = option(None, minimum=0)


class Forest:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        options = read_options("forest", Options, self._setup.params)
        valid = informative(valid)
        shrinkages = _SHRINKAGES if valid is not None else (_DEFAULT_SHRINKAGE,)
        if options.shrinkage is not None:
            shrinkages = (options.shrinkage,)
        self._prior = base_rate(train)
        self._rates = {column: _category_rates(train, column) for column in train.native}
        self._trees = self._grow(train, options, np.array(shrinkages))
        best = 0
        if valid is not None and len(shrinkages) > 1:
            loss = pointwise_loss(valid, train)
            best = int(np.argmin([loss(scores) for scores in self._scores(valid).T]))
        self._trees = self._trees._replace(leaves=self._trees.leaves[:, [best]].copy())
        self._shrinkage = shrinkages[best]

    def tuned(self) -> dict[str, Any]:
        return {"shrinkage": self._shrinkage}

    def predict(self, rows: Dataset) -> np.ndarray:
        return self._scores(rows)[:, 0]

    def save(self, folder: Path) -> None:
        facts = {"prior": self._prior, "shrinkage": self._shrinkage, "native": list(self._rates)}
        rates = {str(column): rates for column, rates in self._rates.items()}
        save_state(folder, facts, trees=self._trees._asdict(), rates=rates)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, parts) = cls(setup), load_state(folder)
        learner._prior, learner._shrinkage = facts["prior"], facts["shrinkage"]
        learner._rates = {column: parts["rates"][str(column)] for column in facts["native"]}
        learner._trees = Trees(**parts["trees"]).checked()
        return learner

    def _matrix(self, rows: Dataset) -> np.ndarray:
        rates = [rates[rows.codes[:, column]] for column, rates in self._rates.items()]
        return np.column_stack([rows.numbers, *rates]) if rates else rows.numbers

    def _scores(self, rows: Dataset) -> np.ndarray:
        totals = self._trees.total(self._matrix(rows), self._setup.threads)
        # The base rate counts as one more tree, so that the log odds stay finite.
        return log_odds((np.maximum(totals, 0) + self._prior) / (len(self._trees.roots) + 1))

    def _grow(self, train: Dataset, options: Options, shrinkages: np.ndarray) -> Trees:
        rng = np.random.default_rng(self._setup.seed)
        rows = min(len(train), options.tree_rows)
        count = options.trees or int(np.clip(2e6 / rows, 100, 400))
        min_leaf = options.min_leaf or int(np.clip(np.sqrt(rows) / 30, 2, 5))
        # Each tree samples from a pool, so that it need not pass over millions of rows.
        kept, weights = thinned(train, 25 * options.tree_rows, rng)
        matrix, targets = self._matrix(train)[kept], targets_of(train)[kept]
        pool = Dataset(matrix, train.codes[kept], train.sizes, labels=targets, weights=weights)
        bins, edges = _binned(matrix, rng)
        tries = 1.5 * np.sqrt(len(bins))
        if options.feature_fraction is not None:
            tries = options.feature_fraction * len(bins)

        def grow(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            sample, weights = thinned(pool, options.tree_rows, rng)
            masses = np.stack([weights, weights * targets[sample]]).astype(np.float32)
            sample, seed = sample.astype(np.uint32), int(rng.integers(2**31))
            return _grow_tree(
                bins, sample, masses, max(1, round(tries)), min_leaf, shrinkages, seed
            )

        with ThreadPoolExecutor(self._setup.threads) as workers:
            splits, leaves = zip(*workers.map(grow, rng.spawn(count)), strict=True)
        joined = np.concatenate(splits)
        columns, cuts = joined[:, 2].copy(), joined[:, 3]
        return Trees(
            *link_trees(joined[:, :2], np.array([len(tree) for tree in splits])),
            columns,
            np.full(len(joined), MISSING_LEFT, np.uint8),
            edges[columns, cuts],
            np.concatenate(leaves),
        )


def _category_rates(train: Dataset, column: int) -> np.ndarray:
    """Each code's smoothed label rate (target encoding), which trees can cut like a number."""
    codes, size, weights = train.codes[:, column], train.sizes[column], weights_of(train)
    counts, prior = np.bincount(codes, weights, size), base_rate(train)
    positives = np.bincount(codes, weights * targets_of(train), size)
    rates = (positives + _PRIOR_ROWS * prior) / (counts + _PRIOR_ROWS)
    # A rare code's rate would mostly repeat the labels of its own rows.
    return np.where(np.bincount(codes, minlength=size) < _PRIOR_ROWS, prior, rates).astype("f4")


def _binned(matrix: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Quantile bins, columns x rows, and the largest value that each bin holds."""
    edges = np.full((matrix.shape[1], _BINS + 1), np.inf, np.float32)
    edges[:, 0] = -np.inf
    sample = matrix[rng.permutation(len(matrix))[:20_000]]
    for column, values in enumerate(sample.T):
        known = np.sort(values[np.isfinite(values)])
        levels = np.unique(known)
        if len(levels) > _BINS:
            levels = np.unique(known[np.linspace(0, len(known) - 1, _BINS).astype(int)])
        edges[column, 1 : max(len(levels), 1)] = levels[:-1] / 2 + levels[1:] / 2
    return _find_bins(np.ascontiguousarray(matrix, np.float32), edges), edges


@njit(cache=True, nogil=True)
def _find_bins(matrix: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.empty(matrix.shape[::-1], np.uint8)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            found = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                found += step * (matrix[row, column] > edges[column, found + step - 1])
            bins[column, row] = found
    return bins


@njit(cache=True, nogil=True)
def _entropy(weight: float | np.float32, positive: float | np.float32) -> float:
    negative = weight - positive
    if positive <= 1e-6 * weight or negative <= 1e-6 * weight:
        return 0.0
    return -positive * np.log(positive / weight) - negative * np.log(negative / weight)


@njit(cache=True, nogil=True, fastmath=True)
def _best_cut(
    bins: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    positives: np.ndarray,
    totals: tuple[float, float],
    tries: int,
    min_leaf: int,
    columns: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int]:
    """The best of one random cut in each of `tries` random columns; column -1 if none will do."""
    best, least_entropy = (-1, 0), np.inf
    for drawn in range(len(columns)):
        other = np.random.randint(drawn, len(columns))
        columns[drawn], columns[other] = columns[other], columns[drawn]
        column = bins[columns[drawn]]
        for i in range(len(rows)):
            values[i] = column[rows[i]]
        low, high = values[0], values[0]
        for i in range(len(rows)):
            low, high = min(low, values[i]), max(high, values[i])
        if low == high:
            continue
        cut = int(np.random.randint(np.int64(low), np.int64(high)))
        count, weight, positive = 0, np.float32(0), np.float32(0)
        for i in range(len(rows)):
            left = values[i] <= cut
            count += left
            weight += weights[i] * np.float32(left)
            positive += positives[i] * np.float32(left)
        if min_leaf <= count <= len(rows) - min_leaf:
            entropy = _entropy(weight, positive) + _entropy(
                totals[0] - weight, totals[1] - positive
            )
            if entropy < least_entropy:
                best, least_entropy = (columns[drawn], cut), entropy
        tries -= 1
        if tries <= 0 and best[0] >= 0:
            break
    return best


@njit(cache=True, nogil=True)
def _grow_tree(
    bins: np.ndarray,
    rows: np.ndarray,
    masses: np.ndarray,
    tries: int,
    min_leaf: int,
    shrinkages: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Splits as (left, right, column, cut), and each leaf's value under each shrinkage."""
    np.random.seed(seed)
    max_nodes = len(rows) // min_leaf + 1
    splits = np.empty((max_nodes, 4), np.int32)
    leaves = np.empty((max_nodes, len(shrinkages)), np.float32)
    rates, sizes, shrunk = np.empty(max_nodes), np.empty(max_nodes), np.empty(leaves.shape)
    columns, values = np.arange(len(bins)), np.empty(len(rows), np.uint8)
    weights, positives = masses[0], masses[1]
    split_count = leaf_count = 0
    pending = [(0, len(rows), -1, 0)]
    while pending:
        start, stop, parent, side = pending.pop()
        weight = positive = 0.0
        for i in range(start, stop):
            weight += weights[i]
            positive += positives[i]
        node = split_count  # its slot is reused if it turns out to be a leaf
        rates[node], sizes[node] = positive / max(weight, 1e-30), stop - start
        for k in range(len(shrinkages)):
            shrunk[node, k] = rates[node]
            if parent >= 0:
                trust = sizes[parent] / (sizes[parent] + shrinkages[k])
                shrunk[node, k] = shrunk[parent, k] + trust * (rates[node] - rates[parent])

        column, cut = -1, 0
        if stop - start >= 2 * min_leaf and _entropy(weight, positive) > 0:
            here = (rows[start:stop], weights[start:stop], positives[start:stop])
            column, cut = _best_cut(
                bins, *here, (weight, positive), tries, min_leaf, columns, values
            )
        if parent >= 0:
            splits[parent, side] = node if column >= 0 else ~leaf_count
        if column < 0:
            for k in range(len(shrinkages)):
                leaves[leaf_count, k] = min(shrunk[node, k], 1.0)
            leaf_count += 1
            continue

        middle = start
        for i in range(start, stop):
            left = bins[column, rows[i]] <= cut
            rows[i], rows[middle] = rows[middle], rows[i]
            weights[i], weights[middle] = weights[middle], weights[i]
            positives[i], positives[middle] = positives[middle], positives[i]
            middle += left
        splits[node, 2], splits[node, 3] = column, cut
        split_count += 1
        pending.append((middle, stop, node, 1))
        pending.append((start, middle, node, 0))
    return splits[:split_count].copy(), leaves[:leaf_count].copy()
