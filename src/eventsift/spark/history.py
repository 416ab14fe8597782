"""Builds the history on the cluster. Whatever might count twice meets in one piece.

Rows go by their unit and events by their digest, and each piece is then merged as on one machine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from pyspark import Broadcast

from eventsift.featurize.engine.digests import digest_column, find_sorted
from eventsift.featurize.engine.frames import HELD, ROW, UNIT
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.dealing import bucket_of, dealt
from eventsift.featurize.staged.narrowing import digested
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS
from eventsift.pipeline.history import (
    History,
    counted_once,
    distinct,
    identify_events,
    identify_rows,
    named_in,
    strangers,
    without_labels,
)
from eventsift.pipeline.preparing import describes_entities
from eventsift.pipeline.state import Outside
from eventsift.spark.blocks import Arrived, Pieces, Sent, gathered
from eventsift.spark.reading import Input
from eventsift.spark.running import Context, World
from eventsift.tables import LABEL, Layout, RawTable, Sides

# What arrives: the folder's own history, the rows of the fit, and rows that join them.
STORED_ROWS, STORED_EVENTS, FITTED, ADDED = "stored rows", "stored events", "fitted", "added"
_IDS = "ids"
ORIGIN = "@origin"  # An asked row's piece in the input, and in the low half its place there.
TYPED = "@typed "  # Before the name of a key column that is kept as the user typed it.


@dataclass(frozen=True, eq=False)
class Merger:
    context: Broadcast[Context]
    positives_only: bool = False
    refits: bool = True  # Whether the rows of the fit arrive anew, or else from the folder.
    outside: Outside | None = None
    unlabelled: bool = False  # Ask about everything that has no label.
    nodes: list[Node] | None = None  # All that will be computed, unless the log must stay as it is.

    @property
    def sides(self) -> Sides:
        sides = self.context.value.sides
        assert sides
        return sides

    @property
    def layout(self) -> Layout:
        return self.sides.layout

    def rows(self, source: Input, tag: str, *, labelled: bool) -> Pieces:
        def read(raw: RawTable) -> pl.DataFrame:
            rows, keys = self.layout.read_rows(raw, self.sides, labelled=labelled)
            return rows.hstack([key.alias(TYPED + key.name) for key in keys if tag == ASKED])

        return source.pieces(tag, read)

    def events(self, source: Input) -> Pieces:
        def read(raw: RawTable) -> pl.DataFrame:
            events = identify_events(self.layout, self.layout.read_events(raw, self.sides))
            blank = self.context.value.shape.blanks[EVENTS]
            kept = (c for c in events if c.name in blank or c.name == self.layout.event_id)
            return self.lightened(pl.DataFrame(list(kept)))

        return source.pieces(EVENTS, read)

    def lightened(self, events: pl.DataFrame) -> pl.DataFrame:
        if self.nodes is None:
            return events
        ids = self.layout.entity, self.layout.counterpart, self.layout.event_id
        return digested(events, self.nodes, spared=list(filter(None, ids)))

    def world(self, inputs: list[Pieces]) -> World:
        count = inputs[0].cluster.pieces_for(sum(pieces.rows for pieces in inputs))
        filled = [pieces for pieces in inputs if pieces.rows] or inputs
        first, *rest = (pieces.map(partial(self._deal, count=count)) for pieces in filled)
        merged = first.plus(*rest).delivered(count).map(self._merge).kept()
        return World(merged, merged.sizes(), self.context)

    def _deal(self, piece: int, arrived: Arrived, count: int) -> Iterator[Sent]:
        layout = self.layout
        for tag, table in gathered(arrived).items():
            if tag == ASKED:
                table = table.with_columns(pl.Series(ORIGIN, (piece << 32) + np.arange(len(table))))
            if tag in (EVENTS, STORED_EVENTS):
                digests = table[ROW]
                yield from self._entities(table, count)
            else:
                digests = (table if tag == STORED_ROWS else identify_rows(layout, table))[UNIT]
            for home, rows in dealt(table, bucket_of(digests.to_numpy(), count)):
                yield home, tag, rows

    def _entities(self, events: pl.DataFrame, count: int) -> Iterator[Sent]:
        layout = self.layout
        if describes_entities(layout) and (
            self.unlabelled or (self.positives_only and self.refits)
        ):
            ids = named_in(layout, events).alias(_IDS)
            for home, rows in dealt(ids.to_frame(), bucket_of(digest_column(ids), count)):
                yield home, _IDS, rows

    def _merge(self, piece: int, arrived: Arrived) -> Iterator[Sent]:
        layout, blanks, found = self.layout, self.context.value.shape.blanks, gathered(arrived)
        rows = found.get(STORED_ROWS, blanks[ROWS])
        if FITTED in found:
            rows = counted_once(layout, identify_rows(layout, found[FITTED]))
            rows = rows.select(rows[name] for name in blanks[ROWS].columns)
        if self.positives_only and self.refits:
            rows = pl.concat([rows, self._strangers(found, rows)])
            rows = rows.with_columns(pl.col(LABEL).fill_null(0))
        if FITTED in found and self.outside:
            rows = self.outside.as_fitted(rows)

        asked = identify_rows(layout, found[ASKED]) if ASKED in found else None
        added = [identify_rows(layout, found[ADDED])] if ADDED in found else []
        if asked is not None and layout.rows_time:
            added.append(asked)
        elif asked is not None:
            held = find_sorted(np.sort(rows[ROW].to_numpy()), asked[ROW].to_numpy()) >= 0
            asked = asked.with_columns(pl.Series(HELD, held))
        log = found.get(EVENTS)
        if log is not None and layout.event_id:  # Copies of an event may come from several pieces.
            log = log.filter(log[layout.event_id].is_null() | log[ROW].is_first_distinct())
        blank = self.lightened(blanks[EVENTS]) if EVENTS in blanks else None
        history = History(rows, found.get(STORED_EVENTS, blank))
        history = history.plus([counted_once(layout, table) for table in added], log)

        if self.unlabelled:
            asked = self._without_labels(found, history.rows, piece)
        if asked is not None:
            kept = (c for c in asked if c.name in rows or c.name.startswith((TYPED, ORIGIN)))
            yield piece, ASKED, pl.DataFrame(list(kept))
        yield piece, ROWS, history.rows
        if history.events is not None:
            yield piece, EVENTS, history.events

    def _strangers(self, found: dict[str, pl.DataFrame], rows: pl.DataFrame) -> pl.DataFrame:
        """Entities that only the log names."""
        if _IDS not in found:
            return rows.clear()
        return strangers(self.layout, self.sides, rows, distinct([found[_IDS][_IDS]]))

    def _without_labels(
        self, found: dict[str, pl.DataFrame], rows: pl.DataFrame, piece: int
    ) -> pl.DataFrame:
        unknown = without_labels(self.layout, rows, positives_only=self.positives_only)
        asked = pl.concat([unknown, self._strangers(found, rows)])
        origins = pl.Series(ORIGIN, (piece << 32) + np.arange(asked.height))
        return asked.with_columns(origins, *(asked[k].alias(TYPED + k) for k in self.layout.keys))


def in_input_order(results: Pieces, pieces: int) -> Pieces:
    """Results that carry their row's origin, put back as the rows came."""

    def back(_: int, arrived: Arrived) -> Iterator[Sent]:
        for tag, table in arrived:
            for origin, rows in dealt(table, table[ORIGIN].to_numpy() >> 32):
                yield origin, tag, rows

    def ordered(piece: int, arrived: Arrived) -> Iterator[Sent]:
        for tag, table in gathered(arrived).items():
            yield piece, tag, table.sort(ORIGIN).drop(ORIGIN)

    return results.map(back).delivered(pieces).map(ordered)
