"""The data that choices may be made from: a history, and the labels in sight."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eventsift.featurize.engine.digests import encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.families import SearchContext
from eventsift.selection.effort import Effort
from eventsift.selection.settings import Settings
from eventsift.tables import TIME, Layout
from eventsift.tasks import Task, task_of
from eventsift.validation.splits import Cases, Plan, Split


@dataclass(frozen=True, eq=False)
class Labelled:
    """The rows that any fold may draw, as one frame, so that folds share what is computed on it."""

    rows: np.ndarray
    frame: Frame

    @classmethod
    def of(cls, history: Frame, rows: np.ndarray, task: Task) -> Labelled:
        chosen = np.zeros(len(history), bool)
        chosen[rows] = True
        # A candidate's features read its rivals, labelled or not.
        rows = np.flatnonzero(task.with_rivals(history.array(UNIT), chosen))
        if len(rows) > 0.8 * len(history) and history.timed:  # The history's own frame is quicker.
            rows = np.arange(len(history))
        return cls(rows, history.take(rows))


@dataclass(frozen=True, eq=False)
class Study:
    context: SearchContext  # Its engine sees no label, so all folds share what it computes.
    plan: Plan
    settings: Settings
    labels: np.ndarray  # Per row of the history; NaN where there is none or it is hidden.
    rows: np.ndarray  # The rows to train and measure on, ascending.
    labelled: Labelled
    unlabelled: Frame | None = None  # A sample of the rows or entities that never had a label.
    # Per row of the history, where they differ from its own unit and time:
    units: np.ndarray | None = None  # what stays on one side of a split,
    starts: np.ndarray | None = None  # and when that began.
    owners: np.ndarray | None = None  # What each entity belongs to, if labels come in runs there.

    @property
    def layout(self) -> Layout:
        return self.context.layout

    @property
    def task(self) -> Task:
        return task_of(self.layout)

    @cached_property
    def effort(self) -> Effort:
        return Effort.of(self.cases.minority_count(), self.context.engine.longest)

    @cached_property
    def splits(self) -> list[Split]:
        """Those behind the estimate."""
        return self.plan.outer(self.cases, self.effort.repeats, self.effort.holdout_cases)

    @property
    def split_in_words(self) -> str:
        return self.plan.describe(self.splits, self.cases, self.effort.holdout_cases)

    @cached_property
    def engine(self) -> Engine:
        return self.context.engine.seeing(self.labels)

    @cached_property
    def cases(self) -> Cases:
        engine, entity = self.context.engine, self.layout.entity
        history = engine.rows
        # An entity with one row is new in every split, which tells the user nothing.
        recurs = entity and (history.timed or self.task.ranks)
        own_times = history.array(TIME) if history.timed else None
        everything = Cases(
            self.labels,
            self._units,
            engine.digests(entity, history) if entity and recurs else self.owners,
            own_times if self.starts is None else self.starts,
        )
        return everything.take(self.rows)

    @property
    def _units(self) -> np.ndarray:
        return self.context.engine.rows.array(UNIT) if self.units is None else self.units

    def only(self, rows: np.ndarray) -> Study:
        """The study in which no other row's label exists."""
        labels = np.full(len(self.labels), np.nan)
        labels[rows] = self.labels[rows]
        return replace(self, labels=labels, rows=rows)

    @property
    def reads_earlier_blocks(self) -> bool:
        """Whether a row's features read only the labels of units that began in earlier blocks.

        With those of other folds, a model would learn to lean on what is in fashion for a while.
        """
        plan = self.plan
        return self.starts is not None and plan.method == "time" and plan.inner_method != "folds"

    def by_block(self, engine: Engine) -> list[Engine]:
        """For each block, the engine that sees only the labels of earlier ones."""
        if engine not in self._by_block:
            assert engine.labels is not None and self.starts is not None
            blocks, labels = self.plan.block(self.starts), engine.labels.values
            self._by_block[engine] = [
                engine.seeing(np.where(blocks < block, labels, np.nan))
                for block in range(len(self.plan.edges) + 1)
            ]
        return self._by_block[engine]

    @cached_property
    def _by_block(self) -> dict[Engine, list[Engine]]:
        return {}

    def hides_by_time(self, split: Split) -> bool:
        """Whether features already read no label before it is due."""
        in_time = self.reads_earlier_blocks if self.plan.by_start else not self.context.hindsight
        return split.forward and in_time

    def engine_for(self, split: Split, hidden: np.ndarray) -> Engine:
        """The engine for a split's features. `hidden` are the history's rows that it holds out."""
        if self.hides_by_time(split):
            return self.engine
        labels, units = self.labels.copy(), self._units
        labels[encode(units[hidden]).find(units) >= 0] = np.nan
        if split.forward:
            times = self.context.engine.rows.array(TIME) if self.starts is None else self.starts
            labels[times >= times[hidden].min()] = np.nan
        return self.context.engine.seeing(labels)
