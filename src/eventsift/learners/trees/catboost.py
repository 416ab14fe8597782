"""Gradient-boosted trees by CatBoost, whose ordered label statistics suit every id column."""

from pathlib import Path
from typing import Any, Self

import catboost
import numpy as np
import pandas as pd
from catboost.utils import get_gpu_device_count

from eventsift.errors import InputError
from eventsift.learners.base import Dataset, Setup
from eventsift.learners.hardware import no_such_device
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import informative, sorted_into_groups, targets_of, weights_of
from eventsift.learners.trees import boosting

_FILE = "catboost.cbm"
_POINTWISE = ("Logloss", "CrossEntropy")
_RANKERS = ("QuerySoftMax", "QueryRMSE", "YetiRank", "LambdaMart")
_MAX_GROUP_ROWS = 1000  # pairwise objectives take time in the square of a group's size
_MAIN_NAMES = {
    "iterations": "rounds",
    "n_estimators": "rounds",
    "eta": "learning_rate",
    "max_depth": "depth",
    "reg_lambda": "l2_leaf_reg",
    "colsample_bylevel": "rsm",
    "loss_function": "objective",
}


class CatBoost:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        if self._setup.device != "cpu" and not get_gpu_device_count():
            raise no_such_device("catboost", self._setup.device)
        if all((part == part[:1]).all() for part in (np.nan_to_num(train.numbers), train.codes)):
            raise InputError("catboost needs a column that varies. Choose another learner.")
        valid = informative(valid)
        params = self._params(train)
        rounds = boosting.pop_rounds("catboost", params, valid is not None, default=300)
        patience = boosting.patience("catboost", params["learning_rate"])
        others = [column for column in range(len(train.sizes)) if column not in train.native]
        self._code_order = [*train.native, *others]
        self._columns = train.numbers.shape[1] + len(train.native)
        ranks = params["objective"] in _RANKERS
        refusals = (catboost.CatBoostError, TypeError)
        with boosting.parameter_errors("catboost", self._setup.params, *refusals):
            self._model = catboost.CatBoost(params | {"iterations": rounds})
            self._model.fit(
                self._labelled(train, train, ranks),
                eval_set=None if valid is None else self._labelled(valid, train, ranks),
                early_stopping_rounds=None if valid is None else 2 * patience,
            )
        self._tuned = {"rounds": self._model.tree_count_, "learning_rate": params["learning_rate"]}

    def tuned(self) -> dict[str, Any]:
        return dict(self._tuned)

    def predict(self, rows: Dataset) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        return self._model.predict(
            self._pool(rows), "RawFormulaVal", thread_count=self._setup.threads
        )

    def gains(self) -> np.ndarray:
        """How far each input column moves the scores: the numbers, then the native codes."""
        shares = self._model.get_feature_importance(
            type="PredictionValuesChange", thread_count=self._setup.threads
        )
        return shares[: self._columns]

    def contributions(self, rows: Dataset) -> np.ndarray:
        """SHAP values in the order of `gains`, then the bias, which includes the other codes."""
        if not len(rows):
            return np.zeros((0, self._columns + 1))
        shap = self._model.get_feature_importance(
            self._pool(rows), type="ShapValues", thread_count=self._setup.threads
        )
        return boosting.with_bias(shap, self._columns)

    def save(self, folder: Path) -> None:
        facts = {"code_order": self._code_order, "columns": self._columns, "tuned": self._tuned}
        save_state(folder, facts)
        self._model.save_model(str(folder / _FILE))

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, _) = cls(setup), load_state(folder)
        learner._code_order, learner._columns = facts["code_order"], facts["columns"]
        learner._tuned = facts["tuned"]
        learner._model = catboost.CatBoost().load_model(str(folder / _FILE))
        return learner

    def _params(self, train: Dataset) -> dict[str, Any]:
        capacity = boosting.Capacity.of(train)
        on_cpu = self._setup.device == "cpu"
        objectives = _POINTWISE if train.groups is None else _RANKERS + _POINTWISE
        params = {
            "objective": objectives[0],
            "learning_rate": round(1.5 * capacity.learning_rate, 3),
            "depth": min(8, round(np.log2(capacity.leaves)) + 2),
            "l2_leaf_reg": 5.0,
            "border_count": 127,
            "rsm": capacity.column_share if on_cpu else 1.0,
            "leaf_estimation_iterations": 1,
            # Statistics of pairs of ids gain the most, and cost the most, when ids are many.
            "max_ctr_complexity": 2 if len(train.sizes) <= 12 else 1,
            # Otherwise the validation rows would be counted into the model.
            "counter_calc_method": "SkipTest",
            "random_seed": self._setup.seed,
            "thread_count": self._setup.threads,
            "task_type": "CPU" if on_cpu else "GPU",
            "allow_const_label": True,  # a small fold may hold no positive
            "allow_writing_files": False,
            "logging_level": "Silent",
        } | {_MAIN_NAMES.get(name, name): value for name, value in self._setup.params.items()}
        boosting.refuse_files("catboost", self._setup.params)
        boosting.check_objective("catboost", params["objective"], objectives)
        if params["objective"] == "Logloss" and np.unique(targets_of(train)).tolist() != [0, 1]:
            params["objective"] = "CrossEntropy"  # the same loss, for fractions or a single class
        return params

    def _pool(self, rows: Dataset, **targets: Any) -> catboost.Pool:
        parts = (rows.numbers, rows.codes[:, self._code_order])
        frame = pd.concat([pd.DataFrame(part) for part in parts], axis=1, ignore_index=True)
        categories = list(range(rows.numbers.shape[1], frame.shape[1]))
        return catboost.Pool(
            frame, cat_features=categories, thread_count=self._setup.threads, **targets
        )

    def _labelled(self, rows: Dataset, train: Dataset, ranks: bool) -> catboost.Pool:
        groups = None
        if ranks:
            rows, sizes = sorted_into_groups(rows, _MAX_GROUP_ROWS, self._setup.seed)
            groups = np.repeat(np.arange(len(sizes)), sizes)
        weights = None if rows.weights is None else weights_of(rows)
        return self._pool(rows, label=targets_of(rows, train), weight=weights, group_id=groups)
