"""Losses, with the derivatives that Newton's method needs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from eventsift.learners.base import Dataset
from eventsift.learners.targets import gain_of, group_numbers, labels_of, targets_of, weights_of


class Derivatives(NamedTuple):
    """Derivatives with respect to the rows' scores."""

    gradient: np.ndarray
    diagonal: np.ndarray
    hessian_times: Callable[[np.ndarray], np.ndarray]


class Loss(Protocol):
    def __call__(self, scores: np.ndarray) -> float: ...

    def derivatives(self, scores: np.ndarray) -> Derivatives: ...


class LogLoss:
    def __init__(self, targets: np.ndarray, weights: np.ndarray) -> None:
        self.targets, self.weights = targets, weights

    def __call__(self, scores: np.ndarray) -> float:
        return float(np.sum(self.weights * (np.logaddexp(0, scores) - self.targets * scores)))

    def derivatives(self, scores: np.ndarray) -> Derivatives:
        chance = 0.5 + 0.5 * np.tanh(scores / 2)
        diagonal = self.weights * chance * (1 - chance)
        return Derivatives(self.weights * (chance - self.targets), diagonal, lambda v: diagonal * v)


class SquaredHinge:
    def __init__(self, positive: np.ndarray, weights: np.ndarray) -> None:
        self.signs, self.weights = np.where(positive, 1.0, -1.0), weights

    def __call__(self, scores: np.ndarray) -> float:
        return float(np.sum(self.weights * np.maximum(1 - self.signs * scores, 0) ** 2))

    def derivatives(self, scores: np.ndarray) -> Derivatives:
        diagonal = 2 * self.weights * (self.signs * scores < 1)
        return Derivatives(diagonal * (scores - self.signs), diagonal, lambda v: diagonal * v)


class GroupSoftmax:
    """Cross-entropy of the choice within each group, so a group's size and level cancel out."""

    def __init__(self, rows: Dataset) -> None:
        self.groups = group_numbers(rows)
        gains = gain_of(labels_of(rows))
        # Every group counts once, as in MAP and NDCG, however much in it is relevant.
        self.shares = weights_of(rows) * gains / np.maximum(self._group_sum(gains), 1e-12)
        self.group_weights = self._group_sum(self.shares)

    def __call__(self, scores: np.ndarray) -> float:
        return float(-np.sum(self.shares * self._log_chance(scores)))

    def derivatives(self, scores: np.ndarray) -> Derivatives:
        chance = np.exp(self._log_chance(scores))
        expected = self.group_weights * chance
        return Derivatives(
            expected - self.shares,
            expected * (1 - chance),
            lambda v: expected * (v - self._group_sum(chance * v)),
        )

    def _group_sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)[self.groups]

    def _log_chance(self, scores: np.ndarray) -> np.ndarray:
        top = np.full(len(scores), -np.inf)
        np.maximum.at(top, self.groups, scores)
        shifted = scores - top[self.groups]
        return shifted - np.log(self._group_sum(np.exp(shifted)))


def pointwise_loss(rows: Dataset, train: Dataset | None = None) -> LogLoss:
    return LogLoss(targets_of(rows, train), weights_of(rows))


def loss_for(rows: Dataset) -> Loss:
    return pointwise_loss(rows) if rows.groups is None else GroupSoftmax(rows)
