"""`features` on the cluster: the user's own specs, or a model's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.shape import ASKED, Shape
from eventsift.featurize.spec_files import SpecSource, named_columns
from eventsift.featurize.specs import KINDS, Node, Spec, make, walk
from eventsift.featurize.staged.values import Worker
from eventsift.options import Features, ScoringOptions
from eventsift.pipeline.given_features import (
    as_column,
    columns_wanted,
    given_specs,
    origin_of,
    read_inputs,
)
from eventsift.pipeline.joined_features import joined_specs
from eventsift.pipeline.large.backend import Block, Partitions, Received, collected, union
from eventsift.pipeline.large.execution import Context, PartitionedTables, shape_of
from eventsift.pipeline.large.merging import ORIGIN, Merger, in_input_order
from eventsift.pipeline.large.reading import open_inputs, profile
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import label_delay
from eventsift.spark.backend import SparkBackend
from eventsift.spark.scoring import columns_read, model_features
from eventsift.spark.session import opened
from eventsift.spark.writing import Destination, result
from eventsift.tables import (
    ROWS,
    TIME,
    RawTable,
    Source,
    as_text,
    columns_named,
    log_sources,
    read_time,
)
from eventsift.tables.cells.clock import require_times
from eventsift.validation.splits import block_edges

_CLOCK_SAMPLE = 20_000


def features(rows: Source, options: Features, model: Model | None) -> DataFrame:
    spec, given = options.spec or [], options.about_tables
    named = columns_read(model) if model else named_columns(spec) | columns_named(options)
    with opened(
        options.spark, (rows, options.history, log_sources(options.events)), named
    ) as backend:
        destination = None if options.out is None else Destination(backend.cluster, options.out)
        if model:
            computed = model_features(backend, model, rows, ScoringOptions.of(given))
        elif options.reads_one_table:
            computed = _of_one_table(backend, rows, spec, options)
        else:
            computed = _of_joined(backend, rows, spec, FitOptions.of(given))
        return result(computed, destination)


def _refuse_learning(specs: list[Spec]) -> None:
    for spec in specs:
        if any(isinstance(n, Spec) and KINDS[n.kind].form == "lookup" for n in walk([spec])):
            raise InputError(
                f"{spec.name} learns a table, which on Spark only a fit does. Give it to fit "
                "with --features, and then use features --model."
            )


def _of_one_table(
    backend: SparkBackend, rows: Source, spec: SpecSource, options: Features
) -> Partitions:
    time, clock = options.time, None
    source = backend.open(rows, "the rows", options.encoding or "utf-8")
    source = source.select(columns_wanted(spec, time))
    sample = source.sample(_CLOCK_SAMPLE)
    if time:
        clock = read_time(sample, time, unit=options.time_unit, format=options.time_format)[0]
    specs = given_specs(spec, clock, hindsight=options.hindsight)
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

    def finish(engine: Worker, frame: Frame) -> Iterator[tuple[str, pl.DataFrame]]:
        columns = zip(specs, engine.compute(nodes, frame, as_column), strict=True)
        yield "result", pl.DataFrame([column.alias(one.name) for one, column in columns])

    table: Partitions = source.read(ROWS, read, backend.limits.partition)
    if all(KINDS[n.kind].form != "aggregate" for n in walk(nodes) if isinstance(n, Spec)):
        table = table.shuffle(table.count)  # No other shuffle would put them in order.
    return PartitionedTables(backend, table, backend.broadcast(context)).compute(
        nodes, ROWS, finish
    )


def _readable(spec: Spec, engine: Worker, sample: Frame) -> Node:
    """The engine carries a previous text as its digest. One more stage gives back the text."""
    origin = origin_of(spec)
    if origin is spec or any(isinstance(n, Spec) and n.by for n in walk([origin])):
        return spec
    if not isinstance(engine.value(origin, sample), pl.Series):
        return spec
    return make("text_of", origin, by=(spec,), on=(origin,), whole=True)


def _of_joined(
    backend: SparkBackend, rows: Source, spec: SpecSource, options: FitOptions
) -> Partitions:
    options = replace(options, join=backend.local_joins(options.join, keyed=True))
    inputs = open_inputs(rows, options, backend)
    tables = profile(inputs, options, backend)
    layout, blank = tables.layout, tables.history(positives_only=False).blank()
    specs = joined_specs(spec, options, layout)
    _refuse_learning(specs)

    release = LabelAvailability(label_delay(options, layout))
    context = Context(shape_of(layout, blank), tables.sides.unchecked(), release)
    merger, most = Merger(backend.broadcast(context), list(specs)), backend.limits.partition
    count = backend.partitions_for(sum(one.size for one in inputs.values()), most)
    inputs[ASKED] = inputs[ROWS]
    read = {name: one.read(name, partial(merger.typed, name), most) for name, one in inputs.items()}
    history = merger.merged(backend, union(merger.placed(p, count) for p in read.values()), count)
    if layout.rows_time and release.delay is None and any(one.reads_labels for one in specs):
        edges = block_edges(_some_times(history), None, None)
        history = history.with_context(release=LabelAvailability(None, edges))

    def finish(engine: Worker, frame: Frame) -> Iterator[tuple[str, pl.DataFrame]]:
        columns = engine.compute(specs, frame, as_column)
        yield "result", pl.DataFrame([*columns, frame.table[ORIGIN]])

    return in_input_order(history.compute(list(specs), ASKED, finish), read[ASKED].count)


def _some_times(history: PartitionedTables) -> np.ndarray:
    """Every row's time where the driver may hold them all, and else those of a sample."""
    share = history.backend.limits.in_memory / history.sizes[ROWS]

    def times(partition: int, received: Received) -> Iterator[Block]:
        for name, table in received:
            drawn = uniform(table[ROW].to_numpy(writable=True), 0) < share
            yield partition, name, table.select(TIME).filter(drawn)

    return collected(history.partitions.only([ROWS]).map(times))[ROWS][TIME].to_numpy()
