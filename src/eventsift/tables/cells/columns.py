"""A column's role, and reading a column in its role."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import polars as pl

from eventsift.tables.cells.clock import Clock
from eventsift.tables.cells.values import as_number, as_text, respell_numbers
from eventsift.tables.raw import RawTable

TIME = "@time"
LABEL = "@label"
WEIGHT = "@weight"

Role = Literal["id", "category", "number", "time", "text", "set"]

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    numeric: bool = False  # Integers that may be codes or amounts. They are held as text.
    key: str | None = None  # For a set: the column that holds the join key.
    clock: Clock | None = None  # For a time.

    @property
    def dtype(self) -> type[pl.DataType]:
        return {"number": pl.Float64, "time": pl.Int64}.get(self.role, pl.String)

    def read(self, raw: RawTable, source: str) -> pl.Series:
        """The table's column `source`, typed and under this column's name."""
        if self.role == "number":
            return as_number(raw, source).alias(self.name)
        if self.role == "time":
            return (self.clock or Clock()).read(raw, source).alias(self.name)
        series = raw.frame[source].alias(self.name)
        if series.dtype != pl.String:
            return as_text(series)
        if (
            self.numeric
            and series.cast(pl.Float64, strict=False).is_finite().sum() < series.count()
        ):
            return as_text(respell_numbers(series)[0])
        text = as_text(series)
        if self.role == "category" and text.is_in(list(_BOOLEANS)).any():
            return text.replace(_BOOLEANS)
        return text

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), clock=data["clock"] and Clock(**data["clock"]))
