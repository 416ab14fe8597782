"""Sets up Spark's readers so that they give the cells that one machine reads.

The driver looks at the start of each file with eventsift's own readers. A file that Spark would
read differently, such as a CSV file with a title above its header, is read on the driver.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from eventsift.errors import InputError
from eventsift.spark.cluster import Cluster
from eventsift.spark.files import escaped, open_file, path_of, read_on_driver, shown
from eventsift.tables import RawTable, read_table
from eventsift.tables.files.delimited import sniff
from eventsift.tables.files.formats import JSON_LINES, SHEETS, decompressed, format_of
from eventsift.tables.files.spreadsheets import unescape_formulas

_SPARK_UNPACKS = (".gz", ".bz2")
_LOOKING_THREADS = 16  # A remote file's first bytes take long to come.
_UPPER_BYTES = bytes(range(128, 256))


@dataclass(frozen=True)
class Decoder:
    """Turns the columns that Spark gives into those that one machine would have read."""

    columns: tuple[str, ...]
    dtypes: dict[str, pl.DataType] = field(default_factory=dict)  # Those that Spark does not have.
    csv_encoding: str | None = None

    def raw(self, cells: Iterable[pl.Series], name: str) -> RawTable:
        table = pl.DataFrame(dict(zip(self.columns, cells, strict=True)))
        restored = (table[c].cast(dtype) for c, dtype in self.dtypes.items() if c in table)
        table = table.with_columns(restored)
        if self.csv_encoding not in (None, "utf-8"):  # Spark has read each byte as Latin-1.
            meant = _UPPER_BYTES.decode(self.csv_encoding or "", errors="replace")
            swap = list(_UPPER_BYTES.decode("latin-1")), list(meant)
            table = pl.DataFrame([column.str.replace_many(*swap) for column in table])
        return read_table(unescape_formulas(table) if self.csv_encoding else table, name=name)


@dataclass(frozen=True, eq=False)
class Part:
    """One DataFrame, or files that are read alike."""

    frame: DataFrame  # `file`, `start`, then the columns as c0, c1 and so on.
    decoder: Decoder
    name: str
    urls: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: DataFrame, decoder: Decoder, name: str, urls: Sequence[str] = ()) -> Part:
        # Spark packs files into partitions by size, so only these tell the input's order.
        where = F.col("_metadata.file_path"), F.col("_metadata.file_block_start")
        if not urls:
            where = F.lit(name), F.monotonically_increasing_id()
        names = ["file", "start", *(f"c{place}" for place in range(len(decoder.columns)))]
        return cls(frame.select(*where, "*").toDF(*names), decoder, name, tuple(urls))


def from_driver(cluster: Cluster, table: pl.DataFrame, name: str) -> Part:
    """Times and unsigned integers travel as plain values, so that Spark changes none of them."""
    lacking = {
        c.name: c.dtype for c in table if c.dtype.is_temporal() or c.dtype.is_unsigned_integer()
    }
    plain = (
        (c.to_physical() if c.dtype.is_temporal() else c.cast(pl.String))
        if c.name in lacking
        else c
        for c in table
    )
    numbered = pl.DataFrame({f"c{place}": column for place, column in enumerate(plain)})
    frame = cluster.spark.createDataFrame(numbered.to_arrow(compat_level=pl.CompatLevel.oldest()))
    return Part.of(frame, Decoder(tuple(table.columns), lacking), name)


def read_files(cluster: Cluster, urls: list[str], encoding: str) -> list[Part]:
    parts: list[Part] = []
    for reader, own in _grouped(urls, lambda url: _reader_for(cluster, url)).items():
        parts += reader(cluster, own, encoding) if reader else []
    by_spark = {path_of(url) for part in parts for url in part.urls}
    for url in urls:
        if path_of(url) not in by_spark:
            table = read_on_driver(cluster, url, encoding)
            parts.append(replace(from_driver(cluster, table, url), name=shown(url), urls=(url,)))
    return parts


def _grouped[K: Hashable](urls: list[str], look: Callable[[str], K]) -> dict[K, list[str]]:
    groups: dict[K, list[str]] = defaultdict(list)
    with ThreadPoolExecutor(_LOOKING_THREADS) as pool:
        for url, found in zip(urls, pool.map(look, urls), strict=True):
            groups[found].append(url)
    return groups


type _Reader = Callable[[Cluster, list[str], str], Iterator[Part]]


def _reader_for(cluster: Cluster, url: str) -> _Reader | None:
    path = Path(path_of(url))
    suffix, packed = format_of(path), path.suffix.lower()
    if suffix in SHEETS or packed not in (suffix, *_SPARK_UNPACKS):
        return None
    if suffix in JSON_LINES:
        return _json
    if suffix in (".orc", ".avro"):
        return _self_describing
    if suffix in (".csv", ".tsv", ".psv", ".txt"):
        return _csv
    with open_file(cluster, url) as file:
        return _parquet if file.read(4) == b"PAR1" else None


def _parquet(cluster: Cluster, urls: list[str], _: str) -> Iterator[Part]:
    def columns(url: str) -> tuple[tuple[str, pl.DataType], ...] | None:
        try:
            with open_file(cluster, url) as file:
                return tuple(pl.DataFrame(pq.read_schema(file).empty_table()).schema.items())
        except pa.ArrowException, OSError:
            return None  # The driver's reader will say what is wrong with it.

    for schema, own in _grouped(urls, columns).items():
        if schema is not None:
            frame = cluster.spark.read.parquet(*map(escaped, own))
            # Nanoseconds and durations come as plain integers, and unsigned ones as wider numbers.
            numeric = [re.search("bigint|decimal", kind) for _, kind in frame.dtypes]
            dtypes = dict(column for column, found in zip(schema, numeric, strict=True) if found)
            yield Part.of(frame, Decoder(tuple(frame.columns), dtypes), shown(own[0]), own)


def _self_describing(cluster: Cluster, urls: list[str], _: str) -> Iterator[Part]:
    def load(own: list[str]) -> DataFrame:
        kind = path_of(own[0]).suffix.lower().removeprefix(".")
        return cluster.spark.read.format(kind).load(list(map(escaped, own)))

    for own in _grouped(urls, lambda url: load([url]).schema.json()).values():
        frame = load(own)
        yield Part.of(frame, Decoder(tuple(frame.columns)), shown(own[0]), own)


def _json(cluster: Cluster, urls: list[str], encoding: str) -> Iterator[Part]:
    """Spark would sort the columns by name, and give nulls where a file lacks one."""
    if codecs.lookup(encoding).name != "utf-8":
        return
    keys = _lines(cluster, urls).select("file", F.posexplode(F.json_object_keys("value")))
    found = keys.groupBy("file", "col").agg(F.min("pos").alias("pos")).collect()
    columns = defaultdict(list)
    for row in sorted(found, key=lambda row: (row.pos, row.col)):
        columns[path_of(row.file)].append(row.col)
    for names, own in _grouped(urls, lambda url: tuple(columns[path_of(url)])).items():
        if names:
            paths = list(map(escaped, own))
            frame = cluster.spark.read.json(paths, primitivesAsString=True, mode="FAILFAST")
            ordered = frame.select(*(f"`{name.replace('`', '``')}`" for name in names))
            yield Part.of(ordered, Decoder(names), shown(own[0]), own)


def _csv(cluster: Cluster, urls: list[str], encoding: str) -> Iterator[Part]:
    encoding = codecs.lookup(encoding).name
    if not encoding.startswith(("utf-8", "cp125", "iso8859")):  # Spark's lines need ASCII's bytes.
        return
    encoding = encoding.removesuffix("-sig")

    def header(url: str) -> tuple[str, tuple[str, ...]] | None:
        try:
            with open_file(cluster, url) as file:
                head = decompressed(Path(path_of(url)), file).read(1 << 20)
            found = sniff(head[: head.rfind(b"\n") + 1].decode(encoding), shown(url))
        except InputError, ValueError, OSError, EOFError:
            return None  # The driver's reader will say what is wrong with it.
        names = [name.strip() for name in found.header]
        plain = found.header_line == 1 and found.width == len(names) and not found.padded
        if not plain or not all(names[1:]):
            return None
        return found.separator, (names[0] or "Unnamed: 0", *names[1:])

    for dialect, own in _grouped(urls, header).items():
        if dialect is None:
            continue
        separator, names = dialect
        for multiline, alike in _by_line_breaks(cluster, own, separator, encoding).items():
            reader = cluster.spark.read.schema(", ".join(f"c{n} string" for n in range(len(names))))
            frame = reader.csv(
                list(map(escaped, alike)),
                sep=separator,
                header=True,
                escape='"',
                mode="FAILFAST",
                encoding="utf-8" if encoding == "utf-8" else "iso-8859-1",
                multiLine=multiline,
            )
            yield Part.of(frame, Decoder(names, csv_encoding=encoding), shown(alike[0]), alike)


def _by_line_breaks(
    cluster: Cluster, urls: list[str], separator: str, encoding: str
) -> dict[bool, list[str]]:
    """The files that Spark can read, by whether a quoted cell holds a line break.

    Such a file cannot be split among tasks, so that is not assumed of all.
    """
    line, mark = F.col("value"), re.escape(separator)

    def anywhere(condition: Column) -> Column:
        return F.coalesce(F.bool_or(condition), F.lit(False))

    unclosed = line.rlike(f'(^|{mark})"[^"]*+(?:""[^"]*+)*+$')
    breaks = anywhere(line.contains('"') & unclosed & (F.regexp_count(line, F.lit('"')) % 2 == 1))
    # Spark would keep rows of empty cells, hide bytes that are not UTF-8, and alter a quoted \r.
    odd = anywhere(F.startswith(F.ltrim(line), F.lit(separator)) & line.rlike(f"^[\\s{mark}]*$"))
    odd |= anywhere(~F.is_valid_utf8(line)) if encoding == "utf-8" else F.lit(False)
    odd |= breaks & anywhere(line.contains("\r"))
    found = _lines(cluster, urls).groupBy("file").agg(breaks.alias("breaks"), odd.alias("odd"))
    rows = {path_of(row.file): row for row in found.collect()}
    return _grouped(
        [u for u in urls if not rows[path_of(u)].odd], lambda u: rows[path_of(u)].breaks
    )


def _lines(cluster: Cluster, urls: list[str]) -> DataFrame:
    text = cluster.spark.read.text(list(map(escaped, urls)), lineSep="\n")
    return text.select(F.col("_metadata.file_path").alias("file"), "value")
