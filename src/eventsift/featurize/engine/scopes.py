"""Scopes: the events that an aggregate reads for each row, and the measures taken of them.

Every scope offers the same few measures, so that a reducer is written once. This module has the
scopes that need no time. Those over a key's past are in `past`, `store` and `resuming`.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import EMPTY, combine, encode, pick
from eventsift.featurize.engine.folds import State
from eventsift.featurize.engine.frames import HELD, Frame
from eventsift.featurize.engine.labels import FOLDS
from eventsift.featurize.engine.summary import Summary
from eventsift.featurize.engine.sweep import Saved, Sweep, Timeline, blank_of, take
from eventsift.featurize.engine.values import Value, Values
from eventsift.featurize.specs import Measure, Node, Spec, in_order
from eventsift.tables import TIME

WITH_ITSELF = "itself"  # The `arg` of a count over rows without a time that leaves no row out.


class Scope:
    """Measures come in the scope's own order, until `to_rows`. One that it lacks is refused."""

    spec: Spec

    def reduce(self) -> Value:
        """The spec's value for each row."""
        return self.spec.traits.run(self)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def count(self) -> np.ndarray:
        raise self._needs_time()

    def distinct(self) -> np.ndarray:
        raise self._needs_time()

    def fold(self) -> State:
        """The state of the reducer's fold, with an array in each field."""
        raise self._needs_time()

    def latest(self) -> np.ndarray:
        """The value that a fold of one field kept last."""
        return self.fold()[0]

    def now(self) -> np.ndarray:
        raise self._needs_time()

    def first_time(self) -> np.ndarray:
        """FOREVER if there is no event."""
        raise self._needs_time()

    def last_time(self) -> np.ndarray:
        """NEVER if there is no event."""
        raise self._needs_time()

    def next_time(self) -> np.ndarray:
        """FOREVER if no event follows."""
        raise self._needs_time()

    def ordinals(self) -> np.ndarray:
        """How many events of its key arrived before each, already in the order of the rows."""
        raise self._needs_time()

    def whole(self) -> Whole:
        """For the measures that need all of a key's values at once."""
        raise InputError(
            f"{self.spec.name} reads the whole log, so it is for entities without a time of "
            'their own, or needs "whole": true and --hindsight.'
        )

    def _needs_time(self) -> InputError:
        return InputError(f"{self.spec.name} needs rows that have a time. Give one with --time.")


class Whole(Scope):
    """All events of each key. Measures come per key, and end with one for keys never seen."""

    def __init__(self, engine: Values, spec: Spec, frame: Frame) -> None:
        self.engine, self.spec, self.frame = engine, spec, frame
        self.source = engine.source(spec, frame)
        if spec.over:
            raise InputError(
                f"{spec.name}: a window needs rows that have a time. Give one with --time, or "
                "roll the window up, as in the most of a count."
            )
        # Keys with the same parts group the events alike, so they share their codes.
        order = in_order(spec.key).index
        pairs = sorted(zip(spec.key, spec.by, strict=True), key=lambda pair: order(pair[0]))
        self.key, self.by = (tuple(pair[side] for pair in pairs) for side in (0, 1))
        self.codes = engine.codes(self.key, self.source)

    def _firsts(self, nodes: tuple[Node, ...]) -> np.ndarray:
        """One event for each value that these take within a key."""
        return self.engine.codes(tuple(in_order({*self.key, *nodes})), self.source).first

    def events(self) -> tuple[np.ndarray, np.ndarray]:
        """Each counted event's key and value."""
        values = self.engine.numbers(self.spec.of[0], self.source)
        if not self.spec.per:
            return self.codes.rows, values
        firsts = self._firsts(self.spec.per)
        return take(self.codes.rows, firsts), take(values, firsts)

    def _tally(self, nodes: tuple[Node, ...]) -> np.ndarray:
        def compute() -> np.ndarray:
            codes = take(self.codes.rows, self._firsts(nodes)) if nodes else self.codes.rows
            starts = np.zeros(len(self.codes) + 2, np.int32)
            kernels.count_keys(codes, starts)
            return np.diff(starts)

        return self.engine.once(self.source, ("tally", self.key, nodes), self.key + nodes, compute)

    def count(self) -> np.ndarray:
        return self._tally(self.spec.per)

    def distinct(self) -> np.ndarray:
        return self._tally(self.spec.of)

    def _once[T](self, name: object, compute: Callable[[], T]) -> T:
        key = (name, self.key, self.spec.of, self.spec.per)
        return self.engine.once(self.source, key, self.spec.inputs, compute)

    def fold(self) -> State:
        fold = self.spec.traits.fold
        if not hasattr(fold, "of_keys"):
            raise self._needs_time()
        return fold(*self._states().T)

    def latest(self) -> np.ndarray:
        if not (self.spec.whole and self.source.timed):
            raise self._needs_time()
        values = self.engine.plain(self.spec.of[0], self.source, numeric=False)
        return pick(values, self.latest_events(), blank_of(values))

    def latest_events(self) -> np.ndarray:
        """Each key's last event that has a value, or -1. Of tied events, the greatest is last."""
        values = self.engine.plain(self.spec.of[0], self.source, numeric=False)
        known = values != EMPTY if values.dtype == np.uint64 else ~np.isnan(values)
        rows = np.flatnonzero(known & (self.codes.rows >= 0))
        rows = rows[np.lexsort((values[rows], self.source.array(TIME)[rows]))]
        places = np.full(len(self.codes) + 1, -1)
        np.maximum.at(places, self.codes.rows[rows], np.arange(len(rows)))
        return pick(rows, places, -1)

    def _states(self) -> np.ndarray:
        fold = self.spec.traits.fold
        return self._once(fold, lambda: fold.of_keys(*self.events(), len(self.codes) + 1))

    def ordinals(self) -> np.ndarray:
        codes, at_once = self.codes, Timeline.of(np.zeros(len(self.source), np.int64))
        sweep = Sweep.of(codes, at_once, codes.rows, at_once, Saved(None, codes.keys))
        return sweep.to_rows(sweep.ordinals())

    def whole(self) -> Whole:
        return self

    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        """How many known values each key has, and those values, key after key."""

        def compute() -> tuple[np.ndarray, np.ndarray]:
            codes, values = self.events()
            known = pl.DataFrame({"key": codes, "value": values}).filter(
                pl.col("key") >= 0, pl.col("value").is_not_nan()
            )
            lists = known.group_by("key").agg(pl.col("value").sort()).sort("key")
            sizes = np.bincount(known["key"].to_numpy(), minlength=len(self.codes) + 1)
            return sizes, lists["value"].explode().drop_nulls().to_numpy()

        return self._once("sorted", compute)

    def pooled(self) -> Bags:
        """Each key's values, as a bag."""

        def compute() -> Bags:
            bags = self.engine.bags(self.spec.of[0], self.source)
            return bags.pooled(self.codes.rows, len(self.codes))

        return self._once("pooled", compute)

    def places(self) -> np.ndarray:
        """Each row's key: -1, the last place, if it was never seen."""
        if self._asks_itself:
            return self.codes.rows
        return self.codes.find(self.engine.key(self.by, self.frame))

    @property
    def _asks_itself(self) -> bool:
        return self.source is self.frame and self.key == self.by

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        if answers.dtype == np.uint64:
            return pick(answers, self.places(), EMPTY)
        spec, key, answers = self.spec, self.engine.key, answers.astype(np.float64)
        # Where rows ask about themselves, only an empty key was never seen.
        found = pick(answers, self.places(), np.nan if self._asks_itself else answers[-1])
        if not self._asks_itself:
            found[key(spec.by, self.frame) == EMPTY] = np.nan
        counts = spec.traits.measure is Measure.COUNT
        counts_others = counts and not spec.per and spec.arg != WITH_ITSELF
        frozen = self.source is self.engine.rows and not self.source.timed
        if counts_others and frozen and spec.source != "group":
            held = self.frame.array(HELD)
            found -= (
                held & (key(spec.on, self.frame) == key(spec.by, self.frame)) if spec.on else held
            )
        return found


class OtherFolds(Scope):
    """The labels of a key that lie outside the row's own fold. Measures come per row."""

    def __init__(self, engine: Values, spec: Spec, frame: Frame) -> None:
        self.engine, self.spec, self.frame = engine, spec, frame
        self.source, self.key = engine.source(spec, frame), spec.key

    def _sums(self, key: Callable[[], np.ndarray], name: str, asked: np.ndarray) -> np.ndarray:
        engine = self.engine
        codes = engine.once(self.source, ("codes", name, self.key), self.key, lambda: encode(key()))

        def compute() -> np.ndarray:
            values = engine.numbers(self.spec.of[0], self.source)
            return Summary.of_keys(codes.rows, values, len(codes))[:, :2].copy()

        cached = (name, self.key, self.spec.of)
        return pick(
            engine.once(self.source, cached, self.spec.inputs, compute), codes.find(asked), 0
        )

    def fold(self) -> State:
        if not self.spec.traits.additive or self.spec.over:
            raise InputError(f"{self.spec.name}: without a time, labels give sums and rates only.")
        return Summary(*self._known_and_total().T)

    def _known_and_total(self) -> np.ndarray:
        engine = self.engine
        asked, own = engine.key(self.spec.by, self.frame), engine.own_fold(self.frame)

        def held() -> np.ndarray:
            return engine.key(self.key, self.source)

        def held_in_fold() -> np.ndarray:
            return combine([held(), engine.folds(self.source).astype(np.uint64) + np.uint64(1)])

        asked_in_fold = combine([asked, np.where(own < FOLDS, own + 1, 0).astype(np.uint64)])
        return self._sums(held, "all", asked) - self._sums(held_in_fold, "fold", asked_in_fold)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self.engine.key(self.spec.by, self.frame) == EMPTY, np.nan, answers)
