"""Simulated tables of shapes that tend to break what was tuned on ordinary logs."""

from collections.abc import Callable

import numpy as np
import polars as pl

from eventsift.simulate import Simulation

ROWS = 200_000


def payments(rows: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    card, shop, noise = (
        rng.integers(0, rows // 20, rows),
        rng.integers(0, 50, rows),
        rng.normal(size=rows),
    )
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "time": 1_700_000_000 + np.sort(rng.integers(0, 30 * 86_400, rows)),
            "card": "c" + pl.Series(card).cast(pl.String),
            "shop": "s" + pl.Series(shop).cast(pl.String),
            "amount": np.exp(card % 5 + 0.3 * noise).round(2),
            "label": (rng.logistic(size=rows) < noise + 2 * (shop % 7 == 0) - 3).astype(np.int8),
        }
    )


def _shape(change: Callable[[pl.DataFrame], pl.DataFrame], rows: int = ROWS) -> Callable:
    def simulate(size: float, seed: int) -> Simulation:
        table = change(payments(rows, seed))
        train, test = table.head(rows * 4 // 5), table.tail(rows // 5)
        options = {"label": "label", "id": "id", "time": "time"}
        return Simulation(
            {"train": train, "test": test.drop("label")}, test["id", "label"], options
        )

    return simulate


def _widened(table: pl.DataFrame) -> pl.DataFrame:
    rng = np.random.default_rng(1)
    numbers = {f"n{i}": rng.normal(size=table.height).astype(np.float32) for i in range(300)}
    codes = {f"k{i}": rng.integers(0, 3 + i * i, table.height) for i in range(94)}
    return table.hstack(pl.DataFrame(numbers | codes))


_HALF = pl.when(pl.col("id") % 2 == 0).then(pl.lit("c0")).otherwise("card")
SHAPES = {
    "400_columns": _shape(_widened),
    "one_huge_key": _shape(lambda table: table.with_columns(card=_HALF)),
    "unique_keys": _shape(lambda table: table.with_columns(card=pl.format("c{}", "id"))),
    "equal_times": _shape(lambda table: table.with_columns(time=1_700_000_000)),
    "few_rows": _shape(lambda table: table, rows=400),
}
