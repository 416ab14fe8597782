"""The engine on one piece: values that a stage brought are columns, and read like any other."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.evaluator import Engine, Value
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.engine.labels import FOLDS
from eventsift.featurize.shape import Sort
from eventsift.featurize.specs import Node, formula, make
from eventsift.tables import LABEL

BAG = pl.List(pl.Struct({"token": pl.UInt64, "weight": pl.Float64}))
DTYPES: dict[Sort, pl.DataType] = {
    "number": pl.Float64(),
    "key": pl.UInt64(),
    "bag": BAG,
    "text": pl.String(),
}
# How many labels the row's unit has anywhere in the history, which no one piece can tell.
UNIT_LABELS = make("sum", make("labelled", LABEL), by=(UNIT,), source="rows", whole=True)


def column_for(node: Node) -> str:
    return f"={formula(node)}"


@dataclass(frozen=True, eq=False)
class Worker(Engine):
    def value(self, node: Node, frame: Frame) -> Value:
        name = column_for(node)
        if name in frame.table:
            return frame.cache.get(name, lambda: from_column(frame.table[name]))
        if node == LABEL:
            return frame.cache.get(name, lambda: from_column(frame.table[LABEL]))
        return super().value(node, frame)

    def own_fold(self, frame: Frame) -> np.ndarray:
        return np.where(self.numbers(UNIT_LABELS, frame) > 0, self.folds(frame), FOLDS)

    def column(self, node: Node, sort: Sort, frame: Frame) -> pl.Series:
        return to_column(self.read(node, sort, frame))


def to_column(value: Value) -> pl.Series:
    if not isinstance(value, Bags):
        return pl.Series(value)
    owned = value.owners >= 0
    matrix, sizes = value.matrix[value.owners[owned]], np.zeros(len(owned), np.int64)
    sizes[owned] = np.diff(matrix.indptr)
    members = [value.tokens[matrix.indices], matrix.data.astype(np.float64)]
    lists = pa.LargeListArray.from_arrays(
        np.append(0, np.cumsum(sizes)),
        pa.StructArray.from_arrays(members, ["token", "weight"]),
        mask=pa.array(~owned),
    )
    return pl.Series(lists)


def from_column(column: pl.Series) -> Value:
    if column.dtype == pl.String:
        return column
    if column.dtype == pl.UInt64:
        return column.fill_null(0).to_numpy(writable=True)
    if column.dtype != BAG:
        return column.cast(pl.Float64).to_numpy(writable=True)
    sizes = column.list.len().fill_null(0).to_numpy().astype(np.int64)
    members = column.filter(sizes > 0).explode().drop_nulls().struct
    tokens, weights = (members[name].to_numpy(writable=True) for name in ("token", "weight"))
    rows = np.arange(len(column))
    bags = Bags.collect(np.repeat(rows, sizes), len(column), tokens, weights)
    return bags.owned_by(np.where(column.is_null().to_numpy(), -1, rows))
