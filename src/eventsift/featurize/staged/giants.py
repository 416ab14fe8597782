"""Buckets too large for memory: ordinary keys are split by digest, and a giant key is streamed."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.digests import find_sorted, salted
from eventsift.featurize.engine.evaluator import Value
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.engine.labels import FOLDS, fold_of
from eventsift.featurize.engine.scopes import OtherFolds, Whole
from eventsift.featurize.engine.sweep import Memory, window_start
from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.featurize.staged.dealing import bucket_of
from eventsift.featurize.staged.spill import Spill
from eventsift.featurize.staged.stages import COUNTS, KEY, Ask, Traffic, addressed, value_of
from eventsift.featurize.staged.values import Worker, column_for, is_text_of, to_column
from eventsift.featurize.staged.windows import Windows
from eventsift.tables import TIME

Asked = dict[Ask, dict[str, Spec]]
Answers = Iterator[tuple[Ask, pl.DataFrame]]


def answer_bucket(
    traffic: Traffic, tables: Iterator[pl.DataFrame], most: int, scratch: Path | None
) -> Answers:
    held, rows = [], 0
    for table in tables:
        held.append(table)
        if (rows := rows + table.height) > most:
            break
    else:
        yield from traffic.answered(pl.concat(held, rechunk=True))
        return
    with tempfile.TemporaryDirectory(prefix="eventsift-", dir=scratch) as folder:
        spill = Spill(Path(folder), most, chain(held, tables))
        held.clear()
        if not traffic.stage.key:
            yield from _giant(traffic, spill)
            return
        sample = spill.sample(KEY)
        keys, sizes = np.unique(sample, return_counts=True)
        giants = keys[(sizes * spill.rows / len(sample) > most / 2) & (keys != 0)]

        def where(table: pl.DataFrame) -> np.ndarray:
            digests = table[KEY].to_numpy(writable=True)
            giant = find_sorted(giants, digests)
            return np.where(giant < 0, bucket_of(salted(digests, 5), spill.parts), -1 - giant)

        for place, part in spill.split(where).items():
            yield from _giant(traffic, part) if place < 0 else traffic.answered(part.whole())


def _parted(specs: Asked, test: Callable[[Ask, Spec], bool]) -> tuple[Asked, Asked]:
    """Those that pass the test, and the rest."""
    passed = {a: {n: s for n, s in some.items() if test(a, s)} for a, some in specs.items()}
    rest = {a: {n: s for n, s in some.items() if not test(a, s)} for a, some in specs.items()}
    return passed, rest


def _giant(traffic: Traffic, spill: Spill) -> Answers:
    def sweeps(ask: Ask, spec: Spec) -> bool:
        past = not spec.whole and not (spec.kind == "count" and spec.over)
        return traffic.timed and ask.timed and (past or spec.kind == "next_gap")

    swept, rest = _parted({ask: ask.specs for ask in traffic.asks}, sweeps)
    if any(rest.values()):
        yield from _all_at_once(traffic, spill, rest)
    if any(swept.values()):  # Last, since it empties the spill.
        yield from _in_time_order(traffic, spill, swept)


def _in_time_order(traffic: Traffic, spill: Spill, specs: Asked) -> Answers:
    """Slices of time, each resumed from the memory of the one before. Ties stay together."""
    times = np.sort(spill.sample(TIME))
    edges = np.unique(times[len(times) * np.arange(1, spill.parts) // spill.parts])
    slices = spill.split(lambda table: np.searchsorted(edges, table[TIME].to_numpy(), "right"))
    ahead, past = _parted(specs, lambda _, spec: spec.whole)
    windowed, past = _parted(past, lambda _, s: bool(s.over) and s.kind != "decayed" and not s.per)
    windows = Windows(traffic, slices.values())
    for part in slices.values() if any(windowed.values()) else ():
        table = part.whole()
        for ask, some in windowed.items():
            if some and len(asked := Frame(traffic.asking(table, ask))):
                values = {name: windows.value(spec, asked) for name, spec in some.items()}
                yield ask, addressed(asked.table, values)
    remembered = [spec for some in past.values() for spec in some.values()]
    memory: dict[str, Memory] = {}
    for place, part in slices.items() if remembered else ():
        table = part.whole()
        engine = traffic.engine(Frame(table.filter(COUNTS)), memory)
        yield from _answers(traffic, engine, table, past)
        if place < len(edges):
            memory = engine.remember(remembered, int(edges[place]))
    following = pl.DataFrame(schema=traffic.schema)  # The first event after the slice.
    for part in reversed(slices.values()) if any(ahead.values()) else ():
        table = part.whole()
        events = pl.concat([table.filter(COUNTS), following])
        yield from _answers(traffic, traffic.engine(Frame(events)), table, ahead)
        following = events.bottom_k(1, by=TIME)


def _answers(traffic: Traffic, engine: Worker, table: pl.DataFrame, specs: Asked) -> Answers:
    for ask, some in specs.items():
        if (found := traffic.answers(engine, table, ask, some)) is not None:
            yield ask, found


def _all_at_once(traffic: Traffic, spill: Spill, specs: Asked) -> Answers:
    """Measure the key's events once, from disk, and hand the measures to each batch that asks."""
    events = spill.changed(lambda table: table.filter(COUNTS))
    if not events.rows:
        nothing = traffic.engine(Frame(pl.DataFrame(schema=traffic.schema)))
        for table in spill:
            yield from _answers(traffic, nothing, table, specs)
        return
    giant, arrived = Giant(traffic, events), 0
    for table in spill:
        for ask, some in specs.items():
            asked = Frame(traffic.asking(table, ask))
            if some and len(asked):
                values = {name: giant.value(spec, asked, arrived) for name, spec in some.items()}
                yield ask, addressed(asked.table, values)
        arrived += table.filter(COUNTS).height


class Giant:
    """The measures of one key's events, which the catalogue's reducers then read as usual."""

    def __init__(self, traffic: Traffic, events: Spill) -> None:
        self.traffic, self.events = traffic, events
        self.first = events.first()
        self.engine = traffic.engine(Frame(self.first))
        self.counted, self.summary = cache(self._counted), cache(self._summary)
        self.condensed = cache(self._condensed)

    def value(self, spec: Spec, asked: Frame, arrived: int) -> Value:
        if spec.kind == "ordinal":
            return self.traffic.engine(asked).numbers(spec, asked) + arrived
        if spec.over and asked.timed and not spec.whole:  # A count needs no window in memory.
            now = asked.array(TIME)
            start = window_start(now, spec.over)
            return np.searchsorted(self.times, now) - np.searchsorted(self.times, start)
        if spec.kind in ("quantile", "bag"):
            return self.condensed(spec).value(spec, asked)
        if is_text_of(spec):
            return value_of(self.engine, spec, asked)
        scope = _GiantFolds if spec.source == "labels" else _GiantWhole
        return KINDS[spec.kind].run(scope(self, spec, asked))

    @cached_property
    def times(self) -> np.ndarray:
        times = self.events.column(TIME, pl.Int64())
        times.sort()
        return times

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

    def _summary(self, of: Node, per: tuple[Node, ...], by_fold: bool) -> np.ndarray:
        """Per fold or in all, and then for a key that was never seen."""
        values = self._numbers(of, per)
        if not by_fold:
            return kernels.summarise_keys(np.zeros(len(values), np.int32), values, 2)
        folds = self.events.mapped(lambda t: fold_of(t[UNIT].to_numpy(writable=True)), np.int32)
        return kernels.summarise_keys(folds, values, FOLDS + 1)

    def _condensed(self, spec: Spec) -> Worker:
        """An engine over one event that gives the same answer as all of them."""
        name = column_for(spec.of[0])
        if spec.kind == "quantile":
            values = self._numbers(spec.of[0], spec.per)
            values.sort()  # Empty values go last.
            share, known = min(max(float(spec.arg or 0), 0), 1), np.searchsorted(values, np.nan)
            value = pl.Series([values[int(share * (known - 1))] if known else np.nan])
        else:
            held = self.first.clear()
            for table in self.events:
                both = pl.concat([self._pooled(spec, table), *[held] * held.height])
                held = self._pooled(spec, both)
            value = held[name]
        return self.traffic.engine(Frame(self.first.with_columns(value.alias(name))))

    def _pooled(self, spec: Spec, events: pl.DataFrame) -> pl.DataFrame:
        bag = self.traffic.engine(Frame(events)).value(spec, Frame(self.first))
        return self.first.with_columns(to_column(bag).alias(column_for(spec.of[0])))


class _GiantWhole(Whole):
    def __init__(self, giant: Giant, spec: Spec, frame: Frame) -> None:
        super().__init__(giant.engine, spec, frame)
        self.giant = giant

    def count(self) -> np.ndarray:
        return np.array([self.giant.counted(self.spec.per).rows, 0])

    def distinct(self) -> np.ndarray:
        return np.array([self.giant.counted(self.spec.of).rows, 0])

    def summary(self) -> np.ndarray:
        return self.giant.summary(self.spec.of[0], self.spec.per, False)


class _GiantFolds(OtherFolds):
    def __init__(self, giant: Giant, spec: Spec, frame: Frame) -> None:
        super().__init__(giant.engine, spec, frame)
        self.giant = giant

    def summary(self) -> np.ndarray:
        everything, folds = (self.giant.summary(self.spec.of[0], (), by) for by in (False, True))
        return everything[0, :2] - folds[self.engine.own_fold(self.frame), :2]
