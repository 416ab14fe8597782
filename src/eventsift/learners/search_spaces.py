"""The parameters that are worth searching when there is time."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna import Trial

_NETWORK = {"learning_rate": (5e-4, 1e-2), "weight_decay": (1e-3, 1.0)}
_FACTORS = {**_NETWORK, "factors": (4, 32), "id_dropout": (0.02, 0.4), "id_penalty": (0.3, 30.0)}
_LAYERS = {"width": (64, 256), "dropout": (0.03, 0.4)}

# Each range is searched on a log scale, over integers where its ends are integers.
_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "lightgbm": {
        "num_leaves": (4, 192),
        "min_data_in_leaf": (5, 200),
        "feature_fraction": (0.15, 0.9),
        "bagging_fraction": (0.5, 1.0),
        "lambda_l2": (0.1, 100.0),
        "cat_smooth": (5.0, 100.0),
    },
    "xgboost": {
        "max_depth": (3, 10),
        "min_child_weight": (0.1, 20.0),
        "colsample_bytree": (0.15, 0.9),
        "subsample": (0.5, 1.0),
        "lambda": (0.1, 100.0),
    },
    "catboost": {"depth": (4, 8), "l2_leaf_reg": (1.0, 30.0), "random_strength": (0.1, 5.0)},
    "forest": {"min_leaf": (1, 30), "feature_fraction": (0.05, 0.7)},
    "linear": {"crossed_columns": (1, 14), "min_count": (2, 10)},
    "svm": {"C": (0.03, 100.0), "gamma": (0.03, 10.0)},
    "fm": _FACTORS,
    "ffm": {**_FACTORS, "factors": (2, 8)},
    "mlp": _FACTORS | _LAYERS,
    "wide_deep": _FACTORS | _LAYERS,
    "deepfm": _FACTORS | _LAYERS,
    "gnn": {**_NETWORK, "width": (32, 128), "dropout": (0.03, 0.4), "neighbours": (8, 64)},
}


def search_space(name: str, trial: Trial) -> dict[str, Any]:
    """One trial's parameters for a learner; empty if it has nothing to search."""
    return {
        param: trial.suggest_int(param, low, int(high), log=True)
        if isinstance(low, int)
        else trial.suggest_float(param, low, high, log=True)
        for param, (low, high) in _RANGES.get(name, {}).items()
    }
