"""`features` on the cluster: the user's own specs, or a model's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import HELD, Frame
from eventsift.featurize.engine.labels import Release
from eventsift.featurize.spec_files import SpecSource, named_columns, read_specs
from eventsift.featurize.specs import KINDS, Node, Spec, make, walk
from eventsift.pipeline import given_features
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import label_delay
from eventsift.spark.blocks import Arrived, Cluster, Pieces, Sent
from eventsift.spark.history import FITTED, ORIGIN, Merger, for_executors, in_input_order, shape_of
from eventsift.spark.plan import ASKED, ROWS, Shape
from eventsift.spark.reading import Input, local_joins
from eventsift.spark.running import Context, World
from eventsift.spark.sampling import Inputs
from eventsift.spark.scoring import model_features
from eventsift.spark.session import opened
from eventsift.spark.values import AS_TEXT, Worker
from eventsift.spark.writing import Destination, result
from eventsift.tables import TIME, RawTable, Source, as_text, read_time
from eventsift.tables.clock import require_times
from eventsift.validation.splits import block_edges

_OF_ONE_TABLE = {"time", "time_unit", "time_format", "encoding", "hindsight"}
_OF_SCORING = {"history", "events", "join"}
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
    if model is not None and (extra := sorted(options.keys() - _OF_SCORING)):
        raise InputError(f"The model has its own --{extra[0].replace('_', '-')}. Leave it out.")
    with opened(spark, (rows, options.get("history"), options.get("events"))) as cluster:
        destination = None if out is None else Destination(cluster, out)
        if model is not None:
            return result(model_features(cluster, model, rows, **options), destination)
        assert spec is not None
        if options.keys() <= _OF_ONE_TABLE:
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
    source = source.narrowed(sorted(named_columns(spec) | ({time} if time else set())))
    sample = source.sample(_CLOCK_SAMPLE)
    clock = read_time(sample, time, unit=time_unit, format=time_format)[0] if time else None
    specs = read_specs(spec, clock, may_look_ahead=hindsight)
    for one in specs:
        given_features._check(one, timed=bool(time))
    _refuse_learning(specs)
    uses = given_features._uses(specs)

    def read(raw: RawTable) -> pl.DataFrame:
        timing = raw.find(time, "--time") if time else None
        last = pl.repeat(True, raw.frame.height, eager=True).alias(HELD)
        if clock and timing:
            last = clock.read(raw, timing).alias(TIME)
            require_times(raw, timing, last)
        columns = []
        for name, taken in uses.items():
            found = raw.find(name, "--spec")
            column = last if found == timing else given_features._read(raw, found, taken, clock)
            columns.append((as_text(column) if column.dtype == pl.String else column).alias(name))
        return pl.DataFrame([*columns, last])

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
    origin = given_features._origin(spec)
    if origin is spec or any(isinstance(n, Spec) and n.by for n in walk([origin])):
        return spec
    if not isinstance(engine.value(origin, sample), pl.Series):
        return spec
    return make("last", origin, by=(spec,), on=(origin,), whole=True, arg=AS_TEXT)


def _of_joined(cluster: Cluster, rows: Source, spec: SpecSource, options: FitOptions) -> Pieces:
    options = replace(options, join=local_joins(cluster, options.join, keyed=True))
    inputs = Inputs.open(cluster, rows, options)
    tables = inputs.typed_sample(options)
    layout, blank = tables.layout, tables.history(positives_only=False)
    blank = replace(blank, rows=blank.rows.clear())
    blank = blank if blank.events is None else replace(blank, events=blank.events.clear())
    specs = options.read_specs(spec, layout)
    if not layout.label and (needy := [one.name for one in specs if one.reads_labels]):
        raise InputError(f"{needy[0]} reads labels. Name their column with --label.")
    _refuse_learning(specs)

    release = Release(label_delay(options, layout))
    context = Context(shape_of(layout, blank), for_executors(layout, tables.sides), release)
    merger = Merger(cluster.share(context), nodes=list(specs))
    asked = merger.rows(inputs.rows, ASKED, labelled=False)
    log = [] if inputs.events is None else [merger.events(inputs.events)]
    world = merger.world([asked, merger.rows(inputs.rows, FITTED, labelled=True), *log])
    if layout.rows_time and release.delay is None and any(one.reads_labels for one in specs):
        release = Release(None, block_edges(_some_times(world), None, None))
        world = replace(world, context=cluster.share(replace(context, release=release)))

    def finish(piece: int, engine: Worker, frame: Frame) -> Iterator[Sent]:
        columns = engine.compute(specs, frame, as_column)
        yield piece, "result", pl.DataFrame([*columns, frame.table[ORIGIN]])

    return in_input_order(world.compute(list(specs), ASKED, finish), asked.count)


def _some_times(world: World) -> np.ndarray:
    """Every row's time where the driver may hold them all, and else an even sample."""
    step = (world.sizes[ROWS] - 1) // world.pieces.cluster.sample_rows + 1

    def times(piece: int, arrived: Arrived) -> Iterator[Sent]:
        return ((piece, tag, table.select(TIME).gather_every(step)) for tag, table in arrived)

    return world.pieces.only([ROWS]).map(times).collect()[ROWS][TIME].to_numpy()
