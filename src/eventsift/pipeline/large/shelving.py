"""Types tables that are too large to hold, a slice at a time, and leaves them on disk in pieces."""

import shutil
from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_column
from eventsift.featurize.staged import on_disk
from eventsift.featurize.staged.dealing import bucket_of, compact
from eventsift.featurize.staged.shelf import Shelf
from eventsift.pipeline.history import History, distinct, event_digests, named_in, units_of
from eventsift.pipeline.options import FitOptions, thread_count
from eventsift.pipeline.preparing import Tables, describes_entities
from eventsift.tables import LABEL, RawTable
from eventsift.tables.learning import check_one_label

_PIECE_COLUMNS = 16  # A wider table has fewer rows in a piece.
_DISK_BYTES = 16  # Per cell, at least: in the pieces, and as a digest while it is counted.
_IDS = "ids"
Draw = Callable[[str, pl.DataFrame], pl.DataFrame]


class Shelved:
    """The typed tables of one fit, until the search has said what to keep of them."""

    def __init__(self, thin: Tables, sizes: dict[str, int], options: FitOptions) -> None:
        self.thin, self.threads = thin, thread_count(options.threads)
        self.positives_only = options.positives_only
        self.scratch = on_disk.ScratchFolder()
        self.folder = self.scratch.path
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

    def add(self, name: str, raw: RawTable, draw: Draw) -> pl.DataFrame:
        """Shelve a table, and return what `draw` takes of it."""
        sides = self.thin.sides.unchecked()
        layout = sides.layout

        def shelve(job: tuple[int, RawTable]) -> tuple[pl.DataFrame, np.ndarray]:
            turn, part = job
            if name == "events":
                table = layout.read_events(part, sides)
            else:
                table = layout.read_rows(part, sides, labelled=name == "rows")[0]
            self._deal(name, turn, table)
            if name == "events" and self.positives_only and describes_entities(layout):
                ids = named_in(layout, table).alias(_IDS)
                places = bucket_of(digest_column(ids), self.count)
                self.shelves[_IDS].deal(turn, ids.to_frame(), places)
            labels = table[LABEL] if name == "rows" else pl.Series([], dtype=pl.Float32)
            labels = labels.fill_null(0) if self.positives_only else labels.drop_nulls()
            return compact(draw(name, table)), np.bincount(labels.to_numpy() > 0, minlength=2)

        jobs = enumerate(raw.slices(self.piece_rows))
        done = on_disk.side_by_side(shelve, jobs, self.threads, "Reading")
        self.classes += sum(classes for _, classes in done)
        for piece in self.shelves[_IDS].places:
            self.named[piece] = distinct(ids[_IDS] for ids in self.shelves[_IDS].take(piece))
            self.classes[0] += len(self.named[piece])
        return pl.concat([drawn for drawn, _ in done], rechunk=True)

    def _deal(self, name: str, turn: int, table: pl.DataFrame) -> None:
        layout = self.thin.layout
        digests = event_digests(layout, table) if name == "events" else units_of(layout, table)
        self.shelves[name].deal(turn, table, bucket_of(digests, self.count))

    def leave_out(self, columns: Collection[str]) -> None:
        """Without them, a row may be known by another digest, and so lie in another piece."""
        self.thin = self.thin.without(columns)

        def move(name: str, old: Shelf, piece: int) -> None:
            self._deal(name, piece, self._taken(old, name, piece))

        for name in self.thin.parts():
            old, self.shelves[name] = self.shelves[name], self._shelf()
            on_disk.side_by_side(partial(move, name, old), old.places, self.threads, "Reading")

    def _taken(self, shelf: Shelf, name: str, piece: int) -> pl.DataFrame:
        blank = self.thin.parts()[name].clear()
        parts = (pl.DataFrame([rows[name] for name in blank.columns]) for rows in shelf.take(piece))
        return pl.concat([blank, *parts], rechunk=True)

    def history(self, piece: int) -> History:
        """One piece of it, which leaves the shelves."""
        parts = {name: self._taken(self.shelves[name], name, piece) for name in self.thin.parts()}
        check_one_label(self.thin.layout, parts["rows"])
        named = self.named.pop(piece, distinct([]))
        return self.thin.holding(parts).history(self.positives_only, named)
