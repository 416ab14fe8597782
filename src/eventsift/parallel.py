"""Runs jobs in threads. Numba, NumPy, Polars and the boosters all release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor


def parallel_map[J, T](run: Callable[[J], T], jobs: Sequence[J], threads: int) -> Iterator[T]:
    """The results, in order. An error or Ctrl-C does not wait for the other jobs."""
    if min(threads, len(jobs)) <= 1:
        yield from map(run, jobs)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(run, jobs)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def threads_each(threads: int, jobs: int) -> int:
    """How many threads each job may use itself."""
    return threads // max(min(threads, jobs), 1)
