"""Paths and DataFrames in, as pieces of raw rows that are numbered in the input's order."""

import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from eventsift.errors import InputError
from eventsift.spark.blocks import SCHEMA, Cluster, Pieces, as_batches
from eventsift.tables import RawTable, Source, read_table
from eventsift.tables.formats import stem
from eventsift.tables.raw import find_column, listing
from eventsift.tables.spreadsheets import FORMULA, NUMBER, unescape_formulas

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".orc": "orc", ".avro": "avro"}
_FORMATS |= dict.fromkeys((".csv", ".tsv", ".psv", ".txt"), "csv")
_FORMATS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), "json")
_ON_THE_DRIVER = (".xlsx", ".xlsm", ".xls", ".ods", ".zip")
_TYPING_SAMPLE = 100_000
_CHUNK_BYTES = 8 << 20  # Of raw rows, which may be far wider than what is kept of them.


@dataclass(frozen=True, eq=False)
class Input:
    cluster: Cluster
    frame: DataFrame  # `file`, `start`, then the columns as c0, c1 and so on.
    columns: tuple[str, ...]
    name: str

    @classmethod
    def open(cls, cluster: Cluster, source: Source, name: str, encoding: str | None) -> Input:
        if isinstance(source, list | tuple):
            if not source:
                raise InputError(f"The list given for {name} is empty. Name at least one table.")
            once = {str(s) if isinstance(s, str | os.PathLike) else id(s): s for s in source}
            parts = [cls.open(cluster, one, name, encoding) for one in once.values()]
            return parts[0] if len(parts) == 1 else _stacked(parts)
        where = F.lit(name), F.lit(None).cast("long")
        if isinstance(source, DataFrame):
            frame, columns = source, source.columns
        elif isinstance(source, str | os.PathLike) and not str(source).endswith(_ON_THE_DRIVER):
            frame, name = _read_path(cluster, os.fspath(source), encoding or "utf-8"), str(source)
            columns = ["" if column == "_c0" else column for column in frame.columns]
            # Spark packs files into partitions by size, so only these tell the input's order.
            where = F.col("_metadata.file_path"), F.col("_metadata.file_block_start")
        else:
            table = read_table(source, name=name, encoding=encoding or "utf-8").frame
            columns = table.columns
            numbered = table.select(c.alias(f"c{place}") for place, c in enumerate(table))
            frame = cluster.spark.createDataFrame(numbered.to_arrow())
        names = ["file", "start", *(f"c{place}" for place in range(len(columns)))]
        return cls(cluster, frame.select(*where, "*").toDF(*names), tuple(columns), name)

    def column(self, name: str, option: str) -> str:
        """Its name in `frame`."""
        place = self.columns.index(find_column(name, self.columns, self.name, option))
        return self.frame.columns[place + 2]

    def narrowed(self, wanted: Iterable[str]) -> Input:
        found = tuple(dict.fromkeys(find_column(n, self.columns, self.name, "") for n in wanted))
        frame = self.frame.select("file", "start", *(self.column(name, "") for name in found))
        return replace(self, frame=frame, columns=found) if found else self

    @cached_property
    def size(self) -> int:
        return self.frame.count()

    def sample(self, most: int = _TYPING_SAMPLE, each: str | None = None) -> RawTable:
        """About `most` rows from all over, with some for `each` value of a label."""
        if self.size <= most:
            return self._collected(self.frame, self.name)
        # By content, so that neither the order of the rows nor their files play a part.
        cells = (F.col(name).cast("string") for name in self.frame.columns[2:])
        chance = F.pmod(F.xxhash64(*cells), F.lit(2**40)) / 2**40
        chosen = chance < most / self.size
        if each:
            label = F.col(self.column(each, "--label"))
            for value, size in self.frame.groupBy(label).count().limit(100).collect():
                chosen |= (label == F.lit(value)) & (chance < 50 / size)
        return self._collected(self.frame.filter(chosen), f"a sample of {self.name}")

    def _collected(self, frame: DataFrame, name: str) -> RawTable:
        table = pl.DataFrame(frame.toArrow()).sort("file", "start", maintain_order=True)
        return _raw(table, self.columns, name)

    def pieces(self, tag: str, read: Callable[[RawTable], pl.DataFrame]) -> Pieces:
        """Read each piece on an executor, once. The driver learns only where each began."""
        columns, most = self.columns, self.cluster.piece_rows

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            task = TaskContext.get()
            assert task
            for (file, start), offset, table in _cut(batches, most):
                start = task.partitionId() if start is None else start
                name = f"{file} (from row {offset + 1:,} of split {start})"
                typed = read(_raw(table, columns, name if start or offset else file))
                check = zlib.crc32(table.hash_rows().to_numpy().tobytes())
                origin = f"{file} {start:020} {offset // most:020}\n{offset} {check}"
                yield from as_batches([(0, origin, typed)], offset % most)

        blocks = self.cluster.keep(self.frame.mapInArrow(run, SCHEMA))
        sizes = Pieces(self.cluster, blocks, 1).sizes()
        homes = {origin: origin.rpartition("\n")[0] for origin in sizes}
        places = {home: place for place, home in enumerate(sorted(set(homes.values())))}
        numbers = self.cluster.share({origin: places[home] for origin, home in homes.items()})
        changed = (
            f"{self.name} gave other rows, or another order, when a lost part was read again. "
            "Write it to Parquet first, and leave the files alone during the run."
        )

        def number(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                found = [numbers.value.get(origin) for origin in batch["tag"].to_pylist()]
                if None in found:
                    raise InputError(changed)
                batch = batch.set_column(0, "piece", pa.array(found, pa.int64()))
                yield batch.set_column(1, "tag", pa.array([tag] * len(found), pa.string()))

        return Pieces(self.cluster, blocks, max(len(places), 1), sum(sizes.values()), (number,))


def _stacked(parts: list[Input]) -> Input:
    """One table after another. Columns are matched by name, and are text if their types differ."""
    first, frames = parts[0], []
    for place, part in enumerate(parts, start=1):
        for column in part.columns:
            find_column(column, first.columns, first.name, f"{part.name} has it")
        file = F.concat(F.lit(f"table {place:03}, "), "file")  # Pieces are sorted by this text.
        own = (part.column(column, f"{first.name} has it") for column in first.columns)
        frames.append(part.frame.select(file, "start", *own).toDF(*first.frame.columns))
    as_text = {
        name: F.col(name).cast("string")
        for name in first.frame.columns
        if len({frame.schema[name].dataType for frame in frames}) > 1
    }
    frame = reduce(lambda a, b: a.union(b), (frame.withColumns(as_text) for frame in frames))
    return replace(first, frame=frame, name=listing([part.name for part in parts], 3))


def _raw(table: pl.DataFrame, columns: tuple[str, ...], name: str) -> RawTable:
    named = zip(table.get_columns()[2:], columns, strict=True)
    return read_table(pl.DataFrame({title: column for column, title in named}), name=name)


def _cut(
    batches: Iterable[pa.RecordBatch], most: int
) -> Iterator[tuple[tuple[Any, ...], int, pl.DataFrame]]:
    """Chunks, each with its split and its first row there. None crosses a multiple of `most`."""
    runs = (run for b in batches for run in pl.DataFrame(b).partition_by("file", "start"))
    for split, tables in groupby(runs, key=lambda run: (run["file"][0], run["start"][0])):
        waiting, offset = pl.DataFrame(), 0
        for table in tables:
            waiting = waiting.vstack(table) if waiting.height else table
            while waiting.height >= most - offset % most or _is_bulky(waiting):
                chunk = waiting.head(most - offset % most)
                yield split, offset, chunk.rechunk()
                waiting, offset = waiting.slice(chunk.height), offset + chunk.height
        if waiting.height:
            yield split, offset, waiting.rechunk()


def _is_bulky(table: pl.DataFrame) -> bool:
    return table.height > 0 and table.estimated_size() > _CHUNK_BYTES


def _read_path(cluster: Cluster, path: str, encoding: str) -> DataFrame:
    spark, path = cluster.spark, cluster.path(path)
    try:
        files = sorted(spark.read.text(path).inputFiles())
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        raise InputError(f"{path} does not exist. Check the path.") from None
    if not files:
        raise InputError(f"{path} holds no table. Check the path.")
    suffixes = reversed(PurePosixPath(files[0].lower()).suffixes)
    format = next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), "parquet")
    reader = spark.read.format(format).option("mode", "FAILFAST")
    if format == "json":
        return reader.load(path, primitivesAsString=True)
    if format != "csv":
        return reader.load(path)
    header = spark.read.text(path).select("value").head()
    plain = re.sub('"[^"]*"', "", header[0] if header else "")
    separator = max(",\t;|", key=plain.count)
    # Without enforceSchema, a file whose header differs is refused and not read by position.
    options: dict[str, Any] = {
        "header": True,
        "escape": '"',
        "enforceSchema": False,
        "encoding": encoding,
    }
    frame = reader.options(sep=separator, **options).load(path)
    if frame.columns[0] == "_c0":  # An unnamed index, which no header would match.
        frame = reader.option("enforceSchema", True).load(path)
    return unescaped(frame)


def unescaped(frame: DataFrame) -> DataFrame:
    """`unescape_formulas`, for a CSV file that Spark has read."""
    names = unescape_formulas(pl.DataFrame(schema=frame.columns)).columns
    columns = []
    for field, name in zip(frame.schema, names, strict=True):
        cells = F.col(f"`{field.name.replace('`', '``')}`")
        if field.dataType.typeName() == "string":
            restored = F.regexp_replace(cells, f"^'(?={FORMULA})(?!{NUMBER})", "")
            cells = F.when(cells.startswith("'"), restored).otherwise(cells)
        columns.append(cells.alias(name))
    return frame.select(columns)


def local_joins(cluster: Cluster, joins: Iterable[Any], *, keyed: bool) -> tuple[Any, ...]:
    """Side tables belong to the model, so DataFrames and URLs are brought to the driver."""

    def local(join: Any) -> Any:
        if isinstance(join, tuple):
            return tuple(part.toArrow() if isinstance(part, DataFrame) else part for part in join)
        url = re.search(r"[a-z][a-z0-9]*://.*" + "(?=:)" * keyed, str(join))
        if url is None:
            return join
        side = Input.open(cluster, url[0], url[0], None)
        # The copy keeps the file's stem, which names the join.
        copy = Path(tempfile.mkdtemp(dir=cluster.scratch.name), f"{stem(Path(url[0]))}.parquet")
        side.sample(side.size).frame.write_parquet(copy)
        return join.replace(url[0], str(copy))

    return tuple(map(local, joins))
