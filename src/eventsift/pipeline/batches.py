"""Rows to score, with an engine that has seen everything they may see."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import HELD, ROW, UNIT, Frame
from eventsift.pipeline.familiarity import warn_if_unfamiliar
from eventsift.pipeline.history import (
    History,
    counted_once,
    identify_events,
    identify_rows,
    set_columns,
)
from eventsift.pipeline.options import listed, thread_count
from eventsift.pipeline.preparing import describes_entities
from eventsift.progress import say, steps
from eventsift.tables import LABEL, TIME, Sides, Source

if TYPE_CHECKING:
    from eventsift.pipeline.model import Model

_PIECE_CELLS = 150_000_000  # Rows times features that are held at once.


@dataclass(frozen=True, eq=False)
class Batch:
    engine: Engine
    rows: pl.DataFrame  # Typed. Any labels in it are for measuring: the engine never has them.
    keys: pl.DataFrame  # As the user typed them.
    width: int  # The number of features.

    def each(self, compute: Callable[[Frame], pl.DataFrame]) -> pl.DataFrame:
        """Compute on pieces of whole groups, and give the results in the order of the input."""
        pieces = list(self._pieces())
        if len(pieces) == 1:
            own = self.engine.rows
            # Features of a frame on itself take a shorter way.
            same = (
                own.timed and len(own) == self.rows.height and own.table[ROW].equals(self.rows[ROW])
            )
            return compute(own if same and self.engine.memory else Frame(self.rows.drop(LABEL)))
        parts = [compute(Frame(self.rows.drop(LABEL)[rows])) for rows in steps(pieces, "Scoring")]
        return pl.concat(parts)[np.argsort(np.concatenate(pieces))]

    def _pieces(self) -> Iterator[np.ndarray]:
        count = self.rows.height * self.width // _PIECE_CELLS + 1
        piece = self.rows[UNIT].to_numpy() % np.uint64(count)
        return (np.flatnonzero(piece == number) for number in range(count))


def prepare(
    model: Model,
    rows: Source | None,
    *,
    history: Source | None = None,
    events: Source | None = None,
    join: object = (),
    threads: int | None = None,
    labelled: bool = False,
) -> Batch:
    """Without `rows`, the batch is everything in the history and the log that has no label."""
    layout = model.layout
    updates = listed(join)
    sides = model.sides.refreshed(layout, updates) if updates else model.sides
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
    added = [] if history is None else _read_history(model, history, sides)
    log = None if events is None else identify_events(layout, layout.read_events(events, sides))
    if rows is None:
        typed = _unlabelled(model, model.state.history.plus(added, log), sides)
        keys = typed.select(typed[key] for key in layout.keys)
    else:
        typed, keys = layout.read_rows(rows, sides, labelled=labelled)
        warn_if_unfamiliar(typed, model.usual)
        typed = identify_rows(layout, typed)
        if layout.rows_time:
            blind = typed.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
            added.append(counted_once(layout, blind))
    engine = _engine(model, typed, added, log, sides)
    if not layout.rows_time:
        held = find_sorted(model.held_rows, typed[ROW].to_numpy()) >= 0
        typed = typed.with_columns(pl.Series(HELD, held))
    width = len(model.ensemble.recipe.inputs.nodes)
    return Batch(replace(engine, threads=thread_count(threads)), typed, keys, width)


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


def _unlabelled(model: Model, history: History, sides: Sides) -> pl.DataFrame:
    layout, rows = model.layout, history.rows
    unknown = rows[LABEL].is_null()
    if model.options["positives_only"]:
        unknown |= rows[LABEL] == 0
    if layout.group:  # A candidate is scored among its rivals.
        unknown = rows[UNIT].is_in(rows[UNIT].filter(unknown).implode())
    found = rows.filter(unknown)
    if describes_entities(layout):
        found = pl.concat([found, history.strangers(layout, sides)])
    if not found.height:
        raise InputError(
            "Everything that the model holds has a label. Name a file of rows to score."
        )
    return found


def _engine(
    model: Model,
    asked: pl.DataFrame,
    added: list[pl.DataFrame],
    log: pl.DataFrame | None,
    sides: Sides,
) -> Engine:
    """Resume the saved state if all that is new comes after it. Otherwise replay the history."""
    state, layout = model.state, model.layout
    sets = model.sets if sides is model.sides else set_columns(layout, sides)
    if not added and log is None and sides is model.sides:
        return model.engine
    new = [asked, *added, *([] if log is None or not layout.events_time else [log])]
    resumes = state.clock is not None and all((table[TIME] > state.clock).all() for table in new)
    if not resumes:
        return model.engine_over(state.history.plus(added, log), sets)
    # A log without a time is read whole, so the memory holds nothing of it.
    whole_log = layout.events_entity and not layout.events_time
    blank = History(state.blank.rows, state.history.events if whole_log else state.blank.events)
    engine = replace(model.engine_over(blank.plus(added, log), sets), memory=state.memory)
    return replace(engine, events=model.engine.events) if whole_log and log is None else engine
