"""What a large fit needs of the place where it runs: to read, map, shuffle, collect and broadcast.

Tables are cut into numbered partitions. A partition may hold rows of several named tables.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import polars as pl

from eventsift.tables import Layout, RawTable, Source

type Block = tuple[int, str, pl.DataFrame]  # A partition's number, a table's name, and rows.
type Received = Iterator[tuple[str, pl.DataFrame]]  # One partition's rows, with their table's name.
type Step = Callable[[int, Received], Iterable[Block]]

_USUAL_WIDTH = 16  # A table with more columns gets fewer rows in a partition.


class Partitions(Protocol):
    @property
    def count(self) -> int: ...

    def map(self, step: Step) -> Self:
        """Run `step` on each partition. Blocks for another partition get there by `shuffle`."""

    def shuffle(self, count: int) -> Self:
        """Bring the blocks of each of `count` partitions together, in the order they were made."""

    def union(self, *others: Self) -> Self: ...

    def only(self, tables: Collection[str]) -> Self: ...

    def cache(self) -> Self:
        """Compute once, for partitions that are used more than once."""

    def sizes(self) -> dict[str, int]:
        """The number of rows of each table that has any."""

    def collect(self) -> Iterator[Block]:
        """Bring the blocks to this process, in the order of their partitions."""


class Input(Protocol):
    """A table that the user named, before it is typed."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def select(self, columns: Collection[str]) -> Self:
        """The same rows, with at least those of these columns that the table has."""

    def sample(self, rows: int, label: str | None = None) -> RawTable:
        """About this many rows, chosen by content, with some for each value of a label."""

    def read(self, table: str, typed: Callable[[RawTable], pl.DataFrame], rows: int) -> Partitions:
        """The result of `typed`, in partitions of at most `rows` rows that follow the input."""


class Shared[T](Protocol):
    @property
    def value(self) -> T: ...


@dataclass(frozen=True)
class Limits:
    """In rows and not in bytes, so that one input gives one model on any machine."""

    searched: int  # With more rows, the search sees a sample.
    sample: tuple[int, int]  # The usual and the largest number of rows and events in that sample.
    in_memory: int  # With more rows and events, the history is partitioned.
    inferred: int  # The rows of a partitioned table from which its columns' roles are inferred.
    partition: int  # The rows that one task works on.
    bucket: int  # The rows that one task holds of a stage's keys. Any more go to its disk.
    stages: int  # How many stages may share a shuffle.


class Backend(Protocol):
    name: str
    # Whether tasks run in this process. Inputs then lie in memory, and files are shared with them.
    local: bool

    @property
    def limits(self) -> Limits: ...

    def open(self, source: Source, name: str, encoding: str, label: str | None = None) -> Input:
        """Some of the source's files may lack the `label` column."""

    def load(self, table: str, parts: Sequence[Callable[[], pl.DataFrame]]) -> Partitions:
        """Rows that this process has or can read. Each part becomes one partition."""

    def broadcast[T](self, value: T) -> Shared[T]: ...

    def partitions_for(self, rows: int, most: int) -> int:
        """Enough partitions that each gets about `most` rows or fewer."""


def partition_rows(backend: Backend, layout: Layout) -> int:
    width = max(*map(len, layout.tables.values()), _USUAL_WIDTH)
    return max(backend.limits.partition * _USUAL_WIDTH // width, 1)


def concatenated(received: Iterable[tuple[str, pl.DataFrame]]) -> dict[str, pl.DataFrame]:
    parts: dict[str, list[pl.DataFrame]] = {}
    for name, rows in received:
        parts.setdefault(name, []).append(rows)
    return {name: pl.concat(blocks, rechunk=True) for name, blocks in parts.items()}


def collected(partitions: Partitions) -> dict[str, pl.DataFrame]:
    """Whole tables by name. Only for what is known to be small."""
    return concatenated((name, rows) for _, name, rows in partitions.collect())


def union(parts: Iterable[Partitions]) -> Partitions:
    first, *others = parts
    return first.union(*others)
