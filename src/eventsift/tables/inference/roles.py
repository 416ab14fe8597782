"""Infer a column's role from its values. Names, formats and the order of rows play no part."""

from typing import cast

import numpy as np
import polars as pl

from eventsift.progress import warn
from eventsift.tables.cells.clock import Clock, learn_clock
from eventsift.tables.cells.columns import Column, Role
from eventsift.tables.cells.dates import read_dates
from eventsift.tables.cells.values import as_text, number_text, respell_numbers, without_missing
from eventsift.tables.raw import RawTable

_MAX_CATEGORIES = 200
_SAMPLE = 2_000
_MAX_COUNTED_VALUES = 100_000
_NEARLY_ALL = 0.9
_EXACT_IN_FLOAT = 2**53


def infer_column(raw: RawTable, source: str, name: str, time_format: str | None) -> Column:
    series = raw.frame[source]
    if series.dtype.is_temporal():
        return Column(name, "time", clock=Clock(format=time_format))
    is_numeric = series.dtype.is_integer() or series.dtype.is_float()
    if is_numeric and (column := _numeric_column(name, series.cast(pl.Float64))):
        return column

    # Counting millions of different values is slow, so count a sample of them, chosen by hash.
    values = cast(int, series.approx_n_unique()) if len(series) > _MAX_COUNTED_VALUES else 1
    share = _MAX_COUNTED_VALUES / max(values, 1)
    some = series if share >= 1 else series.filter(series.hash() < int(share * 2**64))
    tally = some.alias("value").value_counts()
    text = as_text(tally["value"])
    distinct = text.drop_nulls().unique()
    sample = without_missing(_sample(distinct)).drop_nulls()
    if _nearly_all(respell_numbers(sample)[0].cast(pl.Float64, strict=False).is_not_null()):
        every = distinct if share >= 1 else as_text(series.unique()).drop_nulls()
        if column := _spelled_numbers(raw, source, name, every):
            return column
    elif _are_dates(sample, time_format):
        return Column(name, "time", clock=learn_clock(raw, source, format=time_format)[0])
    role = _code_role(len(distinct), int(tally["count"].filter(text.is_not_null()).sum()))
    if role == "id" and 2 * sample.str.contains(r"\s").sum() >= len(sample):
        role = "text"
    return Column(name, role)


def _sample(distinct: pl.Series) -> pl.Series:
    """Values chosen by their hash, so that the order of rows does not matter."""
    return distinct.to_frame("value").bottom_k(_SAMPLE, by=pl.col("value").hash())["value"].sort()


def _nearly_all(passed: pl.Series) -> bool:
    """One stray value is allowed even in a short column, so that it is reported."""
    strays = len(passed) - passed.sum()
    return passed.any() and strays <= max((1 - _NEARLY_ALL) * len(passed), len(passed) > 4)


def _are_dates(sample: pl.Series, time_format: str | None) -> bool:
    # A four-digit year, a clock or slashes tell a date from a version such as 1.2.10.
    shaped = sample.str.contains(r"\d{4}|\d:\d\d|\d/\d+/\d|\d-[A-Za-z]{3}-\d|^\d\d\.\d\d\.\d\d$")
    return shaped.all() and sample.len() > 0 and not read_dates(sample, time_format).unread.any()


def _spelled_numbers(raw: RawTable, source: str, name: str, distinct: pl.Series) -> Column | None:
    """The role of text that is mostly numbers, or None if they are codes."""
    if distinct.str.contains(r"^0\d+$|^\+\d{7,}$|^\d{1,3}(\.\d{1,3}){3}$").any():
        return None  # Padded codes, phone numbers or IP addresses.
    dotted = distinct.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
    if dotted.any() and (dotted | distinct.str.contains(r"^\d{1,3}$")).all() and not dotted.all():
        warn(
            f"{raw.name}: in column {source!r}, {distinct.filter(dotted).min()!r} is read with a "
            "decimal point. If the point marks thousands, save the numbers without it."
        )
    text = raw.frame[source].cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() < text.count():
        text = number_text(raw, source)
        numbers = text.cast(pl.Float64, strict=False)
    column = _numeric_column(name, numbers)
    # Stray text in a column of amounts is reported when it is read. In one of codes, it is a code.
    return None if column and column.numeric and numbers.count() < text.count() else column


def _numeric_column(name: str, numbers: pl.Series) -> Column | None:
    """The role of a column of numbers, or None if it is empty or they can only be codes."""
    numbers = numbers.filter(numbers.is_finite())
    if (numbers != numbers.floor()).any():
        return Column(name, "number")
    tally = numbers.alias("value").value_counts().sort("value")
    values, counts = tally["value"].to_numpy(), tally["count"].to_numpy().astype(np.int64)
    if len(values) == 0 or np.abs(values).max() >= _EXACT_IN_FLOAT:
        return None
    if set(values[:3]) <= {0, 1} or _are_amounts(values, counts):
        return Column(name, "number")
    return Column(name, _code_role(len(values), len(numbers)), numeric=True)


def _are_amounts(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether sorted integers are clearly amounts: signed, or thinning smoothly into a long tail.

    Calling a code an amount loses every feature keyed on it, while the opposite mistake only
    costs time, so doubtful columns are not amounts.
    """
    if len(values) < 4:
        return False
    if values[1] < 0:  # A lone negative value is a code for "unknown".
        return bool(values[0] > -(2**24))  # Signed hashes reach much further.
    shares = np.cumsum(counts) / counts.sum()
    low, middle, high = values[np.searchsorted(shares, [0.01, 0.5, 0.99])]
    half = len(counts) // 2
    has_tail = high - middle >= 4 * (middle - low) and len(values) < 0.8 * (values[-1] - values[0])
    thins_out = counts[:half].mean() > 1.5 * counts[half:].mean()
    # A popular code stands far above the codes just below it. An amount does not.
    falling = counts[counts.argmax() :]
    has_spikes = (falling[2:] > 3 * np.maximum(falling[1:-1], falling[:-2]) + 10).any()
    return bool(has_tail and thins_out and not has_spikes)


def _code_role(distinct: int, rows: int) -> Role:
    return "category" if distinct <= min(_MAX_CATEGORIES, max(rows // 2, 2)) else "id"
