"""The backend for a cluster."""

import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.pipeline.large.backend import Limits, Shared
from eventsift.pipeline.pieces import ScratchFolder
from eventsift.spark.cluster import SCHEMA, Cluster, SparkPartitions, as_batches
from eventsift.spark.reading import SparkInput
from eventsift.tables import Source, stem

_INFERRED_ROWS = 100_000


class SparkBackend:
    name = "spark"
    local = False

    def __init__(self, cluster: Cluster, named: Collection[str] = ()) -> None:
        """Columns that are `named` may come from the names of folders, as in `day=1`."""
        self.cluster, self.named = cluster, named

    @cached_property
    def limits(self) -> Limits:
        sample, rows = self._setting("sampleRows", 2_000_000), self._setting("pieceRows", 250_000)
        return Limits(
            searched=sample,
            sample=(sample, sample),
            in_memory=sample,
            inferred=_INFERRED_ROWS,
            partition=rows,
            bucket=4 * rows,
            stages=1000,  # In effect all, since each shuffle has a high fixed cost.
        )

    def _setting(self, name: str, default: int) -> int:
        text = self.cluster.spark.conf.get(f"spark.eventsift.{name}", None) or str(default)
        if not text.isdecimal() or int(text) < 100:
            raise InputError(f"spark.eventsift.{name} is {text!r}. Give a whole number from 100.")
        return int(text)

    def open(
        self, source: Source, name: str, encoding: str, label: str | None = None
    ) -> SparkInput:
        return SparkInput.open(self.cluster, source, name, encoding, label, self.named)

    def load(self, table: str, parts: Sequence[Callable[[], pl.DataFrame]]) -> SparkPartitions:
        batches = [b for n, read in enumerate(parts) for b in as_batches([(n, table, read())], n)]
        rows = pa.Table.from_batches(batches) if batches else []
        blocks = self.cluster.spark.createDataFrame(rows, SCHEMA)
        return SparkPartitions(self.cluster, blocks, 1).shuffle(len(parts))

    def broadcast[T](self, value: T) -> Shared[T]:
        return self.cluster.spark.sparkContext.broadcast(value)

    def partitions_for(self, rows: int, most: int) -> int:
        """Small data is still spread over the cores that are there."""
        return max(-(-rows // most), self.cluster.cores)

    def local_joins(self, joins: Iterable[Any], *, keyed: bool) -> tuple[Any, ...]:
        """Side tables belong to the model, so DataFrames and URLs are brought to the driver."""

        def whole(source: Source) -> pl.DataFrame:
            return self.open(source, "a side table", "utf-8").sample(sys.maxsize).frame

        def local(join: Any) -> Any:
            if isinstance(join, tuple):
                return tuple(whole(part) if isinstance(part, DataFrame) else part for part in join)
            url = re.search(r"[a-z][a-z0-9]*://.*" + "(?=:)" * keyed, str(join))
            if url is None:
                return join
            # The copy keeps the file's stem, which names the join.
            copy = Path(tempfile.mkdtemp(dir=self._scratch.path), f"{stem(Path(url[0]))}.parquet")
            whole(url[0]).write_parquet(copy)
            return join.replace(url[0], str(copy))

        return tuple(map(local, joins))

    @cached_property
    def _scratch(self) -> ScratchFolder:
        return ScratchFolder()
