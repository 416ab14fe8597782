"""Runs a plan on one machine, with the tables on disk and a few pieces in memory at a time."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from eventsift import cleanup
from eventsift.errors import InputError
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.dealing import bucket_of, read_block, write_block
from eventsift.featurize.staged.hot_keys import answer_bucket
from eventsift.featurize.staged.narrowing import digested
from eventsift.featurize.staged.plan import ASKED, Shape, Stage, plan
from eventsift.featurize.staged.shelf import Shelf
from eventsift.featurize.staged.stages import HOME, KEY, Traffic, with_answers
from eventsift.featurize.staged.values import Worker
from eventsift.memory import capacity
from eventsift.progress import steps

PIECE_ROWS = 2_000_000
_WORKER_BYTES = 4 * 2**30  # Of the machine's memory, for each piece that is worked on at once.


@contextmanager
def workers(threads: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(max(min(threads, capacity() // _WORKER_BYTES), 1))
    try:
        yield pool
    except OSError as error:
        raise InputError(
            f"Cannot keep working files: {error}. Point TMPDIR at a disk with more room."
        ) from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side[T](run: Callable[..., T], jobs: Iterable, threads: int, title: str) -> list[T]:
    with workers(threads) as pool:
        futures = [pool.submit(run, job) for job in jobs]
        return [future.result() for future in steps(futures, title)]


class ScratchFolder:
    """A temporary folder that is removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="eventsift-"))
        cleanup.at_exit(weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True))


class OnDisk:
    """`put` each piece of the history and of the asked rows, `run`, then read the `answers`."""

    def __init__(self, engine: Worker, shape: Shape, nodes: list[Node]) -> None:
        self.engine, self.shape, self.nodes = engine, shape, nodes
        self.levels = plan(nodes, ASKED, shape)
        self.tables = {table for level in self.levels for s in level for table in s.tables}
        self._scratch = ScratchFolder()
        self._folder = self._scratch.path
        self._files: dict[tuple[str, int], list[Path]] = defaultdict(list)  # Columns side by side.
        self._heights: dict[tuple[str, int], int] = {}

    def put(self, table: str, piece: int, rows: pl.DataFrame | None) -> None:
        if table in self.tables and rows is not None and rows.height:
            self._heights[table, piece] = rows.height
            self._add(table, piece, digested(rows, self.nodes, spared=()))

    def answers(self, piece: int) -> list[pl.Series]:
        """The columns with which the engine can give the nodes for this piece of asked rows."""
        return _columns(self._files[ASKED, piece][1:])

    def run(self) -> None:
        with workers(self.engine.threads) as pool:
            for level in self.levels:
                answers = [self._answer(stage, pool) for stage in steps(level, "Counting history")]
                for collect in answers:
                    collect()
        for (table, _), files in self._files.items():
            for file in files[:1] if table == ASKED else files:
                file.unlink()

    def _add(self, table: str, piece: int, columns: pl.DataFrame) -> None:
        files = self._files[table, piece]
        files.append(self._folder / f"{table}-{piece}-{len(files)}")
        write_block(columns.rechunk(), files[-1])

    def _answer(self, stage: Stage, pool: ThreadPoolExecutor) -> Callable[[], None]:
        """Start the stage, and return what finishes it. A giant key may run beside the next."""
        traffic, sent = Traffic(stage, self.shape), Shelf(self._folder)
        pieces = [place for place in self._heights if place[0] in stage.tables]
        rows = sum(self._heights[place] for place in pieces)
        buckets = rows // PIECE_ROWS + 1 if stage.key else 1
        returned = {ask.number: Shelf(self._folder) for ask in traffic.asks}

        def send(turn: int, table: str, piece: int) -> None:
            frame = Frame(pl.DataFrame(_columns(self._files[table, piece])))
            rows = traffic.sent(self.engine, {table: frame}, piece)
            sent.deal(turn, rows, bucket_of(rows[KEY].to_numpy(), buckets))

        def answer(bucket: int) -> None:
            found = answer_bucket(traffic, sent.take(bucket), 2 * PIECE_ROWS, self._folder)
            for part, (ask, rows) in enumerate(found):
                homes = rows[HOME].to_numpy()
                returned[ask.number].deal(part * buckets + bucket, rows.drop(HOME), homes)

        def attach(table: str, shelf: Shelf, piece: int) -> None:
            places = pl.DataFrame({HOME: np.zeros(self._heights[table, piece], np.int8)})
            self._add(table, piece, with_answers(places, list(shelf.take(piece))).drop(HOME))

        def finish() -> None:
            for future in answering:
                future.result()
            for ask in traffic.asks:
                shelf = returned[ask.number]
                list(pool.map(partial(attach, ask.table, shelf), shelf.places))

        list(pool.map(send, range(len(pieces)), *zip(*sorted(pieces), strict=True)))
        answering = [pool.submit(answer, bucket) for bucket in sent.places]
        return finish


def _columns(files: list[Path]) -> list[pl.Series]:
    return [column for file in files for column in read_block(file)]
