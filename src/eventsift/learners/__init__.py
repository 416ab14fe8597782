"""The learners by name. Each is imported on first use, since their libraries are slow to load."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from eventsift.errors import InputError
from eventsift.learners.base import Dataset, Graph, Learner, Setup
from eventsift.learners.search_spaces import search_space

__all__ = ["LEARNERS", "Dataset", "Graph", "Learner", "Setup", "learner_class", "search_space"]


class _Entry(NamedTuple):
    module: str
    class_name: str
    extra: str | None = None  # named after the library that it installs


_ENTRIES = {
    "lightgbm": _Entry("trees.lightgbm", "LightGBM"),
    "forest": _Entry("trees.forest", "Forest"),
    "linear": _Entry("linear.logistic", "Linear"),
    "svm": _Entry("linear.svm", "SVM"),
    "xgboost": _Entry("trees.xgboost", "XGBoost", "xgboost"),
    "catboost": _Entry("trees.catboost", "CatBoost", "catboost"),
    "fm": _Entry("networks.tabular", "FM", "torch"),
    "ffm": _Entry("networks.tabular", "FFM", "torch"),
    "mlp": _Entry("networks.tabular", "MLP", "torch"),
    "wide_deep": _Entry("networks.tabular", "WideDeep", "torch"),
    "deepfm": _Entry("networks.tabular", "DeepFM", "torch"),
    "gnn": _Entry("networks.gnn", "GNN", "torch"),
}
LEARNERS = tuple(_ENTRIES)


def learner_class(name: str) -> type[Learner]:
    if name not in _ENTRIES:
        raise InputError(f"There is no learner {name!r}. Choose from: {', '.join(LEARNERS)}.")
    module, class_name, extra = _ENTRIES[name]
    if extra and find_spec(extra) is None:
        raise InputError(
            f"The learner {name!r} needs {extra}, which is not installed. "
            f'In a clone of eventsift, run: uv pip install ".[{extra}]"'
        )
    return getattr(import_module(f"{__name__}.{module}"), class_name)
