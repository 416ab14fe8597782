"""What a time column's values mean, and reading them as exact nanoseconds."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.dates import nanoseconds, read_dates
from eventsift.tables.cells.durations import LONGEST, NUMBER, SECOND, parse_duration
from eventsift.tables.cells.values import as_text, number_text, without_missing
from eventsift.tables.raw import RawTable

_TICKS = (SECOND, 10**6, 10**3, 1)
_YEAR_1990, _YEAR_2100 = 631_152_000 * SECOND, 4_102_444_800 * SECOND
_HEAD_ROOM = 16  # Later rows and long windows must still fit in Int64.
_DIGIT_DATES = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_NOT_A_TIME = (
    "which is not a time. Correct it, give its format with --time-format, or choose another "
    "column with --time."
)


@dataclass(frozen=True)
class Clock:
    tick: int = SECOND  # Nanoseconds in one unit of a plain number.
    known: bool = True  # False when the tick is a stand-in, so that only order and ratios hold.
    dated: bool = True
    format: str | None = None

    def duration(self, length: str | float, option: str) -> int:
        """Nanoseconds in `7d`, or in a bare number of ticks."""
        text = str(length).strip()
        if re.fullmatch(NUMBER, text):
            ticks = round(Fraction(text) * self.tick)
            if ticks > LONGEST:
                raise InputError(f"{option}: {text} ticks is too long. Give a shorter time.")
            return ticks
        try:
            parsed = parse_duration(text)
        except InputError as error:
            raise InputError(f"{option}: {error}") from None
        if not self.known:
            raise InputError(
                f"{option} is {text}, but the time column is a plain counter. Say how long one "
                "tick is with --time-unit (such as 1s), or give a bare number of ticks."
            )
        return parsed

    def read(self, raw: RawTable, column: str) -> pl.Series:
        """Another column on this clock, in any spelling. Empty cells are null."""
        return _read(raw, column, self, None, self.format)[1]


def read_time(
    raw: RawTable, column: str, *, unit: str | None = None, format: str | None = None
) -> tuple[Clock, pl.Series]:
    """Find the column's clock and read it. Every row must have a time."""
    column = raw.find(column, "--time")
    clock, times = learn_clock(raw, column, unit=unit, format=format)
    require_times(raw, column, times)
    return clock, times


def learn_clock(
    raw: RawTable, column: str, *, unit: str | None = None, format: str | None = None
) -> tuple[Clock, pl.Series]:
    try:
        tick = None if unit is None else parse_duration(unit)
    except InputError as error:
        raise InputError(f"--time-unit: {error}") from None
    if tick == 0:
        raise InputError(f"--time-unit is {unit}. Give the length of one tick, such as 1s.")
    return _read(raw, column, None, tick, format)


def require_times(raw: RawTable, column: str, times: pl.Series) -> None:
    raw.refuse(
        column,
        times.is_null(),
        "but every row needs a time, in the years 1678 to 2261. Fill it in, remove the row, or "
        "choose another column with --time.",
    )


def _read(
    raw: RawTable, column: str, clock: Clock | None, tick: int | None, format: str | None
) -> tuple[Clock, pl.Series]:
    series = raw.frame[column]
    if series.dtype.is_temporal():
        found, times = Clock(format=format), nanoseconds(series)
    elif (numbers := _numbers(raw, column)) is None:
        found, times = _read_spelled(raw, column, format)
    elif digits := _digit_format(numbers, clock, tick, format):
        found, times = _read_spelled(raw, column, digits)
    else:
        return _read_numbers(raw, column, numbers, clock, tick)
    if clock and not clock.dated:
        raw.refuse(
            column,
            times.is_not_null(),
            "a date, but the other times are a plain counter. Use one kind of time throughout.",
        )
    return found, times


def _read_spelled(raw: RawTable, column: str, format: str | None) -> tuple[Clock, pl.Series]:
    dates = read_dates(without_missing(as_text(raw.frame[column])), format)
    raw.refuse(column, dates.unread, _NOT_A_TIME)
    if dates.unclear is not None:
        raw.refuse(
            column,
            dates.unclear,
            "which may have the day or the month first. Say which with --time-format, such as "
            "'%d/%m/%Y' or '%m/%d/%Y'.",
        )
    return Clock(format=dates.format), dates.times


def _numbers(raw: RawTable, column: str) -> pl.Series | None:
    """The column as exact integers or decimals, or None if it does not start with a number."""
    series = raw.frame[column]
    if series.dtype.is_integer():
        return series
    if series.dtype == pl.String:
        whole = series.cast(pl.Int64, strict=False)
        if whole.count() == series.count():
            return whole
        start = without_missing(as_text(series.drop_nulls().head(100)))
        if start.count() and not start.str.contains(r"^[+-]?[\d,.' ]+([eE][+-]?\d+)?$").any():
            return None
    text = number_text(raw, column)
    numbers = text.cast(pl.Decimal(38, 9), strict=False)
    if 2 * numbers.count() < text.count():
        return None
    raw.refuse(column, numbers.is_null() & text.is_not_null(), _NOT_A_TIME)
    return numbers


def _span(numbers: pl.Series) -> tuple[int, int]:
    return int(cast(int, numbers.min() or 0)), int(cast(int, numbers.max() or 0))


def _digit_format(
    numbers: pl.Series, clock: Clock | None, tick: int | None, format: str | None
) -> str | None:
    """The format of dates written as digits alone, such as 20240131."""
    if tick or (clock and not clock.dated):
        return None
    least, most = _span(numbers)
    if not format and "1990" <= str(least) <= str(most) < "2100":
        format = _DIGIT_DATES.get(len(str(most)))
    if format and not read_dates(as_text(numbers.unique()), format).unread.any():
        return format
    return None


def _read_numbers(
    raw: RawTable, column: str, numbers: pl.Series, clock: Clock | None, tick: int | None
) -> tuple[Clock, pl.Series]:
    least, most = _span(numbers)
    largest = max(-least, most)

    def is_epoch(tick: int) -> bool:
        # Judged by the latest time, since exports often hold 0 for an unknown one.
        return _YEAR_1990 <= most * tick < _YEAR_2100

    if clock is None and not numbers.count():  # An empty column is assumed to hold dates.
        clock = Clock(tick or SECOND)
    elif clock is None and tick:
        clock = Clock(tick, dated=is_epoch(tick) and least * tick >= _YEAR_1990)
    elif clock is None:
        tick = next(filter(is_epoch, _TICKS), None)
        # A counter that starts near 0 and happens to end among the epochs is still a counter.
        if tick and (numbers >= _YEAR_1990 // tick).sum() >= 0.95 * int((numbers != 0).sum()):
            clock = Clock(tick)
        else:
            tick = next((tick for tick in _TICKS if largest * tick * _HEAD_ROOM < LONGEST), 1)
            clock = Clock(tick, known=False, dated=False)
    elif clock.dated and numbers.count():
        tick = next(filter(is_epoch, (clock.tick, *_TICKS)), None)
        if tick is None:
            raw.refuse(
                column,
                numbers.is_not_null(),
                "a plain counter, but the other times are dates. Use one kind of time throughout.",
            )
    tick = tick or clock.tick

    if (largest + 1) * tick > LONGEST:
        raw.refuse(
            column,
            numbers.cast(pl.Float64).abs() >= float(largest),
            f"which is too large for a clock that ticks every {tick:,} ns. Correct it, or give "
            "a shorter --time-unit.",
        )
    if numbers.dtype.is_integer():
        return clock, numbers.cast(pl.Int64) * tick
    billionths = pl.lit(numbers.to_physical())
    return clock, pl.select(billionths * tick // SECOND).to_series().cast(pl.Int64)
