"""Small logs as lists of dicts, with narrow ranges so that ties, nulls and edges are common."""

import numpy as np
import polars as pl
from hypothesis import settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from eventsift.featurize.engine.digests import digest_text
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import HELD, ROW, UNIT, Frame
from eventsift.tables import TIME

SECOND = 10**9
FEW = settings(derandomize=True, deadline=None, max_examples=20, database=None)
SCHEMA = dict.fromkeys(("id", "k", "v", "g"), pl.String) | {"x": pl.Float64}


def random_log(seed, size, *, keys="abc", values="abpq", seconds=12):
    rng = np.random.default_rng(seed)

    def one_of(choices):
        return [*choices, None][rng.integers(len(choices) + 1)]

    return [
        {
            "id": f"{seed}.{place}",
            "t": int(rng.integers(-3, seconds)),
            "k": one_of(keys),
            "v": one_of(values),
            "g": f"g{rng.integers(size // 3 + 1)}",
            "x": one_of([0.0, 0.1, 0.7, -2.531, 3.0, 1000.3]),
            "y": one_of([0.0, 0.0, 1.0]),
        }
        for place in range(size)
    ]


logs = st.builds(random_log, st.integers(0, 10**6), st.sampled_from([30, 12, 45, 3, 1, 0]))


def frame_of(rows, *, timed=True, held=True, unit="id"):
    table = pl.DataFrame({name: [row[name] for row in rows] for name in SCHEMA}, SCHEMA)
    table = table.with_columns(
        pl.Series(ROW, digest_text(table["id"])),
        pl.Series(UNIT, digest_text(table[unit])),
        pl.Series(HELD, [held] * len(rows), pl.Boolean),
    )
    times = pl.Series(TIME, [row["t"] * SECOND for row in rows], pl.Int64)
    return Frame(table.with_columns(times) if timed else table)


def engine_of(rows, log=None, *, timed=True, unit="id", **rest):
    frame = frame_of(rows, timed=timed, unit=unit)
    logs = {} if log is None else {"log": frame_of(log)}
    engine = Engine(frame, logs, None if timed else frame, **rest)
    return engine.seeing(np.array([row["y"] for row in rows], float))


def values_of(engine, specs, frame=None):
    """Each spec's values by its name. Digests stay exact, and the rest are floats."""
    found = engine.compute(
        specs,
        engine.rows if frame is None else frame,
        lambda _, value: value if value.dtype == np.uint64 else value.astype(float),
    )
    return {spec.name: value for spec, value in zip(specs, found, strict=True)}


def assert_same_bits(got, expected, rows=slice(None)):
    for name, values in expected.items():
        np.testing.assert_array_equal(got[name], values[rows], err_msg=name, strict=True)


def saved_and_loaded(tables):
    return {name: load(save(table)) for name, table in tables.items()}
