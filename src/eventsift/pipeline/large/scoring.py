"""Rows to score against a history that is never in memory whole."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Self

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.shape import ASKED
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.plan import tables_read
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.history import only_read
from eventsift.pipeline.large.backend import (
    Backend,
    Block,
    Input,
    Partitions,
    Received,
    collected,
    partition_rows,
    union,
)
from eventsift.pipeline.large.execution import (
    Context,
    PartitionedTables,
    attach_answers,
    shape_of,
)
from eventsift.pipeline.large.merging import (
    ADDED,
    ORIGIN,
    STORED,
    TYPED,
    Merger,
    open_tables,
    typed_keys,
)
from eventsift.pipeline.state import NOTHING_UNLABELLED, State
from eventsift.progress import say, steps
from eventsift.tables import LABEL, ROWS, WEIGHT, Layout, Sides, Source


def open_scored(
    backend: Backend,
    layout: Layout,
    rows: Source | None,
    history: Source | None,
    events: Source | None,
) -> dict[str, Input]:
    """The tables of a command that scores, as ASKED, ADDED and the logs by name."""
    sources = {ASKED: rows, ADDED: history, **layout.added_logs(events)}
    return open_tables(backend, sources, layout.encoding, layout.label)


def replayed(
    backend: Backend,
    given: dict[str, Input],
    state: State,
    sides: Sides,
    nodes: list[Node],
    *,
    shown: set[str],
    positives_only: bool,
    labelled: bool = False,
) -> tuple[PartitionedTables, int]:
    """The model's history with the given tables, and the number of partitions of the input.

    Without ASKED among them, everything that has no label is asked about. The asked rows keep the
    texts of the `shown` columns.
    """
    layout, outside = sides.layout, state.outside
    if outside:
        named = [ROWS if name == ADDED else name for name in given]
        outside.require(named, everything=ASKED not in given)
    shape = shape_of(layout, only_read(state.blank, layout, nodes))
    merger = Merger(
        backend.broadcast(Context(shape, sides.unchecked(), state.release, state.tables)),
        nodes,
        shown=shown | _measured_by(sides),
        positives_only=positives_only,
        from_files=bool(outside and ROWS in outside.sizes),
        outside=outside,
        unlabelled=ASKED not in given,
    )
    needed = set(state.blank.tables()) if merger.unlabelled else tables_read(nodes, shape)
    most, new = partition_rows(backend, layout), dict[str, Partitions]()
    for name, source in given.items():
        table = ROWS if name == ADDED and merger.from_files else name
        unread = name != ASKED and (ROWS if name == ADDED else name) not in needed
        if unread or (table == ADDED and not state.takes_history()):
            continue
        labels = labelled if name == ASKED else state.release.delay is not None
        if table == ADDED and not labels:
            say("The model has no --label-delay, so any labels in --history wait for the next fit.")
        new[table] = source.read(table, partial(merger.typed, table, labelled=labels), most)
    sizes = {table: sum(partitions.sizes().values()) for table, partitions in new.items()}
    if outside:
        for table, size in sizes.items():
            outside.check_size(table, size)

    count, stored = _stored(backend, state, merger, needed, sum(sizes.values()), most)
    placed = [merger.placed(partitions, count) for partitions in new.values()]
    history = merger.merged(backend, union([*placed, *stored]), count)
    if ASKED not in history.sizes and merger.unlabelled:
        raise InputError(NOTHING_UNLABELLED)
    return history, new[ASKED].count if ASKED in new else count


def _measured_by(sides: Sides) -> set[str]:
    """The columns that results and metrics read, beside the keys."""
    layout = sides.layout
    return set(filter(None, (layout.entity, layout.group, layout.item))).difference(layout.keys)


def _stored(
    backend: Backend, state: State, merger: Merger, tables: Collection[str], new: int, most: int
) -> tuple[int, list[Partitions]]:
    """The number of partitions to use, and the model's own tables, sent to theirs."""
    held = sum(map(state.size, tables))
    pieces = state.pieces.count if state.pieces else 0
    # Stored pieces are partitioned already, and stay so unless tasks would get too many rows.
    in_place = backend.partitions_for(max(new, held // 2), most) <= pieces
    count = pieces if in_place else backend.partitions_for(new + held, most)

    def slim(name: str, read: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        return merger.slim_events(name, read())

    stored = []
    for name in sorted(tables):
        reads = state.parts(name, most)
        reads = reads if name == ROWS else [partial(slim, name, read) for read in reads]
        loaded = backend.load(STORED + name, reads)
        moves = not in_place or (name != ROWS and merger.needs_entities)
        stored.append(merger.placed(loaded, count) if moves else loaded)
    return count, stored


@dataclass(frozen=True, eq=False)
class LargeBatch(Batch):
    """A batch whose results come to this process. `rows` has only what results and metrics read."""

    history: PartitionedTables
    nodes: list[Node]
    order: np.ndarray  # For each row of the input, its place among those of the partitions.

    @classmethod
    def of(cls, history: PartitionedTables, nodes: list[Node], threads: int) -> Self:
        context = history.context.value
        assert context.sides
        read = {ROW, UNIT, LABEL, WEIGHT, ORIGIN, *_measured_by(context.sides)}

        def select(partition: int, received: Received) -> Iterator[Block]:
            for name, asked in received:
                columns = [c for c in asked if c.name in read or c.name.startswith(TYPED)]
                yield partition, name, pl.DataFrame(columns)

        asked = collected(history.partitions.only([ASKED]).map(select))[ASKED]
        order = _input_order(asked.drop_in_place(ORIGIN).to_numpy())
        columns = [asked.drop_in_place(name).gather(order) for name in asked.columns]
        rows = pl.DataFrame([column for column in columns if column.name in read])
        engine = replace(context.engine(), threads=threads)
        keys = typed_keys(pl.DataFrame(columns))
        return cls(engine, rows, keys, len(nodes), history, nodes, order)

    def each(self, compute: Callable[[Frame], pl.DataFrame]) -> pl.DataFrame:
        """One partition at a time, since the engine and the learners use every thread."""
        partitions = groupby(self._answered.collect(), key=lambda block: block[0])
        results = []
        for _, blocks in steps(partitions, "Scoring", self._answered.count):
            asked = attach_answers((name, rows) for _, name, rows in blocks)[ASKED]
            results.append(compute(Frame(asked.drop(LABEL))))
        return pl.concat(results, rechunk=True)[self.order]

    @cached_property
    def _answered(self) -> Partitions:
        return self.history.answered(self.nodes, ASKED)


def _input_order(origins: np.ndarray) -> np.ndarray:
    """What `np.argsort` would give, in linear time: an input partition's places have no gaps."""
    partitions, places = np.divmod(origins, 1 << 32)
    starts = np.cumsum(np.append(0, np.bincount(partitions)))
    order = np.empty(len(origins), np.uint32)
    order[starts[partitions] + places] = np.arange(len(origins))
    return order
