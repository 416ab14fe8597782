"""Toy data with an obvious answer, and learners sized to fit it quickly."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse

from eventsift.learners import LEARNERS, Dataset, Graph, Setup, learner_class

BOOSTERS = ("lightgbm", "xgboost", "catboost")
NETWORKS = ("fm", "ffm", "mlp", "wide_deep", "deepfm", "gnn")
SIZES = (14, 6)  # codes 0 and 13 of the first column never occur

_LIBRARIES = {"xgboost": "xgboost", "catboost": "catboost"} | dict.fromkeys(NETWORKS, "torch")
_QUICK = (
    {"forest": {"trees": 30}}
    | {name: {"rounds": 40, "learning_rate": 0.2} for name in BOOSTERS}
    | {name: {"rounds": 6, "learning_rate": 0.02, "width": 16} for name in NETWORKS}
)


def each_learner(names=LEARNERS):
    """Runs a test for each `name`, skipping those whose library is missing."""
    cases = []
    for name in names:
        library = _LIBRARIES.get(name)
        missing = library is not None and find_spec(library) is None
        cases.append(pytest.param(name, marks=pytest.mark.skipif(missing, reason=f"no {library}")))
    return pytest.mark.parametrize("name", cases)


def fitted(name, train, valid=None, seed=0, **params):
    learner = learner_class(name)(Setup(seed=seed, params=_QUICK.get(name, {}) | params))
    learner.fit(train, valid)
    return learner


def rows_with(count, seed, in_numbers=3.0, in_ids=2.0):
    """Labels that follow the first number and the parity of the first id.

    Each row links to a node for its id, which is how a graph learner gets to see it.
    """
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(count, 3)).astype(np.float32)
    codes = np.column_stack([rng.integers(1, 13, count), rng.integers(0, 6, count)])
    odds = in_numbers * numbers[:, 0] + in_ids * np.where(codes[:, 0] % 2, 1, -1) - 1
    labels = (odds + rng.logistic(size=count) > 0).astype(np.float32)
    nodes = np.eye(SIZES[0], dtype=np.float32)
    return Dataset(
        numbers,
        codes.astype(np.int32),
        SIZES,
        native=(0, 1),
        labels=labels,
        links=sparse.csr_array(nodes[codes[:, 0]]),
        graph=Graph(sparse.csr_array(np.roll(nodes, 2, axis=1)), nodes),
    )


def groups_with(count, seed, top_grade=1):
    """Scattered groups of about six, in which the first number decides the order."""
    rows, rng = rows_with(count, seed), np.random.default_rng(seed + 100)
    merit = rows.numbers[:, 0] + 0.3 * rng.normal(size=count)
    grades = np.clip(np.ceil(2 * merit - 1), 0, top_grade).astype(np.float32)
    return replace(rows, labels=grades, groups=rng.integers(count // 6, size=count) * 10**12 - 7)


def for_scoring(rows):
    """Only what a learner is given after the fit."""
    return replace(rows, labels=None, weights=None, graph=None)


def pairs_in_order(learner, rows):
    """The share of unequal pairs that are scored in order: the AUC, within groups if any."""
    scores = learner.predict(for_scoring(rows))
    assert scores.shape == (len(rows),)
    assert np.isfinite(scores).all()
    better = rows.labels[:, None] > rows.labels
    if rows.groups is not None:
        better &= rows.groups[:, None] == rows.groups
    return (np.sign(scores[:, None] - scores)[better].mean() + 1) / 2
