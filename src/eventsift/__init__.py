"""From a raw event log to a validated fraud, bot or click model in one step."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eventsift.errors import InputError

if TYPE_CHECKING:
    from eventsift.api import Model, drift, evaluate, features, fit, load, predict

__all__ = ["InputError", "Model", "drift", "evaluate", "features", "fit", "load", "predict"]


def __getattr__(name: str) -> Any:
    # The libraries behind these take a second to load, which `--help` should not wait for.
    if name in __all__:
        return getattr(import_module("eventsift.api"), name)
    raise AttributeError(f"module 'eventsift' has no attribute {name!r}")
