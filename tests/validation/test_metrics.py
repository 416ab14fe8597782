import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from eventsift.errors import InputError
from eventsift.validation.metrics import Metric, Scored, rank_in_groups, roc_curve

BINARY = ["auc", "ap", "logloss", "accuracy", "f1", "precision@3", "recall@0.25"]
RANKING = ["map@2", "ndcg@2"]
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def scored_of(rows):
    labels, levels, weights = map(np.array, zip(*rows, strict=True))
    return Scored(labels, levels / 5, weights, flags=levels > 2)


binary_rows = (
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5), st.integers(1, 3)), max_size=25)
    .map(lambda rows: [*rows, (0, 2, 1), (1, 3, 2)])
    .map(scored_of)
)
ranking_rows = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(-2, 2)), min_size=1, max_size=25
)


def slow_ranking(kind, k, rows):
    values = []
    for group in {row[2] for row in rows}:
        grades = [row[0] for row in sorted(rows, key=lambda row: -row[1]) if row[2] == group]
        if kind == "ndcg":
            got, ideal = (
                sum((2**grade - 1) / math.log2(i + 2) for i, grade in enumerate(order[:k]))
                for order in (grades, sorted(grades, reverse=True))
            )
            values.append(got / ideal if ideal else 1)
        elif places := [i + 1 for i, grade in enumerate(grades) if grade]:
            precisions = [(n + 1) / place for n, place in enumerate(places) if place <= k]
            values.append(sum(precisions) / min(len(places), k))
    return np.mean(values) if values else math.nan


@pytest.mark.parametrize(
    ("name", "oracle", "column"),
    [
        ("auc", reference.roc_auc_score, "scores"),
        ("ap", reference.average_precision_score, "scores"),
        ("logloss", reference.log_loss, "scores"),
        ("accuracy", reference.accuracy_score, "flags"),
        ("f1", reference.f1_score, "flags"),
    ],
)
@given(scored=binary_rows)
@seeded
def test_metric_matches_scikit_learn(name, oracle, column, scored):
    expected = oracle(scored.labels, getattr(scored, column), sample_weight=scored.weights)
    assert Metric.parse(name)(scored) == pytest.approx(expected)


@pytest.mark.parametrize("name", BINARY)
@given(scored=binary_rows)
@seeded
def test_a_weight_counts_as_repeated_rows_in_any_order(name, scored):
    rows = np.repeat(np.arange(len(scored.labels)), scored.weights)[::-1]
    repeated = replace(scored.take(rows), weights=None)
    metric = Metric.parse(name)
    assert metric(scored) == pytest.approx(metric(repeated))
    assert metric.chance(scored) == pytest.approx(metric.chance(repeated))


@pytest.mark.parametrize("kind", ["map", "ndcg"])
@given(rows=ranking_rows, k=st.integers(1, 6))
@seeded
def test_ranking_metric_matches_a_loop_over_groups(kind, rows, k):
    labels, scores, groups = map(np.array, zip(*rows, strict=True))
    value = Metric.parse(f"{kind}@{k}")(Scored(labels, scores, groups=groups))
    assert value == pytest.approx(slow_ranking(kind, k, rows), nan_ok=True)


@pytest.mark.parametrize("name", RANKING)
def test_ranking_chance_is_the_mean_over_all_orders(name):
    metric, labels, groups = Metric.parse(name), np.array([2, 0, 1, 0, 1]), np.zeros(5, int)
    orders = [Scored(labels, np.array(o), groups=groups) for o in itertools.permutations(range(5))]
    assert metric.chance(orders[0]) == pytest.approx(np.mean([metric(order) for order in orders]))


def test_groups_count_by_their_weight():
    labels, scores, groups = np.array([[1, 0, 0, 1], [2, 1, 2, 1], [7, 7, 3, 3]])
    scored = Scored(labels, scores, np.array([3, 3, 1, 1]), groups)
    assert Metric.parse("map@2")(scored) == (3 * 1 + 0.5) / 4


@pytest.mark.parametrize(
    ("name", "expected"),
    [("precision@2", 2 / 3), ("precision@99", 0.5), ("recall@0", 1 / 3), ("recall@0.7", 1)],
)
def test_a_cut_through_tied_scores_takes_its_share(name, expected):
    scored = Scored(np.array([1, 1, 0, 0, 1, 0]), np.array([9, 5, 5, 5, 2, 1]))
    assert Metric.parse(name)(scored) == pytest.approx(expected)


@pytest.mark.parametrize("name", BINARY)
def test_the_base_rate_scores_chance(name):
    labels = np.array([1, 1, 0, 0, 0, 0, 0, 0])
    scored = Scored(labels, np.full(8, 0.25), flags=np.full(8, name == "f1"))
    assert Metric.parse(name)(scored) == pytest.approx(Metric.parse(name).chance(scored))


@pytest.mark.parametrize("name", BINARY + RANKING)
def test_no_rows_give_nan(name):
    none = np.array([], dtype=np.int64)
    assert math.isnan(Metric.parse(name)(Scored(none, none, groups=none, flags=none)))


@pytest.mark.parametrize("name", ["auc", "ap", "f1", "recall@0.1", "map@3"])
def test_no_positives_give_nan(name):
    zeros = np.zeros(3, int)
    assert math.isnan(Metric.parse(name)(Scored(zeros, np.arange(3), groups=zeros, flags=zeros)))


def test_equal_scores_rank_by_tie_break_or_input_order():
    scores, groups = np.array([1.0, 5.0, 1.0, 2.0, 5.0]), np.array([8, 3, 8, 8, 3])
    ties = np.array([2**63 + 1, 0, 2**63, 9, 1], dtype=np.uint64)
    assert rank_in_groups(scores, groups).tolist() == [2, 1, 3, 1, 2]
    assert rank_in_groups(scores, groups, ties).tolist() == [3, 1, 2, 1, 2]


def test_a_short_roc_curve_keeps_its_ends_and_area():
    rng = np.random.default_rng(0)
    labels = rng.random(5000) < 0.05
    scored = Scored(labels, rng.normal(2 * labels))
    fpr, tpr = roc_curve(scored, points=50)
    assert len(fpr) <= 50
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(tpr, fpr) == pytest.approx(Metric.parse("auc")(scored), abs=0.003)


@pytest.mark.parametrize("name", [*BINARY, *RANKING, "recall@1e-05"])
def test_a_metric_keeps_its_name(name):
    assert Metric.parse(name.upper()).name == name
    assert Metric.parse(name).describe()


@pytest.mark.parametrize(
    "text", ["", "rmse", "auc@3", "auc@", "map", "map@0", "map@k", "ndcg@1.5", "recall@5"]
)
def test_an_unknown_metric_lists_the_choices(text):
    with pytest.raises(InputError, match="precision@K, recall@FPR"):
        Metric.parse(text)
