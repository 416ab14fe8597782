"""Each row gets a probability, and is flagged or not."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from eventsift.errors import InputError
from eventsift.learners.losses import Loss
from eventsift.tasks.base import SampleSize
from eventsift.validation.calibration import Calibration
from eventsift.validation.metrics import Metric, Scored
from eventsift.validation.thresholds import Decision, choose_threshold


@dataclass(frozen=True)
class Classification:
    ranks: ClassVar[bool] = False
    decision_column: ClassVar[str] = "flag"

    def metric(self, name: str | None) -> Metric:
        metric = Metric.parse(name or "auc")
        if metric.ranking:
            raise InputError(f"--metric {name} measures a ranking. Add --group and --item.")
        return metric

    def side_metrics(self, scored: Scored) -> dict[str, float]:
        assert scored.flags is not None
        names = ("auc", "ap", "logloss", "accuracy", "f1")
        weights, positive, flagged = scored.row_weights, scored.positive, scored.flags > 0

        def share(of: np.ndarray, among: np.ndarray) -> float:
            return weights[of & among].sum() / (weights[among].sum() or math.nan)

        return {name: Metric(name)(scored) for name in names} | {
            "precision": share(positive, flagged),
            "recall": share(flagged, positive),
            "fpr": share(flagged, ~positive),
            "flag_rate": share(flagged, flagged | True),
        }

    def objectives(self, learner: str) -> tuple[str, ...]:
        return ()

    def groups(self, units: np.ndarray) -> None:
        return None

    def with_rivals(self, units: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return chosen

    def shares_to_keep(self, counts: np.ndarray, size: SampleSize) -> np.ndarray:
        rare = min(counts.min(), size.rows / 2)
        common = min(max(size.per_rare * rare, size.common), size.rows - rare)
        quotas = np.array([common, rare] if counts[0] >= counts[1] else [rare, common])
        return np.where(counts > 0, np.minimum(quotas / np.maximum(counts, 1), 1.0), 1.0)

    def calibration(self, margins: Scored, loss: Loss) -> Calibration:
        return Calibration.fit(margins.scores, margins.labels, margins.weights)

    def decision_rule(self, margins: Scored, decision: Decision) -> tuple[Calibration, float]:
        if not len(margins.scores):
            return Calibration(), 0.5
        calibration = Calibration.fit(margins.scores, margins.labels, margins.weights)
        scored = replace(margins, scores=calibration(margins.scores))
        return calibration, choose_threshold(scored, decision)

    def flags(self, scores: np.ndarray, threshold: float | None) -> np.ndarray:
        assert threshold is not None
        return scores >= threshold

    def decide(
        self, scores: np.ndarray, threshold: float | None, units: np.ndarray, ties: np.ndarray
    ) -> np.ndarray:
        return self.flags(scores, threshold).astype(np.int8)
