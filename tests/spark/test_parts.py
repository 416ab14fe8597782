"""The executors' and the driver's own steps, which need no cluster."""

import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from spark.logs import skewed_log

from eventsift import InputError
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import make
from eventsift.selection.blending import Blend
from eventsift.selection.inputs import Inputs
from eventsift.selection.recipe import Member, Recipe
from eventsift.tables import TIME

pytest.importorskip("pyspark")

from eventsift.featurize.staged.giants import answer_bucket
from eventsift.featurize.staged.narrowing import digested
from eventsift.featurize.staged.plan import ROWS, Shape, plan
from eventsift.featurize.staged.stages import HOME, Traffic, with_answers
from eventsift.featurize.staged.values import Worker, column_for
from eventsift.spark.boosting import numbered_groups
from eventsift.spark.reach import without_features


def test_a_giant_key_needs_less_memory_than_its_window():
    size, rng = 500_000, np.random.default_rng(0)
    log = skewed_log(size).select("shop", "amount", pl.Series(TIME, rng.integers(9999, size=size)))
    kinds = [("spread", "amount"), ("distinct", "amount"), ("last", "shop"), ("gap",), ("age",)]
    specs = [make(*kind, over=6000) for kind in kinds]
    shape, frame = Shape({ROWS: log.clear()}), Frame(log)
    traffic = Traffic(plan(specs, ROWS, shape)[0][0], shape)
    sent = traffic.sent(Worker(frame), {ROWS: frame}, 0)

    def answers(most):
        return (
            found.drop(HOME)
            for _, found in answer_bucket(traffic, sent.iter_slices(999), most, None)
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


def test_members_follow_their_features_when_one_is_left_out():
    members = (Member("blind", "lightgbm", {}, [0, 2]), Member("ctr", "ctr", {"column": 2}))
    blend = Blend("mean", (0.5, 0.5))
    recipe = Recipe(Inputs(("a", "b", "c")), members, blend, None, None, {"ctr": "c", "als": "a"})
    smaller = without_features(recipe, ["a"])
    assert (smaller.inputs.features, smaller.baselines) == (("b", "c"), {"ctr": "c"})
    assert (smaller.members[0].blind_to, smaller.members[1].params) == ([1], {"column": 1})
    with pytest.raises(InputError, match="--models ctr needs c"):
        without_features(recipe, ["c"])


def test_xgboost_tells_every_group_apart():
    xgboost = pytest.importorskip("xgboost")
    digests = np.repeat(np.sort(np.random.default_rng(0).integers(2**63, size=50)), 4)
    batches = numbered_groups(pa.table({"group": digests}).to_batches(max_chunksize=7))
    groups = pa.Table.from_batches(batches)["group"].to_pandas()  # As its Spark estimator has them.
    table = xgboost.DMatrix(np.ones((200, 1)), qid=groups)
    assert table.get_group().tolist() == [4] * 50
