"""Notices when a gap in the history has emptied the windows that a model leans on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.specs import KINDS, Node
from eventsift.featurize.wording import describer_for
from eventsift.pipeline.model_parts import ModelParts
from eventsift.pipeline.state import State
from eventsift.progress import warn
from eventsift.tables import LABEL, LONGEST, ROWS, TIME, option_for

# Shares of the variance of the scores, by which the empty windows move them.
_SHIFT_TO_WARN, _SHIFT_TO_REFUSE = 0.05, 0.15
_MIN_GAIN = 0.05  # With less of the trees' gain in empty windows, the shift is not measured.
_MEASURED_ROWS = 2000


@dataclass(frozen=True)
class Window:
    table: str
    length: int
    delay: int  # A window of labels ends this long before the row.


@dataclass(frozen=True)
class Activity:
    """When a table of the history ends, and how long it has been silent at most."""

    end: int
    longest_pause: int = 0


def check_gap(model: ModelParts, times: np.ndarray, added: dict[str, list[pl.DataFrame]]) -> None:
    """`times` are those of the rows to score. `added` holds what joins each table."""
    features = model.ensemble.recipe.inputs.features
    windows, gains = [set(_windows(model, node)) for node in features], model.gains(features)
    if not len(times) or gains @ np.array([bool(own) for own in windows]) < _MIN_GAIN:
        return
    asked = np.sort(times)
    # Each log should reach the last row.
    new = {ROWS: [asked]} | {name: [asked[-1:]] for name in model.layout.logs}
    for table, frames in added.items():
        new[table] += [part[TIME].to_numpy() for part in frames if TIME in part.columns]
    timelines = {table: np.sort(np.concatenate(parts)) for table, parts in new.items()}
    asked = asked[:: len(asked) // _MEASURED_ROWS + 1]

    def emptied(activity: dict[str, Activity]) -> tuple[np.ndarray, list[str]]:
        """How far each feature is emptied, from 0 to 1, and the tables that have the gaps."""
        end = max(one.end for one in activity.values())
        gaps = {table: _gaps(timelines[table], asked, end, one) for table, one in activity.items()}
        lost = {w: _emptied(gaps[w.table], asked - end, w) for w in set().union(*windows)}
        # The model has learned from a window that was already empty when its history ended.
        lost = {w: part * (end - activity[w.table].end < w.length) for w, part in lost.items()}
        parts = [max((lost[window] for window in own), default=0) for own in windows]
        return np.array(parts), sorted({window.table for window in lost if lost[window]})

    # Most batches follow on from the history, which shows without reading it.
    end = model.state.clock
    if end is not None and gains @ emptied(dict.fromkeys(new, Activity(end)))[0] < _MIN_GAIN:
        return
    activity = _activity_of(model.state)
    end = max(one.end for one in activity.values())
    parts, tables = emptied(activity)
    if (shift := float(gains @ parts)) < _MIN_GAIN:
        return
    if not (model.state.pieces or model.state.outside):  # There the gain has to stand for it.
        longest = max(window.length + window.delay for window in set().union(*windows))
        shift = _score_shift(model, parts, min(end + 10 * longest, LONGEST))
    problem = _in_words(model, int(asked[len(asked) // 2]) - end)
    way_out = f"Add what happened in between with {' and '.join(map(option_for, tables))}"
    if shift >= _SHIFT_TO_REFUSE:
        raise InputError(f"{problem}. {way_out}, or give --allow-gap to score without it.")
    if shift >= _SHIFT_TO_WARN:
        warn(f"{problem}, so the scores may be a little worse than forecast. {way_out}.")


def _score_shift(model: ModelParts, emptied: np.ndarray, much_later: int) -> float:
    """How far the scores of the last training rows move when their windows are emptied alike.

    The gain alone would overstate it, since trees also spend gain on noise.
    """
    labelled = model.state.history.rows.drop_nulls(LABEL)
    rows = labelled.top_k(_MEASURED_ROWS, by=[TIME, ROW]).sort(ROW).drop(LABEL)
    ensemble, moved = model.ensemble, pl.lit(much_later, pl.Int64).alias(TIME)
    full = ensemble.dataset(model.engine, Frame(rows))
    empty = ensemble.dataset(model.engine, Frame(rows.with_columns(moved)))
    affected = (np.arange(len(full))[:, None] + 0.5) / len(full) < emptied
    mixed = replace(full, numbers=np.where(affected, empty.numbers, full.numbers))
    before, after = ensemble.scores(full), ensemble.scores(mixed)
    return float(np.mean((after - before) ** 2) / (before.var() or 1))


def _activity_of(state: State) -> dict[str, Activity]:
    tables = {name: state.events(name) for name in state.blank.logs}
    tables[ROWS] = iter([(ROWS, state.held_rows([TIME]))])
    activity = {}
    for name, parts in tables.items():
        columns = [part[TIME].to_numpy() for _, part in parts if TIME in part.columns and len(part)]
        if columns:
            times = np.sort(np.concatenate(columns))
            recent = times[len(times) // 10 :]  # A stray early date is no pause.
            activity[name] = Activity(int(times[-1]), int(np.diff(recent).max(initial=0)))
    return activity


def _windows(model: ModelParts, node: Node) -> Iterator[Window]:
    """The windows that end at the row's own time. Those inside an aggregate end at its events."""
    if isinstance(node, str):
        return
    if node.expansion or KINDS[node.kind].form != "aggregate":
        for inner in [node.expansion] if node.expansion else node.inputs:
            yield from _windows(model, inner)
    elif node.over and not node.whole:
        delay = model.state.release.delay
        if node.source in model.layout.logs:
            yield Window(node.source, node.over, 0)
        elif node.source != "labels":
            yield Window(ROWS, node.over, 0)
        elif delay is not None:  # Without a delay, newer labels are never read.
            yield Window(ROWS, node.over, delay)


def _gaps(timeline: np.ndarray, asked: np.ndarray, end: int, usual: Activity) -> np.ndarray:
    """The start and end of each silence after `end` that the history has no match for."""
    times = np.append(end, timeline[timeline > end]) - end
    # The rows to score may be a sample of their period, whose pauses are longer than any real one.
    low, high = np.quantile(asked, [0.05, 0.95])
    long = np.flatnonzero(np.diff(times) > max(2 * usual.longest_pause, (high - low) / 50))
    return np.column_stack([times[long], times[long + 1]])


def _emptied(gaps: np.ndarray, times: np.ndarray, window: Window) -> float:
    """The mean square of the window's share that lies in gaps: a small share changes little."""
    if not len(gaps):
        return 0.0
    lengths = gaps[:, 1] - gaps[:, 0]
    so_far = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
    ends = times - window.delay
    inside = np.diff(np.interp([ends - window.length, ends], gaps.ravel(), so_far.ravel()), axis=0)
    return float(np.mean((inside / window.length) ** 2))


def _in_words(model: ModelParts, later: int) -> str:
    when = f"typically {describer_for(model.layout).duration(later)} " if later > 0 else ""
    return (
        f"These rows lie {when}after the end of the model's history, and the gap has emptied "
        "windows that the model leans on"
    )
