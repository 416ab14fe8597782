"""A fitted model: what scores rows, and what is known of how well."""

from dataclasses import dataclass, field
from html import escape
from typing import cast

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import Frame
from eventsift.keywords import argument, takes
from eventsift.options import ModelOrFolder, Path, Predict, ScoringOptions, Table
from eventsift.pipeline import results
from eventsift.pipeline.folder import read_model, save_model
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.model_parts import ModelParts
from eventsift.pipeline.scoring import prepare
from eventsift.pipeline.summary import as_text
from eventsift.tables import check_output, write_table


@dataclass(frozen=True, kw_only=True)
class _FeatureRows(ScoringOptions):
    rows: Table = field(kw_only=False, metadata=argument("ROWS", "the rows to describe"))


class Model(ModelParts):
    """What `fit` and `load` return."""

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

    @takes(Predict)
    def predict(self, options: Predict) -> pl.DataFrame:
        """One row per input row, in input order: the keys, `score`, and `flag` or `rank`."""
        if options.spark is not None:
            raise InputError("To score on Spark, call eventsift.predict(model, rows, spark=...).")
        results.check_shape(self.layout, options)
        if options.out is not None:
            check_output(options.out)
        batch = prepare(self.reading(options), options.rows, options, allow_gap=options.allow_gap)
        threshold = self.ensemble.recipe.threshold
        table = results.scores_table(
            self.task, batch.keys, batch.rows, self.scores(batch), threshold
        )
        table = results.shaped(table, batch.rows, self.layout, options.format, options.top)
        table = results.picked(table, options.columns)
        if options.out is not None:
            write_table(table, options.out)
        return table

    @takes(_FeatureRows)
    def features(self, options: _FeatureRows) -> pl.DataFrame:
        """The model's features for these rows."""
        batch = prepare(self.reading(options), options.rows, options, allow_gap=True)
        nodes = self.ensemble.recipe.inputs.features

        def compute(frame: Frame) -> pl.DataFrame:
            return pl.DataFrame(batch.engine.compute(nodes, frame, as_column))

        table = batch.each(compute)
        return pl.DataFrame([*(key for key in batch.keys if key.name not in table), *table])

    def save(self, folder: Path) -> None:
        """Write the model's folder, whole or not at all."""
        save_model(self, folder)


def load_model(model: ModelOrFolder, threads: int | None = None) -> Model:
    """The model in a folder. One that is open already is returned as it is."""
    if isinstance(model, Model):
        return model
    return Model(**vars(read_model(cast(Path, model), threads)))
