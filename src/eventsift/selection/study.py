"""The data that choices may be made from: a history, and the labels in sight."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eventsift.featurize.engine.digests import encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.families import Ground
from eventsift.selection.settings import Settings
from eventsift.tables import TIME, Layout
from eventsift.validation.splits import Cases, Plan, Split


@dataclass(frozen=True, eq=False)
class Labelled:
    """The rows that any fold may draw, as one frame, so that folds share what is computed on it."""

    rows: np.ndarray
    frame: Frame

    @classmethod
    def of(cls, history: Frame, rows: np.ndarray, *, ranking: bool) -> Labelled:
        if ranking:  # A candidate's features read its rivals, labelled or not.
            units = history.array(UNIT)
            rows = np.flatnonzero(encode(units[rows]).find(units) >= 0)
        if len(rows) > 0.8 * len(history) and history.timed:  # The history's own frame is quicker.
            rows = np.arange(len(history))
        return cls(rows, history.take(rows))


@dataclass(frozen=True, eq=False)
class Study:
    ground: Ground  # Its engine sees no label, so all folds share what it computes.
    plan: Plan
    settings: Settings
    labels: np.ndarray  # Per row of the history; NaN where there is none or it is hidden.
    rows: np.ndarray  # The rows to train and measure on, ascending.
    labelled: Labelled
    unlabelled: Frame | None = None  # A sample of the rows or entities that never had a label.

    @property
    def layout(self) -> Layout:
        return self.ground.layout

    @cached_property
    def engine(self) -> Engine:
        return self.ground.engine.seeing(self.labels)

    @cached_property
    def cases(self) -> Cases:
        engine, entity = self.ground.engine, self.layout.entity
        history = engine.rows
        # An entity with one row is new in every split, which tells the user nothing.
        recurs = entity and (history.timed or self.layout.group)
        everything = Cases(
            self.labels,
            history.array(UNIT),
            engine.digests(entity, history) if entity and recurs else None,
            history.array(TIME) if history.timed else None,
            ranking=self.layout.group is not None,
        )
        return everything.take(self.rows)

    def only(self, rows: np.ndarray) -> Study:
        """The study in which no other row's label exists."""
        labels = np.full(len(self.labels), np.nan)
        labels[rows] = self.labels[rows]
        return replace(self, labels=labels, rows=rows)

    def without(self, columns: list[str]) -> Study:
        if not columns:
            return self
        return replace(self, ground=replace(self.ground, layout=self.layout.without(columns)))

    def engine_for(self, split: Split, hidden: np.ndarray) -> Engine:
        """The engine for a split's features. `hidden` are the history's rows that it holds out."""
        # In a forward split the labels' release times already hide each label until it is due.
        if split.forward and not self.ground.hindsight:
            return self.engine
        labels, units = self.labels.copy(), self.ground.engine.rows.array(UNIT)
        labels[encode(units[hidden]).find(units) >= 0] = np.nan
        if split.forward:
            times = self.ground.engine.rows.array(TIME)
            labels[times >= times[hidden].min()] = np.nan
        return self.ground.engine.seeing(labels)
