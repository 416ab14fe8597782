from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from learners.planted import BOOSTERS, each_learner, fitted, groups_with, pairs_in_order, rows_with
from numpy.testing import assert_allclose

from eventsift.errors import InputError
from eventsift.learners import Dataset, Setup, learner_class


@each_learner(BOOSTERS)
def test_ranks_a_group_of_over_ten_thousand_rows(name):
    train = groups_with(10_500, seed=0)
    train = replace(train, groups=np.zeros(len(train), np.int64))
    assert pairs_in_order(fitted(name, train, train, rounds=8), groups_with(400, seed=1)) > 0.85


@each_learner(BOOSTERS)
@pytest.mark.parametrize("native", [(), (1,), (1, 0)], ids=str)
@pytest.mark.parametrize("make", [rows_with, groups_with])
def test_contributions_add_up_to_the_score_after_a_reload(name, native, make, tmp_path):
    rows = replace(make(300, seed=0), native=native)
    fitted(name, rows, rounds=10).save(tmp_path)
    learner = learner_class(name).load(tmp_path, Setup())
    parts = learner.contributions(rows)
    assert parts.shape == (300, 3 + len(native) + 1)
    assert_allclose(parts.sum(axis=1), learner.predict(rows), atol=1e-5)
    assert learner.gains().shape == (3 + len(native),)
    assert learner.gains().argmax() == np.abs(parts[:, :-1]).mean(axis=0).argmax() == 0


@each_learner(BOOSTERS)
def test_contributions_list_the_codes_in_their_native_order(name):
    rows = replace(rows_with(300, seed=0, in_numbers=0), native=(1, 0))
    learner = fitted(name, rows, rounds=10)
    assert np.abs(learner.contributions(rows)[:, :-1]).mean(axis=0).argmax() == 4
    assert learner.contributions(rows.take(np.arange(0))).shape == (0, 6)


@each_learner(BOOSTERS)
def test_objective_that_gives_no_log_odds_is_refused(name):
    with pytest.raises(InputError, match=r"cannot use the objective 'poisson'.*Choose from"):
        fitted(name, rows_with(50, seed=0), objective="poisson")


def test_misspelt_lightgbm_parameter_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'num_leaves'"):
        fitted("lightgbm", rows_with(50, seed=0), num_leafes=8)


@pytest.mark.parametrize(
    "params",
    [{}, {"num_leaves": 40}, {"min_data_in_leaf": 5000}, {"use_missing": False},
     {"zero_as_missing": True}, {"boosting": "rf"}, {"boosting": "dart"}, {"linear_tree": True}],
    ids=str,
)  # fmt: skip
def test_own_tree_scorer_equals_the_library(params, tmp_path):
    rng = np.random.default_rng(0)
    # Rounding makes ties and zeros common. Over 32 codes need several words of bits.
    numbers = rng.normal(size=(5000, 3)).round(1).astype(np.float32)
    codes = rng.integers(0, [100, 4], size=(5000, 2)).astype(np.int32)
    odds = numbers.sum(axis=1) + rng.normal(size=100)[codes[:, 0]] + (codes[:, 1] == 2)
    labels = (odds + rng.logistic(size=5000) > 0).astype(np.float32)
    numbers[::5, 0] = np.nan
    numbers[2000::7, 1], numbers[2000::9, 2], numbers[2000::11, 2] = np.nan, np.inf, -np.inf
    codes[2000::13, 0] = 150
    rows = Dataset(numbers, codes, (200, 4), native=(0, 1), labels=labels)

    learner = fitted("lightgbm", rows.take(np.arange(2000)), rounds=15, **params)
    learner.save(tmp_path)
    library = lightgbm.Booster(model_file=tmp_path / "lightgbm.txt")
    expected = library.predict(np.hstack([numbers, codes], dtype="f4"), raw_score=True, n_jobs=1)
    assert_allclose(learner.predict(rows), expected, atol=1e-5)
