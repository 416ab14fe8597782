"""Gradient-boosted trees by LightGBM.

The library is loaded only to fit. Scores and SHAP values come from the trees in its text format,
read into arrays: `arrays.py` and `shap.py` give the measurements behind that.
"""

import re
import tomllib
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from eventsift.learners.base import Dataset, Setup
from eventsift.learners.hardware import openmp_threads
from eventsift.learners.options import unknown_parameter
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import (
    gain_of,
    informative,
    labels_of,
    sorted_into_groups,
    targets_of,
    weights_of,
)
from eventsift.learners.trees import boosting
from eventsift.learners.trees.arrays import (
    CATEGORY,
    MISSING_LEFT,
    MISSING_RIGHT,
    Trees,
    link_trees,
    path_effects,
)
from eventsift.learners.trees.shap import shap_values

if TYPE_CHECKING:
    import lightgbm

_FILE = "lightgbm.txt"
_MAX_GROUP_ROWS = 10_000  # the library's limit
_RANKERS = ("lambdarank", "rank_xendcg")
_POINTWISE = ("binary", "cross_entropy")


class LightGBM:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        import lightgbm

        valid = informative(valid)
        params = self._params(train)
        rounds = boosting.pop_rounds("lightgbm", params, stops_early=valid is not None)
        patience = boosting.patience("lightgbm", params["learning_rate"])
        stops = valid is not None and params.get("boosting") != "dart"
        self._native = train.native
        self._columns = train.numbers.shape[1] + len(train.native)
        parts = [train] if valid is None else [train, valid]
        refusals = (lightgbm.basic.LightGBMError, TypeError, ValueError)
        with boosting.parameter_errors("lightgbm", self._user_params(), *refusals):
            tables = self._tables(parts, params)
            booster = lightgbm.train(
                params,
                tables[0],
                rounds,
                valid_sets=tables[1:],
                callbacks=[lightgbm.early_stopping(patience, True, verbose=False)] if stops else [],
                keep_training_booster=True,
            )
        self._tuned = {
            "rounds": booster.best_iteration or rounds,
            "learning_rate": params["learning_rate"],
        }
        self._read(booster.model_to_string())

    def tuned(self) -> dict[str, Any]:
        return dict(self._tuned)

    def predict(self, rows: Dataset) -> np.ndarray:
        matrix = boosting.tree_matrix(rows, self._native)
        if self._trees is not None:
            return self._trees.total(matrix, self._setup.threads)[:, 0]
        return self._library_predict(matrix, raw_score=True) if len(rows) else np.zeros(0)

    def gains(self) -> np.ndarray:
        """The gain from each input column: the numbers, then the native codes."""
        columns = _field(self._text, "split_feature", np.int32)
        return np.bincount(columns, _field(self._text, "split_gain", np.float64), self._columns)

    def contributions(self, rows: Dataset) -> np.ndarray:
        """SHAP values in the order of `gains`, then the bias. Each row adds up to its score."""
        if not len(rows):
            return np.zeros((0, self._columns + 1))
        matrix = boosting.tree_matrix(rows, self._native)
        if self._trees is None:
            shap = self._library_predict(matrix, pred_contrib=True)
        else:
            shap = shap_values(self._trees, self._leaf_rows, matrix, self._setup.threads)
            shap = np.column_stack([shap, self.predict(rows) - shap.sum(axis=1)])
        return boosting.with_bias(shap, self._columns)

    def effects(self, rows: Dataset) -> np.ndarray:
        """Saabas's quick approximation of `contributions`, without the bias."""
        assert self._trees is not None
        matrix = np.ascontiguousarray(boosting.tree_matrix(rows, self._native))
        return path_effects(matrix, _field(self._text, "internal_value", np.float32), self._trees)

    def save(self, folder: Path) -> None:
        save_state(folder, {"native": self._native, "columns": self._columns, "tuned": self._tuned})
        (folder / _FILE).write_bytes(self._text.encode())

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, _) = cls(setup), load_state(folder)
        learner._native, learner._columns = tuple(facts["native"]), facts["columns"]
        learner._tuned = facts["tuned"]
        learner._read((folder / _FILE).read_bytes().decode())
        return learner

    def _read(self, text: str) -> None:
        self._text, self._trees = text, _parse_trees(text)
        for cached in ("_booster", "_leaf_rows"):
            vars(self).pop(cached, None)

    @cached_property
    def _leaf_rows(self) -> np.ndarray:
        return _field(self._text, "leaf_count", np.float64)

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        import lightgbm

        return lightgbm.Booster(model_str=self._text)

    def _library_predict(self, matrix: np.ndarray, **what: Any) -> np.ndarray:
        threads = openmp_threads(self._setup)
        return np.asarray(self._booster.predict(matrix, num_threads=threads, **what))

    def _user_params(self) -> dict[str, Any]:
        on_gpu = {} if self._setup.device == "cpu" else {"device_type": self._setup.device}
        return on_gpu | _canonical(self._setup.params)

    def _params(self, train: Dataset) -> dict[str, Any]:
        capacity = boosting.Capacity.of(train)
        params = {
            "objective": "binary" if train.groups is None else "lambdarank",
            "learning_rate": capacity.learning_rate,
            "num_leaves": capacity.leaves,
            "min_data_in_leaf": capacity.leaf_rows,
            "feature_fraction": capacity.column_share,
            "bagging_fraction": 0.8 if len(train) >= 50 else 1.0,
            "bagging_freq": 1,
            "lambda_l2": 5.0,
            # Without a cap, the first steps towards a rare class overshoot wildly.
            "max_delta_step": 3.0,
            "max_bin": 127,
            "bin_construct_sample_cnt": 30_000,
            "cat_smooth": 20.0,
            "max_cat_threshold": 16,
            "min_data_per_group": 2 * capacity.leaf_rows,
            "deterministic": True,
            "force_col_wise": "force_row_wise" not in self._setup.params,
            "seed": self._setup.seed % 2**31,
            # On small data, threads spend more time waiting for each other than they save.
            "num_threads": openmp_threads(self._setup) if train.numbers.size > 2e6 else 1,
            "verbosity": -1,
        } | self._user_params()
        boosting.refuse_files("lightgbm", self._user_params())
        allowed = _POINTWISE if train.groups is None else _RANKERS + _POINTWISE
        boosting.check_objective("lightgbm", params["objective"], allowed)
        if params["objective"] in _RANKERS:
            return {"metric": "ndcg", "eval_at": [10]} | params
        if not np.isin(targets_of(train), (0, 1)).all():
            params["objective"] = "cross_entropy"  # the same loss, for fractional targets
        return params

    def _tables(self, parts: list[Dataset], params: dict[str, Any]) -> list[lightgbm.Dataset]:
        """The training rows, then any validation rows. When ranking, sets `label_gain`."""
        import lightgbm

        ranks = params["objective"] in _RANKERS
        if ranks:
            grades = np.unique(np.concatenate([[0.0], *map(labels_of, parts)]))
            params.setdefault("label_gain", gain_of(grades).tolist())
        tables: list[lightgbm.Dataset] = []
        for rows in parts:
            if ranks:
                rows, sizes = sorted_into_groups(rows, _MAX_GROUP_ROWS, self._setup.seed)
                labels = np.searchsorted(grades, labels_of(rows))
            else:
                sizes, labels = None, targets_of(rows, parts[0])
            table = lightgbm.Dataset(
                boosting.tree_matrix(rows, self._native),
                labels,
                weight=None if rows.weights is None else weights_of(rows),
                group=sizes,
                categorical_feature=list(range(rows.numbers.shape[1], self._columns)),
                reference=tables[0] if tables else None,
                params=params,
            )
            tables.append(table)
        return tables


@cache
def _main_names() -> dict[str, str]:
    """The main name of each parameter and of each alias."""
    aliases = tomllib.loads(Path(__file__).with_name("lightgbm_parameters.toml").read_text())
    aliases["rounds"] = ["num_iterations", *aliases.pop("num_iterations")]
    return {name: main for main, others in aliases.items() for name in (main, *others)}


def _canonical(params: dict[str, Any]) -> dict[str, Any]:
    """Parameters by their main names. The library would ignore a typo, or prefer our default."""
    main_names = _main_names()
    for name in params:
        if name not in main_names:
            close = get_close_matches(name, main_names, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else "See LightGBM's documentation."
            raise unknown_parameter("lightgbm", name, advice)
    return {main_names[name]: value for name, value in params.items()}


def _lines(text: str, name: str) -> list[str]:
    return re.findall(f"\n{name}=(.*)", text)


def _field(text: str, name: str, dtype: type) -> np.ndarray:
    """One field of every tree, end to end."""
    return np.array(" ".join(_lines(text, name)).split(), dtype=dtype)


def _parse_trees(text: str) -> Trees | None:
    """The model as arrays, or None if it uses a rare option that only the library can score."""
    if any(mark in text for mark in ("is_linear=1", "average_output", "[zero_as_missing: 1]")):
        return None
    split_counts = _field(text, "num_leaves", np.int64) - 1
    sides = [_field(text, side, np.int32) for side in ("left_child", "right_child")]
    roots, children = link_trees(np.column_stack(sides), split_counts)

    flags, exact = _field(text, "decision_type", np.uint8), _field(text, "threshold", np.float64)
    is_category, default_left, saw_missing = (flags & bit > 0 for bit in (1, 2, 8))
    # A column that was never missing in training reads a missing value as zero.
    missing_left = np.where(saw_missing, default_left, exact >= 0)
    kinds = np.select([is_category, missing_left], [CATEGORY, MISSING_LEFT], MISSING_RIGHT)

    set_counts = _field(text, "num_cat", np.int64)
    exact += is_category * np.repeat(np.cumsum(set_counts) - set_counts, split_counts)
    set_sizes = np.diff(_field(text, "cat_boundaries", np.int64))
    with np.errstate(over="ignore"):
        # Rounded down, a threshold parts float32 values exactly as it did before.
        nearest = exact.astype(np.float32)
        thresholds = np.where(nearest > exact, np.nextafter(nearest, -np.inf), nearest)
    return Trees(
        roots,
        children,
        _field(text, "split_feature", np.int32),
        kinds.astype(np.uint8),
        thresholds,
        _field(text, "leaf_value", np.float32)[:, None].copy(),
        # The bounds fall back to zero at each new tree.
        np.append(0, np.cumsum(set_sizes[set_sizes > 0])).astype(np.int32),
        _field(text, "cat_threshold", np.uint32),
    ).checked()
