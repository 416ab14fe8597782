"""A support vector machine with an RBF kernel over the scaled numbers and the one-hot ids.

Small data is solved exactly, and large data with Nystrom's approximation of the kernel. Either
way the model is a weighted sum of kernels around stored rows, which Platt scaling turns into log
odds. It is pointwise when ranking.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from eventsift.learners.base import Dataset, Setup
from eventsift.learners.encoding.scaling import Scaler
from eventsift.learners.linear.newton import Design, minimise
from eventsift.learners.losses import LogLoss, SquaredHinge
from eventsift.learners.options import option, read_options
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import (
    base_rate,
    informative,
    labels_of,
    log_odds,
    targets_of,
    thinned,
    weights_of,
)
from eventsift.tables import is_positive

_COSTS = (0.1, 1.0, 10.0)
_GAMMAS = (0.3, 1.0, 3.0)
_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Options:
    C: float | None = option(None, minimum=1e-6)
    gamma: float | None = option(None, minimum=1e-6)  # in units of the mean squared distance
    slope: float | None = option(None, minimum=0)
    intercept: float | None = option(None, minimum=-np.inf)
    exact_rows: int = option(3000, minimum=0)
    landmarks: int = option(600, minimum=1)
    most_rows: int = option(12_000, minimum=10)


class _Machine(NamedTuple):
    """A weighted sum of kernels around some rows."""

    centres: np.ndarray  # positions among the candidate rows
    weights: np.ndarray
    bias: float


class SVM:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        options = read_options("svm", Options, self._setup.params)
        valid, rng = informative(valid), np.random.default_rng(self._setup.seed)
        self._scaler = Scaler.fit(train.numbers)
        train = replace(self._scaled(train), weights=weights_of(train))
        with threadpool_limits(self._setup.threads, "blas"):
            if valid is not None:
                self._search(train, self._scaled(valid), options, rng)
                return
            if None in (options.C, options.gamma, options.slope, options.intercept):
                # Margins on training rows are overconfident, so hold out a quarter to calibrate.
                held = np.zeros(len(train), bool)
                held[np.lexsort((rng.random(len(train)), labels_of(train)))[1::4]] = True
                self._search(train.take(~held), train.take(held), options, rng)
                options = replace(options, **self._tuned)
            self._search(train, None, options, rng)

    def tuned(self) -> dict[str, Any]:
        return dict(self._tuned)

    def predict(self, rows: Dataset) -> np.ndarray:
        margins = np.empty(len(rows))
        rows = self._scaled(rows)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = np.arange(start, min(start + _BLOCK_ROWS, len(rows)))
            distances = _squared_distances(rows.take(block), self._centres)
            margins[block] = np.exp(-self._sharpness * distances) @ self._weights + self._bias
        return self._tuned["slope"] * margins + self._tuned["intercept"]

    def save(self, folder: Path) -> None:
        facts = {"tuned": self._tuned, "sharpness": self._sharpness, "bias": self._bias}
        centres = {"numbers": self._centres.numbers, "codes": self._centres.codes}
        model = {"weights": self._weights}
        save_state(folder, facts, scaler=self._scaler._asdict(), centres=centres, model=model)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, parts) = cls(setup), load_state(folder)
        learner._tuned, learner._sharpness = facts["tuned"], facts["sharpness"]
        learner._weights, learner._bias = parts["model"]["weights"], facts["bias"]
        learner._scaler = Scaler(**parts["scaler"])
        learner._centres = Dataset(parts["centres"]["numbers"], parts["centres"]["codes"], ())
        return learner

    def _scaled(self, rows: Dataset) -> Dataset:
        return replace(rows, numbers=self._scaler(rows.numbers), links=None)

    def _search(
        self, train: Dataset, valid: Dataset | None, options: Options, rng: np.random.Generator
    ) -> None:
        """Keep the best machine of the grid. Without `valid`, the options name a single one."""
        sample = _balanced(train, options.most_rows, rng)
        exact = (
            len(sample) <= options.exact_rows
            and len(np.unique(is_positive(labels_of(sample)))) == 2
        )
        chosen = np.arange(len(sample))
        if not exact:
            odds = weights_of(sample) / len(sample)
            chosen = rng.choice(chosen, min(options.landmarks, len(sample)), False, odds)
        candidates = sample.take(chosen)
        distances = _squared_distances(sample, candidates)
        if valid is not None:
            kept, weights = thinned(valid, options.most_rows, rng)
            held_out = _squared_distances(valid.take(kept), candidates)
            loss = LogLoss(targets_of(valid, train)[kept], weights)

        best_loss, costs = np.inf, (options.C,) if options.C else _COSTS
        line: dict[str, Any]
        for gamma in (options.gamma,) if options.gamma else _GAMMAS:
            sharpness = gamma / float(distances.mean() or 1.0)
            kernel = np.exp(-sharpness * distances)
            machines = (
                _exact(kernel, sample, costs) if exact else _nystrom(kernel, chosen, sample, costs)
            )
            for cost, machine in zip(costs, machines, strict=True):
                trial_loss, line = 0.0, {"slope": options.slope, "intercept": options.intercept}
                if valid is not None:
                    near = np.exp(-sharpness * held_out[:, machine.centres])
                    trial_loss, line = _platt(near @ machine.weights + machine.bias, loss, train)
                if trial_loss < best_loss:
                    best_loss, self._tuned = trial_loss, {"C": cost, "gamma": gamma, **line}
                    self._centres, self._sharpness = candidates.take(machine.centres), sharpness
                    self._weights, self._bias = machine.weights, machine.bias


def _balanced(train: Dataset, most: int, rng: np.random.Generator) -> Dataset:
    """A sample whose classes weigh the same: a hinge loss would ignore a rare class."""
    kept, weights = thinned(train, most, rng)
    side = is_positive(labels_of(train)[kept]).astype(np.intp)
    return replace(train.take(kept), weights=weights / np.bincount(side, weights)[side])


def _squared_distances(rows: Dataset, centres: Dataset) -> np.ndarray:
    here, there = rows.numbers.astype(np.float64), centres.numbers.astype(np.float64)
    distances = (here**2).sum(axis=1)[:, None] + (there**2).sum(axis=1) - 2 * here @ there.T
    differing = np.zeros(distances.shape, np.uint16)
    for ours, theirs in zip(rows.codes.T, centres.codes.T, strict=True):
        differing += ours[:, None] != theirs
    return distances + 2 * differing


def _exact(kernel: np.ndarray, sample: Dataset, costs: tuple[float, ...]) -> Iterator[_Machine]:
    from sklearn.svm import SVC  # slow to import, and scoring does not need it

    for cost in costs:
        svc = SVC(C=cost, kernel="precomputed")
        svc.fit(kernel, is_positive(labels_of(sample)), sample_weight=weights_of(sample))
        yield _Machine(svc.support_, svc.dual_coef_[0], float(svc.intercept_[0]))


def _nystrom(
    kernel: np.ndarray, landmarks: np.ndarray, sample: Dataset, costs: tuple[float, ...]
) -> Iterator[_Machine]:
    values, vectors = np.linalg.eigh(kernel[landmarks])
    whitening = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
    design = Design(kernel @ whitening)
    loss = SquaredHinge(is_positive(labels_of(sample)), weights_of(sample))
    weights = np.zeros(design.dense_width)
    for cost in costs:
        weights = minimise(design, loss, np.full(len(weights), 1 / cost), weights)
        yield _Machine(np.arange(len(landmarks)), whitening @ weights[1:], float(weights[0]))


def _platt(margins: np.ndarray, loss: LogLoss, train: Dataset) -> tuple[float, dict[str, float]]:
    """Platt scaling: its held-out loss, and the line from margins to log odds."""
    start = np.array([log_odds(base_rate(train)), 1.0])
    intercept, slope = minimise(Design(margins[:, None]), loss, np.array([0.01, 0.1]), start)
    slope = max(slope, 1e-3)  # a negative slope, from noise, would reverse the order
    return loss(slope * margins + intercept), {"slope": float(slope), "intercept": float(intercept)}
