"""Reads the files of a command that scores, checks them, and makes a batch of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import HELD, ROW
from eventsift.featurize.shape import ASKED
from eventsift.featurize.specs import columns_of
from eventsift.options import ScoringOptions
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.gaps import check_gap
from eventsift.pipeline.history import (
    History,
    Logs,
    as_history,
    counted_once,
    distinct,
    entity_columns,
    identify_rows,
    log_only_entities,
    merged,
    read_logs,
    set_columns,
    without_labels,
)
from eventsift.pipeline.input_drift import warn_of_input_drift
from eventsift.pipeline.large.backend import Backend, Block, Input, Received, collected
from eventsift.pipeline.large.disk import DiskBackend
from eventsift.pipeline.large.execution import PartitionedTables
from eventsift.pipeline.large.merging import ADDED, read_typed
from eventsift.pipeline.large.scoring import LargeBatch, open_scored, replayed
from eventsift.pipeline.log_match import check_added_log
from eventsift.pipeline.model_parts import ModelParts
from eventsift.pipeline.options import thread_count
from eventsift.pipeline.preparing import describes_entities
from eventsift.pipeline.shared_history import borrowed_history, borrowed_sides
from eventsift.pipeline.state import NOTHING_UNLABELLED
from eventsift.progress import say, warn
from eventsift.tables import LABEL, ROWS, TIME, Sides, Source, listing

_CHECKED_ROWS = 20_000


def prepare(
    model: ModelParts,
    rows: Source | None,
    context: ScoringOptions,
    *,
    labelled: bool = False,
    in_memory: bool = False,
    allow_gap: bool = False,
    other: ModelParts | None = None,
) -> Batch:
    """Without `rows`, the batch is everything in the history and the logs that has no label.

    The batch also sees the history of `other`, a model that this one is compared with.
    """
    layout, threads = model.layout, thread_count(context.threads)
    sides = model.sides if other is None else borrowed_sides(model.sides, other.sides)
    sides = sides.refreshed(layout, context.join) if context.join else sides
    backend, nodes = DiskBackend(threads), model.ensemble.recipe.inputs.nodes
    given = open_scored(backend, layout, rows, context.history, context.events)
    large = model.state.pieces or sum(one.size for one in given.values()) > backend.limits.in_memory
    if large and not (in_memory or other) and (rows is None or given[ASKED].size):
        tables, _ = replay(model, backend, given, sides, labelled=labelled, allow_gap=allow_gap)
        return LargeBatch.of(tables, nodes, threads)

    new: dict[str, Source] = {
        ROWS if name == ADDED else name: one.sample(one.size) for name, one in given.items()
    }
    rows = new.pop(ASKED, None)
    if model.state.outside:
        state, new = model.state.restored(
            layout,
            sides,
            new,
            positives_only=model.options["positives_only"],
            everything=rows is None,
        )
        model = replace(model, state=state)
    sets = model.sets if sides is model.sides else set_columns(layout, sides)
    added = _read_history(model, new[ROWS], sides) if ROWS in new else []
    logs = read_logs(layout, sides, new)
    if rows is None:  # These rows are in the history already.
        typed = _unlabelled(model, added, logs, sides)
        keys = pl.DataFrame([typed[key] for key in layout.keys])
    else:
        typed, keys = layout.read_rows(rows, sides, labelled=labelled)
        warn_of_input_drift(typed, model.usual)
        typed = _marked(model, identify_rows(layout, typed))
        added += as_history(layout, typed)
    if other:
        borrowed = borrowed_history(model, model.state.history.plus(added, logs), other)
        added = [borrowed.rows, *added]  # A label in --history has the last word.
        for name, events in borrowed.logs.items():
            logs[name] = merged(events, logs[name]) if name in logs else events
    _check(model, typed, added, logs, allow_gap)
    engine = _engine(model, typed, added, logs, sets)
    return Batch(replace(engine, threads=threads), typed, keys, len(nodes))


def replay(
    model: ModelParts,
    backend: Backend,
    given: dict[str, Input],
    sides: Sides,
    *,
    labelled: bool = False,
    allow_gap: bool = False,
) -> tuple[PartitionedTables, int]:
    """Check a sample of the rows to score, then merge them into the partitioned history."""
    inputs, sides = model.ensemble.recipe.inputs, replace(sides, layout=model.layout)
    own: list[str] = []  # Columns that an entity lacks if only the log names it.
    if ASKED in given:
        _check_inputs(model, given, sides, backend.limits.inferred, allow_gap)
    else:
        own = missing_rows(model, model.state.blank.rows)[1]
    tables, count = replayed(
        backend,
        given,
        model.state,
        sides,
        inputs.nodes,
        shown=columns_of(inputs.native).union(own),
        positives_only=model.options["positives_only"],
        labelled=labelled,
    )

    def empty(partition: int, received: Received) -> Iterator[Block]:
        for name, asked in received:
            yield partition, name, asked.select(own).filter(pl.all_horizontal(pl.all().is_null()))

    for lacking in collected(tables.partitions.only([ASKED]).map(empty)).values() if own else ():
        warn_of_missing_rows(model, lacking)
    return tables, count


def _check_inputs(
    model: ModelParts, given: dict[str, Input], sides: Sides, most: int, allow_gap: bool
) -> None:
    """The checks of a batch in memory, on a sample of the rows to score."""
    layout, new = model.layout, {name: one for name, one in given.items() if name != ASKED}
    some = layout.read_rows(given[ASKED].sample(_CHECKED_ROWS), sides, labelled=False)[0]
    warn_of_input_drift(some, model.usual)
    # A mere sample of what joins the history would show gaps that are not there.
    if model.state.outside or any(one.size > most for one in new.values()):
        return
    others = [log.counterpart for log in layout.logs.values()]
    narrow = replace(sides, layout=layout.only([layout.entity, *others])).unchecked()
    typed = {
        name: read_typed(narrow, name, one.select(narrow.layout.needed()).sample(most))
        for name, one in new.items()
    }
    added = [typed.pop(ADDED)] if ADDED in typed else []
    _check(model, some, added, typed, allow_gap)


def _check(
    model: ModelParts,
    asked: pl.DataFrame,
    added: list[pl.DataFrame],
    logs: Logs,
    allow_gap: bool,
) -> None:
    layout = model.layout
    for name in filter(layout.entity_logs.__contains__, logs):
        check_added_log(layout, model.state, asked[layout.entity or ""], name, logs[name])
    if layout.rows_time and not allow_gap:
        new = {ROWS: added} | {name: [events] for name, events in logs.items()}
        check_gap(model, asked[TIME].to_numpy(), new)


def _marked(model: ModelParts, rows: pl.DataFrame) -> pl.DataFrame:
    """Without a time, a row that was counted at fit must not count itself."""
    if model.layout.rows_time:
        return rows
    held = find_sorted(model.held_rows, rows[ROW].to_numpy()) >= 0
    return rows.with_columns(pl.Series(HELD, held))


def _read_history(model: ModelParts, source: Source, sides: Sides) -> list[pl.DataFrame]:
    layout = model.layout
    if not model.state.takes_history():
        return []
    rows = layout.read_rows(source, sides, labelled=True)[0]
    if model.state.release.delay is None and rows[LABEL].count():
        say("The model has no --label-delay, so the labels in --history wait for the next fit.")
        rows = rows.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
    return [counted_once(layout, identify_rows(layout, rows))]


def _unlabelled(
    model: ModelParts, added: list[pl.DataFrame], logs: Logs, sides: Sides
) -> pl.DataFrame:
    layout = model.layout
    rows = History(model.state.held_rows()).plus(added, {}).rows
    found = without_labels(layout, rows, positives_only=model.options["positives_only"])
    if describes_entities(layout):
        events = chain(model.state.events(*layout.entity_logs), logs.items())
        named = [distinct([column]) for column in entity_columns(layout, events)]
        found = pl.concat([found, log_only_entities(layout, sides, rows, distinct(named))])
        warn_of_missing_rows(model, found)
    if not found.height:
        raise InputError(NOTHING_UNLABELLED)
    return _marked(model, found)


def missing_rows(model: ModelParts, rows: pl.DataFrame) -> tuple[int, list[str]]:
    """How many of these entities are known only from the log, and the columns that they lack.

    Those are the columns that the model reads of an entity's own row, or joins through it.
    """
    layout, used = model.layout, columns_of(model.ensemble.recipe.inputs.nodes)
    through_entity = {layout.entity, layout.id}
    for join in layout.joins:
        through_entity |= set(join.brings if join.left.get(ROWS) in through_entity else ())
    columns = (column for column in layout.rows.values() if column.name in used)
    names = sorted({column.key or column.name for column in columns} - through_entity)
    if not (names and describes_entities(layout)):
        return 0, []
    return int(np.all([rows[name].is_null() for name in names], axis=0).sum()), names


def warn_of_missing_rows(model: ModelParts, rows: pl.DataFrame) -> None:
    count, names = missing_rows(model, rows)
    if count:
        warn(
            f"{count:,} entities have no row with {listing(names)}, so they are scored as if that "
            "were empty. For their true scores, give their rows to predict."
        )


def _engine(
    model: ModelParts,
    asked: pl.DataFrame,
    added: list[pl.DataFrame],
    logs: Logs,
    sets: dict[str, SetColumn],
) -> Engine:
    """Resume the saved state if all that is new comes after it. Otherwise replay the history."""
    state, layout = model.state, model.layout
    if asked.is_empty():
        return model.engine_over(state.blank, sets)
    if not (added or logs) and sets is model.sets:
        return model.engine
    new = [asked, *added, *(events for events in logs.values() if TIME in events)]
    resumes = state.clock is not None and all((table[TIME] > state.clock).all() for table in new)
    if not resumes:
        return model.engine_over(state.history.plus(added, logs), sets)
    # A log without a time is read whole, so the memory holds nothing of it.
    whole = [name for name, log in layout.logs.items() if not log.time]
    blank = History(state.blank.rows, state.blank.logs | {n: state.history.logs[n] for n in whole})
    engine = model.engine_over(blank.plus(added, logs), sets)
    unchanged = {name: model.engine.logs[name] for name in whole if name not in logs}
    return replace(
        engine, logs=engine.logs | unchanged, memory=state.memory, recalled=state.recalled
    )
