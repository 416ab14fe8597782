"""Partitions on a cluster. Their rows travel in Arrow blocks.

Spark sees one row per block, so it shuffles a few large values and never converts a cell.
"""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from eventsift.featurize.staged.partitioning import pack, unpack
from eventsift.pipeline.large.backend import Block, Partitions, Received, Step

type Pass = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

SCHEMA = "part long, name string, turn long, size long, data binary"
_NAMES = ["part", "name", "turn", "size", "data"]
_TYPES = [pa.int64(), pa.string(), pa.int64(), pa.int64(), pa.binary()]
_PARTITIONS_A_TASK = 8
_BLOCK_BYTES = 1 << 20  # Java's serialiser holds on to a hundred rows at a time.


def as_batches(blocks: Iterable[Block], sender: int) -> Iterator[pa.RecordBatch]:
    """Blocks are numbered by their sender, so that a retry delivers them in the same order."""
    waiting: list[tuple[int, str, int, int, bytes]] = []
    turn, held = sender << 28, 0

    def batch() -> pa.RecordBatch:
        columns = zip(zip(*waiting, strict=True), _TYPES, strict=True)
        return pa.record_batch([pa.array(*column) for column in columns], _NAMES)

    for partition, name, table in blocks:
        rows = -(-table.height // (int(table.estimated_size()) // _BLOCK_BYTES + 1))
        for block in table.iter_slices(max(rows, 1)):
            waiting.append((partition, name, turn, block.height, pack(block)))
            turn, held = turn + 1, held + len(waiting[-1][-1])
            if held > _BLOCK_BYTES:
                yield batch()
                waiting, held = [], 0
    if waiting:
        yield batch()


def from_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Received]]:
    def blocks() -> Iterator[tuple[int, str, bytes]]:
        for batch in batches:
            columns = (batch[name].to_pylist() for name in ("part", "name", "data"))
            yield from zip(*columns, strict=True)

    for partition, own in groupby(blocks(), key=lambda block: block[0]):
        yield partition, ((name, unpack(data)) for _, name, data in own)


def tasks_for(partitions: int, cores: int) -> int:
    """How many Spark tasks share these partitions.

    The number follows the data, since a cluster that is still starting reports few cores. It grows
    more slowly than the data, since every task sends a block to every other.
    """
    wanted = max(math.isqrt(2 * partitions), partitions // _PARTITIONS_A_TASK)
    return min(partitions, max(wanted, cores))


@dataclass(eq=False)
class Cluster:
    """A session, and what one command has cached on its executors."""

    spark: SparkSession
    _cached: list[Any] = field(default_factory=list)

    @property
    def cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def path(self, path: str | os.PathLike[str]) -> str:
        """Java would resolve a local path against the folder in which it was started."""
        shared = self.spark.sparkContext._jsc.hadoopConfiguration().get("fs.defaultFS")
        if "://" in str(path) or str(path).startswith("file:") or not shared.startswith("file:"):
            return os.fspath(path)
        return str(Path(path).expanduser().absolute())

    def locate(self, path: str) -> tuple[Any, Any]:
        """Hadoop's file system for this path, and its object for the path itself."""
        jvm: Any = self.spark._jvm
        found = jvm.org.apache.hadoop.fs.Path(path)
        files = found.getFileSystem(self.spark._jsparkSession.sessionState().newHadoopConf())
        # The raw one leaves no checksum files beside what it writes.
        files = files.getRaw() if files.getScheme() == "file" else files
        return files, files.makeQualified(found)

    def cache(self, frame: DataFrame, *, lasting: bool = False) -> DataFrame:
        """Hold on the executors' disks. Spark computes a lost part again from its lineage.

        By way of an RDD, since a cached DataFrame's plan would double with each use. What is
        `lasting` outlives the command, until nothing refers to it.
        """
        level = self.spark.sparkContext._getJavaStorageLevel(StorageLevel.DISK_ONLY)
        rows = frame._jdf.javaRDD().persist(level)
        if not lasting:
            self._cached.append(rows)
        cached = self.spark._jsparkSession.createDataFrame(rows, frame._jdf.schema())
        return DataFrame(cached, self.spark)

    def release(self) -> None:
        while self._cached:
            self._cached.pop().unpersist(False)


@dataclass(frozen=True, eq=False)
class SparkPartitions:
    cluster: Cluster
    source: DataFrame
    count: int
    passes: tuple[Pass, ...] = ()  # Still to run. Spark would give each a process of its own.
    known_sizes: dict[str, int] | None = None

    @property
    def blocks(self) -> DataFrame:
        return self.through(iter, SCHEMA) if self.passes else self.source

    def through(self, last: Pass, schema: Any) -> DataFrame:
        passes = (*self.passes, last)
        return self.source.mapInArrow(
            lambda batches: reduce(lambda flow, run: run(flow), passes, batches), schema
        )

    def _of(self, blocks: DataFrame) -> Self:
        return replace(self, source=blocks, passes=(), known_sizes=None)

    def _then(self, run: Pass) -> Self:
        return replace(self, passes=(*self.passes, run), known_sizes=None)

    def map(self, step: Step) -> Self:
        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for partition, received in from_batches(batches):
                yield from as_batches(step(partition, received), partition)

        return self._then(run)

    def shuffle(self, count: int) -> Self:
        """Spark's own partitions then hold ours in ascending order."""
        tasks = tasks_for(count, self.cluster.cores)
        blocks = self.blocks.repartitionById(tasks, F.expr(f"int(part * {tasks} div {count})"))
        return replace(self._of(blocks.sortWithinPartitions("part", "name", "turn")), count=count)

    def union(self, *others: Self) -> Self:
        return self._of(reduce(DataFrame.union, [other.blocks for other in others], self.blocks))

    def only(self, tables: Collection[str]) -> Self:
        names = list(tables)
        if not self.passes:
            return self._of(self.source.filter(F.col("name").isin(names)))
        return self._then(
            lambda flow: (b.filter(np.isin(b["name"].to_pylist(), names)) for b in flow)
        )

    def cache(self, *, lasting: bool = False) -> Self:
        return self._of(self.cluster.cache(self.blocks, lasting=lasting))

    def sizes(self) -> dict[str, int]:
        if self.known_sizes is not None:
            return self.known_sizes
        return {row[0]: row[1] for row in self.blocks.groupBy("name").sum("size").collect()}

    def collect(self) -> Iterator[Block]:
        frame = self.cache().blocks
        frame.count()  # Computed side by side, then fetched in turn to spare Java's heap.
        blocks = sorted(frame.toLocalIterator(), key=lambda block: (block.part, block.turn))
        return ((block.part, block.name, unpack(block.data)) for block in blocks)


def on_spark(partitions: Partitions) -> SparkPartitions:
    """The pipeline hands back what this backend made, under the protocol's type."""
    assert isinstance(partitions, SparkPartitions)
    return partitions
