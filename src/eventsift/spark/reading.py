"""Paths and DataFrames in, as partitions that are numbered in the input's order."""

import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import groupby
from typing import Any, Self

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from eventsift.errors import InputError
from eventsift.spark.cluster import SCHEMA, Cluster, SparkPartitions, as_batches
from eventsift.spark.files import list_files, path_of, shown
from eventsift.spark.formats import Decoder, Part, from_driver, read_files
from eventsift.tables import RawTable, Source, listing, match_column, read_table, sources_in
from eventsift.tables.files.headers import check_distinct
from eventsift.tables.files.reading import check_encoding, stack_tables

_CHUNK_BYTES = 8 << 20  # Of raw rows, which may be far wider than what is kept of them.
_ROWS_A_LABEL = 50  # In a sample, so that inference sees even the rarest value of the label.


@dataclass(frozen=True, eq=False)
class SparkInput:
    cluster: Cluster
    parts: list[tuple[int, Part]]  # Each with the place of its source among those that were given.
    name: str
    optional: tuple[str, ...]  # Columns that some parts may lack.

    @classmethod
    def open(
        cls,
        cluster: Cluster,
        source: Source,
        name: str,
        encoding: str,
        label: str | None,
        named: Collection[str],
    ) -> Self:
        if not (sources := sources_in(source)):
            raise InputError(f"The list given for {name} is empty. Name at least one table.")
        check_encoding(encoding)
        parts, titles, seen = [], [], set[str]()
        for place, one in enumerate(sources):
            title = name if len(sources) == 1 else f"part {place + 1} of {name}"
            if isinstance(one, DataFrame):
                check_distinct(one.columns, title)
                found = [Part.of(one, Decoder(tuple(one.columns)), title)]
            elif isinstance(one, str | os.PathLike):
                # Named twice, a file's events would count twice.
                title, urls = str(one), [u for u in list_files(cluster, str(one)) if u not in seen]
                seen.update(urls)
                found = [_with_folders(part, named) for part in read_files(cluster, urls, encoding)]
            else:
                found = [from_driver(cluster, read_table(one, name=title).frame, title)]
            parts += [(place, part) for part in found]
            titles.append(title)
        opened = cls(cluster, parts, listing(titles, 3), (label,) if label else ())
        opened._stacked([_blank(part) for _, part in parts], opened.name)  # Do the columns agree?
        return opened

    def _stacked(self, tables: list[RawTable], name: str) -> RawTable:
        return tables[0] if len(tables) == 1 else stack_tables(tables, name, self.optional)

    @cached_property
    def size(self) -> int:
        return sum(part.frame.count() for _, part in self.parts)

    def select(self, columns: Collection[str]) -> Self:
        def narrow(part: Part) -> Part:
            own = part.decoder.columns
            wanted = {match_column(name, own) for name in columns}
            wanted |= {name for name in own if any(c.startswith(f"{name}.") for c in columns)}
            places = [place for place, name in enumerate(own) if name in wanted] or [0]
            frame = part.frame.select("file", "start", *(part.frame.columns[p + 2] for p in places))
            decoder = replace(part.decoder, columns=tuple(own[place] for place in places))
            return replace(part, frame=frame, decoder=decoder)

        return replace(self, parts=[(place, narrow(part)) for place, part in self.parts])

    def sample(self, rows: int, label: str | None = None) -> RawTable:
        whole, found = self.size <= rows, {}
        for place, part in self.parts:
            frame = part.frame if whole else _sampled(part, rows / self.size, label)
            table = _as_polars(frame.toArrow(), _in_utc(frame)).sort("start", maintain_order=True)
            for (file,), own in table.partition_by("file", as_dict=True).items():
                title = shown(file) if part.urls else part.name
                title = title if whole else f"a sample of {title}"
                found[place, path_of(file)] = part.decoder.raw(own.get_columns()[2:], title)
        tables = [found[origin] for origin in sorted(found)] or [_blank(self.parts[0][1])]
        return self._stacked(tables, self.name if whole else f"a sample of {self.name}")

    def read(
        self, table: str, typed: Callable[[RawTable], pl.DataFrame], rows: int
    ) -> SparkPartitions:
        """Read each partition on an executor, once. The driver learns only where each began."""

        def blocks(place: int, part: Part) -> DataFrame:
            how = place, part.decoder, _in_utc(part.frame), bool(part.urls), typed, rows
            return part.frame.mapInArrow(partial(_read_chunks, *how), SCHEMA)

        cluster = self.cluster
        read = cluster.cache(reduce(DataFrame.union, (blocks(*part) for part in self.parts)))
        sizes = SparkPartitions(cluster, read, 1).sizes()
        homes = {origin: _partition_of(origin) for origin in sizes}
        places = {home: place for place, home in enumerate(sorted(set(homes.values())))}
        numbers = cluster.spark.sparkContext.broadcast({o: places[h] for o, h in homes.items()})
        changed = (
            f"{self.name} gave other rows, or another order, when a lost part was read again. "
            "Write it to Parquet first, and leave the files alone during the run."
        )

        def number(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                found = [numbers.value.get(origin) for origin in batch["name"].to_pylist()]
                if None in found:
                    raise InputError(changed)
                batch = batch.set_column(0, "part", pa.array(found, pa.int64()))
                yield batch.set_column(1, "name", pa.array([table] * len(found), pa.string()))

        count, total = max(len(places), 1), {table: sum(sizes.values())}
        return SparkPartitions(cluster, read, count, (number,), total)


def _blank(part: Part) -> RawTable:
    empty = _in_utc(part.frame).empty_table()
    return part.decoder.raw(pl.DataFrame(empty).get_columns()[2:], part.name)


def _in_utc(frame: DataFrame) -> pa.Schema:
    """Spark labels times with the session's zone, and Polars does not know one like +05:30."""
    return to_arrow_schema(frame.schema, timezone="UTC")


def _as_polars(rows: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(rows.cast(schema) if "timestamp" in str(schema.types) else rows)


def _with_folders(part: Part, named: Collection[str]) -> Part:
    """A folder's name, such as `day=1`, gives a column only if that column is asked for."""
    pairs = (name.partition("=") for name in path_of(part.urls[0]).parent.parts)
    for column in [name for name, equals, _ in pairs if equals and name in named]:
        if match_column(column, part.decoder.columns):
            continue
        value = F.regexp_extract("file", f"/{re.escape(column)}=([^/]*)/", 1)
        for _ in range(2):  # The writer escaped the value, and the URL escapes the folder's name.
            value = F.url_decode(F.replace(value, F.lit("+"), F.lit("%2B")))
        value = F.nullif(value, F.lit("__HIVE_DEFAULT_PARTITION__"))
        frame = part.frame.withColumn(f"c{len(part.decoder.columns)}", value)
        decoder = replace(part.decoder, columns=(*part.decoder.columns, column))
        part = replace(part, frame=frame, decoder=decoder)
    return part


def _sampled(part: Part, share: float, label: str | None) -> DataFrame:
    """By content, so that neither the order of the rows nor their files play a part."""
    frame, columns = part.frame, part.decoder.columns
    cells = (F.col(name).cast("string") for name in frame.columns[2:])
    chance = F.pmod(F.xxhash64(*cells), F.lit(2**40)) / 2**40
    chosen = chance < share
    if found := label and match_column(label, columns):
        values = F.col(frame.columns[columns.index(found) + 2])
        for value, size in frame.groupBy(values).count().limit(100).collect():
            chosen |= (values == F.lit(value)) & (chance < _ROWS_A_LABEL / size)
    return frame.filter(chosen)


def _read_chunks(
    place: int,
    decoder: Decoder,
    schema: pa.Schema,
    is_file: bool,
    typed: Callable[[RawTable], pl.DataFrame],
    rows: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Each block is named by its origin, with a checksum that a second reading must match."""
    tables = (_as_polars(batch, schema) for batch in batches if len(batch))
    for (file, start), offset, table in _cut(tables if is_file else _as_one_split(tables), rows):
        name = shown(file) if is_file else file
        name += f" (from row {offset + 1:,} of split {start})" if start or offset else ""
        checksum = zlib.crc32(table.hash_rows().to_numpy().tobytes())
        origin = json.dumps([place, file, start, offset // rows, offset, checksum])
        raw = decoder.raw(table.get_columns()[2:], name)
        yield from as_batches([(0, origin, typed(raw))], offset % rows)


def _as_one_split(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A DataFrame's rows are numbered singly, and a task's first number stands for all of them."""
    start = None
    for table in tables:
        start = table["start"][0] if start is None else start
        yield table.with_columns(start=pl.lit(start, pl.Int64))


def _partition_of(origin: str) -> tuple[Any, ...]:
    """What sorts the partitions as the input has them."""
    place, file, start, number, *_ = json.loads(origin)
    return place, path_of(file), start, number


def _cut(
    batches: Iterable[pl.DataFrame], most: int
) -> Iterator[tuple[tuple[Any, ...], int, pl.DataFrame]]:
    """Chunks, each with its split and its first row there. None crosses a multiple of `most`."""
    runs = (run for batch in batches for run in batch.partition_by("file", "start"))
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
