"""Runs a plan: out by key and back home, once per level."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl
from pyspark import Broadcast

from eventsift.featurize.engine.evaluator import SetColumn, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.dealing import bucket_of, dealt
from eventsift.featurize.staged.hot_keys import answer_bucket
from eventsift.featurize.staged.plan import EVENTS, ROWS, Shape, Stage, plan
from eventsift.featurize.staged.stages import HOME, KEY, Traffic, with_answers
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.history import History, set_columns
from eventsift.pipeline.large.staging import worker_for
from eventsift.spark.blocks import Arrived, Pieces, Sent, gathered
from eventsift.tables import Sides

_MOST_BUCKETS = 500  # Per stage. More would cut each piece into blocks too small to be worth it.
_ANSWERS = "answers to "

Finish = Callable[[int, Worker, Frame], Iterator[Sent]]


@dataclass(frozen=True, eq=False)
class Context:
    """What every executor needs beside the rows. It is broadcast once."""

    shape: Shape
    sides: Sides | None = None
    release: LabelAvailability = field(default_factory=LabelAvailability)
    tables: dict[str, Table] = field(default_factory=dict)

    @cached_property
    def sets(self) -> dict[str, SetColumn]:
        return set_columns(self.sides.layout, self.sides) if self.sides else {}

    def engine(self) -> Worker:
        blank = History(self.shape.blanks[ROWS], self.shape.blanks.get(EVENTS))
        return worker_for(blank, self.sets, self.release, self.tables)


@dataclass(frozen=True, eq=False)
class World:
    """The tables that features read, in kept pieces."""

    pieces: Pieces
    sizes: dict[str, int]
    context: Broadcast[Context]

    def compute(self, nodes: list[Node], table: str, finish: Finish) -> Pieces:
        """Call `finish` on each piece of the table, once its engine can give these nodes."""
        context, pieces = self.context, self.pieces
        levels = plan(nodes, table, context.value.shape)
        for number, stages in enumerate(levels):
            later = {name for level in levels[number + 1 :] for s in level for name in s.tables}
            answers = self._answers(pieces, stages)
            pieces = pieces.only({table, *later}).plus(answers).delivered(pieces.count)
            if later:
                pieces = pieces.map(_attach).kept()

        def step(piece: int, arrived: Arrived) -> Iterator[Sent]:
            for _, name, rows in _attach(piece, arrived):
                if name == table:
                    yield from finish(piece, context.value.engine(), Frame(rows))

        return pieces.only({table, _ANSWERS + table}).map(step)

    def _answers(self, pieces: Pieces, stages: list[Stage]) -> Pieces:
        context, cluster = self.context, pieces.cluster
        traffics = [Traffic(stage, context.value.shape) for stage in stages]
        owners: list[int] = []  # Each bucket's stage.
        for number, stage in enumerate(stages):
            rows = sum(self.sizes.get(table, 0) for table in stage.tables)
            buckets = max(-(-rows // cluster.piece_rows), -(-cluster.cores // len(stages)))
            owners += [number] * (min(buckets, _MOST_BUCKETS) if stage.key else 1)
        most = 4 * cluster.piece_rows

        def ask(piece: int, arrived: Arrived) -> Iterator[Sent]:
            frames = {name: Frame(table) for name, table in gathered(arrived).items()}
            engine = context.value.engine()
            for number, traffic in enumerate(traffics):
                table = traffic.sent(engine, frames, piece)
                places = bucket_of(table[KEY].to_numpy(), owners.count(number))
                for bucket, rows in dealt(table, places + owners.index(number)):
                    yield bucket, "", rows

        def answer(bucket: int, arrived: Arrived) -> Iterator[Sent]:
            tables = (table for _, table in arrived)
            local = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
            scratch = Path(local) if local else None
            for asked, found in answer_bucket(traffics[owners[bucket]], tables, most, scratch):
                for home, rows in dealt(found.drop(HOME), found[HOME].to_numpy()):
                    yield home, _ANSWERS + asked.table, rows

        involved = {table for stage in stages for table in stage.tables}
        return pieces.only(involved).map(ask).delivered(len(owners)).map(answer)


def _attach(piece: int, arrived: Arrived) -> Iterator[Sent]:
    answers: dict[str, list[pl.DataFrame]] = {}

    def tables() -> Arrived:
        for tag, table in arrived:
            if tag.startswith(_ANSWERS):
                answers.setdefault(tag.removeprefix(_ANSWERS), []).append(table)
            else:
                yield tag, table

    for name, table in gathered(tables()).items():
        yield piece, name, with_answers(table, answers.get(name, []))
