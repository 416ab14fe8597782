"""A log with ties, nulls, and one key that holds most of it."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal


def skewed_log(rows=5000, seed=0):
    rng = np.random.default_rng(seed)

    def with_nulls(values):
        return pl.Series(values).set(pl.Series(rng.random(rows) < 0.05), None)

    users = np.where(rng.random(rows) < 0.55, 0, rng.integers(1, 300, rows))
    amounts = np.round(rng.lognormal(3, 1, rows), 2)
    shops = rng.integers(0, 40, rows)
    odds = 0.03 + 0.3 * (users % 7 == 1) + 0.3 * (shops < 4) + 0.2 * (amounts > 60)
    return pl.DataFrame(
        {
            "id": [f"{seed}-{place:05}" for place in range(rows)],
            "t": 1_700_000_000 + 60 * rng.integers(0, rows // 4, rows),
            "user": with_nulls([f"{user:03}" for user in users]),
            "shop": with_nulls([f"shop {shop}" for shop in shops]),
            "side": with_nulls(rng.choice(["web", "app"], rows)),
            "amount": with_nulls(amounts),
            "bad": (rng.random(rows) < odds).astype(np.int64),
        }
    )


def assert_same(on_spark, on_one_machine):
    """To the last bit, and in the same order."""
    got = pl.DataFrame(on_spark.toArrow())
    assert_frame_equal(got, on_one_machine, check_exact=True, check_dtypes=False)
