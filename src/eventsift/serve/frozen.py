"""What was settled at fit, as tables from a key to a number that are all read in one call."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from eventsift.featurize.engine import track_kernels as loops
from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import HELD, UNIT, Frame
from eventsift.featurize.specs import KINDS, Spec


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
        loops.look_up(self._keys, self._values, self._jobs, cells)


def code_table(engine: Engine, spec: Spec) -> Table:
    keys = engine.table(spec)["keys"]
    return Table(keys, np.arange(1, len(keys) + 1), 0, 0)


def unseen_table(digests: np.ndarray) -> Table:
    keys = np.sort(encode(digests).keys)
    return Table(keys, np.zeros(len(keys)), 1, 0)


def frozen_table(engine: Engine, spec: Spec, *, held: bool) -> Table:
    """An aggregate over rows without a time, as the engine gives it to a row with no fold."""
    codes = engine.codes(spec.by, engine.rows)
    order = np.argsort(codes.keys)
    strangers = engine.rows.table[codes.first[order]].with_columns(
        pl.lit(held).alias(HELD), pl.lit(0, pl.UInt64).alias(UNIT)
    )
    values = engine.numbers(replace(spec, title=None), Frame(strangers))
    adds_up = spec.kind == "sum" or KINDS[spec.kind].gives == "count"
    return Table(codes.keys[order], values, 0 if adds_up else np.nan, np.nan)
