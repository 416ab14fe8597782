import tracemalloc

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from spark.logs import skewed_log

from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.shape import Shape
from eventsift.featurize.specs import make
from eventsift.featurize.staged.hot_keys import answer_bucket
from eventsift.featurize.staged.narrowing import digested
from eventsift.featurize.staged.plan import plan
from eventsift.featurize.staged.stages import HOME, Exchange, with_answers
from eventsift.featurize.staged.values import Worker, column_for
from eventsift.tables import ROWS, TIME


def test_a_giant_key_needs_less_memory_than_its_window():
    size, rng = 500_000, np.random.default_rng(0)
    log = skewed_log(size).select("shop", "amount", pl.Series(TIME, rng.integers(9999, size=size)))
    kinds = [("spread", "amount"), ("distinct", "amount"), ("last", "shop"), ("gap",), ("age",)]
    specs = [make(*kind, over=6000) for kind in kinds]
    shape, frame = Shape({ROWS: log.clear()}), Frame(log)
    exchange = Exchange(plan(specs, ROWS, shape)[0][0], shape)
    sent = exchange.sent(Worker(frame), {ROWS: frame}, 0)

    def answers(most):
        return (
            found.drop(HOME)
            for _, found in answer_bucket(exchange, sent.iter_slices(999), most, None)
        )

    streamed, at_once = (with_answers(log, list(answers(most))) for most in (25_000, size))
    assert_frame_equal(streamed, at_once, check_exact=True, check_dtypes=False)
    tracemalloc.start()  # It counts NumPy's arrays, and no mapped file.
    for _ in answers(25_000):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * size * 3 * 8  # A window's times, shops and amounts.


def test_a_log_travels_without_its_texts_and_gives_the_same_values():
    log = skewed_log(500).select("user", "shop", "side", "id")
    word = make("first_word", "shop")
    nodes = [
        make("distinct", word, by=("user",), whole=True),
        make("mean", make("length", word), by=("user",), whole=True),
        make("mean", make("size", make("words", "shop")), by=("side",), whole=True),
        make("mean", make("contains", "id", "id"), by=("side",), whole=True),
    ]
    light = digested(log, nodes, spared=["user"])
    assert light.select(pl.col(pl.String)).columns == ["user", column_for("id")]
    found = [Worker(frame).matrix(nodes, frame) for frame in (Frame(light), Frame(log))]
    np.testing.assert_array_equal(*found)
