"""Notices when rows to score are far from those that the model was fitted on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from eventsift.progress import warn
from eventsift.tables import Column, sample_by_content

_MIN_ROWS = 30
_SAMPLE = 50_000
_MAX_VALUES = 500
_UNUSUAL_SHARE = 0.4  # The share of rows that must be unusual, beyond the usual share.


def _sample(rows: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    table = pl.DataFrame([rows[name] for name in names])
    return table if table.height <= _SAMPLE else sample_by_content(table, _SAMPLE)


def _numbers(values: pl.Series) -> np.ndarray:
    return values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()


def usual_values(rows: pl.DataFrame, columns: list[Column]) -> dict[str, dict[str, Any]]:
    columns = [column for column in columns if column.role != "set"]
    usual, sample = {}, _sample(rows, (column.name for column in columns))
    for column in columns:
        values = sample[column.name]
        facts: dict[str, Any] = {"empty": values.null_count() / len(values)}
        if column.role == "category":
            facts["values"] = values.drop_nulls().unique().sort().head(_MAX_VALUES).to_list()
        elif (column.role == "number" or column.numeric) and len(numbers := _numbers(values)):
            facts["range"] = np.quantile(numbers, [0.01, 0.99]).tolist()
        usual[column.name] = facts
    return usual


def warn_of_input_drift(rows: pl.DataFrame, usual: dict[str, dict[str, Any]]) -> None:
    if rows.height < _MIN_ROWS:
        return
    sample = _sample(rows, usual)
    for name, facts in usual.items():
        if difference := _difference(sample[name], facts):
            warn(f"Column {name!r} {difference}. The scores may be worse than forecast.")


def _difference(values: pl.Series, facts: dict[str, Any]) -> str | None:
    empty, known = values.null_count() / len(values), values.drop_nulls()
    if empty > facts["empty"] + _UNUSUAL_SHARE or (
        empty == 1 and facts["empty"] ** len(values) < 1e-6
    ):
        return f"is empty in {empty:.0%} of these rows, against {facts['empty']:.0%} at fit"
    if len(known) < _MIN_ROWS:
        return None
    if "values" in facts and len(facts["values"]) < _MAX_VALUES:
        unseen = known.filter(~known.is_in(facts["values"]))
        if len(unseen) > _UNUSUAL_SHARE * len(known):
            share, example = len(unseen) / len(values), unseen.min()
            return f"holds values not seen at fit in {share:.0%} of these rows, such as {example!r}"
    if "range" in facts and len(numbers := _numbers(known)):
        low, high = facts["range"]
        if (share := np.mean((numbers < low) | (numbers > high))) > _UNUSUAL_SHARE:
            return (
                f"lies outside its usual range, {low:g} to {high:g}, in {share:.0%} of these rows"
            )
    return None
