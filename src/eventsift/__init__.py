"""From a raw event log to a validated fraud, bot or click model in one step."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eventsift.errors import InputError

if TYPE_CHECKING:
    from eventsift.api import Model, drift, evaluate, explain, features, fit, load, predict, rings
    from eventsift.insight.transformer import FeatureFinder

__all__ = [
    "FeatureFinder",
    "InputError",
    "Model",
    "drift",
    "evaluate",
    "explain",
    "features",
    "fit",
    "load",
    "predict",
    "rings",
]


def __getattr__(name: str) -> Any:
    # The libraries behind these take a second to load, which `--help` should not wait for.
    if name == "FeatureFinder":
        return import_module("eventsift.insight.transformer").FeatureFinder
    if name in __all__:
        return getattr(import_module("eventsift.api"), name)
    raise AttributeError(f"module 'eventsift' has no attribute {name!r}")
