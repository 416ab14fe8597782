"""Simple rankers that a model must beat. Each is one feature, and can be a learner too."""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np

from eventsift.featurize.families import SearchContext
from eventsift.featurize.families.context import Key
from eventsift.featurize.families.label_rates import confidence, rate
from eventsift.featurize.families.ranking import paired
from eventsift.featurize.specs import Node, Spec, make
from eventsift.learners import Dataset, Setup

BASELINES = ("ctr", "ctr_blend", "als")
_MAX_RATES = 8


def ranking_baselines(context: SearchContext) -> dict[str, Node]:
    if not context.layout.item:
        return {}
    baselines = {"ctr": rate(context, (context.layout.item,)), "als": paired(context, "als")}
    return {name: spec for name, spec in baselines.items() if spec and context.reaches(spec)}


def blended_rates(context: SearchContext, winners: list[Node]) -> Spec:
    """The mean of the item's rate and the other useful ones, each weighted by its confidence."""
    assert context.layout.item
    keys: list[Key] = [(context.layout.item,)]
    for winner in winners:
        while isinstance(winner, Spec) and winner.kind != "label_rate" and winner.of:
            winner = winner.of[0]
        if isinstance(winner, Spec) and winner.kind == "label_rate" and winner.by not in keys:
            keys.append(winner.by)
    pairs = [(rate(context, key), confidence(context, key)) for key in keys[:_MAX_RATES]]
    return make("weighted_mean", *(spec for pair in pairs for spec in pair))


class Baseline:
    """Scores by the feature in the column `params["column"]`; by its mean where that is empty."""

    def __init__(self, setup: Setup) -> None:
        self._column, self._usual = int(setup.params["column"]), 0.0

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        known = train.numbers[:, self._column]
        known = known[~np.isnan(known)]
        self._usual = float(known.mean()) if len(known) else 0.0

    def tuned(self) -> dict[str, Any]:
        return {}

    def predict(self, rows: Dataset) -> np.ndarray:
        return np.nan_to_num(rows.numbers[:, self._column].astype(np.float64), nan=self._usual)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "baseline.json").write_text(json.dumps(self._usual))

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner = cls(setup)
        learner._usual = float(json.loads((folder / "baseline.json").read_text()))
        return learner
