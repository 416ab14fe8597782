"""What every learner must do. A learner added to the registry is tested at once."""

import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from learners.planted import (
    each_learner,
    fitted,
    for_scoring,
    groups_with,
    pairs_in_order,
    rows_with,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from eventsift.errors import InputError
from eventsift.learners import Setup, learner_class

pytestmark = each_learner()

TRAIN, VALID, TEST = rows_with(500, seed=0), rows_with(200, seed=1), rows_with(400, seed=2)
NEW = for_scoring(TEST)


@cache
def usual(name):
    return fitted(name, TRAIN, VALID)


def test_defaults_learn_a_signal_in_the_numbers(name):
    train, valid, test = (rows_with(300, seed, in_ids=0) for seed in range(3))
    learner = learner_class(name)(Setup())
    learner.fit(train, valid)
    assert pairs_in_order(learner, test) > 0.85


def test_learns_a_signal_in_ids_without_any_numbers(name):
    parts = (rows_with(400, seed, in_numbers=0, in_ids=3) for seed in range(3))
    train, valid, test = (replace(rows, numbers=rows.numbers[:, :0]) for rows in parts)
    assert pairs_in_order(fitted(name, train, valid), test) > 0.85


def test_learns_without_code_columns(name):
    train, valid, test = (
        replace(rows, codes=rows.codes[:, :0], sizes=(), native=()) for rows in (TRAIN, VALID, TEST)
    )
    assert pairs_in_order(fitted(name, train, valid), test) > 0.8


def test_scores_are_log_odds(name):
    scores = usual(name).predict(NEW)
    assert np.mean(1 / (1 + np.exp(-scores))) == pytest.approx(TEST.labels.mean(), abs=0.06)
    assert np.mean(np.logaddexp(0, scores) - TEST.labels * scores) < 0.42


def test_same_seed_gives_the_same_scores(name):
    assert_array_equal(fitted(name, TRAIN, VALID).predict(NEW), usual(name).predict(NEW))


def test_reloads_to_the_same_scores_without_pickle(name, tmp_path, monkeypatch):
    learner = usual(name)
    for function in ("dump", "dumps", "load", "loads", "Pickler", "Unpickler"):
        monkeypatch.delattr(pickle, function)
    learner.save(tmp_path / "new")
    reloaded = learner_class(name).load(tmp_path / "new", Setup())
    monkeypatch.undo()
    assert_array_equal(reloaded.predict(NEW), learner.predict(NEW))
    assert reloaded.tuned() == learner.tuned()


@pytest.mark.parametrize("picked", [[], [7], [300, 5, 5], list(range(400)) * 6], ids=len)
def test_score_does_not_depend_on_the_batch(name, picked):
    learner, picked = usual(name), np.array(picked, np.intp)
    assert_allclose(learner.predict(NEW.take(picked)), learner.predict(NEW)[picked], atol=1e-9)


def test_takes_nulls_infinities_and_constant_columns(name):
    def spoiled(rows):
        numbers = np.column_stack([rows.numbers, np.full((len(rows), 2), [np.nan, 1], "f4")])
        numbers[::10, 0], numbers[::2, 1] = np.nan, np.nan
        numbers[::7, 2], numbers[1::7, 2] = np.inf, -np.inf
        return replace(rows, numbers=numbers)

    assert pairs_in_order(fitted(name, spoiled(TRAIN), spoiled(VALID)), spoiled(TEST)) > 0.85


def test_learns_from_a_number_being_null(name):
    def hidden(rows):
        numbers = rows.numbers[:, 1:].copy()
        numbers[rows.labels > 0, 0] = np.nan
        return replace(rows, numbers=numbers)

    assert pairs_in_order(fitted(name, hidden(TRAIN), hidden(VALID)), hidden(TEST)) > 0.95


def test_scores_nulls_that_training_never_had(name):
    blank = replace(NEW, numbers=np.full_like(NEW.numbers, np.nan))
    assert np.isfinite(usual(name).predict(blank)).all()


@pytest.mark.parametrize("code", [0, 13])
def test_unseen_code_leaves_the_numbers_to_decide(name, code):
    codes = TEST.codes.copy()
    codes[:, 0] = code
    unseen = replace(TEST, codes=codes, links=sparse.csr_array(TEST.links.shape))
    assert pairs_in_order(usual(name), unseen) > 0.78


def test_refits_from_tuned_params_without_validation_rows(name):
    tuned = json.loads(json.dumps(usual(name).tuned()))
    learner = fitted(name, TRAIN, None, **tuned)
    assert learner.tuned() == tuned
    assert pairs_in_order(learner, TEST) > 0.9


def test_validation_rows_of_one_class_are_ignored(name):
    learner = fitted(name, TRAIN, VALID.take(VALID.labels == 0))
    assert pairs_in_order(learner, TEST) > 0.9


def test_weights_decide_between_conflicting_rows(name):
    flipped = np.arange(len(TRAIN)) % 5 < 3
    labels = np.where(flipped, 1 - TRAIN.labels, TRAIN.labels)
    train = replace(TRAIN, labels=labels, weights=np.where(flipped, 0.01, 1))
    assert pairs_in_order(fitted(name, train, VALID), TEST) > 0.85


def test_fits_a_handful_of_rows(name):
    train = replace(TRAIN.take(np.arange(6)), labels=np.float32([0, 0, 1, 0, 0, 0]))
    assert np.isfinite(fitted(name, train).predict(NEW)).all()


def test_fits_columns_that_never_vary(name):
    train = replace(TRAIN, numbers=np.ones_like(TRAIN.numbers), codes=np.ones_like(TRAIN.codes))
    try:
        assert np.isfinite(fitted(name, train, VALID).predict(NEW)).all()
    except InputError as error:
        assert "needs a column that varies" in str(error)


@pytest.mark.parametrize("top_grade", [1, 4])
def test_ranks_within_scattered_groups(name, top_grade):
    train, valid, test = (groups_with(400, seed, top_grade) for seed in range(3))
    assert pairs_in_order(fitted(name, train, valid), test) > 0.88


def test_ranks_among_groups_of_one_and_groups_without_a_click(name):
    def with_idle_groups(rows):
        groups, labels = rows.groups.copy(), rows.labels.copy()
        groups[:100] = np.arange(100)
        groups[100:150], labels[100:150] = 100 + np.arange(50) % 10, 0
        return replace(rows, groups=groups, labels=labels)

    train, valid = (with_idle_groups(groups_with(500, seed)) for seed in range(2))
    assert pairs_in_order(fitted(name, train, valid), groups_with(400, seed=2)) > 0.88


def test_ranks_with_weights_and_without_validation_rows(name):
    weights = np.random.default_rng(0).integers(0, 4, 400).astype(np.float32)
    train = replace(groups_with(400, seed=0), weights=weights)
    assert pairs_in_order(fitted(name, train), groups_with(400, seed=2)) > 0.85


@pytest.mark.parametrize("make", [rows_with, groups_with])
def test_fits_a_fold_that_has_no_positive(name, make):
    train = replace(make(60, seed=0), labels=np.zeros(60, np.float32))
    assert np.isfinite(fitted(name, train, make(60, seed=1)).predict(NEW)).all()


def test_unknown_parameter_is_named(name):
    with pytest.raises(InputError, match=rf"(?s){name}.*no_such_knob"):
        fitted(name, TRAIN, VALID, no_such_knob=3)
