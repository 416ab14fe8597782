"""Sparse logistic regression on ids, their crosses and the scaled numbers.

When ranking, the loss is a softmax within each group.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from eventsift.learners.base import Dataset, Setup
from eventsift.learners.encoding.crosses import Crosses
from eventsift.learners.encoding.scaling import Scaler
from eventsift.learners.linear.newton import Design, minimise
from eventsift.learners.losses import loss_for
from eventsift.learners.options import option, read_options
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import base_rate, informative, log_odds

_ID_PENALTIES = (3000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_NUMBER_PENALTIES = (3000.0, 300.0, 30.0, 3.0, 0.3)
_DEFAULT_PENALTY = 10.0
_MAX_FEATURES = 500_000
_BIAS_PENALTY = 1e-3  # a softmax ignores the bias, so without a penalty it has no optimum


@dataclass(frozen=True)
class Options:
    id_penalty: float | None = option(None, minimum=1e-6)
    number_penalty: float | None = option(None, minimum=1e-6)
    crossed_columns: int = option(10, minimum=0)
    min_count: int = option(2, minimum=1)


class Linear:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        options = read_options("linear", Options, self._setup.params)
        self._scaler = Scaler.fit(train.numbers)
        self._crosses = Crosses.fit(
            train, options.crossed_columns, options.min_count, _MAX_FEATURES
        )
        # More threads would not speed up these products, and would change their last bits.
        with threadpool_limits(1, "blas"):
            self._fit_weights(train, informative(valid), options)

    def tuned(self) -> dict[str, Any]:
        return dict(self._tuned)

    def predict(self, rows: Dataset) -> np.ndarray:
        # Column by column, because a matrix product rounds differently as the batch changes.
        dense, hot = np.split(np.append(self._weights, 0.0), [1 + self._scaler.width])
        scores = np.full(len(rows), dense[0])
        for weight, column in zip(dense[1:], self._scaler(rows.numbers).T, strict=True):
            scores += weight * column
        for features in self._crosses(rows.codes).T:
            scores += hot[features]
        return scores

    def save(self, folder: Path) -> None:
        save_state(
            folder,
            self._tuned,
            scaler=self._scaler._asdict(),
            crosses=self._crosses._asdict(),
            model={"weights": self._weights},
        )

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner = cls(setup)
        learner._tuned, parts = load_state(folder)
        learner._scaler, learner._crosses = Scaler(**parts["scaler"]), Crosses(**parts["crosses"])
        learner._weights = parts["model"]["weights"]
        return learner

    def _design(self, rows: Dataset) -> Design:
        return Design(self._scaler(rows.numbers), self._crosses(rows.codes), self._crosses.width)

    def _fit_weights(self, train: Dataset, valid: Dataset | None, options: Options) -> None:
        design, loss = self._design(train), loss_for(train)
        widths = (1, self._scaler.width, self._crosses.width)
        self._weights = np.zeros(sum(widths))
        self._weights[0] = log_odds(base_rate(train))

        def solve(number_penalty: float, id_penalty: float) -> np.ndarray:
            penalties = np.repeat([_BIAS_PENALTY, number_penalty, id_penalty], widths)
            return minimise(design, loss, penalties, self._weights)

        self._tuned = {
            "number_penalty": options.number_penalty or _DEFAULT_PENALTY,
            "id_penalty": options.id_penalty or _DEFAULT_PENALTY,
        }
        if valid is None:
            self._weights = solve(**self._tuned)
            return
        held_out, held_out_loss = self._design(valid), loss_for(valid)
        paths = {"id_penalty": _ID_PENALTIES, "number_penalty": _NUMBER_PENALTIES}
        best_loss = np.inf
        for name, path in paths.items():
            previous = np.inf
            for penalty in (getattr(options, name),) if getattr(options, name) else path:
                trial = self._tuned | {name: penalty}
                weights = solve(**trial)
                trial_loss = held_out_loss(held_out.times(weights))
                if trial_loss < best_loss:
                    best_loss, self._weights, self._tuned = trial_loss, weights, trial
                if trial_loss >= previous:
                    break
                previous = trial_loss
