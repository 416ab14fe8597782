"""The events that an aggregate reads: a key's past, or all of the key's events.

Both scopes offer the same few measures, so that each reducer is written once.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from eventsift.errors import InputError
from eventsift.featurize.engine import kernels
from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import EMPTY, as_digests, combine, encode, pick
from eventsift.featurize.engine.frames import HELD, Frame
from eventsift.featurize.engine.labels import FOLDS
from eventsift.featurize.engine.recall import Recall, resumed
from eventsift.featurize.engine.sweep import Memory, Sweep, Timeline, take
from eventsift.featurize.specs import KINDS, Node, Spec, formula, in_order, make

if TYPE_CHECKING:
    from eventsift.featurize.engine.evaluator import Engine

WITH_ITSELF = "itself"  # The `arg` of a count over rows without a time that leaves no row out.


class Scope:
    def __init__(self, engine: Engine, spec: Spec, frame: Frame) -> None:
        self.engine, self.spec, self.frame = engine, spec, frame
        self.source = engine.source(spec, frame)
        self.key = spec.on or spec.by


class Past(Scope):
    """Events strictly before each row. Measures come in the sweep's order."""

    def __init__(self, engine: Engine, spec: Spec, frame: Frame, sweep: Sweep | None = None):
        super().__init__(engine, spec, frame)
        if spec.per:
            raise InputError(f"{spec.name}: 'per' needs the whole log, and these rows have a time.")
        self._id = (stage_name(spec), spec.by)
        self.sweep = sweep or engine.once(frame, ("sweep", self._id), spec.by + self.key, self._new)

    def _new(self) -> Sweep:
        engine, asked = self.engine, self.engine.codes(self.spec.by, self.frame)
        if self.source is self.frame and self.key == self.spec.by:
            codes = asked.rows
        else:
            codes = asked.find(engine.key(self.key, self.source))
        events_at = engine.timeline(self.source, released=self.spec.source == "labels")
        given, stage = (asked, engine.timeline(self.frame), codes, events_at), stage_name(self.spec)
        if stage not in engine.memory:
            return Sweep(*given)
        return resumed(*given, engine.memory[stage], engine.recalled.setdefault(stage, Cache()))

    @property
    def name(self) -> str:
        return ("" if self._numeric else "key ") + " ".join(map(formula, self.spec.of))

    @property
    def _numeric(self) -> bool:
        return KINDS[self.spec.kind].takes == ("number",)

    def lined(self) -> np.ndarray:
        """The aggregate's input, an event at a time."""
        if not self.spec.of:
            return np.ones(len(self.sweep.rows))
        values = self.engine.plain(self.spec.of[0], self.source, numeric=self._numeric)
        return self.sweep.line_up(self.name, values)

    def count(self) -> np.ndarray:
        return self.sweep.count(self.spec.over)

    def summary(self) -> np.ndarray:
        def compute() -> np.ndarray:
            return self.sweep.summary(self.name, self.lined(), self.spec.over)

        key = ("summary", self._id, self.spec.of, self.spec.over)
        return self.engine.once(self.frame, key, self.spec.inputs, compute)

    def distinct(self) -> np.ndarray:
        assert self.spec.over
        if isinstance(self.sweep, Recall):
            return self.sweep.distinct_values(self.name, self.lined(), self.spec.over)

        def line_up() -> np.ndarray:
            if self.sweep.memory:
                return encode(as_digests(self.lined())).rows
            return take(self.engine.codes(self.spec.of, self.source).rows, self.sweep.rows)

        key = ("lined codes", self._id, self.spec.of)
        codes = self.engine.once(self.frame, key, self.spec.inputs, line_up)
        return self.sweep.distinct(codes, codes.max(initial=0) + 1, self.spec.over)

    def carry(self) -> Memory:
        """What the next sweep needs of this aggregate's older events."""
        name, over = self.name, self.spec.over
        if self.spec.kind == "decayed" and over:
            return {f"decayed {over} {name}": self.sweep.decayed(name, self.lined(), over)}
        if over or not self.spec.of:
            return {}
        if self.spec.kind == "last":
            return {f"latest {name}": self.sweep.last(name, self.lined(), None)}
        return {f"summary {name}": self.sweep.summary(name, self.lined(), None)}

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return self.sweep.to_rows(np.ascontiguousarray(answers))


def stage_name(spec: Spec) -> str:
    """Aggregates with one source and one key form a stage, and share a sweep and a memory."""
    return make("stage", by=spec.on or spec.by, source=spec.source).formula


def remember_stage(engine: Engine, specs: list[Spec], clock: int) -> Memory:
    """A stage's state after the engine's events, good for rows from `clock` on."""
    first = specs[0]
    source = engine.source(first, engine.rows)
    memory = engine.memory.get(stage_name(first))
    digests = engine.key(first.on or first.by, source)
    keys = encode(np.concatenate([memory["keys"], digests]) if memory else digests).keys
    asked = encode(np.sort(keys))
    reach = max((s.over or 0 for s in specs if s.kind != "decayed"), default=0)
    horizon = Timeline.of(np.full(len(asked), max(clock - reach, -(2**63) + 1)))
    events_at = engine.timeline(source, released=first.source == "labels")
    sweep = Sweep(asked, horizon, asked.find(digests), events_at, memory)
    lined: Memory = {}
    carries: Memory = {}
    for spec in specs:
        past = Past(engine, spec, source, sweep)
        if spec.of and past.name not in lined:
            lined[past.name] = past.lined()
        carries |= past.carry()
    return sweep.remember(lined, carries)


class Whole(Scope):
    """All events of each key. Measures come per key, and end with one for keys never seen."""

    def __init__(self, engine: Engine, spec: Spec, frame: Frame) -> None:
        super().__init__(engine, spec, frame)
        if spec.over:
            raise InputError(
                f"{spec.name}: a window needs rows that have a time. Give one with --time, or "
                "roll the window up, as in the most of a count."
            )
        # Keys with the same parts group the events alike, so they share their codes.
        order = in_order(self.key).index
        pairs = sorted(zip(self.key, spec.by, strict=True), key=lambda pair: order(pair[0]))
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

    def summary(self) -> np.ndarray:
        def compute() -> np.ndarray:
            return kernels.summarise_keys(*self.events(), len(self.codes) + 1)

        key = ("summary", self.key, self.spec.of, self.spec.per)
        return self.engine.once(self.source, key, self.spec.inputs, compute)

    def places(self) -> np.ndarray:
        """Each row's key: -1, the last place, if it was never seen."""
        if self._asks_itself:
            return self.codes.rows
        return self.codes.find(self.engine.key(self.by, self.frame))

    @property
    def _asks_itself(self) -> bool:
        return self.source is self.frame and self.key == self.by

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        spec, key, answers = self.spec, self.engine.key, answers.astype(np.float64)
        # Where rows ask about themselves, only an empty key was never seen.
        found = pick(answers, self.places(), np.nan if self._asks_itself else answers[-1])
        if not self._asks_itself:
            found[key(spec.by, self.frame) == EMPTY] = np.nan
        counts_others = spec.kind == "count" and not spec.per and spec.arg != WITH_ITSELF
        frozen = self.source is self.engine.rows and not self.source.timed
        if counts_others and frozen and spec.source != "group":
            held = self.frame.array(HELD)
            found -= (
                held & (key(spec.on, self.frame) == key(spec.by, self.frame)) if spec.on else held
            )
        return found


class OtherFolds(Scope):
    """The labels of a key that lie outside the row's own fold. Measures come per row."""

    def _sums(self, key: Callable[[], np.ndarray], name: str, asked: np.ndarray) -> np.ndarray:
        engine = self.engine
        codes = engine.once(self.source, ("codes", name, self.key), self.key, lambda: encode(key()))

        def compute() -> np.ndarray:
            values = engine.numbers(self.spec.of[0], self.source)
            return kernels.summarise_keys(codes.rows, values, len(codes))[:, :2].copy()

        cached = (name, self.key, self.spec.of)
        return pick(
            engine.once(self.source, cached, self.spec.inputs, compute), codes.find(asked), 0
        )

    def summary(self) -> np.ndarray:
        if self.spec.kind not in ("sum", "mean") or self.spec.over:
            raise InputError(f"{self.spec.name}: without a time, labels give sums and rates only.")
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
