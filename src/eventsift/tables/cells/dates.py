"""Dates in the usual spellings, as nanoseconds since 1970 in UTC."""

from dataclasses import dataclass

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.durations import LONGEST

_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p")
_ENDINGS = ("", *_CLOCKS, *(f"{clock}%#z" for clock in _CLOCKS[:2]), " %H:%M:%S%.f %#z")
_ISO = ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M%#z")
_OTHERS = (
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%S%#z",
    "%d/%b/%Y:%H:%M:%S %z",
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S %z %Y",
)
_CLEAR_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *("%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%B %d %Y", "%a %d %B %Y", "%A %B %d %Y"),
)


def _formats(first: str, second: str) -> list[str]:
    # Two-digit years come first, because %Y would read 24 as the year 24.
    days = [mark.join((first, second, year)) for year in ("%y", "%Y") for mark in "/.-"]
    return [*_ISO, *(day + end for day in (*days, *_CLEAR_DAYS) for end in _ENDINGS), *_OTHERS]


@dataclass(frozen=True, eq=False)
class Dates:
    """One reading of a column of text."""

    times: pl.Series  # Null where unread, or outside the years 1678 to 2261.
    unread: pl.Series
    format: str | None  # The user's, or the one that told the day from the month.
    unclear: pl.Series | None = None  # Where swapping day and month gives another valid date.


def read_dates(text: pl.Series, format: str | None = None) -> Dates:
    """Read with `format` where it fits, and otherwise in any spelling that agrees with it."""
    if format and "%d" in format and "%m" in format and not format.startswith("%Y"):
        order = ("%d", "%m") if format.index("%d") < format.index("%m") else ("%m", "%d")
        return _read(text, format, *order)
    day_first = _read(text, format, "%d", "%m")
    if day_first.format == format and not day_first.unread.any():
        return day_first
    month_first = _read(text, format, "%m", "%d")
    if day_first.unread.any() or month_first.unread.any():
        return min(day_first, month_first, key=lambda dates: dates.unread.sum())
    unclear = day_first.times != month_first.times
    return Dates(day_first.times, day_first.unread, format, unclear)


def nanoseconds(moments: pl.Series) -> pl.Series:
    """A Date or Datetime column as Int64, with null for years that do not fit."""
    if not isinstance(moments.dtype, pl.Datetime):
        moments = moments.cast(pl.Datetime("ms"))
    assert isinstance(moments.dtype, pl.Datetime)
    scale = {"ms": 10**6, "us": 10**3, "ns": 1}[moments.dtype.time_unit]
    counts = moments.to_physical()
    beyond = counts.abs() > LONGEST // scale
    return (counts.set(beyond, None) if beyond.any() else counts) * scale


def _read(text: pl.Series, format: str | None, first: str, second: str) -> Dates:
    """Find the spelling of the first unread value, read all that share it, and repeat."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    unread = text.is_not_null()
    spelling, tidied = format, False
    while unread.any():
        if spelling is None:
            sample = text.slice(unread.arg_true()[0], 1)
            spelling = next((f for f in _formats(first, second) if _parse(sample, f).count()), None)
            if spelling is None and tidied:
                break
            if spelling is None:
                text, tidied = _tidy(text), True
                continue
            if spelling.startswith(f"{first}{spelling[2]}{second}"):
                format = format or spelling
        moments = _parse(text.set(~unread, None), spelling)
        times = times.fill_null(nanoseconds(moments) + _below_microseconds(text))
        unread &= moments.is_null()
        spelling = None
    return Dates(times.alias(text.name), unread, format)


def _tidy(text: pl.Series) -> pl.Series:
    return (
        text.str.replace(r"\s*(UTC|GMT)$", "")
        .str.replace(r"(:\d\d),(\d)", "$1.$2")
        .str.replace_all(r",?\s+", " ")
    )


def _parse(text: pl.Series, format: str) -> pl.Series:
    try:
        return text.str.to_datetime(format, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"--time-format {format!r} cannot be used. Write one such as '%d/%m/%Y %H:%M:%S'."
        ) from error


def _below_microseconds(text: pl.Series) -> pl.Series | int:
    """Parsing to microseconds keeps far-off years from overflowing, and loses these digits."""
    if not (text.str.len_bytes() > len("2024-01-31 10:00:00.123456")).any():
        return 0
    digits = text.str.extract(r":\d\d\.\d{6}(\d{1,3})")
    return digits.str.pad_end(3, "0").cast(pl.Int64).fill_null(0)
