"""Labels, weights and groups in the forms that learners train on."""

import numpy as np

from eventsift.learners.base import Dataset
from eventsift.tables import is_positive


def labels_of(rows: Dataset) -> np.ndarray:
    assert rows.labels is not None, "fitting needs labels"
    return rows.labels.astype(np.float64)


def weights_of(rows: Dataset) -> np.ndarray:
    """Weights with a mean of one, so that their unit cannot change the strength of a penalty."""
    if rows.weights is None:
        return np.ones(len(rows))
    weights = rows.weights.astype(np.float64)
    return weights / (weights.mean() or 1.0)


def targets_of(rows: Dataset, train: Dataset | None = None) -> np.ndarray:
    """Labels within 0..1: grades are scaled by the top grade of the training rows."""
    top = labels_of(rows if train is None else train).max(initial=1.0)
    return np.minimum(labels_of(rows) / top, 1.0)


def gain_of(grades: np.ndarray) -> np.ndarray:
    """What a grade is worth in NDCG. The cap keeps sums within single precision."""
    return np.exp2(np.minimum(grades, 30)) - 1


def base_rate(rows: Dataset) -> float:
    return float(np.clip(np.average(targets_of(rows), weights=weights_of(rows)), 1e-6, 1 - 1e-6))


def minority_count(rows: Dataset) -> int:
    """The rarer class's size, which limits what can be learned more than the row count does."""
    positives = int(np.count_nonzero(labels_of(rows)))
    return max(1, min(positives, len(rows) - positives))


def group_numbers(rows: Dataset) -> np.ndarray:
    """Each row's group, numbered from 0 without gaps."""
    assert rows.groups is not None, "ranking needs groups"
    return np.unique(rows.groups, return_inverse=True)[1]


def in_mixed_group(rows: Dataset) -> np.ndarray:
    """Whether each row's group has unequal labels. Other groups say nothing about order."""
    groups, labels = group_numbers(rows), labels_of(rows)
    some_label = np.zeros(len(rows))
    some_label[groups] = labels
    return np.bincount(groups, labels != some_label[groups])[groups] > 0


def informative(valid: Dataset | None) -> Dataset | None:
    """The validation rows, unless they cannot tell a good model from a bad one."""
    if valid is None or len(np.unique(labels_of(valid)[weights_of(valid) > 0])) < 2:
        return None
    return valid if valid.groups is None or in_mixed_group(valid).any() else None


def sorted_into_groups(rows: Dataset, largest: int, seed: int) -> tuple[Dataset, np.ndarray]:
    """The rows group by group, and the groups' sizes. Oversized groups are cut at random."""
    groups = group_numbers(rows)
    # Shuffling within groups also keeps the file's order from breaking ties in a metric.
    order = np.lexsort((np.random.default_rng(seed).random(len(rows)), groups))
    sizes = np.bincount(groups)
    pieces = -(-sizes // largest)
    place = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    piece = place * np.repeat(pieces, sizes) // np.repeat(sizes, sizes)
    return rows.take(order), np.bincount(np.repeat(np.cumsum(pieces) - pieces, sizes) + piece)


def thinned(
    rows: Dataset, max_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """About `max_rows` positions, sparing the rarer class, and weights that undo the thinning."""
    positive = is_positive(labels_of(rows))
    counts = np.bincount(positive, minlength=2)
    quota = np.maximum(max_rows / 2, max_rows - counts[::-1])
    chance = np.minimum(1.0, quota / np.maximum(counts, 1))[positive.astype(np.intp)]
    weights = weights_of(rows)
    kept = np.flatnonzero((rng.random(len(rows)) < chance) & (weights > 0))
    return kept, weights[kept] / chance[kept]


def log_odds(probability: np.ndarray | float) -> np.ndarray:
    return np.log(probability / (1 - probability))
