"""Trains an ensemble's XGBoost members on every row, with XGBoost's Spark estimators."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import UNIT
from eventsift.featurize.staged.values import column_for
from eventsift.learners import Dataset, Setup
from eventsift.learners.targets import gain_of
from eventsift.pipeline.large.backend import Block, Partitions, Received
from eventsift.progress import say
from eventsift.selection.models.ensemble import Ensemble
from eventsift.selection.models.recipe import Member, Recipe
from eventsift.selection.samples import Sample
from eventsift.selection.study import Study
from eventsift.spark.cluster import on_spark
from eventsift.spark.session import check_executors
from eventsift.spark.writing import as_frame
from eventsift.tables import LABEL, WEIGHT

_MAX_GROUPS = 2**24  # The estimator reads a group's id in single precision.


def applies(recipe: Recipe, study: Study) -> bool:
    return any(_can_train(member, study) for member in recipe.members)


def _can_train(member: Member, study: Study) -> bool:
    """Other members stay as the driver trained them, which is as one machine would."""
    # With positives only, each bag trains on few of the unknown rows, and is calibrated so.
    if member.learner != "xgboost" or study.settings.positives_only:
        return False
    # XGBoost weighs whole groups when it ranks, and its Spark ranker can only pass weights of rows.
    ranks = study.task.ranks and member.params.get("objective", "rank:").startswith("rank:")
    return not (ranks and study.layout.weight)


def boosted(ensemble: Ensemble, sample: Sample, everything: Partitions) -> Ensemble:
    """Each keeps the settings that it had on the driver's sample, and its file format."""
    cluster = on_spark(everything).cluster
    check_executors(cluster.spark, ["xgboost", "pandas", "sklearn"])
    recipe = ensemble.recipe
    rows = sample.dataset(recipe.inputs, sample.study.engine)
    names = list(map(column_for, recipe.inputs.tree_columns))
    members, learners = list(recipe.members), list(ensemble.learners)
    for place, member in enumerate(members):
        if not _can_train(member, sample.study):
            continue
        say(f"Training {member.name} across the cluster.")
        learner: Any = copy.copy(learners[place][0])
        setup = Setup(sample.study.settings.seed, 1, "cpu", member.params | learner.tuned())
        params = type(learner)(setup).params_for(rows)
        kinds = ["q"] * rows.numbers.shape[1] + ["c"] * len(rows.native)
        frame = _as_rows(everything, names, list(member.blind_to), rows)
        learner.booster = _train(frame, params, kinds, cluster.cores)
        # The ensemble adds an offset for the thinned negatives, and here none were thinned.
        intercept = member.calibration.intercept - member.calibration.slope * ensemble.offset
        calibration = replace(member.calibration, intercept=intercept)
        members[place], learners[place] = replace(member, calibration=calibration), [learner]
    return replace(ensemble, recipe=replace(recipe, members=tuple(members)), learners=learners)


def _as_rows(
    everything: Partitions, names: list[str], blank: list[int], sample: Dataset
) -> DataFrame:
    assert sample.labels is not None
    top = float(sample.labels.max(initial=1))
    usual = 1.0 if sample.weights is None else float(sample.weights.mean())

    def step(partition: int, received: Received) -> Iterator[Block]:
        for name, rows in received:
            labels = rows[LABEL].to_numpy().astype(np.float64)
            matrix = np.column_stack([rows[column].to_numpy() for column in names])
            matrix[:, blank] = 0
            columns = {
                "features": pl.Series(matrix).arr.to_list(),
                "target": np.minimum(labels / top, 1),
                "gain": gain_of(labels),
                "weight": rows[WEIGHT] / usual if WEIGHT in rows else np.ones(rows.height),
                "group": rows[UNIT].reinterpret(signed=True),
            }
            yield partition, name, pl.DataFrame(columns)

    return as_frame(everything.map(step))


def numbered_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One worker's sorted groups as 1, 2, 3. XGBoost would silently merge their digests."""
    seen, last = 0, None
    for batch in filter(len, batches):
        groups = batch["group"].to_numpy()
        numbers = seen + np.cumsum(np.append(groups[0] != last, groups[1:] != groups[:-1]))
        seen, last = numbers[-1], groups[-1]
        if seen > _MAX_GROUPS:
            raise InputError(
                f"XGBoost ranks at most {_MAX_GROUPS:,} groups on one core. Add executors."
            )
        yield batch.set_column(batch.schema.get_field_index("group"), "group", pa.array(numbers))


def _train(frame: DataFrame, params: dict[str, Any], kinds: list[str], workers: int) -> Any:
    from xgboost.spark import SparkXGBRanker, SparkXGBRegressor

    for name in ("nthread", "eval_metric"):  # The estimators set the one and need no other.
        params.pop(name, None)
    params |= {"n_estimators": params.pop("rounds"), "feature_types": kinds}
    params |= {"features_col": "features", "num_workers": workers}
    if params["objective"].startswith("rank:"):
        estimator: Any = SparkXGBRanker(label_col="gain", qid_col="group", **params)
        grouped = frame.repartition(workers, "group").sortWithinPartitions("group")
        frame = grouped.mapInArrow(numbered_groups, frame.schema)
    else:  # The classifier would refuse grades, and trains the same trees on 0 and 1.
        estimator = SparkXGBRegressor(label_col="target", weight_col="weight", **params)
    return estimator.fit(frame).get_booster()
