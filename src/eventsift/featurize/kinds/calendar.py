"""Derives on times. Each reads seconds since 1970; `arg` names the time zone."""

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import SECOND
from eventsift.featurize.specs import Spec, kind

DAY = 86_400
_FURTHEST = 8e15  # Milliseconds that a calendar still reaches.
_DAY_OF_MONTH = pl.col("days").cast(pl.Int32).cast(pl.Date).dt.day().cast(pl.Float64)


def _local(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    """Whole minutes since 1970 began, on the zone's clock."""
    milliseconds = np.floor(seconds * 1000)
    milliseconds = np.where(np.abs(milliseconds) < _FURTHEST, milliseconds, np.nan)
    if spec.arg:
        moments = pl.Series(milliseconds, nan_to_null=True).cast(pl.Int64)
        local = moments.cast(pl.Datetime("ms", str(spec.arg))).dt.replace_time_zone(None)
        milliseconds = local.to_physical().cast(pl.Float64).to_numpy()
    return np.floor(milliseconds / 60_000)


def _cycle(minutes: np.ndarray, step: int, length: int) -> np.ndarray:
    steps = np.floor(minutes / step)  # NumPy's own remainder of floats is several times slower.
    return steps - np.floor(steps / length) * length


@kind("derive", "hour of day of {0}", "time", arg="zone")
def hour(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _cycle(_local(spec, seconds), 60, 24)


@kind("derive", "minute of the hour of {0}", "time", arg="zone")
def minute(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _cycle(_local(spec, seconds), 1, 60)


@kind("derive", "day of the week of {0}", "time", arg="zone")
def weekday(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return _cycle(_local(spec, seconds) + 3 * 1440, 1440, 7) + 1  # 1970 began on a Thursday.


@kind("derive", "day of the month of {0}", "time", arg="zone")
def day_of_month(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    days = pl.Series(np.floor(_local(spec, seconds) / 1440), nan_to_null=True)
    return days.to_frame("days").select_seq(_DAY_OF_MONTH).to_series().to_numpy(writable=True)


# Tabulated by the minute, since a library's sine may round differently as the batch changes.
_WAVE = np.append(np.round(np.cos(np.arange(1440) * np.pi / 720), 9), np.nan)


@kind("derive", "place of {0} on the day's circle", "time", internal=True)
def day_wave(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    """1 at `arg` minutes past midnight, and -1 twelve hours later."""
    minutes = _cycle(np.floor(seconds / 60) - float(spec.arg or 0), 1, 1440)
    return _WAVE[np.where((minutes >= 0) & (minutes < 1440), minutes, -1).astype(np.intp)]


@kind("derive", "{0} in steps of {over}", "time", needs=("over",))
def period(spec: Spec, seconds: np.ndarray) -> np.ndarray:
    return np.floor(seconds / ((spec.over or 1) / SECOND))


@kind("derive", "day from which {1} counts", "time", "number")
def start_day(spec: Spec, seconds: np.ndarray, days_since: np.ndarray) -> np.ndarray:
    """Constant for one client if the second input counts days since that client began."""
    return np.floor(seconds / DAY) - np.floor(days_since)
