"""What a model is made of, and the engine over its history. `Model` adds the public methods."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.specs import Node, formula
from eventsift.options import FileOptions
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.history import History, set_columns
from eventsift.pipeline.state import State
from eventsift.result_types import Summary
from eventsift.selection.models.ensemble import Ensemble
from eventsift.tables import Layout, Sides
from eventsift.tasks import Task, task_of


@dataclass(eq=False, repr=False)
class ModelParts:
    layout: Layout
    sides: Sides
    ensemble: Ensemble
    state: State
    summary: Summary  # What `fit --json` prints.
    held_out: pl.DataFrame  # The scores behind the estimate, each from a model blind to its label.
    options: dict[str, Any]  # Those of the fit that `--like` passes on.
    usual: dict[str, dict[str, Any]]  # Per column, what it was like at fit.
    report: str | None = None  # The page that is saved as report.html.

    def __getstate__(self) -> dict[str, Any]:
        """For pickle: the parts, without the engine and all else that is computed from them."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def task(self) -> Task:
        return task_of(self.layout)

    def reading(self, files: FileOptions) -> Self:
        """The model, for files that are written otherwise than those of its fit."""
        if not (files.encoding or files.time_format):
            return self
        return replace(self, layout=self.layout.reading(files.encoding, files.time_format))

    def scores(self, batch: Batch) -> np.ndarray:
        def score(frame: Frame) -> pl.DataFrame:
            rows = self.ensemble.dataset(batch.engine, frame)
            return pl.DataFrame({"score": self.ensemble.scores(rows)})

        return batch.each(score)["score"].to_numpy()

    @cached_property
    def sets(self) -> dict[str, SetColumn]:
        return set_columns(self.layout, self.sides)

    @cached_property
    def engine(self) -> Engine:
        """Over the stored history. It is kept, with all that it has computed of the log."""
        return self.engine_over(self.state.history, self.sets)

    @cached_property
    def held_rows(self) -> np.ndarray:
        return np.sort(self.state.held_rows([ROW])[ROW].to_numpy())

    def gains(self, nodes: Iterable[Node]) -> np.ndarray:
        """Each one's share of the trees' gain."""
        shares = {feature["spec"]: feature["share"] for feature in self.summary["features"]}
        return np.array([shares.get(formula(node), 0.0) for node in nodes])

    def engine_over(self, history: History, sets: dict[str, SetColumn]) -> Engine:
        engine = history.engine(sets, release=self.state.release, tables=self.state.tables)
        return engine.seeing(history.labels())
