"""Builds a partitioned history. Whatever might count twice meets in one partition.

Rows are placed by their unit and events by their digest. Each partition is then merged by the
functions that merge a history in memory.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import digest_column, find_sorted
from eventsift.featurize.engine.frames import HELD, ROW, UNIT
from eventsift.featurize.shape import ASKED
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.narrowing import digested
from eventsift.featurize.staged.partitioning import bucket_of, split_by
from eventsift.pipeline.history import (
    History,
    Logs,
    as_history,
    counted_once,
    distinct,
    identify_events,
    identify_rows,
    log_only_entities,
    named_in,
    units_of,
    without_labels,
)
from eventsift.pipeline.large.backend import (
    Backend,
    Block,
    Input,
    Partitions,
    Received,
    Shared,
    concatenated,
)
from eventsift.pipeline.large.execution import Context, PartitionedTables
from eventsift.pipeline.pieces import file_of
from eventsift.pipeline.preparing import Tables, describes_entities
from eventsift.pipeline.state import Outside
from eventsift.selection.audit.findings import Audit
from eventsift.tables import (
    ROWS,
    WEIGHT,
    Layout,
    RawTable,
    Sides,
    Source,
    check_one_label,
    title_of,
)

# The rows and the logs arrive from a fit's files, and ASKED from the file to score. Beside them:
ADDED = "@added"  # Rows that join the history, from --test or --history.
ENTITIES = "@entities"  # The entities that the logs name.
STORED = "stored "  # Before the name of a table, as the model holds it.
ORIGIN = "@origin"  # An asked row's partition in the input, and in the low half its place there.
TYPED = "@typed "  # Before the name of a key column that is kept as the user typed it.
_TITLES = {ASKED: title_of(ROWS), ADDED: "the added rows"}


def open_tables(
    backend: Backend, sources: dict[str, Source | None], encoding: str, label: str | None = None
) -> dict[str, Input]:
    return {
        name: backend.open(source, _TITLES.get(name) or title_of(name), encoding, label)
        for name, source in sources.items()
        if source is not None
    }


def read_typed(sides: Sides, table: str, raw: RawTable, *, labelled: bool = False) -> pl.DataFrame:
    """Some rows of one of the tables that arrive."""
    layout = sides.layout
    if table in layout.logs:
        return identify_events(layout, table, layout.read_events(table, raw, sides))
    rows, keys = layout.read_rows(raw, sides, labelled=labelled or table == ROWS)
    return rows.hstack([key.alias(TYPED + key.name) for key in keys if table == ASKED])


def typed_keys(asked: pl.DataFrame) -> pl.DataFrame:
    keys = (column for column in asked if column.name.startswith(TYPED))
    return pl.DataFrame([column.alias(column.name.removeprefix(TYPED)) for column in keys])


def place(
    layout: Layout, count: int, partition: int, received: Received, *, with_entities: bool
) -> Iterator[Block]:
    """Send typed rows and events to their partitions of the history."""
    for name, table in concatenated(received).items():
        if name == ASKED:
            table = _with_origins(table, partition)
        if (log := name.removeprefix(STORED)) in layout.logs:
            digests = table[ROW].to_numpy()
        else:
            digests = table[UNIT].to_numpy() if UNIT in table else units_of(layout, table)
        for home, rows in split_by(table, bucket_of(digests, count)):
            yield home, name, rows
        if log in layout.entity_logs and with_entities and describes_entities(layout):
            ids = named_in(layout, {log: table}).alias(ENTITIES)
            for home, rows in split_by(ids.to_frame(), bucket_of(digest_column(ids), count)):
                yield home, ENTITIES, rows


def _with_origins(asked: pl.DataFrame, partition: int) -> pl.DataFrame:
    return asked.with_columns(pl.Series(ORIGIN, (partition << 32) + np.arange(asked.height)))


@dataclass(frozen=True, eq=False)
class Merger:
    context: Shared[Context]
    nodes: list[Node]  # All that will be computed.
    shown: Collection[str] = ()  # Columns of the rows whose texts are needed after the features.
    positives_only: bool = False
    fitting: bool = False
    audit: Audit = field(default_factory=Audit)
    from_files: bool = True  # Whether the rows of the fit are read anew, or come from the model.
    outside: Outside | None = None
    unlabelled: bool = False  # Ask about everything that has no label.
    stores: Collection[str] = ()  # The tables that the model will hold, with their texts.
    folder: Path | None = None  # Where tasks write those. Without it, they come as STORED blocks.

    @property
    def sides(self) -> Sides:
        sides = self.context.value.sides
        assert sides
        return sides

    @property
    def layout(self) -> Layout:
        return self.sides.layout

    @property
    def needs_entities(self) -> bool:
        return self.unlabelled or (self.positives_only and self.from_files)

    def typed(self, table: str, raw: RawTable, *, labelled: bool = False) -> pl.DataFrame:
        rows = read_typed(self.sides, table, raw, labelled=labelled)
        return self.slim_events(table, rows) if table in self.layout.logs else rows

    def slim_events(self, name: str, events: pl.DataFrame) -> pl.DataFrame:
        """Only what features read, and what the model will hold. A log may be very wide."""
        log, blank = self.layout.logs[name], self.context.value.shape.blanks[name]
        events = pl.DataFrame([c for c in events if c.name in blank or c.name == log.id])
        if name in self.stores:
            return events
        entities = (log.key, log.counterpart) if self.needs_entities else ()
        return digested(events, self.nodes, spared=[*filter(None, (log.id, *entities))])

    def placed(self, partitions: Partitions, count: int) -> Partitions:
        return partitions.map(partial(self._place, count))

    def _place(self, count: int, partition: int, received: Received) -> Iterator[Block]:
        return place(self.layout, count, partition, received, with_entities=self.needs_entities)

    def merged(self, backend: Backend, placed: Partitions, count: int) -> PartitionedTables:
        partitions = placed.shuffle(count).map(self._merge).cache()
        return PartitionedTables(backend, partitions, self.context)

    def _merge(self, partition: int, received: Received) -> Iterator[Block]:
        found, layout = concatenated(received), self.layout
        named = distinct([found.pop(ENTITIES)[ENTITIES]] if ENTITIES in found else [])
        rows = self._fitted_rows(found, named)
        added = (
            [counted_once(layout, identify_rows(layout, found[ADDED]))] if ADDED in found else []
        )
        asked = self._identified(found[ASKED], rows) if ASKED in found else None
        added += [] if asked is None else as_history(layout, asked)
        history = History(rows, self._held_events(found)).plus(added, self._new_events(found))
        if self.unlabelled:
            asked = _with_origins(self._without_labels(history.rows, named), partition)

        if asked is not None:
            passing = [name for name in asked.columns if name.startswith((TYPED, ORIGIN))]
            wanted = {*rows.columns, *passing, *self.shown, WEIGHT}
            asked = pl.DataFrame([column for column in asked if column.name in wanted])
            yield partition, ASKED, digested(asked, self.nodes, spared=[*passing, *self.shown])
        for name, table in history.tables().items():
            if name in self.stores:
                yield from self._store(partition, name, table.drop(WEIGHT, strict=False))
            if name == ROWS or name in self.stores:
                # A fit draws its training rows from these, so they keep what it will show.
                table = digested(table, self.nodes, spared=self.shown if self.fitting else ())
            yield partition, name, table

    def _fitted_rows(self, found: dict[str, pl.DataFrame], named: pl.Series) -> pl.DataFrame:
        blank = self.context.value.shape.blanks[ROWS]
        if not self.from_files:
            return found.get(STORED + ROWS, blank)
        tables = Tables(self.layout, self.sides, found.get(ROWS, blank), {}, None, self.audit)
        if ROWS in found and self.fitting:
            check_one_label(self.layout, tables.rows)
        rows = tables.history(self.positives_only, named).rows
        rows = pl.DataFrame([rows[name] for name in blank.columns])
        return self.outside.as_fitted(rows) if self.outside else rows

    def _identified(self, asked: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
        """Without a time, a row that was counted at fit must not count itself."""
        asked = identify_rows(self.layout, asked)
        if self.layout.rows_time:
            return asked
        places = find_sorted(np.sort(held[ROW].to_numpy()), asked[ROW].to_numpy())
        return asked.with_columns(pl.Series(HELD, places >= 0))

    def _held_events(self, found: dict[str, pl.DataFrame]) -> Logs:
        blanks = self.context.value.shape.blanks
        return {
            name: found.get(STORED + name, self.slim_events(name, blanks[name]))
            for name in self.layout.logs
        }

    def _new_events(self, found: dict[str, pl.DataFrame]) -> Logs:
        """Copies of an event with an id may have come from several parts of the input."""

        def once(events: pl.DataFrame, id: str | None) -> pl.DataFrame:
            if id is None:
                return events
            return events.filter(events[id].is_null() | events[ROW].is_first_distinct())

        logs = self.layout.logs.items()
        return {name: once(found[name], log.id) for name, log in logs if name in found}

    def _without_labels(self, rows: pl.DataFrame, named: pl.Series) -> pl.DataFrame:
        layout = self.layout
        asked = without_labels(layout, rows, positives_only=self.positives_only)
        if len(named):
            unseen = log_only_entities(layout, self.sides, rows, named)
            asked = pl.concat([asked, unseen.with_columns(pl.lit(False).alias(HELD))])
        return asked.with_columns(asked[key].alias(TYPED + key) for key in layout.keys)

    def _store(self, partition: int, name: str, table: pl.DataFrame) -> Iterator[Block]:
        if self.folder is None:
            yield partition, STORED + name, table
        else:
            table.write_parquet(file_of(self.folder, name, partition), compression="lz4")


def in_input_order(results: Partitions, count: int) -> Partitions:
    """Results that carry their row's origin, put back as the rows came."""

    def back(_: int, received: Received) -> Iterator[Block]:
        for name, table in received:
            for origin, rows in split_by(table, table[ORIGIN].to_numpy() >> 32):
                yield origin, name, rows

    def ordered(partition: int, received: Received) -> Iterator[Block]:
        for name, table in concatenated(received).items():
            yield partition, name, table.sort(ORIGIN).drop(ORIGIN)

    return results.map(back).shuffle(count).map(ordered)
