"""The values of a model's inputs on some rows, and what is typical of the negatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.specs import Node, formula
from eventsift.pipeline.model import Model
from eventsift.selection.samples import Sample
from eventsift.selection.study import Study
from eventsift.tables import LABEL, is_positive, sample_by_key
from eventsift.tasks.base import SampleSize

type Typical = dict[str, float | str | None]  # By the input's formula.
_SAMPLE = SampleSize(8_000, 3, 4_000)
_FROM_HISTORY = 4_000


def shown_values(engine: Engine, keys: Sequence[Node], frame: Frame) -> list[pl.Series]:
    """Ids as text, where trees see only a code."""

    def shown(key: Node) -> pl.Series:
        value = engine.value(key, frame)
        if isinstance(value, pl.Series):
            return value
        if isinstance(value, np.ndarray) and value.dtype != np.uint64:
            return pl.Series(value, nan_to_null=True).cast(pl.String)
        return pl.repeat("this one", len(frame), eager=True)  # Only a digest of it exists.

    return list(map(shown, keys))


@dataclass(frozen=True, eq=False)
class FeatureValues:
    by_input: dict[Node, pl.Series]  # In the order of the trees' columns.
    positive: np.ndarray

    @classmethod
    def at_fit(cls, model: Model, study: Study) -> Self:
        inputs, sample = model.ensemble.recipe.inputs, Sample(study, _SAMPLE)
        numbers = sample.matrix(list(inputs.features), study.engine)
        ids = [v[sample.places] for v in shown_values(study.engine, inputs.native, sample.frame)]
        return cls._of(model, numbers, ids, sample.cases.positive)

    @classmethod
    def of_history(cls, model: Model) -> Self:
        inputs, rows = model.ensemble.recipe.inputs, model.state.history.rows.drop_nulls(LABEL)
        rows = sample_by_key(rows, rows[ROW], _FROM_HISTORY)
        frame = Frame(rows.drop(LABEL))
        numbers = model.engine.matrix(inputs.features, frame)
        ids = shown_values(model.engine, inputs.native, frame)
        return cls._of(model, numbers, ids, is_positive(rows[LABEL].to_numpy()))

    @classmethod
    def _of(cls, model: Model, numbers: np.ndarray, ids: list[pl.Series], hit: np.ndarray) -> Self:
        columns = [*(pl.Series(column, nan_to_null=True) for column in numbers.T), *ids]
        return cls(dict(zip(model.ensemble.recipe.inputs.tree_columns, columns, strict=True)), hit)

    def typical(self) -> Typical:
        return {
            formula(n): median_or_mode(v.filter(~self.positive)) for n, v in self.by_input.items()
        }


def median_or_mode(values: pl.Series) -> float | str | None:
    """The median, or the commonest text."""
    known = values.drop_nulls().sort()
    if not len(known):
        return None
    if known.dtype != pl.String:
        return float(known[len(known) // 2])
    commonest = known.mode().sort()[0]
    # A value that few rows have is not typical, and quoting it would name an unrelated entity.
    return commonest if (known == commonest).sum() >= len(known) / 5 else None


def typical_values(model: Model) -> Typical:
    """Those noted at fit, or else those of the stored history."""
    if "typical" in model.summary:
        return model.summary["typical"]
    if model.state.outside or not model.state.history.rows[LABEL].count():
        return {}
    return FeatureValues.of_history(model).typical()
