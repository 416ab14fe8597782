"""Frames that live for one request, and so need no locks and no limit on their cache."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Node
from eventsift.serve.requests.reading import TypedColumns
from eventsift.tables import TIME


class _RequestCache(Cache):
    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}

    def get[T](self, key: Hashable, compute: Callable[[], T], *, for_good: bool = False) -> T:
        found = self._found.get(key)
        if found is None:
            found = self._found[key] = compute()
        return found


class GatheredEvents(Frame):
    """All events of the log `where` that have some values of `key`."""

    def __init__(self, table: pl.DataFrame, where: str, key: tuple[Node, ...]) -> None:
        self.table, self.timed, self.cache = table, TIME in table.columns, _RequestCache()
        self.where, self.complete = where, frozenset(key)


class RequestFrame(Frame):
    """A request's rows or events, with what a plan has computed of them: a row of cells a slot."""

    cells: np.ndarray
    bits: np.ndarray  # The same cells, as digests.

    def __init__(self, typed: TypedColumns, where: str) -> None:
        self.typed, self.where = typed, where
        self.timed, self.cache = TIME in typed.columns, _RequestCache()
        self.texts: dict[Node, Any] = dict(typed.columns.items())
        self.slots: dict[Hashable, tuple[int, int]] = {}  # Each with the level that fills it.
        self.level = 0
        self.fresh = np.arange(0)  # The rows that join the history, earliest first.
        self.places = np.arange(0)  # Per row, where it joins the log.
        self.adding = True

    def __len__(self) -> int:
        return self.typed.size

    def array(self, column: str) -> np.ndarray:
        return self.typed.columns[column]

    @cached_property
    def table(self) -> pl.DataFrame:  # type: ignore[override]
        return pl.DataFrame([self.typed.series(name) for name in self.typed.columns])

    @cached_property
    def order(self) -> np.ndarray:
        return self.array(TIME).argsort(kind="stable") if self.timed else np.arange(len(self))

    def forget(self) -> None:
        self.cache = _RequestCache()

    def ready(self, name: Hashable) -> int | None:
        slot, level = self.slots.get(name, (None, self.level))
        return slot if level < self.level else None
