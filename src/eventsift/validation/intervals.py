"""95% intervals, from a bootstrap that gives each cluster of rows a random weight.

Weights are exponential (Rubin's Bayesian bootstrap), so no draw loses every positive, and the rows
are sorted only once.
"""

import math
from collections.abc import Sequence

import numpy as np

from eventsift.validation.metrics import Metric, Scored

_TAILS = (0.025, 0.975)
_ROWS_OVER_ALL_DRAWS = 10_000_000
_MIN_DRAWS, _MAX_DRAWS = 100, 1_000
_ROWS_PER_STRATUM = 20_000
_MIN_CLUSTERS_PER_STRATUM = 1_000
_TOP_ROWS = 5_000


def interval(metric: Metric, scored: Scored, seed: int = 0) -> tuple[float, float]:
    """Where the metric would fall on more rows like these. NaN if it is undefined here."""
    estimate = metric(scored)
    if math.isnan(estimate):
        return math.nan, math.nan
    clusters = _cluster_codes(scored)
    (deviations,) = _deviations(metric, [scored], clusters, seed)
    # A bootstrap cannot draw a kind of row that the sample missed, so alone it is certain of a
    # perfect score on five positives. Such rows may do as badly as chance, or perfectly.
    missed = 1 - 0.05 ** (1 / _independent_cases(metric, scored, clusters))
    best, most = (1.0, 1.0) if metric.higher_is_better else (0.0, math.inf)
    shifts = [missed * (extreme - estimate) for extreme in (metric.chance(scored), best)]
    ends = np.clip(estimate + np.array([0, *_tails(deviations), *shifts]), 0, most)
    return float(ends.min()), float(ends.max())


def paired_difference(
    metric: Metric, a: Scored, b: Scored, seed: int = 0
) -> tuple[float, float, float]:
    """The metric of `a` minus that of `b`, on the same rows, and the ends of its interval."""
    if not np.array_equal(a.labels, b.labels):
        raise ValueError("a paired difference needs the same rows in the same order")
    difference = metric(a) - metric(b)
    if math.isnan(difference):
        return math.nan, math.nan, math.nan
    of_a, of_b = _deviations(metric, [a, b], _cluster_codes(a), seed)
    low, high = _tails(of_a - of_b)
    return difference, difference + min(low, 0), difference + max(high, 0)


def _tails(deviations: np.ndarray) -> list[float]:
    defined = deviations[~np.isnan(deviations)]
    return np.quantile(defined, _TAILS).tolist() if len(defined) else [0.0, 0.0]


def _cluster_codes(scored: Scored) -> np.ndarray:
    ids = scored.groups if scored.clusters is None else scored.clusters
    return np.arange(len(scored.labels)) if ids is None else np.unique(ids, return_inverse=True)[1]


def _independent_cases(metric: Metric, scored: Scored, clusters: np.ndarray) -> float:
    """How many clusters the metric rests on: for a classifier, those of the rarer class."""
    if metric.ranking:
        return int(clusters.max()) + 1
    positive = scored.positive
    counts = [np.count_nonzero(np.bincount(clusters[side])) for side in (positive, ~positive)]
    rarer = min(int(count) for count in counts if count)
    return min(rarer, metric.cutoff) if metric.kind == "precision" else rarer


def _deviations(
    metric: Metric, rivals: Sequence[Scored], clusters: np.ndarray, seed: int
) -> np.ndarray:
    """How far each draw moves each rival's metric. All rivals get the same draws."""
    # A stream of its own: the same seed may have chosen these very rows.
    (rng,) = np.random.default_rng(seed).spawn(1)
    shares = _sampling_shares(rivals, clusters)
    sampled = rng.random(len(shares)) < shares
    rows = np.flatnonzero(sampled[clusters])
    cluster = (sampled.cumsum() - 1)[clusters[rows]]
    shares = shares[sampled]
    # A sampled cluster stands for 1 / share of them, whose mean weight would vary that much less.
    spread = np.sqrt(shares)
    samples = [rival.take(rows) for rival in rivals]
    measures = [(metric.of_weights(sample), sample.row_weights) for sample in samples]

    def measure_all(cluster_weights: np.ndarray) -> list[float]:
        factors = (cluster_weights / shares)[cluster]
        return [measure(weights * factors) for measure, weights in measures]

    draws = min(max(_ROWS_OVER_ALL_DRAWS // len(rows), _MIN_DRAWS), _MAX_DRAWS)
    values = [
        measure_all(1 + spread * (rng.standard_exponential(len(shares)) - 1)) for _ in range(draws)
    ]
    return (np.array(values) - measure_all(np.ones(len(shares)))).T


def _sampling_shares(rivals: Sequence[Scored], clusters: np.ndarray) -> np.ndarray:
    """Each cluster's chance of taking part, which bounds the work on a large table.

    Positives and the highest scores are few and decide most metrics, so they are sampled apart.
    """
    sizes = np.bincount(clusters)
    if len(clusters) <= _ROWS_PER_STRATUM:
        return np.ones(len(sizes))
    stratum = np.zeros(len(sizes), dtype=np.int64)
    stratum[clusters[rivals[0].positive]] = 1
    for rival in rivals:
        stratum[clusters[np.argpartition(rival.scores, -_TOP_ROWS)[-_TOP_ROWS:]]] |= 2
    # Larger clusters carry more of the variance, so they are the likelier to be kept.
    allowance = np.maximum(_ROWS_PER_STRATUM, _MIN_CLUSTERS_PER_STRATUM * sizes)
    return np.minimum(allowance / np.bincount(stratum, sizes)[stratum], 1)
