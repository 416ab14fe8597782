"""The data as it was understood: each column's role, gaps, and bearing on the label."""

from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import ROW
from eventsift.featurize.specs import columns_of
from eventsift.pipeline.history import History
from eventsift.pipeline.model import Model
from eventsift.tables import LABEL, LOG, Column, Layout, is_positive, sample_by_key

_SAMPLE = 50_000
_CATEGORIES, _VALUES = 12, 8


def column_summary(model: Model, layout: Layout, history: History) -> dict[str, Any]:
    """`layout` and `history` may have columns that the model did not keep."""
    labelled = history.rows.select(ROW, LABEL).with_row_index().drop_nulls(LABEL)
    rows = history.rows[sample_by_key(labelled, labelled[ROW], _SAMPLE)["index"]]
    positive = is_positive(rows[LABEL])
    tables = {"The labelled rows": [_facts(c, rows, positive) for c in layout.rows.values()]}
    for name, log in history.logs.items():
        events, title = (
            sample_by_key(log, log[ROW], _SAMPLE),
            "The log" + f" {name}" * (name != LOG),
        )
        tables[title] = [_facts(column, events, None) for column in layout.tables[name].values()]
    names = [n for n, c in layout.rows.items() if c.role == "category" and n in rows.columns]
    rates = [_rates(rows[name], positive) for name in names if rows[name].n_unique() > 1]
    sizes = model.summary["data"]
    return {
        "tables": tables,
        "rates": sorted(rates, key=lambda one: -one["spread"])[:_CATEGORIES],
        "base_rate": positive.mean(),
        "sample": _SAMPLE if max(sizes["labelled"], sizes["events"]) > _SAMPLE else None,
        "unused": _unused(model, [column for table in tables.values() for column in table]),
    }


def _unused(model: Model, columns: list[dict[str, Any]]) -> dict[str, str]:
    """Why the model reads nothing of a column, other than that it leaks the label."""
    layout, used = model.layout, columns_of(model.ensemble.recipe.inputs.nodes)
    unused = dict.fromkeys(model.options["ignore"], "--ignore names it")
    for name in filter(None, (layout.id, *(log.id for log in layout.logs.values()))):
        unused[name] = "it only identifies a row"
    for column in columns:
        if column["name"] not in used and column["name"] not in layout.keys:
            constant = column["distinct"] == 0 or (column["distinct"], column["nulls"]) == (1, 0)
            why = "it does not vary" if constant else "no feature made from it helped"
            unused.setdefault(column["name"], why)
    return unused


def _facts(column: Column, table: pl.DataFrame, positive: pl.Series | None) -> dict[str, Any]:
    role = column.role + (" or number" if column.numeric else "")
    facts: dict[str, Any] = {
        "name": column.name,
        "role": role,
        "nulls": None,
        "distinct": None,
        "correlation": None,
    }
    if column.name not in table.columns or not table.height:
        return facts
    values = table[column.name]
    facts |= {
        "nulls": values.null_count() / len(values),
        "distinct": values.drop_nulls().n_unique(),
    }
    if positive is not None and (column.numeric or column.role in ("number", "time")):
        numbers = values.cast(pl.Float64, strict=False)
        pair = pl.DataFrame({"x": numbers, "y": positive.cast(pl.Float64)}).drop_nulls()
        if pair["x"].n_unique() > 1 and pair["y"].n_unique() > 1:
            facts["correlation"] = np.corrcoef(pair["x"].rank(), pair["y"])[0, 1]
    return facts


def _rates(values: pl.Series, positive: pl.Series) -> dict[str, Any]:
    table = pl.DataFrame({"value": values.fill_null("(empty)"), "positive": positive})
    groups = table.group_by("value").agg(rows=pl.len(), rate=pl.mean("positive"))
    top = groups.sort("rows", "value", descending=True).head(_VALUES)
    spread = (top["rows"] * (top["rate"] - positive.mean()) ** 2).sum()
    bars = top.sort("rate", "value", descending=True).to_dicts()
    return {"name": values.name, "bars": bars, "others": len(groups) - len(top), "spread": spread}
