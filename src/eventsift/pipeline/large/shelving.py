"""Types tables that are too large to hold, a slice at a time, and leaves them on disk in pieces."""

import shutil
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_column
from eventsift.featurize.engine.frames import ROW
from eventsift.featurize.staged import on_disk
from eventsift.featurize.staged.dealing import bucket_of, compact
from eventsift.featurize.staged.shelf import Shelf
from eventsift.pipeline.history import History, distinct, identify_events, named_in, units_of
from eventsift.pipeline.preparing import Tables, describes_entities
from eventsift.tables import LABEL, Layout, RawTable
from eventsift.tables.learning import check_one_label

_PIECE_COLUMNS = 16  # A wider table has fewer rows in a piece.
_DISK_BYTES = 16  # Per cell, at least: in the pieces, and as a digest while it is counted.
_IDS = "ids"


class Shelved:
    """The typed tables of one fit, until the search has said what to keep of them."""

    def __init__(self, thin: Tables, sizes: dict[str, int], threads: int) -> None:
        self.thin, self.threads = thin, threads
        self.scratch = on_disk.scratch_folder()
        self.folder = Path(self.scratch.name)
        width = max(table.width for table in thin.parts().values())
        self.piece_rows = on_disk.PIECE_ROWS * _PIECE_COLUMNS // max(width, _PIECE_COLUMNS)
        longest = max(sizes["rows"] + sizes.get("test", 0), sizes.get("events", 0))
        self.count = longest // self.piece_rows + 1
        self.shelves = {name: self._shelf() for name in (*sizes, _IDS)}
        self.classes = np.zeros(2, np.int64)  # About how many negatives and positives there are.
        self.named: dict[int, pl.Series] = {}  # With only positives: each piece's entities.
        self._check_disk(sum(sizes[name] * t.width for name, t in thin.parts().items()))

    def _shelf(self) -> Shelf:
        return Shelf(self.folder, compressed=True)

    def _check_disk(self, cells: int) -> None:
        needed, free = cells * _DISK_BYTES, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"These tables need at least {needed / 2**30:.1f} GiB of working files, and "
                f"{self.folder.parent} has {free / 2**30:.1f}. Point TMPDIR at a larger disk."
            )

    def add(
        self,
        name: str,
        raw: RawTable,
        draw: Callable[[str, pl.DataFrame], pl.DataFrame],
        *,
        positives_only: bool,
    ) -> pl.DataFrame:
        """Shelve a table, and return what `draw` takes of it."""
        layout, sides = self.thin.layout, self.thin.sides.unchecked()

        def shelve(job: tuple[int, RawTable]) -> tuple[pl.DataFrame, np.ndarray]:
            turn, part = job
            if name != "events":
                rows = sides.layout.read_rows(part, sides, labelled=name == "rows")[0]
                self._deal(self.shelves[name], layout, turn, rows)
                labels = rows[LABEL].fill_null(0) if positives_only else rows[LABEL].drop_nulls()
                counted = labels.to_numpy() > 0 if name == "rows" else np.empty(0, bool)
                return compact(draw(name, rows)), np.bincount(counted, minlength=2)
            events = sides.layout.read_events(part, sides)
            known = identify_events(layout, events)
            self.shelves[name].deal(turn, known, bucket_of(known[ROW].to_numpy(), self.count))
            if positives_only and describes_entities(layout):
                ids = named_in(layout, events).alias(_IDS)
                places = bucket_of(digest_column(ids), self.count)
                self.shelves[_IDS].deal(turn, ids.to_frame(), places)
            return compact(draw(name, events)), np.zeros(2, np.int64)

        jobs = enumerate(raw.slices(self.piece_rows))
        drawn, classes = zip(
            *on_disk.side_by_side(shelve, jobs, self.threads, "Reading"), strict=True
        )
        self.classes += sum(classes)
        for piece in self.shelves[_IDS].places:
            self.named[piece] = distinct(ids[_IDS] for ids in self.shelves[_IDS].take(piece))
            self.classes[0] += len(self.named[piece])
        return pl.concat(drawn, rechunk=True)

    def _deal(self, shelf: Shelf, layout: Layout, turn: int, rows: pl.DataFrame) -> None:
        shelf.deal(turn, rows, bucket_of(units_of(layout, rows), self.count))

    def leave_out(self, columns: Collection[str]) -> None:
        """Without them, a row may be known by another digest, and so lie in another piece."""
        self.thin = self.thin.without(columns)

        def move(name: str, old: Shelf, piece: int) -> None:
            rows = self._taken(old, name, piece)
            self._deal(self.shelves[name], self.thin.layout, piece, rows)

        for name in self.shelves.keys() & {"rows", "test"}:
            old, self.shelves[name] = self.shelves[name], self._shelf()
            on_disk.side_by_side(partial(move, name, old), old.places, self.threads, "Reading")

    def _taken(self, shelf: Shelf, name: str, piece: int) -> pl.DataFrame:
        blank = self.thin.parts()[name].clear()
        parts = (pl.DataFrame([rows[name] for name in blank.columns]) for rows in shelf.take(piece))
        return pl.concat([blank, *parts], rechunk=True)

    def history(self, piece: int, positives_only: bool) -> History:
        """One piece of it, which leaves the shelves."""
        layout, sides = self.thin.layout, self.thin.sides
        rows, test = (
            self._taken(self.shelves[name], name, piece) if name in self.shelves else None
            for name in ("rows", "test")
        )
        assert rows is not None
        check_one_label(layout, rows)
        named = self.named.pop(piece, distinct([]))
        rows = Tables(layout, sides, rows, None, test).history(positives_only, named).rows
        if self.thin.events is None:
            return History(rows)
        blank = identify_events(layout, self.thin.events.clear())
        events = pl.concat([blank, *self.shelves["events"].take(piece)], rechunk=True)
        if layout.event_id:  # Copies of an event may have come in different slices.
            events = identify_events(layout, events)
        return History(rows, events)
