"""What a label column's values mean, and the weights that go with them."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.values import as_number, as_text, without_missing
from eventsift.tables.raw import RawTable, listing

_HIGHEST_GRADE = 30  # The gain 2^grade - 1 must fit LambdaRank's table.
_GRADES = [str(grade) for grade in range(_HIGHEST_GRADE + 1)]
_SYNONYMS = dict.fromkeys(("true", "t", "yes", "y", "+1"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)


def is_positive(labels: Any) -> Any:
    """Of an array, a column or an expression. Every grade above 0 counts."""
    return labels > 0


@dataclass(frozen=True)
class Classes:
    """The number that each spelling of a label stands for."""

    values: dict[str, int]

    @property
    def graded(self) -> bool:
        return max(self.values.values()) > 1

    def read(self, raw: RawTable, column: str) -> pl.Series:
        series = raw.frame[column]
        spellings = series.unique().drop_nulls()
        text = series.replace_strict(
            spellings, _canonical(spellings), default=None, return_dtype=pl.String
        )
        labels = text.replace_strict(self.values, default=None, return_dtype=pl.Float32)
        raw.refuse(
            column,
            labels.is_null() & text.is_not_null(),
            f"which is not one of the model's labels ({listing(self.values)}). Correct it, or "
            "leave it empty if the label is not known.",
        )
        return labels


def learn_classes(
    raw: RawTable, column: str, positive: object, *, ranking: bool, positives_only: bool
) -> Classes:
    seen = _canonical(raw.frame[column].unique()).drop_nulls().unique().sort().to_list()
    subject = f"{raw.name}: the label column {column!r}"
    if not seen:
        raise InputError(f"{subject} is empty. Label some rows, or choose another with --label.")
    if positive is not None:
        chosen = _canonical(pl.Series([str(positive)]))[0]
        if chosen not in seen:
            raise InputError(
                f"{subject} never holds {positive!r}. Give --positive one of {listing(seen)}."
            )
        values = {"0": 0} | dict.fromkeys(seen, 0) | {chosen: 1}
    elif set(seen) <= {"0", "1"}:
        values = {"0": 0, "1": 1}
    elif set(seen) == {"-1", "1"}:
        values = {"-1": 0, "0": 0, "1": 1}
    elif ranking and set(seen) <= set(_GRADES):
        values = {grade: int(grade) for grade in _GRADES}
    elif len(seen) == 1:
        values = {"0": 0, seen[0]: 1}
    else:
        grades = f", or grade with whole numbers from 0 to {_HIGHEST_GRADE}" if ranking else ""
        raise InputError(
            f"{subject} holds {listing(seen)}, so the positive class is not clear. "
            f"Name it with --positive{grades}."
        )
    if len(seen) == 1 and not (positives_only and values[seen[0]]):
        raise InputError(
            f"{subject} holds only {seen[0]!r}, and a model needs both classes. Add rows of the "
            "other class, or use --positives-only if known positives are all that is labelled."
        )
    return Classes(values)


def read_weights(raw: RawTable, column: str, labels: pl.Series) -> pl.Series:
    weights = as_number(raw, column)
    raw.refuse(
        column,
        (weights < 0) | (weights.is_null() & labels.is_not_null()),
        "but a weight is a number, 0 or more. Correct it, or leave out --weight.",
    )
    return weights.fill_null(1.0)


def _canonical(series: pl.Series) -> pl.Series:
    text = as_text(series).str.to_lowercase().str.replace(r"^(-?\d+),0+$", "$1")
    # In a label column `none` is a class, as beside `fraud` or `spam`, and not a missing value.
    return text.zip_with(text == "none", without_missing(text)).replace(_SYNONYMS)
