"""The rows that a model already holds of some entities, ready to be scored again."""

from dataclasses import replace

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import HELD
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.history import History, identify_rows, read_logs
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import thread_count
from eventsift.pipeline.preparing import describes_entities
from eventsift.tables import Source


def with_events(model: Model, events: Source | None) -> History:
    if model.state.outside:
        raise InputError(
            "Links come from the history, and this model's was too large for its folder. Fit a "
            "model on a part of the log without --spark."
        )
    if events is None:
        return model.state.history
    logs = read_logs(model.layout, model.sides, model.layout.added_logs(events))
    return model.state.history.plus([], logs)


def batch_of(model: Model, history: History, rows: pl.DataFrame, threads: int | None) -> Batch:
    """Rows that are already typed, to be scored against this history."""
    own = history is model.state.history
    engine = model.engine if own else model.engine_over(history, model.sets)
    keys = pl.DataFrame([rows[key] for key in model.layout.keys])
    width = len(model.ensemble.recipe.inputs.nodes)
    return Batch(replace(engine, threads=thread_count(threads)), rows, keys, width)


def rows_about(model: Model, history: History, entity: str, ids: pl.Series) -> pl.DataFrame:
    """The rows that the model holds of these entities, and bare ones for those only in the log."""
    layout, rows = model.layout, history.rows
    if entity not in rows.columns:
        raise InputError(f"--entity {entity}: the model scores rows, and they lack that column.")
    rows = rows.filter(rows[entity].is_in(ids.implode()))
    log_only = ids.filter(~ids.is_in(rows[entity].implode()))
    if not (describes_entities(layout) and entity == layout.entity and len(log_only)):
        return rows
    bare = identify_rows(layout, layout.entity_rows(log_only, model.sides))
    return pl.concat([rows, bare.with_columns(pl.lit(False).alias(HELD)).select(rows.columns)])
