"""Tables for people, who open them in a spreadsheet."""

import os
from pathlib import Path

import polars as pl

from eventsift.tables import write_table

_FORMULA = r"^(\s*[=+\-@\u{FF1D}\u{FF0B}\u{FF0D}\u{FF20}]|[\t\r\n])"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def as_plain_text(text: pl.Series) -> pl.Series:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_NEGATIVE_NUMBER)
    return ("'" + text).zip_with(runs.fill_null(False), text).alias(text.name)


def write_for_spreadsheets(table: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() in (".csv", ".tsv"):
        texts = (c.cast(pl.String) if c.dtype in (pl.Categorical, pl.Enum) else c for c in table)
        table = pl.DataFrame([as_plain_text(c) if c.dtype == pl.String else c for c in texts])
        table.columns = as_plain_text(pl.Series(table.columns)).to_list()
    write_table(table, path)
