"""Picks out the rows of one entity to explain."""

from dataclasses import replace

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import UNIT
from eventsift.insight.stored_rows import batch_of, rows_about, with_events
from eventsift.options import Explain
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.history import History
from eventsift.pipeline.model import Model
from eventsift.pipeline.scoring import missing_rows, prepare
from eventsift.tables import listing


def entity_batch(model: Model, options: Explain) -> tuple[Batch, pl.Series, History, str]:
    """The batch to score, which of its rows are the entity's, what is known of it, and its name."""
    layout, rows = model.layout, options.rows
    name = None if options.entity is None else str(options.entity)
    column = layout.entity or layout.id or layout.group
    history = with_events(model, options.events)
    if rows is not None:
        batch = prepare(model, rows, options, in_memory=True, allow_gap=options.allow_gap)
        if layout.rows_time and not layout.entity_logs:  # The rows are their own log.
            history = history.plus([batch.rows], {})
    elif name is None or column is None:
        raise InputError("Name the rows to explain, or with --entity one that the model has seen.")
    elif options.history is not None or options.join:
        raise InputError("--history and --join go with a file of rows to explain. Name one.")
    else:
        batch = batch_of(model, history, _held(model, history, column, name), options.threads)
    if name is None:
        names = batch.rows[column].unique() if column else pl.Series(["1"] * batch.rows.height)
        if len(names) != 1:
            raise InputError(
                "A page is about one entity. Say which with --entity, or write a .csv."
            )
        name = names[0]
    elif column is None:
        raise InputError("The model has no --entity or --id. Give a file that holds one row.")
    own = batch.rows[column] == name if column else pl.Series([True])
    if not own.any():
        raise InputError(f"--entity {name}: no row has that {column}.")
    kept = batch.rows[UNIT].is_in(batch.rows[UNIT].filter(own).implode())  # With their rivals.
    keys = batch.keys.filter(kept) if batch.keys.width else batch.keys
    return replace(batch, rows=batch.rows.filter(kept), keys=keys), own.filter(kept), history, name


def _held(model: Model, history: History, column: str, name: str) -> pl.DataFrame:
    tables = [table for table in history.tables().values() if column in table.columns]
    if not any((table[column] == name).any() for table in tables):
        raise InputError(f"--entity {name}: the model has not seen it. Name a file with its row.")
    rows = rows_about(model, history, column, pl.Series([name]))
    count, names = missing_rows(model, rows)
    if count:
        raise InputError(
            f"--entity {name}: its score depends on {listing(names)}, and the model holds no row "
            "that gives them. Name a file with its row."
        )
    if model.layout.group:  # A candidate is scored among its rivals.
        return history.rows.filter(history.rows[UNIT].is_in(rows[UNIT].implode()))
    return rows
