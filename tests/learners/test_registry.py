import sys

import optuna
import pytest
from learners.planted import each_learner, fitted, rows_with

from eventsift.errors import InputError
from eventsift.learners import learner_class, search_space


def test_unknown_learner_lists_the_choices():
    with pytest.raises(InputError, match=r"no learner 'lgbm'\. Choose from: lightgbm, "):
        learner_class("lgbm")


@pytest.mark.parametrize(
    ("name", "extra"), [("xgboost", "xgboost"), ("catboost", "catboost"), ("deepfm", "torch")]
)
def test_missing_extra_says_how_to_install_it(name, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError, match=rf'pip install ".*\[{extra}\]"'):
        learner_class(name)


@pytest.mark.parametrize("value", [0, "many", True, float("nan")])
def test_bad_parameter_value_is_shown_with_its_range(value):
    with pytest.raises(InputError, match=f"'trees' must be a number at least 1: {value!r}"):
        fitted("forest", rows_with(50, seed=0), trees=value)


@each_learner()
def test_learner_accepts_what_its_search_space_proposes(name):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0)).ask()
    params = search_space(name, trial)
    assert params
    fitted(name, rows_with(60, seed=0), rows_with(60, seed=1), **params)
