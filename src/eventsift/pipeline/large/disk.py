"""The backend for one machine: partitions lie in temporary files, and threads work on a few."""

import shutil
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Self

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.staged.partitioning import read_block, write_block
from eventsift.memory import capacity
from eventsift.pipeline.large.backend import Block, Limits, Shared, Step
from eventsift.pipeline.pieces import ScratchFolder
from eventsift.progress import steps
from eventsift.tables import RawTable, Source, read_table

LIMITS = Limits(
    searched=3_000_000,
    sample=(2_000_000, 8_000_000),
    in_memory=16_000_000,
    inferred=sys.maxsize,  # The files are in memory, so inference may as well see all of them.
    partition=2_000_000,
    bucket=4_000_000,
    stages=1,  # One stage's files are gone before those of the next fill the disk.
)
_WORKER_BYTES = 4 * 2**30  # Of the machine's memory, for each partition that is worked on at once.
_CELL_BYTES = 16  # On disk, at least: in a partition, and as a digest while it is counted.


class DiskBackend:
    name = "disk"
    local = True

    def __init__(self, threads: int) -> None:
        self.limits, self._threads, self._cells = LIMITS, threads, 0

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max(min(self._threads, capacity() // _WORKER_BYTES), 1))

    @cached_property
    def scratch(self) -> ScratchFolder:
        return ScratchFolder()

    def open(self, source: Source, name: str, encoding: str, label: str | None = None) -> DiskInput:
        optional = [label] if label else []
        return DiskInput(self, read_table(source, name=name, encoding=encoding, optional=optional))

    def load(self, table: str, parts: Sequence[Callable[[], pl.DataFrame]]) -> DiskPartitions:
        blocks = [_LazyBlock(number, table, part) for number, part in enumerate(parts)]
        return DiskPartitions(self, len(parts), lambda: blocks)

    def broadcast[T](self, value: T) -> Shared[T]:
        return SimpleNamespace(value=value)

    def partitions_for(self, rows: int, most: int) -> int:
        return rows // most + 1

    def reserve(self, cells: int) -> None:
        """Refuse tables that cannot fit on the disk, before working on them."""
        self._cells += cells
        needed, free = self._cells * _CELL_BYTES, shutil.disk_usage(self.scratch.path).free
        if needed > free:
            raise InputError(
                f"These tables need at least {needed / 2**30:.1f} GiB of working files, and "
                f"{self.scratch.path.parent} has {free / 2**30:.1f}. Point TMPDIR at a larger disk."
            )


@dataclass(frozen=True, eq=False)
class DiskInput:
    backend: DiskBackend
    raw: RawTable

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def size(self) -> int:
        return self.raw.frame.height

    def select(self, columns: Collection[str]) -> Self:
        return self

    def sample(self, rows: int, label: str | None = None) -> RawTable:
        return self.raw.sample(rows)

    def read(
        self, table: str, typed: Callable[[RawTable], pl.DataFrame], rows: int
    ) -> DiskPartitions:
        self.backend.reserve(self.size * self.raw.frame.width)
        blocks = [
            _LazyBlock(number, table, partial(typed, part), part.frame.height)
            for number, part in enumerate(self.raw.slices(rows))
        ]
        return DiskPartitions(self.backend, len(blocks), lambda: blocks)


@dataclass(frozen=True, eq=False)
class _LazyBlock:
    """Rows that are made by the task that needs them, and so are never written."""

    partition: int
    table: str
    read: Callable[[], pl.DataFrame]
    size: int = 0


class _FileBlock:
    """Rows in a file, which is removed when no partition refers to it any more."""

    def __init__(self, scratch: ScratchFolder, block: Block, sender: int) -> None:
        self.partition, self.table, rows = block
        self.size, self._scratch = rows.height, scratch
        self._file = scratch.path / uuid.uuid4().hex
        # Texts on their way to another partition are bulky, and are read only once or twice.
        bulky = self.partition != sender and pl.String in rows.dtypes
        write_block(rows.rechunk(), self._file, compressed=bulky)

    def read(self) -> pl.DataFrame:
        return read_block(self._file)

    def __del__(self) -> None:
        self._file.unlink(missing_ok=True)


type _Stored = _LazyBlock | _FileBlock


@dataclass(frozen=True, eq=False)
class DiskPartitions:
    """Each block is written under its partition's number, so a shuffle has nothing to move.

    `map` starts its tasks and returns. A hot key may thus run beside the tasks of the next stage.
    """

    backend: DiskBackend
    count: int
    blocks: Callable[[], Sequence[_Stored]]  # Waits for the tasks that make them.

    def map(self, step: Step) -> Self:
        scratch = self.backend.scratch

        def run(partition: int, blocks: list[_Stored]) -> list[_FileBlock]:
            made = step(partition, ((block.table, block.read()) for block in blocks))
            return [_FileBlock(scratch, block, partition) for block in made if block[2].height]

        tasks = [self.backend.pool.submit(run, *job) for job in self._by_partition()]
        return replace(self, blocks=partial(_results, self.backend.pool, tasks))

    def shuffle(self, count: int) -> Self:
        return replace(self, count=count)

    def union(self, *others: Self) -> Self:
        return self._with(block for part in (self, *others) for block in part.blocks())

    def only(self, tables: Collection[str]) -> Self:
        return self._with(block for block in self.blocks() if block.table in tables)

    def cache(self) -> Self:
        return self

    def sizes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for block in self.blocks():
            sizes[block.table] += block.size
        return dict(sizes)

    def collect(self) -> Iterator[Block]:
        for partition, blocks in self._by_partition():
            yield from ((partition, block.table, block.read()) for block in blocks)

    def _with(self, blocks: Iterable[_Stored]) -> Self:
        held = list(blocks)
        return replace(self, blocks=lambda: held)

    def _by_partition(self) -> list[tuple[int, list[_Stored]]]:
        partitions: dict[int, list[_Stored]] = defaultdict(list)
        for block in self.blocks():
            partitions[block.partition].append(block)
        return sorted(partitions.items())


def _results(pool: ThreadPoolExecutor, tasks: list[Future[list[_FileBlock]]]) -> list[_FileBlock]:
    try:
        return [block for task in steps(tasks, "Partitions") for block in task.result()]
    except BaseException as error:
        pool.shutdown(wait=False, cancel_futures=True)
        if isinstance(error, OSError):
            raise InputError(
                f"Cannot keep working files: {error}. Point TMPDIR at a disk with more room."
            ) from error
        raise
