"""A fitted model: what scores rows, and what is known of how well."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.specs import Node, formula
from eventsift.pipeline import results
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.batches import prepare
from eventsift.pipeline.gaps import Activity, activity_of
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.history import History, set_columns
from eventsift.pipeline.state import State
from eventsift.pipeline.summary import as_text
from eventsift.selection.models.ensemble import Ensemble
from eventsift.tables import Layout, Sides, Source, check_output, write_table
from eventsift.tasks import Task, task_of

type Path = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class Model:
    layout: Layout
    sides: Sides
    ensemble: Ensemble
    state: State
    summary: dict[str, Any]  # What `fit --json` prints.
    held_out: pl.DataFrame  # The scores behind the estimate, each from a model blind to its label.
    options: dict[str, Any]  # Those of the fit that `--like` passes on.
    usual: dict[str, dict[str, Any]]  # Per column, what it was like at fit.
    report: str | None = None  # The page that is saved as report.html.

    def __repr__(self) -> str:
        return as_text(self.summary)

    def _repr_html_(self) -> str:
        """In a notebook. The report is framed, so that its styles and script stay its own."""
        page = f"<pre>{escape(repr(self))}</pre>"
        if self.report is None:
            return page
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0"'
        report = f'<iframe title="Report" {frame} srcdoc="{escape(self.report)}"></iframe>'
        return f"{page}<details><summary>The full report</summary>{report}</details>"

    @cached_property
    def task(self) -> Task:
        return task_of(self.layout)

    @property
    def leaderboard(self) -> pl.DataFrame:
        """Each learner and blend that was tried, with its validation and training metric."""
        numbers = dict.fromkeys(("validation", "training", "seconds", "weight"), pl.Float64)
        schema = {"name": pl.String, **numbers, "used": pl.Boolean}
        return pl.from_dicts(self.summary["leaderboard"], schema)

    @property
    def importances(self) -> pl.DataFrame:
        """The features, most useful first, each in words and with its share of the trees' gain."""
        texts = dict.fromkeys(("name", "description", "family"), pl.String)
        return pl.from_dicts(self.summary["features"], {**texts, "share": pl.Float64})

    @property
    def out_of_fold(self) -> pl.DataFrame:
        """Labelled rows, each scored by a model that never saw its label: once per repeat."""
        clock = self.layout.clock
        if self.layout.rows_time and clock:
            time = pl.col("time")
            time = time.cast(pl.Datetime("ns", "UTC")) if clock.dated else time / clock.tick
            return self.held_out.with_columns(time)
        return self.held_out

    def predict(
        self,
        rows: Source | None = None,
        *,
        history: Source | None = None,
        events: Source | None = None,
        join: Any = (),
        unlabelled: bool = False,
        columns: str | Sequence[str] | None = None,
        format: str = "rows",
        top: int | None = None,
        out: Path | None = None,
        threads: int | None = None,
        allow_gap: bool = False,
    ) -> pl.DataFrame:
        """One row per input row, in input order: the keys, `score`, and `flag` or `rank`."""
        if (rows is None) != unlabelled:
            raise InputError("Name the rows to score or give --unlabelled, one of the two.")
        results.check_shape(self.layout, format, top)
        if out is not None:
            check_output(out)
        batch = prepare(
            self,
            rows,
            history=history,
            events=events,
            join=join,
            threads=threads,
            allow_gap=allow_gap,
        )
        threshold = self.ensemble.recipe.threshold
        table = results.scores_table(
            self.task, batch.keys, batch.rows, self.scores(batch), threshold
        )
        table = results.picked(results.shaped(table, batch.rows, self.layout, format, top), columns)
        if out is not None:
            write_table(table, out)
        return table

    def scores(self, batch: Batch) -> np.ndarray:
        def score(frame: Frame) -> pl.DataFrame:
            rows = self.ensemble.dataset(batch.engine, frame)
            return pl.DataFrame({"score": self.ensemble.scores(rows)})

        return batch.each(score)["score"].to_numpy()

    def features(self, rows: Source, **context: Any) -> pl.DataFrame:
        """The model's features for these rows. It takes the same context as `predict`."""
        batch, nodes = (
            prepare(self, rows, **context, allow_gap=True),
            self.ensemble.recipe.inputs.features,
        )

        def compute(frame: Frame) -> pl.DataFrame:
            return pl.DataFrame(batch.engine.compute(nodes, frame, as_column))

        table = batch.each(compute)
        return pl.DataFrame([*(key for key in batch.keys if key.name not in table), *table])

    def save(self, folder: Path) -> None:
        """Write the model's folder, whole or not at all."""
        from eventsift.pipeline.folder import save_model  # That module imports this one.

        save_model(self, folder)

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

    @cached_property
    def activity(self) -> dict[str, Activity]:
        return activity_of(self.state)

    def gains(self, nodes: Iterable[Node]) -> np.ndarray:
        """Each one's share of the trees' gain."""
        shares = {feature["spec"]: feature["share"] for feature in self.summary["features"]}
        return np.array([shares.get(formula(node), 0.0) for node in nodes])

    def engine_over(self, history: History, sets: dict[str, SetColumn]) -> Engine:
        engine = history.engine(sets, release=self.state.release, tables=self.state.tables)
        return engine.seeing(history.labels())
