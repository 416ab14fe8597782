"""Splits a table into partitions, and turns them into bytes or files."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa


def pack(table: pl.DataFrame) -> bytes:
    # The oldest layout copies texts. Views would drag along the whole buffer that they point into.
    stream = io.BytesIO()
    table.rechunk().write_ipc_stream(stream, compat_level=pl.CompatLevel.oldest())
    return stream.getvalue()


def unpack(data: bytes | bytearray) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(data))


def write_block(table: pl.DataFrame, file: Path, *, compressed: bool = False) -> None:
    table.write_ipc(
        file,
        compression="lz4" if compressed else "uncompressed",
        compat_level=pl.CompatLevel.oldest(),
    )


def read_block(file: Path) -> pl.DataFrame:
    """Mapped into memory, so that only the columns that are used are fetched."""
    table = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
    return pl.DataFrame(pl.from_arrow(table, rechunk=False))


def split_by(table: pl.DataFrame, places: np.ndarray) -> Iterator[tuple[int, pl.DataFrame]]:
    """The rows of each partition, in their order. `places` gives each row's partition."""
    if table.height:
        parts = table.with_columns(pl.Series("@to", places)).partition_by(
            "@to", include_key=False, as_dict=True
        )
        yield from ((int(place), parts[place,]) for (place,) in sorted(parts))


def bucket_of(digests: np.ndarray, buckets: int) -> np.ndarray:
    # The high bits, since the engine's hash tables index by the low ones.
    return ((digests >> np.uint64(32)).astype(np.uint32) % np.uint32(buckets)).astype(np.int64)
