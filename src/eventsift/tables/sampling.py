"""Samples that depend on what the rows hold, and not on their order."""

import numpy as np
import polars as pl


def sample_by_content(table: pl.DataFrame, max_rows: int, seed: int = 0) -> pl.DataFrame:
    """The same rows in the same order, however the table was shuffled."""
    return sample_by_key(table, table.hash_rows(seed), max_rows) if table.width else table


def sample_by_key(table: pl.DataFrame, hashes: pl.Series, max_rows: int) -> pl.DataFrame:
    """Even steps along the sorted hashes, so that equal rows keep their share of the sample."""
    size = min(table.height, max_rows)
    return table[hashes.arg_sort().gather(np.arange(size) * table.height // max(size, 1))]
