"""Derives on times. Each reads seconds since 1970; `arg` names the time zone."""

from collections.abc import Callable

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import SECOND
from eventsift.featurize.specs import Spec, kind

DAY = 86_400


def _local(spec: Spec, seconds: np.ndarray, part: Callable[[pl.Series], pl.Series]) -> np.ndarray:
    milliseconds = pl.Series(np.floor(seconds * 1000), nan_to_null=True).cast(
        pl.Int64, strict=False
    )
    moments = milliseconds.cast(pl.Datetime("ms", "UTC"))
    if spec.arg:
        moments = moments.dt.convert_time_zone(str(spec.arg))
    return part(moments).cast(pl.Float64).to_numpy(writable=True)


@kind("derive", "hour of day of {0}", "time", arg="zone")
def hour(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _local(spec, seconds, lambda moments: moments.dt.hour())


@kind("derive", "minute of the hour of {0}", "time", arg="zone")
def minute(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _local(spec, seconds, lambda moments: moments.dt.minute())


@kind("derive", "day of the week of {0}", "time", arg="zone")
def weekday(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _local(spec, seconds, lambda moments: moments.dt.weekday())


@kind("derive", "day of the month of {0}", "time", arg="zone")
def day_of_month(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _local(spec, seconds, lambda moments: moments.dt.day())


@kind("derive", "{0} in steps of {over}", "time", needs=("over",))
def period(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return np.floor(seconds / ((spec.over or 1) / SECOND))


@kind("derive", "day from which {1} counts", "time", "number")
def start_day(spec: Spec, seconds: np.ndarray, days_since: np.ndarray) -> np.ndarray:
    """Constant for one client if the second input counts days since that client began."""
    return np.floor(seconds / DAY) - np.floor(days_since)
