"""What was settled at fit, as tables from a key to a number that are all read in one call."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit

from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import HELD, UNIT, Frame
from eventsift.featurize.specs import Spec


class Table(NamedTuple):
    keys: np.ndarray  # Sorted.
    values: np.ndarray
    if_unseen: float
    if_empty: float


class Lookups:
    def __init__(self, tables: list[Table], outs: list[int], keys: list[int]) -> None:
        lead = np.array([EMPTY, EMPTY])
        self._keys = np.concatenate([part for t in tables for part in (lead, t.keys)])
        values = [part for t in tables for part in ((t.if_unseen, t.if_empty), t.values)]
        self._values = np.concatenate(values, dtype=np.float64)
        ends = np.cumsum([0] + [len(table.keys) + 2 for table in tables])
        self._jobs = np.column_stack([outs, keys, ends[:-1], ends[1:]])

    def fill(self, cells: np.ndarray) -> None:
        _look_up(self._keys, self._values, self._jobs, cells)


@njit(cache=True, nogil=True)
def _look_up(keys: np.ndarray, answers: np.ndarray, jobs: np.ndarray, cells: np.ndarray) -> None:
    """A job is the row of cells to fill, the row with the keys, and a table's span.

    Each table starts with the answer for a key that it lacks, and then that for an empty key.
    """
    digests = cells.view(np.uint64)
    for out, key, start, stop in jobs:
        own = keys[start + 1 : stop]
        for row in range(cells.shape[1]):
            at = np.searchsorted(own, digests[key, row])
            known = at < len(own) and own[at] == digests[key, row]
            cells[out, row] = answers[start + 1 + at if known else start]


def lookup_table(engine: Engine, spec: Spec) -> Table:
    learned = engine.table(spec)
    assert spec.traits.per_key
    return Table(learned["keys"], spec.traits.per_key(learned), 0, 0)


def unseen_table(digests: np.ndarray) -> Table:
    keys = np.sort(encode(digests).keys)
    return Table(keys, np.zeros(len(keys)), 1, 0)


def frozen_table(engine: Engine, spec: Spec, *, held: bool) -> Table:
    """An aggregate over rows without a time, as the engine gives it to a row with no fold."""
    codes = engine.codes(spec.by, engine.rows)
    order = np.argsort(codes.keys)
    asked = engine.rows.table[codes.first[order]].with_columns(
        pl.lit(held).alias(HELD), pl.lit(0, pl.UInt64).alias(UNIT)
    )
    values = engine.numbers(replace(spec, title=None), Frame(asked))
    return Table(codes.keys[order], values, spec.traits.if_no_events, np.nan)
