"""Where to cut scores into flags."""

from dataclasses import dataclass

import numpy as np

from eventsift.errors import InputError
from eventsift.validation.curves import Curve, ScoreLevels, ratio
from eventsift.validation.metrics import Scored

_ABOVE_ANY_PROBABILITY = 2.0


@dataclass(frozen=True)
class Decision:
    """What the flags are for: the best value of `goal`, unless a limit is given to meet."""

    goal: str = "f1"
    min_precision: float | None = None
    max_fpr: float | None = None
    flag_rate: float | None = None

    def __post_init__(self) -> None:
        if self.goal not in ("f1", "accuracy"):
            raise InputError(f"A threshold can aim for f1 or accuracy, not {self.goal!r}.")
        limits = {
            "--min-precision": self.min_precision,
            "--max-fpr": self.max_fpr,
            "--flag-rate": self.flag_rate,
        }
        given = {option: limit for option, limit in limits.items() if limit is not None}
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each set the threshold. Give only one.")
        for option, limit in given.items():
            if not (isinstance(limit, int | float) and 0 <= limit <= 1):
                raise InputError(
                    f"{option} must be a share from 0 to 1, such as 0.05 for 5%, not {limit!r}."
                )


def choose_threshold(scored: Scored, decision: Decision) -> float:
    """The finite threshold at which `score >= threshold` best serves the decision."""
    levels = ScoreLevels(scored.labels, scored.scores)
    # In the scores' own precision, so that rounding cannot move the cut onto a neighbour.
    scores = levels.scores.astype(np.result_type(levels.scores, np.float32))
    if not len(scores):
        return _ABOVE_ANY_PROBABILITY
    flagged = int(np.argmax(_merit(levels.curve(scored.row_weights), decision)))
    if flagged == 0:
        just_above = float(np.nextafter(scores[0], np.inf))
        # A precision that no score reached is not promised for higher, unseen ones either.
        return max(just_above, _ABOVE_ANY_PROBABILITY) if decision.min_precision else just_above
    if flagged == len(scores):
        return float(scores[-1])
    last_in, first_out = scores[flagged - 1], scores[flagged]
    middle = last_in / 2 + first_out / 2
    return float(middle if middle > first_out else last_in)


def _merit(curve: Curve, decision: Decision) -> np.ndarray:
    """The worth of each point of the curve; zero where it breaks the decision's limit."""
    if decision.min_precision is not None:
        return curve.positives * (curve.precision >= decision.min_precision)
    if decision.max_fpr is not None:
        return curve.positives * (_share_of_last(curve.negatives) <= decision.max_fpr)
    if decision.flag_rate is not None:
        return curve.flagged * (_share_of_last(curve.flagged) <= decision.flag_rate)
    if decision.goal == "accuracy":
        return curve.positives - curve.negatives
    return ratio(2 * curve.positives, curve.flagged + curve.positives[-1])


def _share_of_last(running_total: np.ndarray) -> np.ndarray:
    return running_total / (running_total[-1] or 1)
