"""Rows to score against a history that is never in memory whole. They wait on disk too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.specs import Node
from eventsift.featurize.staged import on_disk
from eventsift.featurize.staged.dealing import bucket_of, compact
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS
from eventsift.featurize.staged.shelf import Shelf
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.batch import Batch, in_input_order
from eventsift.pipeline.history import History, as_history, at_group_time
from eventsift.pipeline.large.staging import shape_of
from eventsift.pipeline.state import State
from eventsift.progress import steps
from eventsift.tables import LABEL, TIME, WEIGHT, Layout

# Gives some of the rows to score, typed and identified, and their keys.
type Slice = Callable[[], tuple[pl.DataFrame, pl.DataFrame]]
_PLACE = "@place"  # In the input: the slice, and in the low half the row there.


@dataclass(frozen=True, eq=False)
class Past:
    """A model's history and what joins it, a piece at a time."""

    state: State
    added: list[pl.DataFrame]
    log: pl.DataFrame | None
    asked: int  # How many rows are to be scored.

    @cached_property
    def count(self) -> int:
        """A multiple of the number of stored pieces, so that each piece lies in one of those."""
        pieces = self.state.pieces
        stored, held = (pieces.count, 0) if pieces else (1, self.state.history.size)
        new = [self.asked, *map(len, self.added), 0 if self.log is None else len(self.log)]
        return stored * ((held + max(new)) // (stored * on_disk.PIECE_ROWS) + 1)

    def piece(self, number: int, tables: set[str]) -> History:
        """Tables that are not named may be incomplete."""

        def own(table: pl.DataFrame, by: str) -> pl.DataFrame:
            mine = bucket_of(table[by].to_numpy(), self.count) == number
            return table if mine.all() else table.filter(mine)

        pieces = self.state.pieces
        held = pieces.piece(number % pieces.count, tables) if pieces else self.state.history
        events = None if held.events is None else own(held.events, ROW)
        return History(own(held.rows, UNIT), events).plus(
            [own(table, UNIT) for table in self.added if ROWS in tables],
            own(self.log, ROW) if self.log is not None and EVENTS in tables else None,
        )


@dataclass(frozen=True, eq=False)
class LargeBatch(Batch):
    """`rows` has only the columns that results and metrics read."""

    engine: Worker
    layout: Layout
    nodes: list[Node]
    past: Past
    shelf: Shelf
    starts: np.ndarray  # Of each slice, in the input.
    scratch: on_disk.ScratchFolder

    @classmethod
    def of(
        cls, engine: Worker, layout: Layout, nodes: list[Node], past: Past, slices: Sequence[Slice]
    ) -> Self:
        scratch, count = on_disk.ScratchFolder(), past.count
        shelf = Shelf(scratch.path, compressed=True)

        def shelve(turn: int) -> tuple[pl.DataFrame, pl.DataFrame]:
            rows, keys = slices[turn]()
            places = pl.Series(_PLACE, (turn << 32) + np.arange(rows.height))
            shelf.deal(turn, rows.with_columns(places), bucket_of(rows[UNIT].to_numpy(), count))
            named = {layout.entity, layout.group, layout.item}.difference(keys.columns)
            read = (c for c in rows if c.name in {ROW, UNIT, TIME, LABEL, WEIGHT, *named})
            return compact(pl.DataFrame(list(read))), keys

        parts = on_disk.side_by_side(shelve, range(len(slices)), engine.threads, "Reading")
        rows, keys = (pl.concat(tables) for tables in zip(*parts, strict=True))
        starts = np.cumsum([0, *(part.height for part, _ in parts)])
        return cls(engine, rows, keys, len(nodes), layout, nodes, past, shelf, starts, scratch)

    def each(self, compute: Callable[[Frame], pl.DataFrame]) -> pl.DataFrame:
        counted, parts, places = self._counted, [], []
        for piece in steps(self.shelf.places, "Scoring"):
            rows = self._asked(piece)
            slices, within = np.divmod(rows[_PLACE].to_numpy(), 1 << 32)
            places.append(self.starts[slices] + within)
            parts.append(compute(Frame(rows.drop(LABEL, _PLACE).hstack(counted.answers(piece)))))
        return in_input_order(parts, places)

    def _asked(self, piece: int) -> pl.DataFrame:
        return at_group_time(self.layout, pl.concat(self.shelf.read(piece), rechunk=True))

    @cached_property
    def _counted(self) -> on_disk.OnDisk:
        shape = shape_of(self.layout, self.past.state.blank)
        disk, filled = on_disk.OnDisk(self.engine, shape, self.nodes), set(self.shelf.places)

        def put(piece: int) -> None:
            history = self.past.piece(piece, disk.tables)
            if piece in filled:
                asked = self._asked(piece).drop(_PLACE)
                history = history.plus(as_history(self.layout, asked), None)
                disk.put(ASKED, piece, asked.drop(LABEL))
            disk.put(ROWS, piece, history.rows)
            disk.put(EVENTS, piece, history.events)

        on_disk.side_by_side(put, range(self.past.count), self.engine.threads, "Reading history")
        disk.run()
        return disk
