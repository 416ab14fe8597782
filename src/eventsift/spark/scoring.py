"""A model's scores and features, for rows on the cluster."""

from collections.abc import Callable

import polars as pl
from pyspark.sql import DataFrame

from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.shape import ASKED
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.values import Worker
from eventsift.options import Predict, ScoringOptions
from eventsift.pipeline import results
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.large.backend import Partitions
from eventsift.pipeline.large.merging import ORIGIN, in_input_order, typed_keys
from eventsift.pipeline.large.scoring import open_scored
from eventsift.pipeline.model import Model
from eventsift.pipeline.scoring import replay
from eventsift.spark.backend import SparkBackend
from eventsift.spark.session import opened
from eventsift.spark.shipping import Shipped
from eventsift.spark.writing import Destination, result
from eventsift.tables import LABEL, ROWS, Source, log_sources
from eventsift.tasks import task_of


def predict(model: Model, options: Predict) -> DataFrame:
    layout, history, events = model.layout, options.history, options.events
    results.check_shape(layout, options)
    if model.state.outside:  # Before Spark takes its time to start.
        named = [*layout.added_logs(events), *[ROWS] * (history is not None)]
        model.state.outside.require(named, everything=options.unlabelled)
    # `score` is sent to the executors, and so must not hold the options with their tables.
    format, top, columns, out = options.format, options.top, options.columns, options.out

    inputs = options.rows, history, log_sources(events)
    with opened(options.spark, inputs, columns_read(model)) as backend:
        destination = None if out is None else Destination(backend.cluster, out)
        shipped = backend.broadcast(Shipped.of(model.ensemble))

        def score(engine: Worker, frame: Frame) -> pl.DataFrame:
            ensemble, asked = shipped.value.ensemble, frame.table
            scores, keys = ensemble.scores(ensemble.dataset(engine, frame)), typed_keys(asked)
            table = results.scores_table(
                task_of(layout), keys, asked, scores, ensemble.recipe.threshold
            )
            table = results.shaped(table.with_columns(asked[ORIGIN]), asked, layout, format, top)
            if ORIGIN not in table:  # A list stands where its group's first row stood.
                table = table.with_columns(asked[ORIGIN].filter(asked[UNIT].is_first_distinct()))
            return results.picked(table.drop(ORIGIN), columns).with_columns(table[ORIGIN])

        nodes = model.ensemble.recipe.inputs.nodes
        scores = _each(backend, model, nodes, score, options.rows, options, options.allow_gap)
        return result(scores, destination)


def columns_read(model: Model) -> set[str]:
    layout = model.layout
    return layout.needed() | set(filter(None, (layout.label, layout.weight)))


def model_features(
    backend: SparkBackend, model: Model, rows: Source, context: ScoringOptions
) -> Partitions:
    nodes = list(model.ensemble.recipe.inputs.features)

    def compute(engine: Worker, frame: Frame) -> pl.DataFrame:
        table = pl.DataFrame(engine.compute(nodes, frame, as_column))
        keys = (key for key in typed_keys(frame.table) if key.name not in table)
        return pl.DataFrame([*keys, *table, frame.table[ORIGIN]])

    return _each(backend, model, nodes, compute, rows, context)


def _each(
    backend: SparkBackend,
    model: Model,
    nodes: list[Node],
    make: Callable[[Worker, Frame], pl.DataFrame],
    rows: Source | None,
    context: ScoringOptions,
    allow_gap: bool = True,
) -> Partitions:
    """The results of `make` for each partition of the rows, in input order."""
    updates = backend.local_joins(context.join, keyed=False)
    sides = model.sides.refreshed(model.layout, updates) if updates else model.sides
    given = open_scored(backend, model.layout, rows, context.history, context.events)
    tables, count = replay(model, backend, given, sides, allow_gap=allow_gap)

    def finish(engine: Worker, frame: Frame) -> list[tuple[str, pl.DataFrame]]:
        return [("result", make(engine, Frame(frame.table.drop(LABEL))))]

    return in_input_order(tables.compute(nodes, ASKED, finish), count)
