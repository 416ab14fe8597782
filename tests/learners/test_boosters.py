import re
import tomllib
from dataclasses import replace
from functools import partial
from importlib.resources import files

import lightgbm
import numpy as np
import pytest
from learners.planted import BOOSTERS, each_learner, fitted, groups_with, pairs_in_order, rows_with
from numpy.testing import assert_allclose, assert_array_equal

from eventsift.errors import InputError
from eventsift.learners import Dataset, Setup, learner_class


@each_learner(BOOSTERS)
def test_ranks_a_group_of_over_ten_thousand_rows(name):
    train = groups_with(10_500, seed=0)
    train = replace(train, groups=np.zeros(len(train), np.int64))
    assert pairs_in_order(fitted(name, train, train, rounds=8), groups_with(400, seed=1)) > 0.85


@each_learner(BOOSTERS)
@pytest.mark.parametrize("native", [(), (1,), (1, 0)], ids=str)
# The ids are made weak. With two signals of like strength, which one leads after ten rounds
# depends on the columns that a library happens to draw.
@pytest.mark.parametrize("make", [partial(rows_with, in_ids=0.5), groups_with])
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


@pytest.mark.parametrize(
    ("name", "param"),
    [("lightgbm", "forced_splits"), ("lightgbm", "forcedbins_filename"), ("lightgbm", "mlist"),
     ("lightgbm", "workers"), ("catboost", "train_dir"), ("catboost", "input_borders")],
)  # fmt: skip
def test_parameters_that_name_files_or_machines_are_refused(name, param, tmp_path):
    pytest.importorskip(name)
    with pytest.raises(InputError, match="names files or machines"):
        fitted(name, rows_with(50, seed=0), **{param: str(tmp_path / "other")})


def test_misspelt_lightgbm_parameter_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'num_leaves'"):
        fitted("lightgbm", rows_with(50, seed=0), num_leafes=8)


@pytest.mark.parametrize(
    "params",
    [{}, {"num_leaves": 40}, {"min_data_in_leaf": 5000}, {"use_missing": False},
     {"zero_as_missing": True}, {"boosting": "rf"}, {"boosting": "dart"}, {"linear_tree": True}],
    ids=str,
)  # fmt: skip
def test_own_scores_and_shap_values_equal_the_library(params, tmp_path):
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
    if "linear_tree" not in params:  # The library has no SHAP values for those.
        some = np.arange(0, 5000, 11)
        matrix = np.hstack([numbers, codes], dtype="f4")[some]
        expected = library.predict(matrix, pred_contrib=True, n_jobs=1)
        assert_allclose(learner.contributions(rows.take(some)), expected, atol=1e-5)


def test_shap_values_of_deep_trees_equal_the_library_in_any_batch(tmp_path):
    # Each column picks out a few rows, so the trees are chains of some 30 different columns.
    numbers = (np.arange(1200)[:, None] % 40 == np.arange(30)).astype(np.float32)
    rows = Dataset(numbers, np.zeros((1200, 0), np.int32), (), labels=numbers.max(axis=1))
    deep = {"num_leaves": 40, "min_data_in_leaf": 2, "feature_fraction": 1.0, "lambda_l2": 0}
    fitted("lightgbm", rows, rounds=3, **deep).save(tmp_path)
    library = lightgbm.Booster(model_file=tmp_path / "lightgbm.txt")
    assert library.trees_to_dataframe()["node_depth"].max() > 25
    learner = learner_class("lightgbm").load(tmp_path, Setup(threads=2))
    parts = learner.contributions(rows)
    assert_allclose(parts, library.predict(numbers, pred_contrib=True, n_jobs=1), atol=1e-5)
    assert (learner.contributions(rows.take(np.array([7]))) == parts[7]).all()


@pytest.mark.parametrize(
    ("field", "value"),
    [("left_child", 0), ("left_child", 10**6), ("right_child", -(10**6)), ("split_feature", -1),
     ("threshold", 10**6), ("num_leaves", 10**6), ("cat_boundaries", -(10**6))],
)  # fmt: skip
def test_stored_trees_that_lead_outside_their_arrays_are_refused(field, value, tmp_path):
    rows = replace(rows_with(300, seed=0, in_numbers=0), native=(1, 0))
    fitted("lightgbm", rows, rounds=3, feature_fraction=1.0).save(tmp_path)
    file = tmp_path / "lightgbm.txt"
    file.write_text(re.sub(rf"\n{field}=\S+", f"\n{field}={value}", file.read_text(), count=1))
    with pytest.raises(ValueError):  # Which `load` reports as a damaged model.
        learner_class("lightgbm").load(tmp_path, Setup())


def saved_lightgbm_parameters(folder, **params):
    fitted("lightgbm", rows_with(50, seed=0), **params).save(folder)
    return dict(re.findall(r"\n\[(\w+): (.*)\]", (folder / "lightgbm.txt").read_text()))


def test_every_parameter_of_the_installed_lightgbm_is_listed(tmp_path):
    table = files("eventsift.learners.trees") / "lightgbm_parameters.toml"
    installed = saved_lightgbm_parameters(tmp_path)
    assert "num_leaves" in installed
    assert set(installed) - set(tomllib.loads(table.read_text())) == set()


@pytest.mark.parametrize(
    ("alias", "main", "value"),
    [("max_leaf_nodes", "num_leaves", 7), ("reg_lambda", "lambda_l2", 9),
     ("n_estimators", "num_iterations", 3), ("num_iterations", "num_iterations", 3)],
)  # fmt: skip
def test_alias_of_a_lightgbm_parameter_overrules_our_default(alias, main, value, tmp_path):
    assert saved_lightgbm_parameters(tmp_path, **{alias: value})[main] == str(value)


def test_lightgbm_gives_the_same_bits_in_any_batch_and_on_any_threads(tmp_path):
    rows = rows_with(5000, seed=0)  # More than one block.
    fitted("lightgbm", rows, rounds=5).save(tmp_path)
    one, three = (learner_class("lightgbm").load(tmp_path, Setup(threads=n)) for n in (1, 3))
    last = rows.take(np.array([4999]))
    assert_array_equal(three.predict(rows), one.predict(rows))
    assert_array_equal(three.predict(last), one.predict(rows)[-1:])
    assert_array_equal(three.contributions(rows), one.contributions(rows))
    assert_array_equal(three.contributions(last), one.contributions(rows)[-1:])
