"""The table that `predict` writes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import ROW, UNIT
from eventsift.options import Predict
from eventsift.tables import Layout, find_column
from eventsift.tasks import Task


def scores_table(
    task: Task, keys: pl.DataFrame, rows: pl.DataFrame, scores: np.ndarray, threshold: float | None
) -> pl.DataFrame:
    """The keys, `score`, and `flag` or `rank`."""
    decided = task.decide(scores, threshold, rows[UNIT].to_numpy(), rows[ROW].to_numpy())
    last = pl.Series(task.decision_column, decided)
    named = [
        key.alias(f"{key.name}_key") if key.name in ("score", last.name) else key for key in keys
    ]
    return pl.DataFrame([*named, pl.Series("score", scores), last])


def check_shape(layout: Layout, options: Predict) -> None:
    if (options.format == "lists" or options.top) and not layout.group:
        raise InputError("--format lists and --top are for a model fitted with --group.")


def shaped(
    table: pl.DataFrame, rows: pl.DataFrame, layout: Layout, format: str, top: int | None
) -> pl.DataFrame:
    if format == "rows":
        return table if top is None else table.filter(pl.col("rank") <= top)
    assert layout.group and layout.item
    group, item = ((table if n in table else rows)[n] for n in (layout.group, layout.item))
    if item.cast(pl.String).str.strip_chars().str.contains(" ").any():
        raise InputError(f"Some values of {item.name!r} hold a space. Leave out --format lists.")
    ranked = pl.DataFrame(
        {"unit": rows[UNIT], "group": group, "item": item.cast(pl.String), "rank": table["rank"]}
    )
    best_first = pl.col("item").sort_by("rank").head(top or len(table))
    lists = ranked.group_by("unit", maintain_order=True).agg(pl.first("group"), best_first)
    return lists.select(
        pl.col("group").alias(group.name), pl.col("item").list.join(" ").alias(item.name)
    )


def picked(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """`sid,label=flag` keeps `sid`, and `flag` under the name `label`."""
    if not columns:
        return table
    chosen = []
    for text in columns:
        name, _, source = text.partition("=")
        chosen.append(
            table[find_column(source or name, table.columns, "The output", "--columns")].alias(name)
        )
    if len({column.name for column in chosen}) < len(chosen):
        raise InputError("--columns names one column twice. Give each its own name.")
    return pl.DataFrame(chosen)
