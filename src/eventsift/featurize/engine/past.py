"""A key's past as a sweep gives it, and the memory from which a later sweep can go on."""

from collections.abc import Callable
from typing import Self

import numpy as np

from eventsift.featurize.engine.digests import as_digests, encode
from eventsift.featurize.engine.folds import State
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.kernels import NEVER
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.sweep import Memory, Saved, Sweep, Timeline, take
from eventsift.featurize.engine.values import Values
from eventsift.featurize.specs import Spec, formula, make

# The three names below are stored in `memory.safetensors`, so they must not change.


def stage_name(spec: Spec) -> str:
    """Aggregates with one source and one key form a stage, and share a sweep and a memory."""
    return make("stage", by=spec.key, source=spec.source).formula


def input_name(spec: Spec) -> str:
    return ("" if _is_numeric(spec) else "key ") + " ".join(map(formula, spec.of))


def carry_name(spec: Spec) -> str:
    half_life = f" {spec.half_life}" if spec.half_life else ""
    return f"{spec.traits.fold.__name__.lower()}{half_life} {input_name(spec)}"


def _is_numeric(spec: Spec) -> bool:
    return spec.traits.takes == ("number",)


def input_of(engine: Values, spec: Spec, source: Frame) -> np.ndarray:
    return engine.plain(spec.of[0], source, numeric=_is_numeric(spec))


def events_timeline(engine: Values, spec: Spec, source: Frame) -> Timeline:
    """A label counts from when it became known."""
    return engine.timeline(source, released=spec.source == "labels")


class Swept(Scope):
    """Events strictly before each row. Measures come in the sweep's order."""

    def __init__(self, engine: Values, spec: Spec, frame: Frame, sweep: Sweep) -> None:
        self.engine, self.spec, self.frame, self.sweep = engine, spec, frame, sweep
        self.source = engine.source(spec, frame)

    @classmethod
    def of(cls, engine: Values, spec: Spec, frame: Frame, memory: Memory | None) -> Self:
        def candidates() -> Sweep:
            asked, source = engine.codes(spec.by, frame), engine.source(spec, frame)
            own = source is frame and spec.key == spec.by
            codes = asked.rows if own else asked.find(engine.key(spec.key, source))
            events_at, saved = events_timeline(engine, spec, source), Saved(memory, asked.keys)
            return Sweep.of(asked, engine.timeline(frame), codes, events_at, saved)

        key = "sweep", spec.source, spec.key, spec.by
        return cls(engine, spec, frame, engine.once(frame, key, spec.by + spec.key, candidates))

    def _once[T](self, name: object, compute: Callable[[], T]) -> T:
        spec = self.spec
        key = name, spec.source, spec.key, spec.by, spec.of
        return self.engine.once(self.frame, key, spec.inputs, compute)

    def lined(self) -> np.ndarray:
        """The aggregate's input for each event, in the sweep's order."""
        if not self.spec.of:
            return np.ones(len(self.sweep.times))
        values = input_of(self.engine, self.spec, self.source)
        return self.sweep.candidates(input_name(self.spec), values)

    def now(self) -> np.ndarray:
        return self.sweep.now

    def count(self) -> np.ndarray:
        return self.sweep.count(self.spec.window)

    def first_time(self) -> np.ndarray:
        return self.sweep.first_time(self.spec.window)

    def last_time(self) -> np.ndarray:
        return self.sweep.last_time(self.spec.window)

    def next_time(self) -> np.ndarray:
        return self.sweep.next_time()

    def ordinals(self) -> np.ndarray:
        return self.sweep.to_rows(self.sweep.ordinals())

    def distinct(self) -> np.ndarray:
        assert self.spec.window

        def candidates() -> np.ndarray:
            if self.sweep.saved.memory:
                return encode(as_digests(self.lined())).rows
            return take(self.engine.codes(self.spec.of, self.source).rows, self.sweep.rows)

        codes = self._once("lined codes", candidates)
        zeros = np.zeros(codes.max(initial=0) + 1, np.int32)
        return self.sweep.distinct(codes, zeros, self.spec.window)

    def states(self) -> np.ndarray:
        spec, fold = self.spec, self.spec.traits.fold
        if spec.window:
            return self.sweep.fold_window(fold, self.lined(), spec.window)
        return self.sweep.fold_past(fold, self.lined(), spec.half_life or 0, carry_name(spec))

    def fold(self) -> State:
        spec, fold = self.spec, self.spec.traits.fold
        # A state of several parts serves several reducers. One of a single part is the answer.
        shared = len(fold._fields) > 1
        return fold(*(self._once((fold, spec.over), self.states) if shared else self.states()).T)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return self.sweep.to_rows(np.ascontiguousarray(answers))


def remember_stage(engine: Values, specs: list[Spec], clock: int, memory: Memory | None) -> Memory:
    """A stage's state after `memory` and the engine's events, good for rows from `clock` on."""
    source = engine.source(specs[0], engine.rows)
    digests = engine.key(specs[0].key, source)
    keys = encode(np.concatenate([memory["keys"], digests]) if memory else digests).keys
    asked = encode(np.sort(keys))
    reach = max(spec.window or 0 for spec in specs)
    horizon = Timeline.of(np.full(len(asked), max(clock - reach, NEVER + 1)))
    events_at = events_timeline(engine, specs[0], source)
    sweep = Sweep.of(asked, horizon, asked.find(digests), events_at, Saved(memory, asked.keys))
    lined: Memory = {}
    carries: Memory = {}
    for spec in specs:
        past = Swept(engine, spec, source, sweep)
        if spec.of and input_name(spec) not in lined:
            lined[input_name(spec)] = past.lined()
        if spec.traits.fold and not spec.window and carry_name(spec) not in carries:
            states = past.states()
            carries[carry_name(spec)] = states[:, 0] if states.shape[1] == 1 else states
    return sweep.remember(lined, carries)
