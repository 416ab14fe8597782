"""Scored rows, and the metrics that measure them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eventsift.errors import InputError
from eventsift.tables import is_positive
from eventsift.validation.curves import ScoreLevels, weighted_mean
from eventsift.validation.ranking import RankedGroups, rank_in_groups

__all__ = ["Metric", "Scored", "rank_in_groups", "roc_curve"]

_DESCRIPTIONS = {
    "auc": "area under the ROC curve",
    "ap": "average precision",
    "logloss": "log loss",
    "accuracy": "share of rows decided correctly",
    "f1": "F1, the harmonic mean of precision and recall",
    "precision@K": "precision among the {:,.0f} highest scores",
    "recall@FPR": "recall at a false-positive rate of {:g}",
    "map@K": "mean average precision of each group's top {:,.0f}",
    "ndcg@K": "normalised discounted gain of each group's top {:,.0f}",
}
_SPELLINGS = {spelling.partition("@")[0]: spelling for spelling in _DESCRIPTIONS}
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Scored:
    """Labels beside the scores that a model gave them."""

    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None = None
    """A row of weight 2 counts as two rows. A group weighs the mean of its rows."""
    groups: np.ndarray | None = None
    """Which candidates are ranked against each other. They need not be adjacent."""
    flags: np.ndarray | None = None
    """The 0/1 decisions that accuracy and F1 measure."""
    ties: np.ndarray | None = None
    """Orders equal scores within a group, lower first. It must not depend on the label."""
    clusters: np.ndarray | None = None
    """Which rows are not independent, such as one entity's. Defaults to the groups."""

    def take(self, rows: np.ndarray | slice) -> Self:
        columns = {name: values[rows] for name, values in vars(self).items() if values is not None}
        return replace(self, **columns)

    @property
    def positive(self) -> np.ndarray:
        return is_positive(self.labels)

    @property
    def row_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(self.labels))
        return self.weights.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Metric:
    """A measure of scored rows. It is NaN where undefined, as AUC is with one class."""

    kind: str
    cutoff: float = 0
    """What follows the @ in the name, if anything does."""

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, at, cutoff = text.strip().lower().partition("@")
        wanted = _SPELLINGS.get(kind, "")
        if wanted == kind + at and kind:
            return cls(kind)
        if wanted.endswith("@K") and re.fullmatch(r"[1-9][0-9]{0,11}", cutoff):
            return cls(kind, int(cutoff))
        is_decimal = re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", cutoff)
        if wanted.endswith("@FPR") and is_decimal and float(cutoff) < 1:
            return cls(kind, float(cutoff))
        raise InputError(
            f"{text!r} is not a metric. Choose from {', '.join(_DESCRIPTIONS)}, where K is a "
            "whole number from 1 (map@12) and FPR a false-positive rate below 1 (recall@0.01)."
        )

    @property
    def name(self) -> str:
        return f"{self.kind}@{self.cutoff}" if "@" in _SPELLINGS[self.kind] else self.kind

    @property
    def higher_is_better(self) -> bool:
        return self.kind != "logloss"

    @property
    def ranking(self) -> bool:
        return self.kind in ("map", "ndcg")

    def describe(self) -> str:
        return _DESCRIPTIONS[_SPELLINGS[self.kind]].format(self.cutoff)

    def __call__(self, scored: Scored) -> float:
        return float(self.of_weights(scored)(scored.row_weights))

    def of_weights(self, scored: Scored) -> Callable[[np.ndarray], float]:
        """The metric as a function of the rows' weights, with all sorting done beforehand."""
        if self.ranking:
            return self._mean_over_groups(scored)
        positive = scored.positive
        if self.kind == "logloss":
            losses = _log_losses(positive, scored.scores)
            return lambda weights: weighted_mean(losses, weights)
        if self.kind in ("accuracy", "f1"):
            if scored.flags is None:
                raise ValueError(f"{self.name} needs flags")
            flagged = scored.flags > 0
            correct = flagged == positive
            # F1 is an accuracy in which hits count twice and true negatives not at all.
            counts = flagged.astype(np.float64) + positive if self.kind == "f1" else 1.0
            return lambda weights: weighted_mean(correct, weights * counts)
        curve = ScoreLevels(positive, scored.scores).curve
        return {
            "auc": lambda weights: curve(weights).auc(),
            "ap": lambda weights: curve(weights).average_precision(),
            "precision": lambda weights: curve(weights).precision_at(self.cutoff),
            "recall": lambda weights: curve(weights).recall_at(self.cutoff),
        }[self.kind]

    def chance(self, scored: Scored) -> float:
        """What random scores would get, or the best that knowing only the base rate would."""
        if self.ranking:
            return self._mean_over_groups(scored, shuffled=True)(scored.row_weights)
        rate = weighted_mean(scored.positive, scored.row_weights)
        return {
            "auc": 0.5,
            "ap": rate,
            "logloss": -sum(share * math.log(share) for share in (rate, 1 - rate) if share),
            "accuracy": max(rate, 1 - rate),
            "f1": 2 * rate / (1 + rate),
            "precision": rate,
            "recall": self.cutoff,
        }[self.kind]

    def _mean_over_groups(
        self, scored: Scored, shuffled: bool = False
    ) -> Callable[[np.ndarray], float]:
        if scored.groups is None:
            raise InputError(f"{self.name} measures a ranking. Name its groups with --group.")
        ranks = rank_in_groups(scored.scores, scored.groups, scored.ties)
        ranked = RankedGroups(scored.labels, scored.groups, ranks, int(self.cutoff))
        values = (
            ranked.ndcg(shuffled) if self.kind == "ndcg" else ranked.average_precision(shuffled)
        )
        counted = ~np.isnan(values)
        return lambda weights: weighted_mean(values[counted], ranked.mean(weights)[counted])


def roc_curve(scored: Scored, points: int = 100) -> tuple[list[float], list[float]]:
    """False- and true-positive rates at up to `points` thresholds. Empty with only one class."""
    curve = ScoreLevels(scored.labels, scored.scores).curve(scored.row_weights)
    if not curve.has_both_classes:
        return [], []
    fpr, tpr = curve.negatives / curve.negatives[-1], curve.positives / curve.positives[-1]
    if len(fpr) > points:
        # Even steps along the curve, not along an axis, keep its steep start in view.
        kept = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, points)))
        fpr, tpr = fpr[kept], tpr[kept]
    return fpr.tolist(), tpr.tolist()


def _log_losses(positive: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return -np.log(np.where(positive, clipped, 1 - clipped))
