"""Why each row got its score: the inputs that moved it most, with their values."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import formula
from eventsift.insight.feature_values import shown_values, typical_values
from eventsift.insight.phrases import Phrase
from eventsift.learners import Dataset
from eventsift.learners.targets import log_odds
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.model import Model
from eventsift.pipeline.results import scores_table
from eventsift.progress import steps

_CHUNK_ROWS = 500


class Explainer:
    def __init__(self, model: Model) -> None:
        self.model, self.ensemble = model, model.ensemble
        recipe = self.ensemble.recipe
        columns, typical = recipe.inputs.tree_columns, typical_values(model)
        self.phrases = [Phrase.of(node, model.layout) for node in columns]
        self.typical = [typical.get(formula(node)) for node in columns]
        members = zip(recipe.members, recipe.blend.weights, self.ensemble.learners, strict=True)
        self._boosters: list[tuple[Any, float, list[Any]]] = [
            member for member in members if hasattr(member[2][0], "contributions")
        ]

    @property
    def coverage(self) -> float:
        """The share of the blend's weight that the reasons account for."""
        weights = self.ensemble.recipe.blend.weights
        covered = sum(abs(weight) for _, weight, _ in self._boosters)
        return covered / sum(map(abs, weights)) if self._boosters else 1.0

    def basis(self) -> str:
        if not self._boosters:
            return (
                "The model has no booster, and so no SHAP values. Each reason is the change in the "
                "whole score when one input is set to its typical value."
            )
        names = " and ".join(member.name for member, _, _ in self._boosters)
        return (
            f"The reasons are SHAP values of {names}, and cover {self.coverage:.0%} of the blend."
        )

    def table(self, batch: Batch, count: int, top: int | None = None) -> pl.DataFrame:
        """What `predict` gives, then `count` reasons with their effects, then the coverage.

        With `top`, only that many of the highest scores get reasons, which cost far more.
        """
        least = -np.inf
        if top is not None and top < batch.rows.height:
            least = np.sort(self.model.scores(batch))[-top]
        found = batch.each(lambda frame: self._of_frame(batch, frame, count, least))
        scores, threshold = found["score"].to_numpy(), self.ensemble.recipe.threshold
        table = scores_table(self.model.task, batch.keys, batch.rows, scores, threshold)
        found = found.drop("score").with_columns(coverage=round(self.coverage, 3))
        clashes = {name: f"{name}_key" for name in table.columns if name in found.columns}
        return table.rename(clashes).hstack(found)

    def _of_frame(self, batch: Batch, frame: Frame, count: int, least: float) -> pl.DataFrame:
        rows = self.ensemble.dataset(batch.engine, frame)
        ids = shown_values(batch.engine, self.ensemble.recipe.inputs.native, frame)
        values = [*(pl.Series(column, nan_to_null=True) for column in rows.numbers.T), *ids]
        scores = self.ensemble.scores(rows)
        places = np.zeros((len(rows), min(count, len(values))), np.intp)
        effects, asked = np.full(places.shape, np.nan), np.flatnonzero(scores >= least)
        for start in steps(range(0, len(asked), _CHUNK_ROWS), "Explaining"):
            some = asked[start : start + _CHUNK_ROWS]
            places[some], effects[some] = self._strongest(rows.take(some), scores[some], count)
        columns = [pl.Series("score", scores)]
        for rank in range(places.shape[1]):
            effect = pl.Series(f"effect_{rank + 1}", effects[:, rank], nan_to_null=True).round(3)
            texts = self._worded(np.where(effect.is_null(), -1, places[:, rank]), values)
            columns += [texts.alias(f"reason_{rank + 1}"), effect]
        return pl.DataFrame(columns)

    def _strongest(
        self, rows: Dataset, scores: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """What raised a high score most, or what lowered a low one. NaN where nothing more did."""
        effects, threshold = self.effects(rows), self.ensemble.recipe.threshold
        high = effects.sum(axis=1) > 0
        if (flags := self.model.task.flags(scores, threshold)) is not None:
            high |= flags
        pulls = effects * np.where(high, 1, -1)[:, None]
        places = np.argsort(-pulls, axis=1, kind="stable")[:, :count]
        pulled = np.take_along_axis(pulls, places, axis=1) > 0
        return places, np.where(pulled, np.take_along_axis(effects, places, axis=1), np.nan)

    def _worded(self, places: np.ndarray, values: list[pl.Series]) -> pl.Series:
        texts: list[str | None] = [None] * len(places)
        for place in np.unique(places[places >= 0]):
            rows, phrase = np.flatnonzero(places == place), self.phrases[place]
            own = values[place].gather(rows).to_list()
            said = {value: phrase.reason(value, self.typical[place]) for value in set(own)}
            for row, value in zip(rows, own, strict=True):
                texts[row] = said[value]
        return pl.Series(texts, dtype=pl.String)

    def effects(self, rows: Dataset) -> np.ndarray:
        """Rows x inputs: how far each input moved the score, in log odds when classifying."""
        if not self._boosters:
            return self._effects_of_swapping(rows)
        total = np.zeros((len(rows), len(self.phrases)))
        for member, weight, bags in self._boosters:
            for learner in bags:
                scale = weight * member.calibration.slope / len(bags)
                total += scale * learner.contributions(rows)[:, :-1]
        calibration = self.ensemble.recipe.calibration
        total *= calibration.slope if calibration else 1
        if self.ensemble.recipe.known_label_weight:
            scores = self.ensemble.scores(rows), self.ensemble.learned_scores(rows)
            final, learned = (log_odds(np.clip(one, 1e-12, 1 - 1e-12)) for one in scores)
            total[:, rows.numbers.shape[1] - 1] = final - learned
        return total

    def _effects_of_swapping(self, rows: Dataset) -> np.ndarray:
        def margins(rows: Dataset) -> np.ndarray:
            scores = self.ensemble.scores(rows)
            if self.model.task.ranks:
                return scores
            return log_odds(np.clip(scores, 1e-12, 1 - 1e-12))

        own, features = margins(rows), rows.numbers.shape[1]
        effects = np.zeros((len(rows), len(self.phrases)))
        for place, typical in enumerate(self.typical):
            numbers, codes = rows.numbers.copy(), rows.codes.copy()
            if place < features:
                numbers[:, place] = np.nan if typical is None else typical
            else:
                codes[:, rows.native[place - features]] = 0
            effects[:, place] = own - margins(replace(rows, numbers=numbers, codes=codes))
        return effects
