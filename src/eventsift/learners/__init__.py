"""The learners by name. Each is imported on first use, since their libraries are slow to load."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from eventsift.errors import InputError
from eventsift.learners.base import Dataset, Graph, Learner, Setup
from eventsift.learners.spaces import search_space

__all__ = ["LEARNERS", "Dataset", "Graph", "Learner", "Setup", "learner_class", "search_space"]


class _Entry(NamedTuple):
    class_name: str
    extra: str | None = None  # named after the library that it installs


_ENTRIES = {
    "lightgbm": _Entry("LightGBM"),
    "forest": _Entry("Forest"),
    "linear": _Entry("Linear"),
    "svm": _Entry("SVM"),
    "xgboost": _Entry("XGBoost", "xgboost"),
    "catboost": _Entry("CatBoost", "catboost"),
    "fm": _Entry("FM", "torch"),
    "ffm": _Entry("FFM", "torch"),
    "mlp": _Entry("MLP", "torch"),
    "wide_deep": _Entry("WideDeep", "torch"),
    "deepfm": _Entry("DeepFM", "torch"),
    "gnn": _Entry("GNN", "torch"),
}
LEARNERS = tuple(_ENTRIES)


def learner_class(name: str) -> type[Learner]:
    if name not in _ENTRIES:
        raise InputError(f"There is no learner {name!r}. Choose from: {', '.join(LEARNERS)}.")
    class_name, extra = _ENTRIES[name]
    if extra and find_spec(extra) is None:
        raise InputError(
            f"The learner {name!r} needs {extra}, which is not installed. "
            f'In a clone of eventsift, run: uv pip install ".[{extra}]"'
        )
    return getattr(import_module(f"{__name__}.{name}"), class_name)
