"""A table, together with what has been computed from it."""

import numpy as np
import polars as pl

from eventsift.featurize.engine.caching import Cache
from eventsift.tables import TIME

ROW = "@row"  # A digest of the row's key and values, by which it is known again.
UNIT = "@unit"  # A digest of what shares a fold: the row's group, its entity, or the row.
HELD = "@held"  # Whether a row without a time is among those that were counted at fit.


class Frame:
    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table
        self.timed = TIME in table.columns
        self.cache = Cache()

    def __len__(self) -> int:
        return self.table.height

    def array(self, column: str) -> np.ndarray:
        return self.cache.get(("array", column), lambda: self.table[column].to_numpy(writable=True))

    def take(self, rows: np.ndarray) -> Frame:
        """Some of the rows, by ascending index. Taking all keeps the frame and its cache."""
        return self if len(rows) == len(self) else Frame(self.table[rows])
