"""Draws the rows to train on from the cluster, computes their features, and trains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.pipeline.model import Model
from eventsift.selection.ensemble import Ensemble, train
from eventsift.selection.samples import Sample
from eventsift.selection.study import Labelled, Study
from eventsift.spark.blocks import Arrived, Sent, gathered
from eventsift.spark.boosting import boosted_on_cluster
from eventsift.spark.plan import ASKED, ROWS
from eventsift.spark.running import World
from eventsift.spark.values import Worker, column_for
from eventsift.tables import LABEL, TIME, WEIGHT

_SAMPLE, _ALL = "sample", "all"


@dataclass(frozen=True, eq=False)
class Drawing:
    """Which rows are trained on, and which of them come to the driver."""

    due: int | None
    seed: int
    ranking: bool
    shares: np.ndarray | None = None  # Of negatives and of positives.

    def usable(self, rows: pl.DataFrame) -> np.ndarray:
        usable = rows[LABEL].is_not_null()
        if self.due is not None:
            usable &= rows[TIME] <= self.due
        return (usable & (rows[WEIGHT] > 0) if WEIGHT in rows else usable).to_numpy()

    def drawn(self, rows: pl.DataFrame) -> np.ndarray:
        """When ranking, groups stay whole, with any candidates that have no label."""
        assert self.shares is not None
        positive = rows[LABEL].fill_null(0).to_numpy() > 0
        chance = uniform(rows[UNIT].to_numpy(writable=True), self.seed)
        usable = self.usable(rows)
        if self.ranking:
            usable = rows[UNIT].is_in(rows[UNIT].filter(usable).implode()).to_numpy()
        return usable & (chance < self.shares[positive.astype(np.intp)])

    def census(self, world: World) -> tuple[np.ndarray, int | None]:
        """How many negatives and positives are usable, and the time of the last label."""

        def count(piece: int, arrived: Arrived) -> Iterator[Sent]:
            rows = gathered(arrived)[ROWS]
            positive = rows[LABEL].filter(self.usable(rows)) > 0
            last = rows.drop_nulls(LABEL)[TIME].max() if TIME in rows else None
            facts = {"rows": [len(positive)], "positives": [positive.sum()], "last": [last]}
            yield piece, ROWS, pl.DataFrame(facts, dict.fromkeys(facts, pl.Int64))

        found = world.pieces.only([ROWS]).map(count).collect()[ROWS]
        rows, positives, last = found.select(pl.sum("rows", "positives"), pl.max("last")).row(0)
        return np.array([rows - positives, positives]), last


def trained(world: World, drawing: Drawing, model: Model, study: Study) -> Ensemble:
    recipe = model.ensemble.recipe
    nodes = list(dict.fromkeys([*recipe.inputs.features, *recipe.inputs.codes]))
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
        columns = map(pl.Series, map(column_for, nodes), engine.matrix(nodes, frame).T)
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
    rows = computed.only([_SAMPLE]).collect()[_SAMPLE].sort(UNIT, ROW, LABEL)

    engine = replace(world.context.value.engine(rows), threads=study.settings.threads)
    labels = rows[LABEL].cast(pl.Float64).to_numpy(writable=True)
    ground, usable = replace(study.ground, engine=engine), np.flatnonzero(drawing.usable(rows))
    labelled = Labelled(np.arange(rows.height), engine.rows)
    study = Study(ground, study.plan, study.settings, labels, usable, labelled=labelled)
    sample = Sample(study, (2 * rows.height,) * 3)  # Room for all: it is thinned already.
    assert drawing.shares is not None
    sample.offset = float(np.log(drawing.shares[0] / drawing.shares[1]))
    if study.settings.positives_only:  # Bags mix the classes alike, however many are unknown.
        sample.offset = model.ensemble.offset
    ensemble = train(replace(recipe, pseudo_labels=False), sample)
    return boosted_on_cluster(ensemble, sample, computed.only([_ALL])) if everywhere else ensemble
