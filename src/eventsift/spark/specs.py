"""`features` on the cluster: the user's own specs, or a model's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.spec_files import SpecSource
from eventsift.featurize.specs import KINDS, Node, Spec, make, walk
from eventsift.featurize.staged.plan import ASKED, ROWS, Shape
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.given_features import (
    ONE_TABLE_OPTIONS,
    as_column,
    columns_wanted,
    given_specs,
    origin_of,
    read_inputs,
)
from eventsift.pipeline.joined_features import joined_specs
from eventsift.pipeline.large.staging import shape_of
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import label_delay
from eventsift.spark.blocks import Arrived, Cluster, Pieces, Sent
from eventsift.spark.history import FITTED, ORIGIN, Merger, in_input_order
from eventsift.spark.reading import Input, local_joins
from eventsift.spark.running import Context, World
from eventsift.spark.sampling import Inputs
from eventsift.spark.scoring import model_features
from eventsift.spark.session import opened
from eventsift.spark.writing import Destination, result
from eventsift.tables import TIME, RawTable, Source, as_text, read_time
from eventsift.tables.clock import require_times
from eventsift.validation.splits import block_edges

_CLOCK_SAMPLE = 20_000


def features(
    rows: Source,
    *,
    spec: SpecSource | None = None,
    model: Model | None = None,
    out: Any = None,
    spark: Any = None,
    threads: int | None = None,
    **options: Any,
) -> DataFrame:
    with opened(spark, (rows, options.get("history"), options.get("events"))) as cluster:
        destination = None if out is None else Destination(cluster, out)
        if model is not None:
            return result(model_features(cluster, model, rows, **options), destination)
        assert spec is not None
        if options.keys() <= ONE_TABLE_OPTIONS:
            return result(_of_one_table(cluster, rows, spec, **options), destination)
        return result(_of_joined(cluster, rows, spec, FitOptions.of(options)), destination)


def _refuse_learning(specs: list[Spec]) -> None:
    for spec in specs:
        if any(isinstance(n, Spec) and KINDS[n.kind].form == "lookup" for n in walk([spec])):
            raise InputError(
                f"{spec.name} learns a table, which on Spark only a fit does. Give it to fit "
                "with --features, and then use features --model."
            )


def _of_one_table(
    cluster: Cluster,
    rows: Source,
    spec: SpecSource,
    *,
    time: str | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    hindsight: bool = False,
) -> Pieces:
    source = Input.open(cluster, rows, "the rows", encoding)
    source = source.narrowed(columns_wanted(spec, time))
    sample = source.sample(_CLOCK_SAMPLE)
    clock = read_time(sample, time, unit=time_unit, format=time_format)[0] if time else None
    specs = given_specs(spec, clock, hindsight=hindsight)
    _refuse_learning(specs)

    def read(raw: RawTable) -> pl.DataFrame:
        times = None
        if clock and time:
            times = clock.read(raw, timing := raw.find(time, "--time"))
            require_times(raw, timing, times)
        table = read_inputs(raw, specs, clock, time, times)
        return table.with_columns(as_text(c).alias(c.name) for c in table if c.dtype == pl.String)

    typed = read(sample)
    context = Context(Shape({ROWS: typed.clear()}))
    nodes = [_readable(one, context.engine(), Frame(typed)) for one in specs]

    def finish(piece: int, engine: Worker, frame: Frame) -> Iterator[Sent]:
        columns = zip(specs, engine.compute(nodes, frame, as_column), strict=True)
        yield piece, "result", pl.DataFrame([column.alias(one.name) for one, column in columns])

    pieces = source.pieces(ROWS, read)
    if all(KINDS[n.kind].form != "aggregate" for n in walk(nodes) if isinstance(n, Spec)):
        pieces = pieces.delivered(pieces.count)  # No other shuffle would put them in order.
    return World(pieces, {ROWS: source.size}, cluster.share(context)).compute(nodes, ROWS, finish)


def _readable(spec: Spec, engine: Worker, sample: Frame) -> Node:
    """The engine carries a previous text as its digest. One more stage gives back the text."""
    origin = origin_of(spec)
    if origin is spec or any(isinstance(n, Spec) and n.by for n in walk([origin])):
        return spec
    if not isinstance(engine.value(origin, sample), pl.Series):
        return spec
    return make("text_of", origin, by=(spec,), on=(origin,), whole=True)


def _of_joined(cluster: Cluster, rows: Source, spec: SpecSource, options: FitOptions) -> Pieces:
    options = replace(options, join=local_joins(cluster, options.join, keyed=True))
    inputs = Inputs.open(cluster, rows, options)
    tables = inputs.typed_sample(options)
    layout, blank = tables.layout, tables.history(positives_only=False)
    blank = replace(blank, rows=blank.rows.clear())
    blank = blank if blank.events is None else replace(blank, events=blank.events.clear())
    specs = joined_specs(spec, options, layout)
    _refuse_learning(specs)

    release = LabelAvailability(label_delay(options, layout))
    context = Context(shape_of(layout, blank), tables.sides.unchecked(), release)
    merger = Merger(cluster.share(context), nodes=list(specs))
    asked = merger.rows(inputs.rows, ASKED, labelled=False)
    log = [] if inputs.events is None else [merger.events(inputs.events)]
    world = merger.world([asked, merger.rows(inputs.rows, FITTED, labelled=True), *log])
    if layout.rows_time and release.delay is None and any(one.reads_labels for one in specs):
        release = LabelAvailability(None, block_edges(_some_times(world), None, None))
        world = replace(world, context=cluster.share(replace(context, release=release)))

    def finish(piece: int, engine: Worker, frame: Frame) -> Iterator[Sent]:
        columns = engine.compute(specs, frame, as_column)
        yield piece, "result", pl.DataFrame([*columns, frame.table[ORIGIN]])

    return in_input_order(world.compute(list(specs), ASKED, finish), asked.count)


def _some_times(world: World) -> np.ndarray:
    """Every row's time where the driver may hold them all, and else an even sample."""
    share = world.pieces.cluster.sample_rows / world.sizes[ROWS]

    def times(piece: int, arrived: Arrived) -> Iterator[Sent]:
        for tag, table in arrived:
            drawn = uniform(table[ROW].to_numpy(writable=True), 0) < share
            yield piece, tag, table.select(TIME).filter(drawn)

    return world.pieces.only([ROWS]).map(times).collect()[ROWS][TIME].to_numpy()
