"""Scopes without a time that the service can answer more cheaply than the engine."""

import numpy as np

from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.folds import State
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.specs import Measure, Spec


class Counted(Scope):
    """A count over the whole log that a stream already has, for each row."""

    def __init__(self, spec: Spec, sizes: np.ndarray, asked: np.ndarray) -> None:
        self.spec, self._sizes, self._asked = spec, sizes, asked

    def count(self) -> np.ndarray:
        return self._sizes

    distinct = count

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self._asked == EMPTY, np.nan, answers)


class Grouped(Scope):
    """Each row's group, for one aggregate after another."""

    def __init__(self, spec: Spec, keys: np.ndarray, values: np.ndarray | None) -> None:
        self.spec, self.codes, self._values = spec, encode(keys), values

    @staticmethod
    def answers(spec: Spec) -> bool:
        measured = spec.traits.measure is Measure.COUNT or hasattr(spec.traits.fold, "of_keys")
        return measured and not spec.per and not spec.on

    def count(self) -> np.ndarray:
        return np.bincount(self.codes.rows[self.codes.rows >= 0], minlength=len(self.codes) + 1)

    def fold(self) -> State:
        fold = self.spec.traits.fold
        return fold(*fold.of_keys(self.codes.rows, self._values, len(self.codes) + 1).T)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self.codes.rows < 0, np.nan, answers.take(self.codes.rows))
