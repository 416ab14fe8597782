"""What the user asked of the search and the learners."""

import time
from dataclasses import dataclass, field
from typing import Any, Self

from eventsift.featurize.specs import Spec
from eventsift.validation.metrics import Metric
from eventsift.validation.thresholds import Decision


@dataclass(frozen=True)
class Settings:
    metric: Metric
    decision: Decision = field(default_factory=Decision)
    given: tuple[Spec, ...] = ()  # The user's own features, which are always kept.
    models: tuple[str, ...] = ()
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # By learner.
    blend: str | None = None
    bags: int | None = None
    bagging: str = "seeds"
    pseudo_labels: bool | None = None
    positives_only: bool = False
    seed: int = 0
    threads: int = 1
    device: str = "cpu"


@dataclass(frozen=True)
class Budget:
    """The only thing that looks at the clock, and only if the user set a limit."""

    deadline: float | None = None

    @classmethod
    def of(cls, seconds: float | None) -> Self:
        return cls(None if seconds is None else time.monotonic() + seconds)

    @property
    def left(self) -> float:
        """Seconds to spend on extra effort. Without a limit there are none."""
        return 0.0 if self.deadline is None else max(self.deadline - time.monotonic(), 0.0)

    @property
    def spent(self) -> bool:
        return self.deadline is not None and not self.left

    def part(self, share: float) -> Budget:
        return self if self.deadline is None else Budget.of(self.left * share)
