"""From the files of a command that scores to a batch."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import HELD, ROW
from eventsift.featurize.specs import columns_of
from eventsift.featurize.staged import on_disk
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.gaps import check_gap
from eventsift.pipeline.history import (
    History,
    as_history,
    at_group_time,
    counted_once,
    distinct,
    identify_events,
    identify_rows,
    merged,
    named_in,
    set_columns,
    strangers,
    without_labels,
)
from eventsift.pipeline.input_drift import warn_of_input_drift
from eventsift.pipeline.large import reading
from eventsift.pipeline.large.scoring import LargeBatch, Past, Slice
from eventsift.pipeline.large.staging import worker_for
from eventsift.pipeline.log_match import check_added_log
from eventsift.pipeline.options import listed, thread_count
from eventsift.pipeline.preparing import describes_entities
from eventsift.pipeline.shared_history import borrowed_history, borrowed_sides
from eventsift.progress import say, warn
from eventsift.tables import LABEL, TIME, RawTable, Sides, Source, as_text, read_table
from eventsift.tables.raw import listing

if TYPE_CHECKING:
    from eventsift.pipeline.model import Model

_CHECKED_ROWS = 200_000


def prepare(
    model: Model,
    rows: Source | None,
    *,
    history: Source | None = None,
    events: Source | None = None,
    join: object = (),
    threads: int | None = None,
    labelled: bool = False,
    in_memory: bool = False,
    allow_gap: bool = False,
    other: Model | None = None,
) -> Batch:
    """Without `rows`, the batch is everything in the history and the log that has no label.

    The batch also sees the history of `other`, a model that this one is compared with.
    """
    layout, updates, threads = model.layout, listed(join), thread_count(threads)
    sides = model.sides if other is None else borrowed_sides(model.sides, other.sides)
    sides = sides.refreshed(layout, updates) if updates else sides
    if model.state.outside:
        state, history, events = model.state.restored(
            layout,
            sides,
            history,
            events,
            positives_only=model.options["positives_only"],
            everything=rows is None,
        )
        model = replace(model, state=state)
    state, nodes = model.state, model.ensemble.recipe.inputs.nodes
    sets = model.sets if sides is model.sides else set_columns(layout, sides)
    added = [] if history is None else _read_history(model, history, sides)
    log = None if events is None else identify_events(layout, layout.read_events(events, sides))
    if rows is None:
        found = _unlabelled(model, added, log, sides)
        named = pl.DataFrame([found[key] for key in layout.keys])
        size, slices = found.height, list[Slice]([lambda: (found, named)])
    else:
        raw = read_table(rows, name="the table of rows", encoding=layout.encoding)
        size, slices = raw.frame.height, _slices(model, raw, sides, labelled)

    new = size + sum(map(len, added)) + (0 if log is None else log.height)
    if not (in_memory or other) and (state.pieces or new > reading.MOST_HELD):
        worker = replace(
            worker_for(state.blank, sets, state.release, state.tables), threads=threads
        )
        if not size:
            return Batch(worker, *slices[0](), len(nodes))
        large = LargeBatch.of(worker, layout, nodes, Past(state, added, log, size), slices)
        return _checked(model, large, added, log, allow_gap)
    parts = [read() for read in slices]
    typed, keys = (pl.concat(tables) for tables in zip(*parts, strict=True))
    typed = at_group_time(layout, typed) if len(slices) > 1 else typed
    added += [] if rows is None else as_history(layout, typed)  # Unlabelled rows are held already.
    if other:
        borrowed = borrowed_history(model, state.history.plus(added, log), other)
        added = [borrowed.rows, *added]  # A label in --history has the last word.
        if borrowed.events is not None:
            log = borrowed.events if log is None else merged(borrowed.events, log)
    engine = _engine(model, typed, added, log, sets)
    batch = Batch(replace(engine, threads=threads), typed, keys, len(nodes))
    return _checked(model, batch, added, log, allow_gap)


def _checked(
    model: Model, batch: Batch, added: list[pl.DataFrame], log: pl.DataFrame | None, allow_gap: bool
) -> Batch:
    layout, logs = model.layout, [] if log is None else [log]
    if log is not None and (entity := layout.entity):
        ids = batch.rows[entity] if entity in batch.rows else as_text(batch.keys[entity])
        check_added_log(layout, model.state, ids, log)
    if layout.rows_time and not allow_gap:
        times = batch.rows[TIME].to_numpy()
        check_gap(model, times, {"rows": added, "events": logs})
    return batch


def _slices(model: Model, raw: RawTable, sides: Sides, labelled: bool) -> list[Slice]:
    """A long table is checked on rows from all over it, and then typed a slice at a time."""
    layout, whole = model.layout, raw.frame.height <= on_disk.PIECE_ROWS
    if not whole:
        some = raw.sample(_CHECKED_ROWS)
        warn_of_input_drift(layout.read_rows(some, sides, labelled=False)[0], model.usual)
        layout = replace(sides, layout=layout).unchecked().layout

    def read(part: RawTable) -> tuple[pl.DataFrame, pl.DataFrame]:
        typed, keys = layout.read_rows(part, sides, labelled=labelled)
        if whole:
            warn_of_input_drift(typed, model.usual)
        return _marked(model, identify_rows(layout, typed)), keys

    return [partial(read, part) for part in ([raw] if whole else raw.slices(on_disk.PIECE_ROWS))]


def _marked(model: Model, rows: pl.DataFrame) -> pl.DataFrame:
    """Without a time, a row that was counted at fit must not count itself."""
    if model.layout.rows_time:
        return rows
    held = find_sorted(model.held_rows, rows[ROW].to_numpy()) >= 0
    return rows.with_columns(pl.Series(HELD, held))


def _read_history(model: Model, source: Source, sides: Sides) -> list[pl.DataFrame]:
    layout = model.layout
    if not layout.rows_time:
        say("Without a time, counts over rows are frozen, so --history waits for the next fit.")
        return []
    rows = layout.read_rows(source, sides, labelled=True)[0]
    if model.state.release.delay is None and rows[LABEL].count():
        say("The model has no --label-delay, so the labels in --history wait for the next fit.")
        rows = rows.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
    return [counted_once(layout, identify_rows(layout, rows))]


def _unlabelled(
    model: Model, added: list[pl.DataFrame], log: pl.DataFrame | None, sides: Sides
) -> pl.DataFrame:
    layout = model.layout
    rows = History(model.state.held_rows()).plus(added, None).rows
    found = without_labels(layout, rows, positives_only=model.options["positives_only"])
    if describes_entities(layout):
        named = [named_in(layout, events) for events in chain(model.state.logs(), [log])]
        found = pl.concat([found, strangers(layout, sides, rows, distinct(named))])
        warn_of_missing_rows(model, found)
    if not found.height:
        raise InputError(
            "Everything that the model holds has a label. Name a file of rows to score."
        )
    return _marked(model, found)


def missing_rows(model: Model, rows: pl.DataFrame) -> tuple[int, list[str]]:
    """How many of these entities are known only from the log, and the columns that they lack.

    Those are the columns that the model reads of an entity's own row, or joins through it.
    """
    layout, used = model.layout, columns_of(model.ensemble.recipe.inputs.nodes)
    through_entity = {layout.entity, layout.id}
    for join in layout.joins:
        through_entity |= set(join.brings if join.left.get("rows") in through_entity else ())
    columns = (column for column in layout.rows.values() if column.name in used)
    names = sorted({column.key or column.name for column in columns} - through_entity)
    if not (names and describes_entities(layout)):
        return 0, []
    return int(np.all([rows[name].is_null() for name in names], axis=0).sum()), names


def warn_of_missing_rows(model: Model, rows: pl.DataFrame) -> None:
    count, names = missing_rows(model, rows)
    if count:
        warn(
            f"{count:,} entities have no row with {listing(names)}, so they are scored as if that "
            "were empty. For their true scores, give their rows to predict."
        )


def _engine(
    model: Model,
    asked: pl.DataFrame,
    added: list[pl.DataFrame],
    log: pl.DataFrame | None,
    sets: dict[str, SetColumn],
) -> Engine:
    """Resume the saved state if all that is new comes after it. Otherwise replay the history."""
    state, layout = model.state, model.layout
    if not added and log is None and sets is model.sets:
        return model.engine
    new = [asked, *added, *([] if log is None or not layout.events_time else [log])]
    resumes = state.clock is not None and all((table[TIME] > state.clock).all() for table in new)
    if not resumes:
        return model.engine_over(state.history.plus(added, log), sets)
    # A log without a time is read whole, so the memory holds nothing of it.
    whole_log = layout.events_entity and not layout.events_time
    blank = History(state.blank.rows, state.history.events if whole_log else state.blank.events)
    engine = replace(
        model.engine_over(blank.plus(added, log), sets),
        memory=state.memory,
        recalled=state.recalled,
    )
    return replace(engine, events=model.engine.events) if whole_log and log is None else engine
