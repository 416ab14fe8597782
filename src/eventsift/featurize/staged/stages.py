"""One stage's exchange: what a piece sends by key, and how a bucket of keys answers.

Events and questions share one long table, in which keys and inputs are already digests and
numbers. The stage's specs are restated over those columns and run by the ordinary engine.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Value
from eventsift.featurize.engine.frames import HELD, UNIT, Frame
from eventsift.featurize.engine.sweep import Memory
from eventsift.featurize.shape import Input, Shape
from eventsift.featurize.specs import Measure, Node, Spec
from eventsift.featurize.staged.plan import Stage
from eventsift.featurize.staged.values import (
    DTYPES,
    UNIT_LABELS,
    Worker,
    column_for,
    to_column,
)
from eventsift.tables import LOG, ROWS, TIME

KEY = "@key"
ASK = "@ask"  # Which of the stage's queries the row makes, if any.
COUNTS = "@counts"  # Whether the row is an event.
HOME, PLACE = "@home", "@place"  # The piece that waits for the answer, and the row in it.


@dataclass(frozen=True, eq=False)
class Query:
    number: int
    table: str
    by: tuple[Node, ...]
    specs: dict[str, Spec]  # Over the sent columns, by the name of the column that each fills.
    own: bool  # The asking rows are the events themselves, so they are sent only once.
    timed: bool


@dataclass(frozen=True, eq=False)
class Exchange:
    stage: Stage
    shape: Shape

    @cached_property
    def inputs(self) -> dict[Input, str]:
        specs = [spec for asked in self.stage.asks.values() for spec in asked]
        read = dict.fromkeys(one for spec in specs for one in self.shape.inputs(spec))
        return {one: f"in{place}" for place, one in enumerate(read)}

    @cached_property
    def asks(self) -> list[Query]:
        stage = self.stage
        return [
            Query(
                number,
                table,
                by,
                {column_for(spec): self._restated(spec) for spec in specs},
                own=(table, by) == (stage.source, stage.key) and not stage.labels,
                timed=self.shape.timed(table),
            )
            for number, ((table, by), specs) in enumerate(stage.asks.items())
        ]

    def _restated(self, spec: Spec) -> Spec:
        names = tuple(self.inputs[one] for one in self.shape.inputs(spec))
        of, per = names[: len(spec.of)], names[len(spec.of) :]
        source = "labels" if self.stage.labels else LOG
        return replace(spec, of=of, per=per, by=(KEY,), on=(), source=source, title=spec.name)

    @cached_property
    def timed(self) -> bool:
        return self.shape.timed(self.stage.source)

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        schema: dict[str, pl.DataType] = {KEY: pl.UInt64(), ASK: pl.Int16(), COUNTS: pl.Boolean()}
        schema |= {HOME: pl.Int32(), PLACE: pl.Int32()}
        if self.timed:
            schema[TIME] = pl.Int64()
        elif self.stage.source == ROWS:
            schema[HELD] = pl.Boolean()
        if any(self.shape.by_fold(s, t) for (t, _), some in self.stage.asks.items() for s in some):
            schema |= {UNIT: pl.UInt64(), column_for(UNIT_LABELS): pl.Float64()}
        for (_, sort), name in self.inputs.items():
            schema[column_for(name)] = DTYPES[sort]
        return schema

    def sent(self, engine: Worker, frames: dict[str, Frame], home: int) -> pl.DataFrame:
        """The events and questions of one piece."""
        parts = [pl.DataFrame(schema=self.schema)]
        if self.stage.source in frames:
            frame = frames[self.stage.source]
            own = [self._questions(engine, a, frame, home) for a in self.asks if a.own]
            parts.append(self._keyed((own or [{}])[0] | self._events(engine, frame)))
        for ask in self.asks:
            if ask.table in frames and not ask.own:
                parts.append(self._keyed(self._questions(engine, ask, frames[ask.table], home)))
        return pl.concat(parts)

    def _keyed(self, columns: dict[str, object]) -> pl.DataFrame:
        """Rows without a key are not sent, except one, whose answer gives each column's type."""
        table = pl.DataFrame({COUNTS: False, ASK: -1} | columns)
        table = table.filter((pl.col(KEY) != 0) | (pl.int_range(pl.len()) == 0))
        return table.select(
            (table[name].cast(dtype) if name in table else pl.lit(None, dtype).alias(name))
            for name, dtype in self.schema.items()
        )

    def _events(self, engine: Worker, frame: Frame) -> dict[str, object]:
        columns: dict[str, object] = {KEY: engine.key(self.stage.key, frame), COUNTS: True}
        if self.timed:
            times = frame.array(TIME)
            columns[TIME] = engine.release.times(times) if self.stage.labels else times
        if UNIT in self.schema:
            columns[UNIT] = frame.table[UNIT]
        for (node, sort), name in self.inputs.items():
            columns[column_for(name)] = engine.column(node, sort, frame)
        return columns

    def _questions(self, engine: Worker, ask: Query, frame: Frame, home: int) -> dict[str, object]:
        keys = engine.key(ask.by, frame)
        columns: dict[str, object] = {KEY: keys, ASK: ask.number, HOME: home}
        columns[PLACE] = np.arange(len(frame), dtype=np.int32)
        if self.timed:
            columns[TIME] = frame.array(TIME) if ask.timed else 0
        counts = any(spec.traits.measure is Measure.COUNT for spec in ask.specs.values())
        if HELD in self.schema and counts:  # A row leaves itself out only of its own key's count.
            columns[HELD] = frame.array(HELD) & (engine.key(self.stage.key, frame) == keys)
        for name in (UNIT, column_for(UNIT_LABELS)):
            if name in self.schema and name in frame.table:
                columns[name] = frame.table[name]
        return columns

    def engine(self, events: Frame, memory: dict[str, Memory] | None = None) -> Worker:
        """Label times were applied by the sender, so this engine has none."""
        if self.stage.source == ROWS:
            return Worker(events, memory=memory or {})
        return Worker(Frame(events.table.clear()), {LOG: events}, memory=memory or {})

    def asking(self, table: pl.DataFrame, ask: Query) -> pl.DataFrame:
        asked = table.filter(pl.col(ASK) == ask.number)
        return asked if ask.timed else asked.drop(TIME, strict=False)

    def answered(self, table: pl.DataFrame) -> Iterator[tuple[Query, pl.DataFrame]]:
        """For a table that holds every event of its keys."""
        engine = self.engine(Frame(table.filter(COUNTS)))
        for ask in self.asks:
            if (found := self.answers(engine, table, ask, ask.specs)) is not None:
                yield ask, found

    def answers(
        self, engine: Worker, table: pl.DataFrame, ask: Query, specs: dict[str, Spec]
    ) -> pl.DataFrame | None:
        events = engine.logs.get(LOG, engine.rows)
        asked = self.asking(table, ask)
        if not (asked.height and specs):
            return None
        frame = events if ask.own and asked.height == len(events) else Frame(asked)
        return addressed(asked, {name: engine.value(s, frame) for name, s in specs.items()})


def addressed(asked: pl.DataFrame, values: dict[str, Value]) -> pl.DataFrame:
    columns = (to_column(value).alias(name) for name, value in values.items())
    return pl.DataFrame([asked[HOME], asked[PLACE], *columns])


def with_answers(table: pl.DataFrame, answers: list[pl.DataFrame]) -> pl.DataFrame:
    """Add each column of the answers in the table's order. A row that did not ask gets null."""
    by_columns: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    for part in answers:
        by_columns.setdefault(tuple(part.columns), []).append(part)
    for parts in by_columns.values():
        found = pl.concat(parts, how="vertical_relaxed", rechunk=True)
        places = np.full(table.height, -1, np.int32)
        places[found[PLACE].to_numpy()] = np.arange(found.height)
        rows = pl.Series(places).replace(-1, None)
        for column in found.drop(PLACE):
            spread = column.gather(rows)
            if column.name in table:  # A hot key answers some columns apart from the others.
                spread = pl.select(pl.coalesce(table[column.name], spread)).to_series()
            table = table.with_columns(spread)
    return table
