"""The questions that the rest of eventsift asks of a task."""

from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from eventsift.learners.losses import Loss
from eventsift.validation.calibration import Calibration
from eventsift.validation.metrics import Metric, Scored
from eventsift.validation.thresholds import Decision


class SampleSize(NamedTuple):
    rows: int  # At most.
    per_rare: int  # Rows of the commoner class for each of the rarer,
    common: int  # or else this many.


class Task(Protocol):
    """A row's unit is its group when ranking. Arrays have an entry for each row."""

    ranks: ClassVar[bool]  # Whether a score only orders the candidates of one group.
    decision_column: ClassVar[str]  # What follows `score` in the output.

    def metric(self, name: str | None) -> Metric:
        """The named metric if it suits the task, or by default the usual one."""

    def side_metrics(self, scored: Scored) -> dict[str, float]:
        """Those that are reported beside the chosen one."""

    def objectives(self, learner: str) -> tuple[str, ...]:
        """The losses with which a booster competes against itself. With none, it has its own."""

    def groups(self, units: np.ndarray) -> np.ndarray | None:
        """What losses and metrics compare rows within."""

    def with_rivals(self, units: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The chosen rows, and those that must be scored with them."""

    def shares_to_keep(self, counts: np.ndarray, size: SampleSize) -> np.ndarray:
        """Of so many negatives and positives, the share of each that a sample keeps."""

    def calibration(self, margins: Scored, loss: Loss) -> Calibration:
        """What puts one learner's held-out margins on a common scale."""

    def decision_rule(
        self, margins: Scored, decision: Decision
    ) -> tuple[Calibration | None, float | None]:
        """How a blend's held-out margins become scores, and the threshold on those."""

    def flags(self, scores: np.ndarray, threshold: float | None) -> np.ndarray | None:
        """Which rows are acted on, where rows are decided one by one."""

    def decide(
        self, scores: np.ndarray, threshold: float | None, units: np.ndarray, ties: np.ndarray
    ) -> np.ndarray:
        """The values of the decision column."""
