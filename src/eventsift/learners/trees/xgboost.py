"""Gradient-boosted trees by XGBoost."""

import json
import re
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import xgboost

from eventsift.learners.base import Dataset, Setup
from eventsift.learners.hardware import no_such_device, openmp_threads
from eventsift.learners.options import unknown_parameter
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import (
    gain_of,
    informative,
    labels_of,
    minority_count,
    sorted_into_groups,
    targets_of,
    weights_of,
)
from eventsift.learners.trees import boosting

_FILE = "xgboost.ubj"
_POINTWISE = "binary:logistic"
_MAIN_NAMES = {"eta": "learning_rate", "reg_lambda": "lambda", "n_estimators": "rounds"}


class XGBoost:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        device = self._setup.device
        if device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
            raise no_such_device("xgboost", device)
        valid = informative(valid)
        params = self.params_for(train)
        rounds = boosting.pop_rounds("xgboost", params, stops_early=valid is not None)
        patience = boosting.patience("xgboost", params["learning_rate"])
        self._native = train.native
        self._columns = train.numbers.shape[1] + len(train.native)
        ranks = params["objective"] != _POINTWISE
        with boosting.parameter_errors("xgboost", self._setup.params, ValueError):
            table = self._labelled(train, train, ranks)
            _refuse_unused(params, table)
            booster = xgboost.train(
                params,
                table,
                rounds,
                evals=[] if valid is None else [(self._labelled(valid, train, ranks), "valid")],
                early_stopping_rounds=None if valid is None else patience,
                verbose_eval=False,
            )
        used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
        if device != "cpu" and used == "cpu":
            raise no_such_device("xgboost", device)
        rounds = rounds if valid is None else booster.best_iteration + 1
        self.booster = booster[:rounds]
        self._tuned = {"rounds": rounds, "learning_rate": params["learning_rate"]}

    def tuned(self) -> dict[str, Any]:
        return dict(self._tuned)

    def predict(self, rows: Dataset) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        return self.booster.predict(self._table(rows), output_margin=True).astype(np.float64)

    def gains(self) -> np.ndarray:
        """The gain from each input column: the numbers, then the native codes."""
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0.0) for column in range(self._columns)])

    def contributions(self, rows: Dataset) -> np.ndarray:
        """SHAP values in the order of `gains`, then the bias. Each row adds up to its score."""
        if not len(rows):
            return np.zeros((0, self._columns + 1))
        shap = self.booster.predict(self._table(rows), pred_contribs=True)
        return boosting.with_bias(shap.astype(np.float64), self._columns)

    def save(self, folder: Path) -> None:
        save_state(folder, {"native": self._native, "columns": self._columns, "tuned": self._tuned})
        (folder / _FILE).write_bytes(self.booster.save_raw("ubj"))

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, _) = cls(setup), load_state(folder)
        learner._native, learner._columns = tuple(facts["native"]), facts["columns"]
        learner._tuned = facts["tuned"]
        model = bytearray((folder / _FILE).read_bytes())
        learner.booster = xgboost.Booster({"nthread": openmp_threads(setup)}, model_file=model)
        return learner

    def params_for(self, train: Dataset) -> dict[str, Any]:
        capacity = boosting.Capacity.of(train)
        objectives: tuple[str, ...] = (_POINTWISE,)
        if train.groups is not None:
            graded = not np.isin(labels_of(train), (0, 1)).all()
            objectives = ("rank:map", "rank:ndcg", "rank:pairwise", _POINTWISE)[graded:]
        params = {
            "objective": objectives[0],
            "learning_rate": capacity.learning_rate,
            "max_depth": round(np.log2(capacity.leaves)) + 1,
            "min_child_weight": min(1.0, capacity.leaf_rows * minority_count(train) / len(train)),
            "colsample_bytree": capacity.column_share,
            "subsample": 0.8,
            "lambda": 5.0,
            "max_bin": 128,
            "max_cat_threshold": 16,
            "seed": self._setup.seed,
            "nthread": openmp_threads(self._setup),
            "device": self._setup.device,
        } | {_MAIN_NAMES.get(name, name): value for name, value in self._setup.params.items()}
        boosting.check_objective("xgboost", params["objective"], objectives)
        if params["objective"] == _POINTWISE:
            return {"eval_metric": "logloss"} | params
        metric = "map@12" if params["objective"] == "rank:map" else "ndcg@10"
        # Labels are passed as gains, since the library's own exponential takes only whole grades.
        return {"eval_metric": metric, "ndcg_exp_gain": False} | params

    def _table(self, rows: Dataset, **targets: Any) -> xgboost.DMatrix:
        largest = np.finfo(np.float32).max  # infinities are refused
        matrix = np.clip(boosting.tree_matrix(rows, self._native), -largest, largest)
        kinds = ["q"] * (matrix.shape[1] - len(self._native)) + ["c"] * len(self._native)
        threads = openmp_threads(self._setup)
        return xgboost.DMatrix(
            matrix, feature_types=kinds, enable_categorical=True, nthread=threads, **targets
        )

    def _labelled(self, rows: Dataset, train: Dataset, ranks: bool) -> xgboost.DMatrix:
        if not ranks:
            return self._table(rows, label=targets_of(rows, train), weight=weights_of(rows))
        rows, sizes = sorted_into_groups(rows, len(rows), self._setup.seed)
        # The library weighs whole groups.
        weights = np.add.reduceat(weights_of(rows), np.cumsum(sizes) - sizes) / sizes
        return self._table(rows, label=gain_of(labels_of(rows)), group=sizes, weight=weights)


def _refuse_unused(params: dict[str, Any], table: xgboost.DMatrix) -> None:
    """Refuse a misspelt parameter. XGBoost only warns, from a C callback that cannot raise."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        xgboost.Booster(params, [table]).save_config()
    for warning in caught:
        if unused := re.search(r'"(.*?)".* are not used', str(warning.message)):
            raise unknown_parameter("xgboost", unused[1], "See XGBoost's documentation.")
