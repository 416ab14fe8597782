import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from eventsift.validation.intervals import interval, paired_difference
from eventsift.validation.metrics import Metric, Scored

AUC = Metric.parse("auc")


def noisy(rows, rate=0.2, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < rate
    return Scored(labels, rng.normal(labels))


def delong_width(scored):
    positives, negatives = scored.scores[scored.labels], scored.scores[~scored.labels]
    variance = sum(
        np.var(np.searchsorted(np.sort(other), side) / len(other)) / len(side)
        for side, other in [(positives, negatives), (negatives, positives)]
    )
    return 2 * stats.norm.ppf(0.975) * math.sqrt(variance)


@pytest.mark.parametrize(("rows", "rate"), [(1_000, 0.2), (200_000, 0.001), (200_000, 0.5)])
def test_auc_interval_is_as_wide_as_delongs(rows, rate):
    scored = noisy(rows, rate)
    low, high = interval(AUC, scored, seed=0)
    assert low < AUC(scored) < high
    assert high - low == pytest.approx(delong_width(scored), rel=0.2)


def test_repeats_of_a_row_add_no_certainty():
    once, rows = noisy(500), np.tile(np.arange(500), 5)
    repeated = replace(once.take(rows), clusters=rows)
    assert interval(AUC, repeated, seed=1) == pytest.approx(interval(AUC, once, seed=1))


def test_ranking_resamples_whole_groups():
    first_is_clicked = np.arange(400) % 2
    labels = np.column_stack([first_is_clicked, 1 - first_is_clicked]).ravel()
    scored = Scored(labels, np.tile([2, 1], 400), groups=np.arange(800) // 2)
    expected = stats.norm.interval(0.95, 0.5, 0.5 / math.sqrt(400))
    assert interval(Metric.parse("map@1"), scored, seed=0) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "name", ["auc", "ap", "logloss", "accuracy", "f1", "precision@5", "recall@0.01", "map@3"]
)
def test_a_perfect_score_on_few_positives_is_not_certain(name):
    labels, metric = np.arange(100) % 20 == 0, Metric.parse(name)
    groups = np.arange(100) // 20 if metric.ranking else None
    scored = Scored(labels, labels.astype(float), groups=groups, flags=labels)
    low, high = interval(metric, scored, seed=0)
    assert 0 <= low <= metric(scored) <= high <= 1
    assert high - low > 0.02


def test_an_undefined_metric_has_no_interval():
    scored = noisy(10, rate=0)
    assert np.isnan([*interval(AUC, scored, 0), *paired_difference(AUC, scored, scored, 0)]).all()


def test_pairing_detects_a_gap_smaller_than_either_interval():
    worse = noisy(2000)
    better = replace(worse, scores=worse.scores + 0.03 * worse.labels)
    difference, low, high = paired_difference(AUC, better, worse, seed=0)
    assert 0 < low < difference < high < delong_width(worse) / 2
    assert paired_difference(AUC, worse, worse, seed=0) == (0, 0, 0)
