"""Refuses times that cannot be real, and tells which events came late."""

import time

import numpy as np

from eventsift.errors import InputError
from eventsift.pipeline.history import History
from eventsift.serve.requests.cells import Cells
from eventsift.tables import LONGEST, TIME, Layout, describe_duration

_DAY = 86_400 * 10**9
_ROOM = LONGEST // 64  # Left for a label's delay.


class TimeGuard:
    def __init__(self, layout: Layout, history: History, max_leap: str | float | None) -> None:
        times = {name: t[TIME].to_numpy() for name, t in history.tables().items() if TIME in t}
        self.latest = {where: int(held.max()) for where, held in times.items() if len(held)}
        self._earliest = min((int(held.min()) for held in times.values() if len(held)), default=0)
        self._dated = layout.clock is not None and layout.clock.dated
        self._leap = max(365 * _DAY, max(self.latest.values(), default=0) - self._earliest)
        if max_leap is not None and layout.clock:
            self._leap = layout.clock.duration(max_leap, "--max-leap")

    def check(self, times: np.ndarray, field: str | None, cells: Cells) -> None:
        last = max(self.latest.values(), default=0) + self._leap
        if self._dated:  # However old the model is, today is a real day.
            last = max(last, time.time_ns() + _DAY)
        if int(times.max()) > min(last, LONGEST - _ROOM):
            row, side = times.argmax(), "after the latest"
        elif int(times.min()) < max(self._earliest - self._leap, _ROOM - LONGEST):
            row, side = times.argmin(), "before the earliest"
        else:
            return
        raise InputError(
            f"{cells.where(int(row))}: the time in {field!r} is over "
            f"{describe_duration(self._leap)} {side} time known. Correct it, or raise --max-leap."
        )

    def count_late(self, where: str, times: np.ndarray) -> int:
        return int(np.count_nonzero(times < self.latest.get(where, -LONGEST)))

    def saw(self, where: str, time: int) -> None:
        self.latest[where] = max(self.latest.get(where, time), time)
