"""Computes features over partitioned tables: one shuffle out by key and one back, per level."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, Self

import polars as pl

from eventsift.featurize.engine.evaluator import SetColumn, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.shape import ASKED, Shape
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.hot_keys import answer_bucket
from eventsift.featurize.staged.partitioning import bucket_of, split_by
from eventsift.featurize.staged.plan import Stage, plan
from eventsift.featurize.staged.stages import HOME, KEY, Exchange, with_answers
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.history import History, set_columns
from eventsift.pipeline.large.backend import (
    Backend,
    Block,
    Partitions,
    Received,
    Shared,
    concatenated,
)
from eventsift.tables import ROWS, Layout, Sides

_MAX_BUCKETS = 500  # Per stage. More would cut each partition into very small blocks.
_ANSWERS = "answers to "

# Makes named tables of one partition's rows, with an engine that can give their features.
type Finish = Callable[[Worker, Frame], Iterable[tuple[str, pl.DataFrame]]]


def shape_of(layout: Layout, blank: History) -> Shape:
    sets = frozenset(c.name for c in layout.columns if c.key)
    return Shape(blank.tables() | {ASKED: blank.rows}, sets, grouped=layout.group is not None)


@dataclass(frozen=True, eq=False)
class Context:
    """What every task needs beside its rows. It is broadcast once."""

    shape: Shape
    sides: Sides | None = None
    release: LabelAvailability = field(default_factory=LabelAvailability)
    tables: dict[str, Table] = field(default_factory=dict)

    @cached_property
    def sets(self) -> dict[str, SetColumn]:
        return set_columns(self.sides.layout, self.sides) if self.sides else {}

    def engine(self) -> Worker:
        """An engine without a history, for rows that bring their aggregates as columns."""
        blanks = {name: Frame(blank) for name, blank in self.shape.blanks.items() if name != ASKED}
        known: dict[str, Any] = {"sets": self.sets, "release": self.release, "tables": self.tables}
        return Worker(blanks.pop(ROWS), blanks, **known)


@dataclass(frozen=True, eq=False)
class PartitionedTables:
    """The tables that features read."""

    backend: Backend
    partitions: Partitions
    context: Shared[Context]

    @cached_property
    def sizes(self) -> dict[str, int]:
        return self.partitions.sizes()

    def with_context(self, **changes: Any) -> Self:
        return replace(self, context=self.backend.broadcast(replace(self.context.value, **changes)))

    def compute(self, nodes: list[Node], table: str, finish: Finish) -> Partitions:
        """Call `finish` on each partition of the table, once its engine can give these nodes."""
        context = self.context

        def step(partition: int, received: Received) -> Iterator[Block]:
            frame = Frame(attach_answers(received)[table])
            for name, rows in finish(context.value.engine(), frame):
                yield partition, name, rows

        return self.answered(nodes, table).map(step)

    def answered(self, nodes: list[Node], table: str) -> Partitions:
        """The table and its aggregates, which `attach_answers` joins within each partition."""
        levels, partitions = plan(nodes, table, self.context.value.shape), self.partitions
        for number, stages in enumerate(levels, start=1):
            together = batched(stages, self.backend.limits.stages, strict=False)
            answers = [self._answers(partitions, some) for some in together]
            asking = {name for stage in stages for name, _ in stage.asks}
            answered = partitions.only(asking).union(*answers).shuffle(partitions.count)
            if number == len(levels):
                return answered
            later = {name for level in levels[number:] for stage in level for name in stage.tables}
            partitions = answered.map(_attach).cache().union(partitions.only(later - asking))
        return partitions.only([table])

    def _answers(self, partitions: Partitions, stages: tuple[Stage, ...]) -> Partitions:
        context, limits = self.context, self.backend.limits
        traffics = [Exchange(stage, context.value.shape) for stage in stages]
        owners: list[int] = []  # Each bucket's stage.
        for number, stage in enumerate(stages):
            rows = sum(self.sizes.get(table, 0) for table in stage.tables)
            # The stages run at once, so together they need only as many buckets as one table.
            together = self.backend.partitions_for(rows * len(stages), limits.partition)
            buckets = min(-(-together // len(stages)), _MAX_BUCKETS)
            owners += [number] * (buckets if stage.key else 1)

        def ask(partition: int, received: Received) -> Iterator[Block]:
            frames = {name: Frame(table) for name, table in concatenated(received).items()}
            engine = context.value.engine()
            for number, exchange in enumerate(traffics):
                sent = exchange.sent(engine, frames, partition)
                buckets = bucket_of(sent[KEY].to_numpy(), owners.count(number))
                for bucket, rows in split_by(sent, buckets + owners.index(number)):
                    yield bucket, "", rows

        def answer(bucket: int, received: Received) -> Iterator[Block]:
            exchange, tables = traffics[owners[bucket]], (table for _, table in received)
            for asked, found in answer_bucket(exchange, tables, limits.bucket, _spill_folder()):
                for home, rows in split_by(found.drop(HOME), found[HOME].to_numpy()):
                    yield home, _ANSWERS + asked.table, rows

        involved = {table for stage in stages for table in stage.tables}
        return partitions.only(involved).map(ask).shuffle(len(owners)).map(answer)


def _spill_folder() -> Path | None:
    """An executor is told where its large disks are. Elsewhere, TMPDIR says."""
    folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    return Path(folder) if folder and Path(folder).is_dir() else None


def attach_answers(received: Received) -> dict[str, pl.DataFrame]:
    """One partition's tables, each with the answers to its questions as columns."""
    blocks = list(received)
    tables = concatenated((name, rows) for name, rows in blocks if not name.startswith(_ANSWERS))
    return {
        table: with_answers(rows, [found for name, found in blocks if name == _ANSWERS + table])
        for table, rows in tables.items()
    }


def _attach(partition: int, received: Received) -> Iterator[Block]:
    return ((partition, name, rows) for name, rows in attach_answers(received).items())
