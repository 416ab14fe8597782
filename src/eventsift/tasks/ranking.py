"""The candidates of each group are put in order."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import encode
from eventsift.learners.losses import Loss
from eventsift.tasks.base import SampleSize
from eventsift.validation.calibration import Calibration
from eventsift.validation.metrics import Metric, Scored, rank_in_groups
from eventsift.validation.thresholds import Decision

_OBJECTIVES = {
    "lightgbm": ("lambdarank", "binary"),
    "xgboost": ("rank:ndcg", "rank:map", "binary:logistic"),
}


@dataclass(frozen=True)
class Ranking:
    graded: bool  # Whether labels go beyond 0 and 1.
    ranks: ClassVar[bool] = True
    decision_column: ClassVar[str] = "rank"

    def metric(self, name: str | None) -> Metric:
        usual = "ndcg@10" if self.graded else "map@12"
        metric = Metric.parse(name or usual)
        if metric.kind in ("accuracy", "f1", "logloss"):
            raise InputError(f"--metric {name} does not measure a ranking. Try {usual}.")
        return metric

    def side_metrics(self, scored: Scored) -> dict[str, float]:
        return {name: Metric.parse(name)(scored) for name in ("map@12", "ndcg@10")}

    def objectives(self, learner: str) -> tuple[str, ...]:
        every = _OBJECTIVES.get(learner, ())
        return tuple(name for name in every if not (self.graded and name == "rank:map"))

    def groups(self, units: np.ndarray) -> np.ndarray:
        return units.view(np.int64)

    def with_rivals(self, units: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return encode(units[chosen]).find(np.require(units, requirements="W")) >= 0

    def shares_to_keep(self, counts: np.ndarray, size: SampleSize) -> np.ndarray:
        """Groups stay whole, so both classes are thinned alike, and more rows are needed."""
        return np.full(2, min(1.5 * size.rows / max(counts.sum(), 1), 1.0))

    def calibration(self, margins: Scored, loss: Loss) -> Calibration:
        """Only differences within a group count, so a ranker needs a scale and no level."""
        from scipy.optimize import minimize_scalar

        values, spread = margins.scores, float(margins.scores.std()) or 1.0
        best = minimize_scalar(
            lambda scale: loss(scale * values / spread), bounds=(0.01, 10), options={"xatol": 0.01}
        )
        slope = float(best.x) / spread
        return Calibration(slope, -slope * float(values.mean()))

    def decision_rule(self, margins: Scored, decision: Decision) -> tuple[None, None]:
        return None, None

    def flags(self, scores: np.ndarray, threshold: float | None) -> None:
        return None

    def decide(
        self, scores: np.ndarray, threshold: float | None, units: np.ndarray, ties: np.ndarray
    ) -> np.ndarray:
        """Equal scores are ordered by `ties`, a digest of the row."""
        if len(units) and (units == units[0]).all():  # A live request need not wait for Polars.
            return np.lexsort((ties, -scores)).argsort() + 1
        return rank_in_groups(scores, units, ties)
