"""The verbs. The commands take the same options, with dashes for underscores."""

import os
from dataclasses import replace
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.spec_files import SpecSource
from eventsift.insight.reasons import Explainer
from eventsift.insight.rings import rings_table
from eventsift.insight.single import single_out
from eventsift.learners import Setup
from eventsift.pipeline.batches import prepare
from eventsift.pipeline.comparison import compare
from eventsift.pipeline.evaluation import evaluate_model
from eventsift.pipeline.fitting import fit_model
from eventsift.pipeline.folder import check_destination, load_model
from eventsift.pipeline.given_features import ONE_TABLE_OPTIONS, compute_given
from eventsift.pipeline.joined_features import compute_joined
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions, listed, thread_count
from eventsift.progress import Stopwatch, say
from eventsift.report.entity import entity_page
from eventsift.report.pages import add_report, drift_page, evaluation_page
from eventsift.report.rendering import check_page, is_page, write_page
from eventsift.tables import Source, TableOptions, check_output, sources_in, write_table

type Path = str | os.PathLike[str]
_OF_SCORING = {"history", "events", "join", "threads", "spark"}


def fit(rows: Source, *, out: Path | None = None, **options: Any) -> Model:
    """Find features, validate, and train a model on the table that holds the label.

    >>> model = fit("clicks.csv", label="is_fraud", id="click_id", time="ts")
    """
    if out is not None:
        check_destination(out)
    if _on_spark(rows, options):
        from eventsift import spark

        model, study, trained_on = spark.fit(rows, **options)
    else:
        model, study, trained_on = fit_model(rows, options)
    watch = Stopwatch()
    add_report(model, study, trained_on)
    watch.lap("report")
    model.summary["seconds"] |= watch.laps
    if out is not None:
        model.save(out)
    return model


def load(folder: Path, *, threads: int | None = None) -> Model:
    """Open a model that `fit` or `Model.save` wrote."""
    return load_model(folder, threads)


def _opened(
    model: Model | Path,
    threads: int | None,
    encoding: str | None = None,
    time_format: str | None = None,
) -> Model:
    opened = model if isinstance(model, Model) else load(model, threads=threads)
    if encoding or time_format:
        return replace(opened, layout=opened.layout.reading(encoding, time_format))
    return opened


def _opened_with(model: Model | Path, options: dict[str, Any]) -> Model:
    """Takes the options that say how files are written out of `options`."""
    written = options.pop("encoding", None), options.pop("time_format", None)
    return _opened(model, options.get("threads"), *written)


def _on_spark(rows: Source, options: dict[str, Any]) -> bool:
    sources = (rows, options.get("events"), options.get("history"))
    tables = (table for source in sources for table in sources_in(source))
    from_spark = any(type(table).__module__.startswith("pyspark.") for table in tables)
    return from_spark or options.get("spark") is not None


def predict(model: Model | Path, rows: Source | None = None, **options: Any) -> Any:
    """`Model.predict`, for a model or its folder. On Spark, the result is a Spark DataFrame."""
    opened = _opened_with(model, options)
    if _on_spark(rows, options):
        from eventsift import spark

        return spark.predict(opened, rows, **options)
    return opened.predict(rows, **options)


def features(
    rows: Source,
    *,
    spec: SpecSource | None = None,
    model: Model | Path | None = None,
    out: Path | None = None,
    **options: Any,
) -> Any:
    """Compute the given specs, or a model's features, for each row."""
    if model is not None and spec is None:
        model = _opened_with(model, options)
    options = {name: value for name, value in options.items() if value is not None}
    if (spec is None) == (model is None):
        raise InputError("Say which features to compute with --spec or --model, one of the two.")
    if model is not None and (extra := sorted(options.keys() - _OF_SCORING)):
        raise InputError(f"The model has its own --{extra[0].replace('_', '-')}. Leave it out.")
    if _on_spark(rows, options):
        from eventsift import spark

        opened = None if model is None else _opened(model, None)
        return spark.features(rows, spec=spec, model=opened, out=out, **options)
    if out is not None:
        check_output(out)
    if spec is None:
        assert model is not None
        table = _opened(model, options.get("threads")).features(rows, **options)
    elif options.keys() <= ONE_TABLE_OPTIONS:
        threads = thread_count(options.pop("threads", None))
        table = compute_given(rows, spec, threads=threads, **options)
    else:
        table = compute_joined(rows, spec, FitOptions.of(options))
    if out is not None:
        write_table(table, out)
    return table


def explain(
    model: Model | Path,
    rows: Source | None = None,
    *,
    entity: str | None = None,
    reasons: int | None = None,
    top: int | None = None,
    history: Source | None = None,
    events: Source | None = None,
    join: Any = (),
    allow_gap: bool = False,
    encoding: str | None = None,
    time_format: str | None = None,
    out: Path | None = None,
    threads: int | None = None,
) -> pl.DataFrame:
    """Each row's score and top reasons. With an `out` that ends in .html, one entity's page."""
    as_page = out is not None and is_page(out)
    if out is not None:
        (check_page if as_page else check_output)(out)
    for option, number in (("--reasons", reasons), ("--top", top)):
        if number is not None and number < 1:
            raise InputError(f"{option} is {number}. Give a whole number from 1.")
    reasons = reasons or (8 if as_page else 3)
    opened = _opened(model, threads, encoding, time_format)
    context: dict[str, Any] = {"history": history, "events": events, "join": join}
    context["allow_gap"] = allow_gap
    explainer = Explainer(opened)
    if as_page or entity is not None or rows is None:
        name = None if entity is None else str(entity)
        batch, own, known, name = single_out(opened, rows, name, **context, threads=threads)
        table = explainer.table(batch, reasons).filter(own)
        if as_page and out is not None:
            write_page(entity_page(opened, known, name, table, explainer.basis()), out)
    else:
        table = explainer.table(prepare(opened, rows, **context, threads=threads), reasons, top)
    say(explainer.basis())
    if out is not None and not as_page:
        write_table(table, out)
    return table


def rings(
    model: Model | Path,
    *,
    entity: str | None = None,
    events: Source | None = None,
    max_crowd: int | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    out: Path | None = None,
    threads: int | None = None,
) -> pl.DataFrame:
    """Groups that share rare values or act in step: one row per member, the riskiest ring first."""
    if out is not None:
        check_output(out)
    opened = _opened(model, threads, encoding, time_format)
    table = rings_table(opened, entity, events, max_crowd, threads)
    if out is not None:
        write_table(table, out)
    return table


def evaluate(
    model: Model | Path,
    rows: Source,
    *,
    against: Model | Path | None = None,
    metric: str | None = None,
    allow_gap: bool = False,
    history: Source | None = None,
    events: Source | None = None,
    join: Any = (),
    encoding: str | None = None,
    time_format: str | None = None,
    out: Path | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Measure a model on labelled rows, and with `against` its lead over another model."""
    if out is not None:
        check_page(out)
    opened = _opened(model, threads, encoding, time_format)
    rival = None if against is None else _opened(against, threads, encoding, time_format)
    context = {"history": history, "events": events, "join": join, "threads": threads}
    result, scored = evaluate_model(opened, rows, rival, metric, **context, allow_gap=allow_gap)
    if out is not None:
        write_page(evaluation_page(opened, result, scored), out)
    return result


def drift(
    train: Source,
    test: Source,
    *,
    join: Any = (),
    test_join: Any = (),
    ignore: Any = (),
    role: Any = (),
    encoding: str | None = None,
    time_format: str | None = None,
    models: str = "lightgbm",
    repaired_train: Path | None = None,
    repaired_test: Path | None = None,
    out: Path | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> dict[str, Any]:
    """Train a classifier to tell two tables apart, and repair the columns that give them away."""
    outputs = {side: path for side, path in enumerate((repaired_train, repaired_test)) if path}
    for path in outputs.values():
        check_output(path)
    if out is not None:
        check_page(out)
    options = TableOptions(
        join=listed(join),
        ignore=listed(ignore),
        role=listed(role),
        encoding=encoding,
        time_format=time_format,
    )
    setup = Setup(seed, thread_count(threads))
    comparison = compare(train, test, options, listed(test_join), models, setup)
    for side, path in outputs.items():
        write_table(comparison.repaired(side), path)
    result = comparison.to_json()
    if out is not None:
        write_page(drift_page(result), out)
    return result
