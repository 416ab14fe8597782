"""Keeps text from running as a formula when a CSV file is opened in a spreadsheet.

Such text is written behind an apostrophe, which reading takes off again. Text that has apostrophes
of its own before a formula gets one more, so that every value comes back as it was.
"""

from collections.abc import Callable

import polars as pl

# Spark's reader uses these too, so they must mean the same to Java and to Polars.
FORMULA = "'*([ \u00a0\u3000]*[=+\\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
NUMBER = r"'*(-([0-9][0-9.,]*|\.[0-9]+)|\+[0-9]+\.[0-9]+)([eE][+-]?[0-9]+)?\z"


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """The table as it is written to a CSV or TSV file."""
    return _on_text(table, _escaped)


def unescape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    return _on_text(table, _unescaped)


def _on_text(table: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Change the header, and every column of text."""
    names = change(pl.Series(table.columns, dtype=pl.String))
    texts = (pl.String, pl.Categorical, pl.Enum)
    columns = (change(c.cast(pl.String)) if c.dtype in texts else c for c in table)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def _is_formula(text: pl.Series) -> pl.Series:
    found = text.str.contains(f"^{FORMULA}").fill_null(False)
    return found & ~text.str.contains(f"^{NUMBER}") if found.any() else found


def _escaped(text: pl.Series) -> pl.Series:
    formula = _is_formula(text)
    return ("'" + text).zip_with(formula, text) if formula.any() else text


def _unescaped(text: pl.Series) -> pl.Series:
    marked = text.str.starts_with("'")
    return text.str.slice(1).zip_with(marked & _is_formula(text), text) if marked.any() else text
