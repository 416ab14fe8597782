"""A model's scores and features, for rows on the cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.specs import Node
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS, tables_read
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline import results
from eventsift.pipeline.gaps import check_gap
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.input_drift import warn_of_input_drift
from eventsift.pipeline.large.staging import narrowed, shape_of
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import listed
from eventsift.progress import say
from eventsift.spark import history as tags
from eventsift.spark.blocks import Cluster, Pieces, Sent
from eventsift.spark.history import ORIGIN, TYPED, Merger, in_input_order
from eventsift.spark.reading import Input, local_joins
from eventsift.spark.running import Context
from eventsift.spark.session import opened
from eventsift.spark.shipping import Shipped
from eventsift.spark.writing import Destination, result
from eventsift.tables import TIME, Source

_INPUT_DRIFT_SAMPLE = 20_000
Make = Callable[[Worker, Frame], pl.DataFrame]


def predict(
    model: Model,
    rows: Source | None = None,
    *,
    spark: Any = None,
    history: Source | None = None,
    events: Source | None = None,
    join: Any = (),
    unlabelled: bool = False,
    columns: str | Sequence[str] | None = None,
    format: str = "rows",
    top: int | None = None,
    out: Any = None,
    threads: int | None = None,
    allow_gap: bool = False,
) -> DataFrame:
    if (rows is None) != unlabelled:
        raise InputError("Name the rows to score or give --unlabelled, one of the two.")
    layout = model.layout
    results.check_shape(layout, format, top)
    if model.state.outside:  # Before Spark takes its time to start.
        model.state.outside.require(history, events, everything=unlabelled)

    with opened(spark, (rows, history, events)) as cluster:
        destination = None if out is None else Destination(cluster, out)
        shipped = cluster.share(Shipped.of(model.ensemble))

        def score(engine: Worker, frame: Frame) -> pl.DataFrame:
            ensemble, asked = shipped.value.ensemble, frame.table
            scores = ensemble.scores(ensemble.dataset(engine, frame))
            table = results.scores_table(_keys(asked), asked, scores, ensemble.recipe.threshold)
            table = results.shaped(table.with_columns(asked[ORIGIN]), asked, layout, format, top)
            if ORIGIN not in table:  # A list stands where its group's first row stood.
                table = table.with_columns(asked[ORIGIN].filter(asked[UNIT].is_first_distinct()))
            return results.picked(table.drop(ORIGIN), columns).with_columns(table[ORIGIN])

        nodes = model.ensemble.recipe.inputs.nodes
        pieces = _each(cluster, model, nodes, score, rows, history, events, join, allow_gap)
        return result(pieces, destination)


def model_features(
    cluster: Cluster,
    model: Model,
    rows: Source,
    history: Source | None = None,
    events: Source | None = None,
    join: Any = (),
) -> Pieces:
    nodes = list(model.ensemble.recipe.inputs.features)
    if model.state.outside:
        model.state.outside.require(history, events)

    def compute(engine: Worker, frame: Frame) -> pl.DataFrame:
        table = pl.DataFrame(engine.compute(nodes, frame, as_column))
        keys = (key for key in _keys(frame.table) if key.name not in table)
        return pl.DataFrame([*keys, *table, frame.table[ORIGIN]])

    return _each(cluster, model, nodes, compute, rows, history, events, join)


def _keys(asked: pl.DataFrame) -> pl.DataFrame:
    typed = (column for column in asked if column.name.startswith(TYPED))
    return pl.DataFrame([column.alias(column.name.removeprefix(TYPED)) for column in typed])


def _each(
    cluster: Cluster,
    model: Model,
    nodes: list[Node],
    make: Make,
    rows: Source | None,
    history: Source | None,
    events: Source | None,
    join: Any,
    allow_gap: bool = True,
) -> Pieces:
    """Replay the whole history, and make a result for each piece of the rows."""
    layout, state, outside = model.layout, model.state, model.state.outside
    updates = local_joins(cluster, listed(join), keyed=False)
    sides = model.sides.refreshed(layout, updates) if updates else model.sides
    if events is not None and not layout.events_entity:
        raise InputError("The model was fitted without a log. Leave out --events.")
    shape = shape_of(layout, narrowed(state.blank, layout, nodes))
    context = Context(shape, sides.unchecked(), state.release, state.tables)
    refits = bool(outside and ROWS in outside.sizes)
    positives_only = model.options["positives_only"]
    merger = Merger(cluster.share(context), positives_only, refits, outside, rows is None, nodes)

    def open_(source: Source, name: str) -> Input:
        return Input.open(cluster, source, name, layout.encoding)

    inputs, stored = [], narrowed(state.read_history(), layout, nodes)
    read = {ROWS, EVENTS} if rows is None else tables_read(nodes, shape)
    if rows is not None:
        source = open_(rows, "the table of rows")
        sample = layout.read_rows(source.sample(_INPUT_DRIFT_SAMPLE), sides, labelled=False)[0]
        warn_of_input_drift(sample, model.usual)
        if layout.rows_time and not (outside or allow_gap) and history is None and events is None:
            check_gap(model, sample[TIME].to_numpy(), {})
        inputs.append(merger.rows(source, ASKED, labelled=False))
    if ROWS in read:
        inputs.append(cluster.send(tags.STORED_ROWS, stored.rows))
        if history is not None and outside and refits:
            inputs.append(merger.rows(open_(history, "the history"), tags.FITTED, labelled=True))
            outside.check_size(ROWS, inputs[-1].rows)
        elif history is not None and not layout.rows_time:
            say("Without a time, counts over rows are frozen, so --history waits for the next fit.")
        elif history is not None:
            if not (labelled := state.release.delay is not None):
                say("The model has no --label-delay, so labels in --history wait for the next fit.")
            inputs.append(merger.rows(open_(history, "the history"), tags.ADDED, labelled=labelled))
    if EVENTS in read and stored.events is not None:
        inputs.append(cluster.send(tags.STORED_EVENTS, merger.lightened(stored.events)))
        if events is not None:
            inputs.append(merger.events(open_(events, "the log")))
            if outside:
                outside.check_size(EVENTS, inputs[-1].rows)

    def finish(piece: int, engine: Worker, frame: Frame) -> Iterator[Sent]:
        yield piece, "result", make(engine, frame)

    world = merger.world(inputs)
    pieces = world.pieces.count if rows is None else inputs[0].count
    return in_input_order(world.compute(nodes, ASKED, finish), pieces)
