"""A quick model on a set of inputs, to learn whether they help on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from eventsift.featurize.specs import Node
from eventsift.learners import Dataset, Setup
from eventsift.learners.linear.logistic import Linear
from eventsift.learners.losses import loss_for
from eventsift.learners.targets import log_odds
from eventsift.learners.trees.lightgbm import LightGBM
from eventsift.parallel import parallel_map, threads_each
from eventsift.selection.inputs import Inputs
from eventsift.selection.samples import Sample

QUICK = {"learning_rate": 0.14, "rounds": 200, "max_bin": 63, "objective": "binary"}


@dataclass(frozen=True, eq=False)
class Trial:
    inputs: Inputs
    loss: float  # On the held-out rows.
    margins: np.ndarray  # Per row of the sample: held out where it ever was.
    gains: dict[Node, float]  # Each tree column's share, greatest first.
    fits: list[tuple[LightGBM, Dataset]]  # Per split: the model, and its held-out rows.

    def worth(self) -> dict[Node, float]:
        """How much the held-out loss rises without each column's part of the scores."""
        worth = np.zeros(len(self.inputs.tree_columns))
        for learner, valid in self.fits:
            loss, margins, effects = loss_for(valid), learner.predict(valid), learner.effects(valid)
            slopes = loss.derivatives(margins)
            for place, effect in enumerate(effects.T):
                worth[place] += effect @ (slopes.hessian_times(effect) / 2 - slopes.gradient)
        return dict(zip(self.inputs.tree_columns, worth.tolist(), strict=True))


def cross_validate(sample: Sample, inputs: Inputs) -> Trial:
    rate = np.clip(np.mean(sample.cases.positive), 1e-6, 1 - 1e-6)
    margins = np.full(len(sample), log_odds(rate))
    columns = inputs.tree_columns
    gains = np.zeros(len(columns))
    held_out = [margins[split.valid] for split, _ in sample.splits]
    fits = []
    if columns and sample.splits:
        parts = sample.parts(replace(inputs, ids=inputs.native, links=()))

        settings = sample.study.settings
        setup = Setup(settings.seed, threads_each(settings.threads, len(parts)), params=QUICK)

        def fit(part: tuple[Dataset, Dataset]) -> LightGBM:
            learner = LightGBM(setup)
            learner.fit(*part)
            return learner

        learners = list(parallel_map(fit, parts, settings.threads))
        fits = [(one, valid) for one, (_, valid) in zip(learners, parts, strict=True)]
        held_out = [one.predict(valid) for one, valid in fits]
        gains = np.mean([one.gains() / (one.gains().sum() or 1) for one in learners], axis=0)
        if len(np.unique(sample.held_out)) < len(sample):
            margins[sample.splits[0][0].train] = learners[0].predict(parts[0][0])
        margins[sample.held_out] = np.concatenate(held_out)
    losses = [sample.loss(s.valid)(m) for (s, _), m in zip(sample.splits, held_out, strict=True)]
    order = np.argsort(-gains, kind="stable")
    return Trial(inputs, sum(losses), margins, {columns[i]: float(gains[i]) for i in order}, fits)


def linear_margins(sample: Sample, inputs: Inputs, otherwise: np.ndarray) -> np.ndarray:
    """Per row of the sample, from a regularised linear model: held out where it ever was."""
    margins, parts = otherwise.copy(), sample.parts(inputs) if inputs.features else []
    for place, (train, valid) in enumerate(parts):
        split, learner = sample.splits[place][0], Linear(Setup(sample.study.settings.seed))
        learner.fit(train, valid)
        if not place:
            margins[split.train] = learner.predict(train)
        margins[split.valid] = learner.predict(valid)
    return margins
