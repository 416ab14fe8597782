"""The executors' and the driver's own steps, which need no cluster."""

import numpy as np
import pyarrow as pa
import pytest

from eventsift import InputError
from eventsift.pipeline.large.reach import without_features
from eventsift.selection.inputs import Inputs
from eventsift.selection.models.blending import Blend
from eventsift.selection.models.recipe import Member, Recipe

pytest.importorskip("pyspark")

from eventsift.spark.boosting import numbered_groups
from eventsift.spark.cluster import tasks_for


def test_members_follow_their_features_when_one_is_left_out():
    members = (Member("blind", "lightgbm", {}, [0, 2]), Member("ctr", "ctr", {"column": 2}))
    blend = Blend("mean", (0.5, 0.5))
    recipe = Recipe(Inputs(("a", "b", "c")), members, blend, None, None, {"ctr": "c", "als": "a"})
    smaller = without_features(recipe, ["a"])
    assert (smaller.inputs.features, smaller.baselines) == (("b", "c"), {"ctr": "c"})
    assert (smaller.members[0].blind_to, smaller.members[1].params) == ([1], {"column": 1})
    with pytest.raises(InputError, match="--models ctr needs c"):
        without_features(recipe, ["c"])


def test_a_cluster_that_is_still_starting_gets_tasks_for_the_data():
    assert [tasks_for(partitions, cores=1) for partitions in (1, 8, 100, 8000)] == [1, 4, 14, 1000]


def test_xgboost_tells_every_group_apart():
    xgboost = pytest.importorskip("xgboost")
    digests = np.repeat(np.sort(np.random.default_rng(0).integers(2**63, size=50)), 4)
    batches = numbered_groups(pa.table({"group": digests}).to_batches(max_chunksize=7))
    groups = pa.Table.from_batches(batches)["group"].to_pandas()  # As its Spark estimator has them.
    table = xgboost.DMatrix(np.ones((200, 1)), qid=groups)
    assert table.get_group().tolist() == [4] * 50
