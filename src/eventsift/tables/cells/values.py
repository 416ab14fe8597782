"""Cells as ids and as amounts, the same whichever format they came in."""

import polars as pl

from eventsift.tables.raw import RawTable

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n", "<na>", "nat", "-", "?"]
_CURRENCY = r"\s?\p{Sc}\s?"
_SPACES = " '\u2019\u00a0\u202f"
_GROUPED = r"[1-9]\d{{0,2}}([{marks}]\d{{3}})+"
_POINT_STYLE = rf"^[+-]?{_GROUPED.format(marks=',' + _SPACES)}(\.\d*)?$"
_COMMA_STYLE = rf"^[+-]?({_GROUPED.format(marks='.' + _SPACES)}|\d+)(,\d+)?([eE][+-]?\d+)?$"


def as_text(series: pl.Series) -> pl.Series:
    """Canonical id text: trimmed, with `12.0` as `12`, `007` as it is, and null for empty."""
    if series.dtype.is_integer():
        return series.cast(pl.String)
    if series.dtype.is_float():
        series = series.fill_nan(None)
        whole = series.cast(pl.Int128, strict=False)
        digits = whole.cast(pl.String)
        is_whole = (series == series.floor()) & whole.is_not_null()
        return (
            digits
            if is_whole.sum() == series.count()
            else digits.zip_with(is_whole, series.cast(pl.String))
        )
    text = series.cast(pl.String)
    trimmed = text.str.strip_chars()
    lengths = trimmed.str.len_bytes()
    if (lengths != text.str.len_bytes()).any():  # A copy would double the memory for nothing.
        text = trimmed
    if (lengths != text.str.len_chars()).any():  # Macs write é as e and an accent.
        text = text.str.normalize("NFC")
    empty = lengths == 0
    if empty.any():
        text = text.set(empty, None)
    # The test is far cheaper than the replacement, and most columns need none.
    ends_in_zero = text.str.ends_with(".0") | text.str.ends_with("00")
    if text.filter(ends_in_zero).str.contains(r"^-?\d+\.0+$").any():
        text = text.str.replace(r"^(-?\d+)\.0+$", "$1")
    return text


def without_missing(text: pl.Series) -> pl.Series:
    """Null for `NA`, `NULL` and the like. Only for columns where they cannot be a real value."""
    missing = text.str.to_lowercase().is_in(_MISSING)
    return text.set(missing, None) if missing.any() else text


def as_number(raw: RawTable, column: str) -> pl.Series:
    """The column as Float64, with null for what is missing or not finite."""
    series = raw.frame[column]
    if series.dtype in (pl.Float64, pl.Boolean) or series.dtype.is_integer():
        numbers = series.cast(pl.Float64)
    else:  # By way of text, a Float32 0.1 is the 0.1 of its CSV copy.
        numbers = series.cast(pl.String).cast(pl.Float64, strict=False)
        if numbers.count() < series.count():
            text = number_text(raw, column)
            numbers = text.cast(pl.Float64, strict=False)
            raw.refuse(
                column,
                numbers.is_null() & text.is_not_null(),
                "which is not a number. Correct or empty the cell, or fit with "
                f"--role {column}=category if the column holds codes.",
            )
    finite = numbers.is_finite()
    return numbers if finite.all() else numbers.set(~finite, None)


def number_text(raw: RawTable, column: str) -> pl.Series:
    """The column's numbers in plain spelling. Cells that are no number stay as they are."""
    text, unclear = respell_numbers(raw.frame[column])
    raw.refuse(
        column,
        unclear,
        "where the comma may mark thousands or decimals. Save the numbers without thousands "
        "marks and with a decimal point.",
    )
    return text


def respell_numbers(series: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Remove currency signs, thousands marks and decimal commas, in the style that fits best.

    Also returns where the two styles disagree, if nothing in the column decides between them.
    """
    text = without_missing(series.cast(pl.String).str.strip_chars().replace("", None))
    text = text.str.replace("\u2212", "-", literal=True).str.replace(_CURRENCY, "")
    settled = pl.repeat(False, len(text), eager=True)
    plain = text.cast(pl.Float64, strict=False).is_not_null()
    if plain.sum() == text.count():
        return text, settled
    is_point, is_comma = text.str.contains(_POINT_STYLE), text.str.contains(_COMMA_STYLE)
    point = text.str.replace_all(f"[,{_SPACES}]", "").zip_with(is_point, text)
    comma = text.str.replace_all(f"[.{_SPACES}]", "").str.replace(",", ".").zip_with(is_comma, text)
    lead = int((is_point | plain).sum()) - int(is_comma.sum())
    if lead:
        return point if lead > 0 else comma, settled
    return point, is_point & is_comma & (point != comma)
