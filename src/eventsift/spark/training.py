"""Draws the rows to train on from the cluster, computes their features, and trains."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.staged.plan import ASKED, ROWS
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.large.training import Drawing, feature_columns
from eventsift.pipeline.model import Model
from eventsift.selection.ensemble import Ensemble, train
from eventsift.selection.study import Study
from eventsift.spark.blocks import Arrived, Sent, gathered
from eventsift.spark.boosting import boosted_on_cluster
from eventsift.spark.running import World
from eventsift.tables import LABEL, TIME, WEIGHT

_SAMPLE, _ALL = "sample", "all"


def census(world: World, drawing: Drawing) -> tuple[np.ndarray, int | None]:
    """How many negatives and positives are usable, and the time of the last label."""

    def count(piece: int, arrived: Arrived) -> Iterator[Sent]:
        rows = gathered(arrived)[ROWS]
        negatives, positives = drawing.classes(rows).tolist()
        last = rows.drop_nulls(LABEL)[TIME].max() if TIME in rows else None
        facts = {"negatives": [negatives], "positives": [positives], "last": [last]}
        yield piece, ROWS, pl.DataFrame(facts, dict.fromkeys(facts, pl.Int64))

    found = world.pieces.only([ROWS]).map(count).collect()[ROWS]
    *classes, last = found.select(pl.sum("negatives", "positives"), pl.max("last")).row(0)
    return np.array(classes), last


def trained(world: World, drawing: Drawing, model: Model, study: Study) -> Ensemble:
    recipe = model.ensemble.recipe
    nodes = [*recipe.inputs.features, *recipe.inputs.codes]
    # With positives only, each bag trains on few of the unknown rows, and is calibrated so.
    boosts = any(member.learner == "xgboost" for member in recipe.members)
    everywhere = boosts and not study.settings.positives_only
    carried = {ROW, UNIT, TIME, LABEL, WEIGHT, model.layout.entity}

    def ask(piece: int, arrived: Arrived) -> Iterator[Sent]:
        for tag, table in gathered(arrived).items():
            yield piece, tag, table
            if tag == ROWS:
                yield piece, ASKED, table.filter(drawing.drawn(table))

    def finish(piece: int, engine: Worker, frame: Frame) -> Iterator[Sent]:
        columns = feature_columns(recipe.inputs, engine, frame)
        rows = pl.DataFrame([*(c for c in frame.table if c.name in carried), *columns])
        yield piece, _SAMPLE, rows.filter(drawing.drawn(rows))
        if everywhere:
            yield piece, _ALL, rows.filter(drawing.usable(rows))

    if everywhere:
        computed = world.compute(nodes, ROWS, finish).kept()
    else:  # Only the rows that were drawn ask, though they see every event.
        asking = world.pieces.map(ask).kept()
        world = replace(world, pieces=asking, sizes=asking.sizes())
        computed = world.compute(nodes, ASKED, finish).kept()
    rows = computed.only([_SAMPLE]).collect()[_SAMPLE]
    sample = drawing.sample(rows, study, world.context.value.engine())
    ensemble = train(replace(recipe, pseudo_labels=False), sample)
    return boosted_on_cluster(ensemble, sample, computed.only([_ALL])) if everywhere else ensemble
