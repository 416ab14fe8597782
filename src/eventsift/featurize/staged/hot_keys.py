"""Buckets too large for memory: ordinary keys are split by digest, and a hot key is streamed."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import find_sorted, salted
from eventsift.featurize.engine.evaluator import Value
from eventsift.featurize.engine.folds import Fold
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.engine.labels import FOLDS, fold_of
from eventsift.featurize.engine.scopes import OtherFolds, Whole
from eventsift.featurize.engine.summary import Summary
from eventsift.featurize.engine.sweep import Memory
from eventsift.featurize.specs import Node, Spec
from eventsift.featurize.staged.hot_windows import EventFiles
from eventsift.featurize.staged.partitioning import bucket_of
from eventsift.featurize.staged.spill import Spill
from eventsift.featurize.staged.stages import COUNTS, KEY, Exchange, Query, addressed
from eventsift.featurize.staged.values import Worker, column_for, to_column
from eventsift.tables import TIME

QuerySpecs = dict[Query, dict[str, Spec]]
Answers = Iterator[tuple[Query, pl.DataFrame]]


def answer_bucket(
    exchange: Exchange, tables: Iterator[pl.DataFrame], most: int, scratch: Path | None
) -> Answers:
    held, rows = [], 0
    for table in tables:
        held.append(table)
        if (rows := rows + table.height) > most:
            break
    else:
        yield from exchange.answered(pl.concat(held, rechunk=True))
        return
    with tempfile.TemporaryDirectory(prefix="eventsift-", dir=scratch) as folder:
        spill = Spill(Path(folder), most, chain(held, tables))
        held.clear()
        if not exchange.stage.key:
            yield from _hot_key(exchange, spill)
            return
        sample = spill.sample(KEY)
        keys, sizes = np.unique(sample, return_counts=True)
        hot_keys = keys[(sizes * spill.rows / len(sample) > most / 2) & (keys != 0)]

        def where(table: pl.DataFrame) -> np.ndarray:
            digests = table[KEY].to_numpy(writable=True)
            hot = find_sorted(hot_keys, digests)
            return np.where(hot < 0, bucket_of(salted(digests, 5), spill.parts), -1 - hot)

        for place, part in spill.split(where).items():
            yield from _hot_key(exchange, part) if place < 0 else exchange.answered(part.whole())


def _parted(
    specs: QuerySpecs, test: Callable[[Query, Spec], bool]
) -> tuple[QuerySpecs, QuerySpecs]:
    """Those that pass the test, and the rest."""
    passed = {a: {n: s for n, s in some.items() if test(a, s)} for a, some in specs.items()}
    rest = {a: {n: s for n, s in some.items() if not test(a, s)} for a, some in specs.items()}
    return passed, rest


def _hot_key(exchange: Exchange, spill: Spill) -> Answers:
    def sweeps(ask: Query, spec: Spec) -> bool:
        return spec.in_time_order(exchange.timed and ask.timed)

    swept, rest = _parted({ask: ask.specs for ask in exchange.asks}, sweeps)
    if any(rest.values()):
        yield from _all_at_once(exchange, spill, rest)
    if any(swept.values()):  # Last, since it empties the spill.
        yield from _in_time_order(exchange, spill, swept)


def _in_time_order(exchange: Exchange, spill: Spill, specs: QuerySpecs) -> Answers:
    """In slices of time, which keep ties together.

    Windows and the next event are read from files. All the past is resumed from the slice before.
    """
    times = np.sort(spill.sample(TIME))
    edges = np.unique(times[len(times) * np.arange(1, spill.parts) // spill.parts])
    slices = spill.split(lambda table: np.searchsorted(edges, table[TIME].to_numpy(), "right"))
    on_files, past = _parted(
        specs, lambda _, spec: bool(spec.window or spec.whole) and not spec.per
    )
    files = EventFiles(exchange, slices.values())
    for part in slices.values() if any(on_files.values()) else ():
        table = part.whole()
        for ask, some in on_files.items():
            if some and len(asked := Frame(exchange.asking(table, ask))):
                values = {name: files.value(spec, asked) for name, spec in some.items()}
                yield ask, addressed(asked.table, values)
    remembered = [spec for some in past.values() for spec in some.values()]
    memory: dict[str, Memory] = {}
    for place, part in slices.items() if remembered else ():
        table = part.whole()
        engine = exchange.engine(Frame(table.filter(COUNTS)), memory)
        yield from _answers(exchange, engine, table, past)
        if place < len(edges):
            memory = engine.remember(remembered, int(edges[place]))


def _answers(exchange: Exchange, engine: Worker, table: pl.DataFrame, specs: QuerySpecs) -> Answers:
    for ask, some in specs.items():
        if (found := exchange.answers(engine, table, ask, some)) is not None:
            yield ask, found


def _all_at_once(exchange: Exchange, spill: Spill, specs: QuerySpecs) -> Answers:
    """Measure the key's events once, from disk, and hand the measures to each batch that asks."""
    events = spill.changed(lambda table: table.filter(COUNTS))
    if not events.rows:
        nothing = exchange.engine(Frame(pl.DataFrame(schema=exchange.schema)))
        for table in spill:
            yield from _answers(exchange, nothing, table, specs)
        return
    key, arrived = HotKey(exchange, events), 0
    for table in spill:
        for ask, some in specs.items():
            asked = Frame(exchange.asking(table, ask))
            if some and len(asked):
                values = {name: key.value(spec, asked, arrived) for name, spec in some.items()}
                yield ask, addressed(asked.table, values)
        arrived += table.filter(COUNTS).height


class HotKey:
    """The measures of one key's events, each taken once from disk."""

    def __init__(self, exchange: Exchange, events: Spill) -> None:
        self.exchange, self.events = exchange, events
        self.first = events.first()
        self.engine = exchange.engine(Frame(self.first))
        self.counted, self.states = cache(self._counted), cache(self._states)
        self.sorted_values, self.pooled = cache(self._sorted_values), cache(self._pooled)
        self.latest = cache(self._latest)

    def value(self, spec: Spec, asked: Frame, arrived: int) -> Value:
        """`arrived` is how many of the key's events lie before these rows."""
        if spec.source == "labels":
            return _OtherFolds(self, spec, asked).reduce()
        return _Whole(self, spec, asked, arrived).reduce()

    def _counted(self, per: tuple[Node, ...]) -> Spill:
        """One event for each value that `per` takes."""
        if not per:
            return self.events

        def firsts(table: pl.DataFrame) -> pl.DataFrame:
            return table[self.engine.codes(per, Frame(table)).first]

        def where(table: pl.DataFrame) -> np.ndarray:
            return bucket_of(self.engine.key(per, Frame(table)), fewer.parts)

        fewer = self.events.changed(firsts)
        parts = (firsts(part.whole()) for part in fewer.split(where).values())
        return Spill(fewer.folder, fewer.most, parts)

    def _numbers(self, of: Node, per: tuple[Node, ...]) -> np.ndarray:
        return self.counted(per).mapped(lambda t: self.engine.numbers(of, Frame(t)), np.float64)

    def _states(self, fold: Fold, of: Node, per: tuple[Node, ...], by_fold: bool) -> np.ndarray:
        """Per fold of the labels or in all, and then for a key that was never seen."""
        values = self._numbers(of, per)
        if not by_fold:
            return fold.of_keys(np.zeros(len(values), np.int32), values, 2)
        folds = self.events.mapped(lambda t: fold_of(t[UNIT].to_numpy(writable=True)), np.int32)
        return fold.of_keys(folds, values, FOLDS + 1)

    def _sorted_values(self, of: Node, per: tuple[Node, ...]) -> tuple[np.ndarray, np.ndarray]:
        values = self._numbers(of, per)
        values.sort()  # Empty values go last.
        return np.array([np.searchsorted(values, np.nan), 0]), values

    def _latest(self, spec: Spec) -> np.ndarray:
        """The latest of each batch's latest events."""

        def scope(events: pl.DataFrame) -> Whole:
            return Whole(self.exchange.engine(Frame(events)), spec, Frame(self.first))

        ends = (table[np.maximum(scope(table).latest_events(), 0)] for table in self.events)
        return scope(pl.concat(ends)).latest()

    def _pooled(self, spec: Spec) -> Bags:
        """Each batch is pooled into one event, and that with the event of the earlier batches."""

        def pooled(events: pl.DataFrame) -> Bags:
            return Whole(self.exchange.engine(Frame(events)), spec, Frame(self.first)).pooled()

        def as_one(events: pl.DataFrame) -> pl.DataFrame:
            return self.first.with_columns(to_column(pooled(events)).alias(column_for(spec.of[0])))

        held: list[pl.DataFrame] = []
        for table in self.events:
            held = [as_one(pl.concat([as_one(table), *held]))]
        return pooled(held[0])


class _Whole(Whole):
    """Its engine holds the key's first event, which is enough to match rows with the key."""

    def __init__(self, hot: HotKey, spec: Spec, frame: Frame, arrived: int) -> None:
        super().__init__(hot.engine, spec, frame)
        self.hot, self.arrived = hot, arrived

    def count(self) -> np.ndarray:
        return np.array([self.hot.counted(self.spec.per).rows, 0])

    def distinct(self) -> np.ndarray:
        return np.array([self.hot.counted(self.spec.of).rows, 0])

    def _states(self) -> np.ndarray:
        return self.hot.states(self.spec.traits.fold, self.spec.of[0], self.spec.per, False)

    def latest(self) -> np.ndarray:
        return self.hot.latest(self.spec)

    def ordinals(self) -> np.ndarray:
        return self.arrived + np.arange(len(self.frame))

    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        return self.hot.sorted_values(self.spec.of[0], self.spec.per)

    def pooled(self) -> Bags:
        return self.hot.pooled(self.spec)


class _OtherFolds(OtherFolds):
    def __init__(self, hot: HotKey, spec: Spec, frame: Frame) -> None:
        super().__init__(hot.engine, spec, frame)
        self.hot = hot

    def _known_and_total(self) -> np.ndarray:
        of = self.spec.of[0]
        everything, folds = (self.hot.states(Summary, of, (), by) for by in (False, True))
        return everything[0, :2] - folds[self.engine.own_fold(self.frame), :2]
