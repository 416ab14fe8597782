"""Notes, warnings and progress bars. All go to stderr, so stdout holds results only."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


log = logging.getLogger("eventsift")
log.addHandler(_AboveBars())
log.setLevel(log.level or logging.INFO)


def say(message: str) -> None:
    log.info(message)


def warn(message: str) -> None:
    log.warning(message)


def steps[T](items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar if stderr is a terminal and the work takes over a second."""
    hidden = None if log.isEnabledFor(logging.INFO) else True
    yield from tqdm(items, desc=title, total=total, delay=1, leave=False, disable=hidden)


class Stopwatch:
    """The seconds that each stage took."""

    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self.started, self._last = time.time(), time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.laps[stage], self._last = round(now - self._last, 3), now
        log.debug("%s: %.1f s", stage, self.laps[stage])
