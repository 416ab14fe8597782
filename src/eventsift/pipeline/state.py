"""What a model remembers of its data: the history, and what was computed from it."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.evaluator import Table
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.engine.sweep import Memory
from eventsift.featurize.specs import Node
from eventsift.pipeline.history import History, read_logs
from eventsift.pipeline.pieces import Pieces
from eventsift.pipeline.preparing import Tables
from eventsift.progress import say, warn
from eventsift.selection.study import Study
from eventsift.tables import (
    LABEL,
    LOG,
    ROWS,
    TIME,
    Layout,
    Sides,
    Source,
    option_for,
)

NOTHING_UNLABELLED = "Everything that the model holds has a label. Name a file of rows to score."


def contents_of(table: str) -> str:
    return {ROWS: "rows", LOG: "events"}.get(table, f"events of {table}")


@dataclass(frozen=True)
class Outside:
    """History that was too large for the model's folder, and that the user names when scoring."""

    sizes: dict[str, int]  # Of those tables, at fit.
    read: tuple[str, ...]  # Those that a feature reads.
    labels_until: int | None = None  # Later labels were not fitted on, and wait for the next fit.

    def require(self, named: Collection[str], *, everything: bool = False) -> None:
        if missing := [t for t in (self.sizes if everything else self.read) if t not in named]:
            what = " and ".join(f"{self.sizes[table]:,} {contents_of(table)}" for table in missing)
            how = " and ".join(map(option_for, missing))
            raise InputError(
                f"The {what} that this model was fitted on were too many for its folder, and it "
                f"cannot score without them. Name them, with any that came since, with {how}."
            )

    def check_size(self, table: str, size: int) -> None:
        if table in self.read and size < self.sizes[table]:
            warn(
                f"{option_for(table)} holds {size:,} {contents_of(table)}, and the model was "
                f"fitted on {self.sizes[table]:,}. Counts and rates will miss the rest."
            )

    def renamed(self, rename: Callable[[str], str]) -> Self:
        sizes = {rename(table): size for table, size in self.sizes.items()}
        return replace(self, sizes=sizes, read=tuple(map(rename, self.read)))

    def as_fitted(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.labels_until is None:
            return rows
        return rows.with_columns(pl.when(pl.col(TIME) <= self.labels_until).then(LABEL))


@dataclass(frozen=True, eq=False)
class State:
    read_history: Callable[[], History]  # Not called to score rows that come after it.
    blank: History  # Its columns, without rows.
    release: LabelAvailability
    tables: dict[str, Table]  # Learned at fit, and frozen.
    memory: dict[str, Memory]  # The sweeps' state at `clock`.
    clock: int | None  # The history's last moment; None if the sweeps cannot be resumed.
    last_due: int | None  # With a label delay, younger rows were not trained on.
    outside: Outside | None = None  # `read_history` then gives those tables without rows.
    pieces: Pieces | None = None  # A history too large to hold, which scoring reads in turn.

    @classmethod
    def of(cls, study: Study, history: History, nodes: list[Node], last_due: int | None) -> State:
        engine = study.engine
        clock = None if study.context.hindsight else history.latest()
        memory = {} if clock is None else engine.remember(nodes, clock + 1)
        tables = engine.freeze(nodes)
        return cls(
            lambda: history, history.blank(), engine.release, tables, memory, clock, last_due
        )

    @classmethod
    def in_pieces(
        cls,
        pieces: Pieces,
        release: LabelAvailability,
        tables: dict[str, Table],
        last_due: int | None,
    ) -> State:
        return cls(
            pieces.history, pieces.blank(), release, tables, {}, None, last_due, None, pieces
        )

    def __getstate__(self) -> dict[str, Any]:
        """For pickle. It takes the history itself along, since the files may not outlive it."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return parts | {"read_history": partial(copy, self.read_history()), "pieces": None}

    def held_rows(self, columns: Collection[str] | None = None) -> pl.DataFrame:
        """The history's rows, with at least those of these columns that they have."""
        return self.pieces.whole(ROWS, columns) if self.pieces else self.history.rows

    def events(self, *logs: str) -> Iterator[tuple[str, pl.DataFrame]]:
        """The events of these logs, a part at a time, each with its log's name."""
        return ((name, read()) for name in logs for read in self.parts(name, sys.maxsize))

    def parts(self, table: str, rows: int) -> list[Callable[[], pl.DataFrame]]:
        """What reads each stored piece of a table, or else each slice of at most `rows` rows."""
        if self.pieces:
            return [partial(self.pieces.piece, table, n) for n in range(self.pieces.count)]
        whole = self.stored.tables()[table]
        return [partial(whole.slice, first, rows) for first in range(0, whole.height or 1, rows)]

    def size(self, table: str) -> int:
        return self.pieces.size(table) if self.pieces else self.stored.tables()[table].height

    def takes_history(self) -> bool:
        """Whether rows from --history count. If not, the user is told."""
        if TIME not in self.blank.rows:
            say("Without a time, counts over rows are frozen, so --history waits for the next fit.")
        return TIME in self.blank.rows

    @cached_property
    def recalled(self) -> dict[str, Cache]:
        """What scoring works out from `memory`, kept for the next batch."""
        return {}

    @cached_property
    def stored(self) -> History:
        """The history, with no rows in the tables that are kept outside."""
        return self.read_history()

    @property
    def history(self) -> History:
        if self.outside:
            self.outside.require(())
        return self.stored

    def restored(
        self,
        layout: Layout,
        sides: Sides,
        given: Mapping[str, Source],
        *,
        positives_only: bool,
        everything: bool,
    ) -> tuple[State, dict[str, Source]]:
        """The state with its outside tables read in, and those of `given` that are still to add."""
        outside = self.outside
        assert outside
        outside.require(given, everything=everything)
        named = {name: source for name, source in given.items() if name in outside.sizes}
        rows, logs = self.stored.rows, dict(self.stored.logs)
        for name, events in read_logs(layout, sides, named).items():
            logs[name] = events.select(logs[name].columns)
            outside.check_size(name, events.height)
        if ROWS in named:
            typed = layout.read_rows(named[ROWS], sides, labelled=True)[0]
            whole = Tables(layout, sides, typed, logs, None).history(positives_only).rows
            rows = outside.as_fitted(whole).select(rows.columns)
            outside.check_size(ROWS, typed.height)
        state = replace(self, read_history=lambda: History(rows, logs), outside=None)
        return state, {name: source for name, source in given.items() if name not in named}
