"""Rows to score against a history that is never in memory whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.specs import Node
from eventsift.featurize.staged import on_disk
from eventsift.featurize.staged.dealing import bucket_of
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS, Shape
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.batch import Batch, in_input_order
from eventsift.pipeline.history import History
from eventsift.pipeline.state import State
from eventsift.progress import steps
from eventsift.tables import LABEL


@dataclass(frozen=True, eq=False)
class LargeBatch(Batch):
    engine: Worker
    nodes: list[Node]
    shape: Shape
    state: State
    added: list[pl.DataFrame]  # Rows and events that join the history.
    log: pl.DataFrame | None

    def each(self, compute: Callable[[Frame], pl.DataFrame]) -> pl.DataFrame:
        places, counted, rows = self._places, self._counted, self.rows.drop(LABEL)
        filled = [piece for piece in range(self._count) if len(places[piece])] or [0]
        parts = [
            compute(Frame(rows[places[piece]].hstack(counted.answers(piece))))
            for piece in steps(filled, "Scoring")
        ]
        return in_input_order(parts, places)

    @cached_property
    def _count(self) -> int:
        """A multiple of the number of stored pieces, so that each new piece lies in one of them."""
        stored = self.state.pieces.count if self.state.pieces else 1
        held = 0 if self.state.pieces else self.state.history.size
        tables = [self.rows, *self.added, *([] if self.log is None else [self.log])]
        longest = held + max(table.height for table in tables)
        return stored * (longest // (stored * on_disk.PIECE_ROWS) + 1)

    def _places_in(self, table: pl.DataFrame, by: str) -> list[np.ndarray]:
        pieces = bucket_of(table[by].to_numpy(), self._count).astype(np.uint16)
        ends = np.cumsum(np.bincount(pieces, minlength=self._count))
        return np.split(np.argsort(pieces, kind="stable").astype(np.uint32), ends[:-1])

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return self._places_in(self.rows, UNIT)

    @cached_property
    def _counted(self) -> on_disk.OnDisk:
        disk, pieces = on_disk.OnDisk(self.engine, self.shape, self.nodes), self.state.pieces
        added = [(t, self._places_in(t, UNIT)) for t in self.added if ROWS in disk.tables]
        asked, log = self._places, self.log if EVENTS in disk.tables else None
        in_log = [] if log is None else self._places_in(log, ROW)

        def own(table: pl.DataFrame, by: str, piece: int) -> pl.DataFrame:
            if pieces and pieces.count == self._count:
                return table
            return table.filter(bucket_of(table[by].to_numpy(), self._count) == piece)

        def put(piece: int) -> None:
            held = pieces.piece(piece % pieces.count, disk.tables) if pieces else self.state.history
            events = None if held.events is None else own(held.events, ROW, piece)
            history = History(own(held.rows, UNIT, piece), events).plus(
                [table[places[piece]] for table, places in added],
                None if log is None else log[in_log[piece]],
            )
            disk.put(ROWS, piece, history.rows)
            disk.put(EVENTS, piece, history.events)
            disk.put(ASKED, piece, self.rows.drop(LABEL)[asked[piece]])

        on_disk.side_by_side(put, range(self._count), self.engine.threads, "Reading history")
        disk.run()
        return disk
