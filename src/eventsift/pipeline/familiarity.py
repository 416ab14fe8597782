"""Notices when rows to score are far from those that the model was fitted on."""

from typing import Any

import numpy as np
import polars as pl

from eventsift.progress import warn
from eventsift.tables import Column

_FEWEST_ROWS = 30
_SAMPLE = 50_000
_MOST_VALUES = 500
_FAR = 0.4  # The share of rows that must be unusual, beyond the usual share.


def _some(values: pl.Series) -> pl.Series:
    return values.gather_every(len(values) // _SAMPLE + 1)


def _numbers(values: pl.Series) -> np.ndarray:
    return values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()


def usual_values(rows: pl.DataFrame, columns: list[Column]) -> dict[str, dict[str, Any]]:
    usual = {}
    for column in (column for column in columns if column.role != "set"):
        values = _some(rows[column.name])
        facts: dict[str, Any] = {"empty": values.null_count() / len(values)}
        if column.role == "category":
            facts["values"] = values.drop_nulls().unique().sort().head(_MOST_VALUES).to_list()
        elif (column.role == "number" or column.numeric) and len(numbers := _numbers(values)):
            facts["range"] = np.quantile(numbers, [0.01, 0.99]).tolist()
        usual[column.name] = facts
    return usual


def warn_if_unfamiliar(rows: pl.DataFrame, usual: dict[str, dict[str, Any]]) -> None:
    if rows.height < _FEWEST_ROWS:
        return
    for name, facts in usual.items():
        if complaint := _complaint(_some(rows[name]), facts):
            warn(f"Column {name!r} {complaint}. The scores may be worse than forecast.")


def _complaint(values: pl.Series, facts: dict[str, Any]) -> str | None:
    empty, known = values.null_count() / len(values), values.drop_nulls()
    if empty > facts["empty"] + _FAR or (empty == 1 and facts["empty"] ** len(values) < 1e-6):
        return f"is empty in {empty:.0%} of these rows, against {facts['empty']:.0%} at fit"
    if len(known) < _FEWEST_ROWS:
        return None
    if "values" in facts and len(facts["values"]) < _MOST_VALUES:
        unseen = known.filter(~known.is_in(facts["values"]))
        if len(unseen) > _FAR * len(known):
            share = len(unseen) / len(known)
            return (
                f"holds values not seen at fit in {share:.0%} of these rows, such as {unseen[0]!r}"
            )
    if "range" in facts and len(numbers := _numbers(known)):
        low, high = facts["range"]
        if (share := np.mean((numbers < low) | (numbers > high))) > _FAR:
            return (
                f"lies outside its usual range, {low:g} to {high:g}, in {share:.0%} of these rows"
            )
    return None
