"""Tables on a cluster, as numbered pieces that travel in Arrow blocks.

Spark sees one row per block, so it shuffles a few large values and never converts a cell.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from eventsift.errors import InputError
from eventsift.featurize.staged.dealing import pack, unpack

type Sent = tuple[int, str, pl.DataFrame]  # The piece it goes to, its table's name, rows.
type Arrived = Iterator[tuple[str, pl.DataFrame]]
type Step = Callable[[int, Arrived], Iterable[Sent]]
type Pass = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

SCHEMA = "piece long, tag string, turn long, size long, data binary"
_NAMES = ["piece", "tag", "turn", "size", "data"]
_TYPES = [pa.int64(), pa.string(), pa.int64(), pa.int64(), pa.binary()]
_PIECES_A_TASK = 8
_BLOCK_BYTES = 1 << 20  # Java's serialiser holds on to a hundred rows at a time.


def as_batches(sent: Iterable[Sent], sender: int) -> Iterator[pa.RecordBatch]:
    """Blocks are numbered by their sender, so that a retry delivers them in the same order."""
    waiting: list[tuple[int, str, int, int, bytes]] = []
    turn, held = sender << 28, 0

    def batch() -> pa.RecordBatch:
        columns = zip(zip(*waiting, strict=True), _TYPES, strict=True)
        return pa.record_batch([pa.array(*column) for column in columns], _NAMES)

    for piece, tag, table in sent:
        rows = -(-table.height // (int(table.estimated_size()) // _BLOCK_BYTES + 1))
        for block in table.iter_slices(max(rows, 1)):
            waiting.append((piece, tag, turn, block.height, pack(block)))
            turn, held = turn + 1, held + len(waiting[-1][-1])
            if held > _BLOCK_BYTES:
                yield batch()
                waiting, held = [], 0
    if waiting:
        yield batch()


def arrivals(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Arrived]]:
    def blocks() -> Iterator[tuple[int, str, bytes]]:
        for batch in batches:
            columns = (batch[name].to_pylist() for name in ("piece", "tag", "data"))
            yield from zip(*columns, strict=True)

    for piece, own in groupby(blocks(), key=lambda block: block[0]):
        yield piece, ((tag, unpack(data)) for _, tag, data in own)


def gathered(arrived: Arrived) -> dict[str, pl.DataFrame]:
    parts: dict[str, list[pl.DataFrame]] = {}
    for tag, table in arrived:
        parts.setdefault(tag, []).append(table)
    return {tag: pl.concat(tables, rechunk=True) for tag, tables in parts.items()}


@dataclass(eq=False)
class Cluster:
    spark: SparkSession
    scratch: TemporaryDirectory[str] = field(default_factory=TemporaryDirectory)  # On the driver.
    _kept: list[Any] = field(default_factory=list)

    @property
    def cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    @property
    def piece_rows(self) -> int:
        """How many rows a task works on at a time."""
        return self._setting("pieceRows", 250_000)

    @property
    def sample_rows(self) -> int:
        """How many rows and events the driver may search on, and a model's folder may hold."""
        return self._setting("sampleRows", 2_000_000)

    def _setting(self, name: str, default: int) -> int:
        text = self.spark.conf.get(f"spark.eventsift.{name}", None) or str(default)
        if not text.isdecimal() or int(text) < 100:
            raise InputError(f"spark.eventsift.{name} is {text!r}. Give a whole number from 100.")
        return int(text)

    def path(self, path: str | os.PathLike[str]) -> str:
        """Java would resolve a local path against the folder in which it was started."""
        shared = self.spark.sparkContext._jsc.hadoopConfiguration().get("fs.defaultFS")
        if "://" in str(path) or str(path).startswith("file:") or not shared.startswith("file:"):
            return os.fspath(path)
        return str(Path(path).expanduser().absolute())

    def pieces_for(self, rows: int) -> int:
        return max(-(-rows // self.piece_rows), self.cores)

    def share[T](self, value: T) -> Broadcast[T]:
        return self.spark.sparkContext.broadcast(value)

    def send(self, tag: str, table: pl.DataFrame) -> Pieces:
        """A table from the driver."""
        parts = list(table.iter_slices(self.piece_rows))
        batches = [b for n, part in enumerate(parts) for b in as_batches([(n, tag, part)], n)]
        if not batches:
            return Pieces(self, self.spark.createDataFrame([], SCHEMA), 1)
        blocks = self.spark.createDataFrame(pa.Table.from_batches(batches), SCHEMA)
        return replace(Pieces(self, blocks, 1).delivered(len(parts)), rows=table.height)

    def keep(self, frame: DataFrame) -> DataFrame:
        """Hold on the executors' disks. Spark computes a lost part again from its lineage.

        By way of an RDD, since a cached DataFrame's plan would double with each use.
        """
        level = self.spark.sparkContext._getJavaStorageLevel(StorageLevel.DISK_ONLY)
        rows = frame._jdf.javaRDD().persist(level)
        self._kept.append(rows)
        kept = self.spark._jsparkSession.createDataFrame(rows, frame._jdf.schema())
        return DataFrame(kept, self.spark)

    def release(self) -> None:
        self.scratch.cleanup()
        while self._kept:
            self._kept.pop().unpersist(False)


@dataclass(frozen=True, eq=False)
class Pieces:
    """Blocks, addressed to pieces below `count`. Once delivered, a piece's blocks lie together."""

    cluster: Cluster
    source: DataFrame
    count: int
    rows: int = 0  # Known for a table that was just read or sent.
    passes: tuple[Pass, ...] = ()  # Still to run. Spark would give each a process of its own.

    @property
    def blocks(self) -> DataFrame:
        return self.through(iter, SCHEMA) if self.passes else self.source

    def through(self, last: Pass, schema: Any) -> DataFrame:
        passes = (*self.passes, last)
        return self.source.mapInArrow(
            lambda batches: reduce(lambda flow, run: run(flow), passes, batches), schema
        )

    def _of(self, blocks: DataFrame) -> Pieces:
        return replace(self, source=blocks, passes=())

    def map(self, step: Step) -> Pieces:
        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for piece, arrived in arrivals(batches):
                yield from as_batches(step(piece, arrived), piece)

        return replace(self, passes=(*self.passes, run))

    def plus(self, *others: Pieces) -> Pieces:
        return self._of(reduce(DataFrame.union, [other.blocks for other in others], self.blocks))

    def delivered(self, count: int) -> Pieces:
        """One shuffle. Partitions then hold the pieces in ascending order."""
        tasks = min(count, max(self.cluster.cores, count // _PIECES_A_TASK))
        task = F.expr(f"int(piece * {tasks} div {count})")
        blocks = self.blocks.repartitionById(tasks, task)
        return Pieces(self.cluster, blocks.sortWithinPartitions("piece", "tag", "turn"), count)

    def only(self, tags: Collection[str]) -> Pieces:
        names = list(tags)
        if not self.passes:
            return self._of(self.source.filter(F.col("tag").isin(names)))

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch.filter(np.isin(batch["tag"].to_pylist(), names)) for batch in batches)

        return replace(self, passes=(*self.passes, run))

    def kept(self) -> Pieces:
        return self._of(self.cluster.keep(self.blocks))

    def sizes(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self.blocks.groupBy("tag").sum("size").collect()}

    def collect(self) -> dict[str, pl.DataFrame]:
        """Bring to the driver. Only for what is known to be small."""
        frame = self.kept().blocks
        frame.count()  # Computed side by side, then fetched in turn to spare Java's heap.
        blocks = frame.toLocalIterator()
        ordered = sorted(blocks, key=lambda block: (block.piece, block.turn))
        return gathered((block.tag, unpack(block.data)) for block in ordered)
