"""Results out, as a DataFrame and a file. The file appears whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from eventsift.errors import InputError
from eventsift.featurize.staged.partitioning import unpack
from eventsift.pipeline.large.backend import Block, Partitions, Received
from eventsift.spark.cluster import Cluster, from_batches, on_spark
from eventsift.tables.files.atomic import DRAFT_PREFIX, remove_abandoned_drafts
from eventsift.tables.files.formats import PARQUET
from eventsift.tables.files.spreadsheets import escape_formulas

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MARK = "_EVENTSIFT"  # Only a folder with this empty file in it is ever replaced.


class Destination:
    """A path on any file system that Spark knows. Making one checks it."""

    def __init__(self, cluster: Cluster, out: str | os.PathLike[str]) -> None:
        self.spark, self.name = cluster.spark, cluster.path(out)
        self.suffix = PurePosixPath(self.name).suffix.lower()
        if self.suffix not in (*_SEPARATORS, *PARQUET):
            raise InputError(f"Cannot tell the format of {out}. End it in .csv, .tsv or .parquet.")
        jvm: Any = self.spark._jvm
        self.hadoop = jvm.org.apache.hadoop
        self.files, self.path = cluster.locate(self.name)
        self._check()

    def _check(self) -> None:
        if self.files.isDirectory(self.path) and not self.files.exists(self._in(self.path, _MARK)):
            raise InputError(f"{self.name} is a folder that eventsift did not write. Name another.")

    def _in(self, folder: Any, name: str) -> Any:
        return self.hadoop.fs.Path(folder, name)

    def write(self, frame: DataFrame) -> None:
        if self.files.getUri().getScheme() == "file":
            remove_abandoned_drafts(Path(self.path.getParent().toUri().getPath()))
        scratch = self._in(self.path.getParent(), f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
        draft = parts = self._in(scratch, "parts")
        try:
            if self.suffix in PARQUET:
                frame.write.parquet(parts.toString())
                self.files.create(self._in(parts, _MARK)).close()
            else:
                draft = self._in(scratch, "whole")
                self._write_text(frame, parts, draft)
            self._check()
            earlier = self._in(scratch, "earlier")
            replaces = self.files.exists(self.path) and self.files.rename(self.path, earlier)
            if self.files.exists(self.path) or not self.files.rename(draft, self.path):
                if replaces:
                    self.files.rename(earlier, self.path)
                raise InputError(f"Cannot write {self.name}. Choose another place.")
        finally:
            self.files.delete(scratch, True)

    def _write_text(self, frame: DataFrame, parts: Any, whole: Any) -> None:
        """One file, as on one machine. The parts stream through the driver and are not held."""
        separator = _SEPARATORS[self.suffix]
        as_typed = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
        frame.write.options(sep=separator, escape='"', **as_typed).csv(parts.toString())
        names = [status.getPath().getName() for status in self.files.listStatus(parts)]
        names = [name for name in names if name.startswith("part-")]
        stream = self.files.create(whole)
        try:
            header = pl.DataFrame(schema=frame.columns).write_csv(separator=separator)
            stream.write(bytearray(header.encode()))
            for name in sorted(names, key=lambda name: int(name.split("-")[1])):
                part = self.files.open(self._in(parts, name))
                self.hadoop.io.IOUtils.copyBytes(part, stream, 1 << 20, False)
                part.close()
        finally:
            stream.close()


def _first_block(partitions: Partitions) -> pl.DataFrame:
    if (first := on_spark(partitions).blocks.select("data").head()) is None:
        raise InputError("There are no rows to work on. Give a table with at least one.")
    return unpack(first[0])


def as_frame(partitions: Partitions, like: pl.DataFrame | None = None) -> DataFrame:
    """One table as ordinary Spark rows. Without `like`, its first block gives the columns."""
    like = _first_block(partitions) if like is None else like
    names, schema = like.columns, from_arrow_schema(_for_spark(like).schema, True)
    expected = to_arrow_schema(schema, timezone="UTC")

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _, received in from_batches(batches):
            for _, table in received:
                yield from _for_spark(table).cast(expected).to_batches()

    return on_spark(partitions).through(run, schema).toDF(*names)


def _for_spark(table: pl.DataFrame) -> pa.Table:
    """Spark has no unsigned integers, and reads a dot in a name as a path."""
    signed = (c.cast(pl.Int64) if c.dtype.is_unsigned_integer() else c for c in table)
    numbered = pl.DataFrame({f"c{place}": column for place, column in enumerate(signed)})
    return numbered.to_arrow(compat_level=pl.CompatLevel.oldest())


def _escaped(partition: int, received: Received) -> Iterator[Block]:
    return ((partition, name, escape_formulas(table)) for name, table in received)


def result(partitions: Partitions, destination: Destination | None) -> DataFrame:
    """Computed now, so that any failure is explained here and not met later."""
    cached = on_spark(partitions).cache(lasting=destination is not None)
    like = _first_block(cached)  # Stopping a Python step after one block would end its worker.
    frame = as_frame(cached, like)
    if destination is None:
        frame.persist(StorageLevel.DISK_ONLY).count()
    else:  # The result is not read back, since Spark would take the files in order of size.
        as_text = destination.suffix in _SEPARATORS
        destination.write(
            as_frame(cached.map(_escaped), escape_formulas(like)) if as_text else frame
        )
    return frame
