"""`features`, `fit` and `predict` on a Spark cluster, through the same engine."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from eventsift.errors import InputError

if find_spec("pyspark") is None:
    raise InputError(
        "--spark needs PySpark. In a clone of eventsift, run: uv pip install '.[spark]'"
    )

if TYPE_CHECKING:
    from eventsift.spark.fitting import fit
    from eventsift.spark.scoring import predict
    from eventsift.spark.specs import features

__all__ = ["features", "fit", "predict"]
_MODULES = {"features": "specs", "fit": "fitting", "predict": "scoring"}


def __getattr__(name: str) -> Any:
    # Every executor imports this package, and most need none of what a fit loads.
    if name in _MODULES:
        return getattr(import_module(f"eventsift.spark.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'eventsift.spark' has no attribute {name!r}")
