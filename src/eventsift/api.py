"""The verbs. The commands take the same options, with dashes for underscores."""

from typing import Any, cast

import polars as pl

from eventsift.insight.entity_rows import entity_batch
from eventsift.insight.reasons import Explainer
from eventsift.insight.rings import rings_table
from eventsift.keywords import takes
from eventsift.options import (
    Drift,
    Evaluate,
    Explain,
    Features,
    Fit,
    ModelOrFolder,
    Path,
    Predict,
    Rings,
    Table,
)
from eventsift.pipeline.evaluation import evaluate_model
from eventsift.pipeline.fitting import fit_model
from eventsift.pipeline.folder import check_destination
from eventsift.pipeline.given_features import compute_given
from eventsift.pipeline.joined_features import compute_joined
from eventsift.pipeline.model import Model, load_model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.scoring import prepare
from eventsift.pipeline.table_drift import compare
from eventsift.progress import Stopwatch, say
from eventsift.report.entity import entity_page
from eventsift.report.pages import add_report, drift_page, evaluation_page
from eventsift.report.rendering import check_page, is_page, write_page
from eventsift.result_types import DriftFindings, Evaluation
from eventsift.tables import check_output, log_sources, sources_in, write_table

type ResultTable = pl.DataFrame | Any  # On Spark it is a Spark DataFrame, and PySpark is optional.


@takes(Fit)
def fit(rows: Table, options: Fit) -> Model:
    """Find features, validate, and train a model on the table that holds the label.

    >>> model = fit("clicks.csv", label="is_fraud", id="click_id", time="ts")
    """
    if options.out is not None:
        check_destination(options.out)
    if _on_spark(rows, options):
        from eventsift import spark

        model, study, trained_on = spark.fit(rows, **options.given)
    else:
        model, study, trained_on = fit_model(rows, options.given)
    watch = Stopwatch()
    add_report(model, study, trained_on)
    watch.lap("report")
    model.summary["seconds"] |= watch.laps
    if options.out is not None:
        model.save(options.out)
    return model


def load(folder: Path, *, threads: int | None = None) -> Model:
    """Open a model that `fit` or `Model.save` wrote."""
    return load_model(folder, threads)


@takes(Predict)
def predict(model: ModelOrFolder, options: Predict) -> ResultTable:
    """`Model.predict`, for a model or its folder. On Spark, the result is a Spark DataFrame."""
    opened = load_model(model, options.threads)
    if _on_spark(options.rows, options):
        from eventsift import spark

        return spark.predict(opened.reading(options), options)
    return opened.predict(**options.given)


@takes(Features)
def features(rows: Table, options: Features) -> ResultTable:
    """Compute the given specs, or a model's features, for each row."""
    model = None if options.model is None else load_model(options.model, options.threads)
    if _on_spark(rows, options):
        from eventsift import spark

        return spark.features(rows, options, model and model.reading(options))
    if options.out is not None:
        check_output(options.out)
    if options.spec is None:
        assert model
        table = model.features(rows, **options.about_tables)
    elif options.reads_one_table:
        table = compute_given(rows, options.spec, options)
    else:
        table = compute_joined(rows, options.spec, FitOptions.of(options.about_tables))
    if options.out is not None:
        write_table(table, options.out)
    return table


@takes(Explain)
def explain(model: ModelOrFolder, options: Explain) -> pl.DataFrame:
    """Each row's score and top reasons. With an `out` that ends in .html, one entity's page."""
    out = options.out
    as_page = out is not None and is_page(out)
    if out is not None:
        (check_page if as_page else check_output)(out)
    reasons = options.reasons or (8 if as_page else 3)
    opened = load_model(model, options.threads).reading(options)
    explainer = Explainer(opened)
    if as_page or options.entity is not None or options.rows is None:
        batch, own, known, name = entity_batch(opened, options)
        table = explainer.table(batch, reasons).filter(own)
        if as_page and out is not None:
            write_page(entity_page(opened, known, name, table, explainer.basis()), out)
    else:
        batch = prepare(opened, options.rows, options, allow_gap=options.allow_gap)
        table = explainer.table(batch, reasons, options.top)
    say(explainer.basis())
    if out is not None and not as_page:
        write_table(table, out)
    return table


@takes(Rings)
def rings(model: ModelOrFolder, options: Rings) -> pl.DataFrame:
    """Groups that share rare values or act in step: one row per member, the riskiest ring first."""
    if options.out is not None:
        check_output(options.out)
    table = rings_table(load_model(model, options.threads).reading(options), options)
    if options.out is not None:
        write_table(table, options.out)
    return table


@takes(Evaluate)
def evaluate(model: ModelOrFolder, options: Evaluate) -> Evaluation:
    """Measure a model on labelled rows, and with `against` its lead over another model."""
    if options.out is not None:
        check_page(options.out)
    named = [model] if options.against is None else [model, options.against]
    models = [load_model(one, options.threads).reading(options) for one in named]
    result, scored = evaluate_model(models, options)
    if options.out is not None:
        write_page(evaluation_page(models[0], result, scored), options.out)
    return result


@takes(Drift)
def drift(train: Table, options: Drift) -> DriftFindings:
    """Train a classifier to tell two tables apart, and repair the columns that give them away."""
    paths = options.repaired_train, options.repaired_test
    outputs = {side: path for side, path in enumerate(paths) if path}
    for path in outputs.values():
        check_output(path)
    if options.out is not None:
        check_page(options.out)
    comparison = compare(train, options)
    for side, path in outputs.items():
        write_table(comparison.repaired(side), path)
    result = comparison.to_json()
    if options.out is not None:
        write_page(drift_page(result), options.out)
    return cast(DriftFindings, result)


def _on_spark(rows: Table | None, options: Fit | Predict | Features) -> bool:
    sources = (rows, log_sources(options.events), options.given.get("history"))
    tables = (table for source in sources for table in sources_in(source))
    from_spark = any(type(table).__module__.startswith("pyspark.") for table in tables)
    return from_spark or options.spark is not None
