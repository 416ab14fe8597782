"""Computes the user's own specs on one table, with no model."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import pick
from eventsift.featurize.engine.evaluator import Engine, Value
from eventsift.featurize.engine.frames import HELD, Frame
from eventsift.featurize.spec_files import SpecSource, named_columns, read_specs
from eventsift.featurize.specs import KINDS, Node, Spec, columns_of, formula, walk
from eventsift.options import Features
from eventsift.pipeline.options import thread_count
from eventsift.tables import (
    TIME,
    Clock,
    Column,
    RawTable,
    Source,
    as_number,
    as_text,
    read_table,
    read_time,
)
from eventsift.tables.cells.dates import read_dates


def compute_given(rows: Source, spec: SpecSource, options: Features) -> pl.DataFrame:
    """One column per spec, under its name, in the order of the rows."""
    time, encoding = options.time, options.encoding or "utf-8"
    wanted = columns_wanted(spec, time)
    raw = read_table(rows, name="the rows", encoding=encoding, columns=wanted or None)
    clock, times = None, None
    if time:
        clock, times = read_time(raw, time, unit=options.time_unit, format=options.time_format)
    specs = given_specs(spec, clock, hindsight=options.hindsight)
    engine = _engine(read_inputs(raw, specs, clock, time, times), thread_count(options.threads))

    def finish(node: Node, value: Value) -> pl.Series:
        return as_column(node, _readable(engine, node, value))

    found = engine.compute(specs, engine.rows, finish)
    return pl.DataFrame([column.alias(one.name) for one, column in zip(specs, found, strict=True)])


def as_column(node: Node, value: Value) -> pl.Series:
    """A value as it is written out: counts as integers, keys as text, and null for empty."""
    name = node.name if isinstance(node, Spec) else node
    if isinstance(value, pl.Series):
        return value.alias(name)
    if isinstance(value, Bags) or value.ndim > 1:
        raise InputError(
            f"{formula(node)} has several values in each row. Take one of them with the kind "
            '"part", or count a set\'s with "size".'
        )
    if value.dtype == np.uint64:
        return pl.Series(name, value).replace(0, None).cast(pl.String)
    column = pl.Series(name, value, nan_to_null=True)
    counts = isinstance(node, Spec) and KINDS[node.kind].gives == "count"
    return column.cast(pl.Int32 if counts else pl.Float64)


def columns_wanted(spec: SpecSource, time: str | None) -> list[str]:
    return sorted(named_columns(spec) | ({time} if time else set()))


def given_specs(spec: SpecSource, clock: Clock | None, *, hindsight: bool) -> list[Spec]:
    """The specs, if one table without labels is enough for them."""
    specs = read_specs(spec, clock, may_look_ahead=hindsight)
    for one in specs:
        if one.reads_labels:
            raise InputError(f"{one.name} reads labels. Say which column holds them with --label.")
        if clock is None and TIME in columns_of([one]):
            raise InputError(f"{one.name} needs rows that have a time. Give one with --time.")
    return specs


def read_inputs(
    raw: RawTable, specs: list[Spec], clock: Clock | None, time: str | None, times: pl.Series | None
) -> pl.DataFrame:
    """Each column, typed as the specs take it. `times` is the column `time`, read already."""

    def read(name: str, uses: set[str]) -> pl.Series:
        source = raw.find(name, "--spec")
        if time and times is not None and source == raw.find(time, "--time"):
            return times.alias(name)
        return _read(raw, source, uses, clock).alias(name)

    columns = [read(name, taken) for name, taken in _uses(specs).items()]
    held = pl.repeat(True, raw.frame.height, eager=True).alias(HELD)
    return pl.DataFrame([*columns, held if times is None else times.alias(TIME)])


def _uses(specs: list[Spec]) -> dict[str, set[str]]:
    """What each column is taken as: a key, text, a number or a time."""
    uses: dict[str, set[str]] = defaultdict(set)
    for spec in walk(specs):
        if isinstance(spec, Spec) and not spec.expansion:
            keys = [(node, "key") for node in (*spec.by, *spec.on, *spec.per)]
            for node, taken in spec.taken + keys:
                if isinstance(column := origin_of(node), str) and column != TIME:
                    uses[column].add(taken)
    return dict(sorted(uses.items()))


def origin_of(node: Node) -> Node:
    """A previous value is of the same sort as the value itself."""
    return origin_of(node.of[0]) if isinstance(node, Spec) and node.traits.keeps_type else node


def _read(raw: RawTable, source: str, uses: set[str], clock: Clock | None) -> pl.Series:
    if "time" in uses or ("number" in uses and _holds_dates(raw, source)):
        return Column(source, "time", clock=clock).read(raw, source)
    if "number" not in uses:
        column = raw.frame[source]
        return column if column.dtype == pl.String else as_text(column)
    numbers = as_number(raw, source)
    if uses <= {"number", "any"}:
        return numbers
    # An amount that is also a key stays text, which keeps 007 apart from 7.
    return Column(source, "id", numeric=True).read(raw, source)


def _engine(table: pl.DataFrame, threads: int) -> Engine:
    """An engine on the table, with its texts in their one spelling.

    Most texts already are. Their codes, needed anyway, show that from the distinct values alone.
    """
    engine = Engine(Frame(table), threads=threads)

    def respelled(text: pl.Series) -> pl.Series | None:
        distinct = text.gather(engine.codes((text.name,), engine.rows).first)
        return None if as_text(distinct).equals(distinct) else as_text(text).alias(text.name)

    with ThreadPoolExecutor(threads) as pool:
        if engine.rows.timed:  # Sorted now, since every stage would later wait for it.
            pool.submit(engine.timeline, engine.rows)
        found = pool.map(respelled, table.select(pl.col(pl.String)))
        changed = [text for text in found if text is not None]
    return Engine(Frame(table.with_columns(changed)), threads=threads) if changed else engine


def _holds_dates(raw: RawTable, source: str) -> bool:
    column = raw.frame[source]
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    start = as_text(column.drop_nulls().head(100))
    spelled = start.filter(start.cast(pl.Float64, strict=False).is_null())
    return read_dates(spelled, None).times.count() > 0


def _readable(engine: Engine, node: Node, value: Value) -> Value:
    """The engine carries a previous text as its digest. This gives back the text."""
    origin = origin_of(node)
    if origin is node or not isinstance(text := engine.value(origin, engine.rows), pl.Series):
        return value
    assert isinstance(value, np.ndarray)
    codes = engine.codes((origin,), engine.rows)
    return text.gather(pl.Series(pick(codes.first, codes.find(value), -1)).replace(-1, None))
