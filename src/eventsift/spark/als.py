"""Matrix factorisation of the whole log, with Spark's ALS."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from pyspark import StorageLevel
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.evaluator import Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.kinds.collaborative import FACTORS
from eventsift.featurize.specs import Node, Spec, walk
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.large.backend import Block, Received
from eventsift.pipeline.large.execution import PartitionedTables
from eventsift.progress import steps
from eventsift.spark.cluster import on_spark
from eventsift.spark.writing import as_frame
from eventsift.tables import ROWS, TIME

_PENALTY = 30  # As on one machine.
_MAX_FACTOR_CELLS = 250_000_000  # A gigabyte, which every Python worker then holds.


def fits_in_memory(spec: Spec, entities: int, snapshots: int) -> bool:
    """ALS needs to know who viewed, and not what, so its factors are all that must be held."""
    if not spec.traits.factorised:
        return False
    return entities * max(snapshots, 1) * int(spec.arg or FACTORS) <= _MAX_FACTOR_CELLS


def factorised(everything: PartitionedTables, nodes: list[Node], seed: int) -> dict[str, Table]:
    """The tables of ALS, learned again from all of the log."""
    tables = {}
    pairs = [n for n in walk(nodes) if isinstance(n, Spec) and n.traits.factorised]
    for history in dict.fromkeys(pair.of[0] for pair in pairs):
        assert isinstance(history, Spec)
        views = Views(everything, history)
        tables[history.formula] = views.who_viewed()
        for pair in (pair for pair in pairs if pair.of[0] == history):
            tables[pair.formula] = views.factors(int(pair.arg or FACTORS), seed)
    return tables


class Views:
    """How often each user viewed each item, by the first snapshot that holds the view."""

    def __init__(self, everything: PartitionedTables, history: Spec) -> None:
        context, backend = everything.context.value, everything.backend
        source = context.shape.source(history)
        timed = context.shape.in_the_past(history, ROWS)
        snapshots = len(context.release.edges) if timed else 1
        self.snapshots, self.backend = snapshots, backend

        def count(engine: Worker, frame: Frame) -> Iterator[tuple[str, pl.DataFrame]]:
            items, users = engine.bags(history.of[0], frame), engine.key(history.by, frame)
            first = engine.release.block(frame.array(TIME)) if timed else np.zeros(len(frame), int)
            rows = np.flatnonzero((users != 0) & (items.owners >= 0) & (first < snapshots))
            cells = items.matrix[items.owners[rows]].tocoo()
            views = {
                "user": users[rows[cells.row]].view(np.int64),
                "item": items.tokens[cells.col].view(np.int64),
                "first": first[rows[cells.row]],
                "views": cells.data,
            }
            yield "views", pl.DataFrame(views)

        counted = everything.compute([*history.of, *history.by], source, count).cache()
        frame = as_frame(counted)
        self.users, self.first_seen = _firsts(frame, "user")
        self.items, _ = _firsts(frame, "item")
        keys = backend.broadcast({"user": self.users, "item": self.items})

        def number(partition: int, received: Received) -> Iterator[Block]:
            for title, table in received:
                places = {
                    name: find_sorted(known, table[name].to_numpy().view(np.uint64))
                    for name, known in keys.value.items()
                }
                yield partition, title, table.with_columns(**places)

        self.cells = on_spark(counted).cluster.cache(as_frame(counted.map(number)))

    def who_viewed(self) -> Table:
        """The table of `viewed`, with one stand-in cell for each user that a snapshot holds."""
        active = (self.first_seen <= np.arange(self.snapshots)[:, None]).ravel()
        return {
            "users": self.users,
            "tokens": self.items,
            "starts": np.append(0, np.cumsum(active)).astype(np.int32),
            "columns": np.zeros(active.sum(), np.int32),
            "data": np.ones(active.sum(), np.float32),
        }

    def factors(self, size: int, seed: int) -> Table:
        table = {
            name: np.full((self.snapshots, len(keys), size), np.nan, np.float32)
            for name, keys in (("users", self.users), ("items", self.items))
        }
        for snapshot in steps(range(self.snapshots), "ALS", self.snapshots):
            pairs = self.cells.filter(F.col("first") <= snapshot).groupBy("user", "item")
            ratings = pairs.agg(F.log1p(F.sum("views")).alias("rating"))
            # Cut the lineage, which with ALS's own would overflow Java's stack. Keep two copies.
            ratings = ratings.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY_2)
            if not (cells := ratings.count()):
                continue
            # Spark multiplies the penalty by each user's and each item's number of ratings.
            usual = cells / np.sqrt((self.first_seen <= snapshot).sum() * len(self.items))
            blocks = self.backend.partitions_for(cells, 10 * self.backend.limits.partition)
            model = ALS(
                rank=size,
                # Without checkpoints, the lineage of more passes overflows Java's stack.
                maxIter=10 if ratings.sparkSession.sparkContext.getCheckpointDir() else 5,
                checkpointInterval=3,
                regParam=float(_PENALTY / usual),
                implicitPrefs=True,
                alpha=4.0,
                numUserBlocks=blocks,
                numItemBlocks=blocks,
                seed=seed,
            ).fit(ratings)
            for name, frame in (("users", model.userFactors), ("items", model.itemFactors)):
                found = pl.DataFrame(frame.toArrow())
                table[name][snapshot, found["id"]] = found["features"].list.to_array(size)
        return {name: factors.reshape(-1, size) for name, factors in table.items()}


def _firsts(views: DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The column's sorted digests, and the first snapshot that holds each."""
    found = views.groupBy(name).min("first").toArrow()
    digests = found[0].to_numpy().view(np.uint64)
    order = np.argsort(digests)
    return digests[order], found[1].to_numpy()[order]
