"""Training on rows drawn from a history in pieces, whose features were computed over all of it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.staged.values import Worker, column_for
from eventsift.selection.inputs import Inputs
from eventsift.selection.samples import Sample
from eventsift.selection.study import Labelled, Study
from eventsift.tables import LABEL, TIME, WEIGHT


@dataclass(frozen=True, eq=False)
class Drawing:
    """Which rows are trained on."""

    due: int | None
    seed: int
    ranking: bool
    shares: np.ndarray | None = None  # Of negatives and of positives.

    def usable(self, rows: pl.DataFrame) -> np.ndarray:
        usable = rows[LABEL].is_not_null()
        if self.due is not None:
            usable &= rows[TIME] <= self.due
        return (usable & (rows[WEIGHT] > 0) if WEIGHT in rows else usable).to_numpy()

    def classes(self, rows: pl.DataFrame) -> np.ndarray:
        """How many negatives and positives are usable."""
        return np.bincount(rows[LABEL].filter(self.usable(rows)).to_numpy() > 0, minlength=2)

    def drawn(self, rows: pl.DataFrame) -> np.ndarray:
        """When ranking, groups stay whole, with any candidates that have no label."""
        assert self.shares is not None
        positive = rows[LABEL].fill_null(0).to_numpy() > 0
        chance = uniform(rows[UNIT].to_numpy(writable=True), self.seed)
        lucky = chance < self.shares[positive.astype(np.intp)]
        drawn = lucky & self.usable(rows)
        if self.ranking:
            return rows[UNIT].is_in(rows[UNIT].filter(drawn).implode()).to_numpy()
        return drawn

    def sample(self, rows: pl.DataFrame, searched: Study, engine: Worker) -> Sample:
        """Of the rows that were drawn, with their `feature_columns`."""
        assert self.shares is not None
        rows = rows.sort(UNIT, ROW, LABEL)
        engine = replace(engine, rows=Frame(rows), threads=searched.settings.threads)
        study = Study(
            replace(searched.ground, engine=engine),
            searched.plan,
            searched.settings,
            rows[LABEL].cast(pl.Float64).to_numpy(writable=True),
            np.flatnonzero(self.usable(rows)),
            Labelled(np.arange(rows.height), engine.rows),
        )
        sample = Sample(study, (2 * rows.height,) * 3)  # Room for all: it is thinned already.
        sample.offset = float(np.log(self.shares[0] / self.shares[1]))
        return sample


def feature_columns(inputs: Inputs, engine: Worker, frame: Frame) -> list[pl.Series]:
    nodes = list(dict.fromkeys([*inputs.features, *inputs.codes]))
    return list(map(pl.Series, map(column_for, nodes), engine.matrix(nodes, frame).T, strict=False))
