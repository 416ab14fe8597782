"""How live rows and events are known again, so that each counts once.

With a key, a row counts once. Without one, all that is sent is read as one file: equal rows all
count, except that each copy which the model already holds stands for one of them.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.frames import ROW, UNIT
from eventsift.featurize.engine.store import EventStore
from eventsift.featurize.engine.sweep import FOREVER, Timeline
from eventsift.pipeline.history import (
    History,
    combined_digests,
    content_columns,
    content_digests,
    has_key,
    unit_column,
)
from eventsift.serve.compute.streams import ROWS_BY_ID
from eventsift.serve.requests.reading import TypedColumns
from eventsift.tables import ROWS, TIME, Layout


def labels_have_keys(layout: Layout) -> bool:
    """Whether a label can name its row by the keys alone, with nothing joined."""
    return has_key(layout) and layout.inputs[ROWS].keys() >= set(layout.keys)


def _content(table: TypedColumns, names: Iterable[str]) -> np.ndarray:
    return combined_digests(table.size, map(table.digests, names))


def identify_rows(layout: Layout, rows: TypedColumns) -> None:
    """`history.identify_rows`, without the time that Polars takes to start on a few rows."""
    columns, unit = rows.columns, unit_column(layout)
    columns[ROW] = _content(rows, content_columns(layout, ROWS, columns))
    columns[UNIT] = rows.text_digests[unit] if unit else columns[ROW]
    if layout.group and layout.rows_time and np.ptp(columns[TIME]):
        groups = encode(columns[UNIT])
        earliest = np.full(len(groups), FOREVER)
        np.minimum.at(earliest, groups.rows, columns[TIME])
        columns[TIME] = earliest[groups.rows]


def identify_events(layout: Layout, log: str, events: TypedColumns) -> np.ndarray:
    """As `history.identify_events`. Returns which events have an id."""
    content = _content(events, content_columns(layout, log, events.columns))
    event_id = layout.logs[log].id
    ids = events.text_digests[event_id] if event_id else np.zeros_like(content)
    events.columns[ROW] = np.where(ids == EMPTY, content, ids)
    return ids != EMPTY


def label_ids(layout: Layout, rows: TypedColumns) -> np.ndarray:
    """What a label names its row by: the key, or else the whole row."""
    return _content(rows, layout.keys) if has_key(layout) else rows.columns[ROW]


def fill(store: EventStore, held: dict[str, int], layout: Layout, history: History) -> None:
    """`held` is each table's stream of digests."""
    for name, table in history.tables().items():
        at_once = Timeline.of(np.zeros(table.height, np.int64))
        store.fill(held[name], encode(table[ROW].to_numpy(writable=True)), at_once, [])
    rows = history.rows
    ids = rows[ROW].to_numpy(writable=True)
    if has_key(layout):
        ids = content_digests(rows, layout.keys)
    store.fill(ROWS_BY_ID, encode(ids), Timeline.of(np.arange(rows.height)), [])


def admit(store: EventStore, stream: int, digests: np.ndarray, keyed: np.ndarray) -> np.ndarray:
    """Which of these are new. They are known from now on."""
    held, copy = store.sizes(stream, digests), np.zeros(len(digests), np.int64)
    if len(digests) > 1 and len(encode(digests)) < len(digests):
        copies = pl.DataFrame({ROW: digests}).select(pl.int_range(pl.len()).over(ROW))
        copy = copies.to_series().to_numpy()
    fresh = np.where(keyed, held + copy == 0, copy >= held)
    no_time = np.zeros(len(digests), np.int64)
    for chosen, adding in ((keyed & fresh, True), (~(keyed | fresh), False)):
        enter(store, stream, digests, no_time, chosen.nonzero()[0], adding=adding)
    return fresh


def enter(
    store: EventStore,
    stream: int,
    digests: np.ndarray,
    times: np.ndarray,
    rows: np.ndarray,
    *,
    adding: bool = True,
) -> None:
    if len(rows):
        cells = np.array([digests, digests]).view(np.float64)
        store.write(np.array([[stream, 0, 1]]), cells, times, rows, adding=adding)
