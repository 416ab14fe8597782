"""Evaluates a graph of specs on some rows, against a history."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import (
    Codes,
    pick,
)
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.labels import Labels
from eventsift.featurize.engine.past import Swept, remember_stage, stage_name
from eventsift.featurize.engine.resuming import resumed
from eventsift.featurize.engine.scopes import OtherFolds, Scope, Whole
from eventsift.featurize.engine.sweep import Memory
from eventsift.featurize.engine.values import Value, Values
from eventsift.featurize.specs import Node, Spec, columns_of, formula, walk
from eventsift.parallel import parallel_map
from eventsift.progress import steps
from eventsift.tables import LABEL, title_of

type Table = dict[str, np.ndarray]
SECOND = 10**9


@dataclass(frozen=True, eq=False)
class SetColumn:
    key: str  # The column that says which set a row has.
    members: Frame  # key, value, weight.


@dataclass(frozen=True, eq=False)
class Engine(Values):
    """With `memory`, the timed frames hold only what happened since it was taken."""

    entities: Frame | None = None  # Everyone known at fit, for tables about neighbours.
    sets: dict[str, SetColumn] = field(default_factory=dict)
    memory: dict[str, Memory] = field(default_factory=dict)
    recalled: dict[str, Cache] = field(default_factory=dict)  # Per stage: its memory as stores.
    tables: dict[str, Table] | None = None  # Frozen at fit; None while they may be learned.
    threads: int = 1
    seed: int = 0
    _learned: Cache = field(default_factory=Cache)

    def seeing(self, labels: np.ndarray) -> Engine:
        """The same history with other visible labels. What needs no label stays computed."""
        return replace(self, labels=Labels(labels.astype(np.float64)))

    def compute[T](
        self,
        nodes: Sequence[Node],
        frame: Frame,
        finish: Callable[[Node, Value], T],
        title: str = "Features",
    ) -> list[T]:
        """Many values, in parallel. Specs of one stage run together, to share their sweep."""
        stages: dict[Hashable, list[Node]] = {}
        for node in dict.fromkeys(nodes):
            stages.setdefault(_main_stage(node), []).append(node)

        def run(stage: list[Node]) -> dict[Node, T]:
            return {node: finish(node, self.value(node, frame)) for node in stage}

        done: dict[Node, T] = {}
        for part in self._parallel_map(run, list(stages.values()), title, len(frame)):
            done |= part
        return [done[node] for node in nodes]

    def matrix(self, nodes: Sequence[Node], frame: Frame) -> np.ndarray:
        matrix = np.empty((len(frame), len(nodes)), np.float32, order="F")
        for place, column in enumerate(self.compute(nodes, frame, _single_precision)):
            matrix[:, place] = column
        return matrix

    def remember(self, nodes: Iterable[Node], clock: int) -> dict[str, Memory]:
        """The state from which these can be computed for rows at or after `clock`."""
        stages: dict[str, list[Spec]] = {}
        for node in sorted(walk(nodes), key=formula):
            if _is(node, "aggregate") and node.in_the_past(self.timed(node, self.rows)):
                stages.setdefault(stage_name(node), []).append(node)

        def run(specs: list[Spec]) -> Memory:
            return remember_stage(self, specs, clock, self.memory.get(stage_name(specs[0])))

        states = self._parallel_map(run, list(stages.values()), "Saving state", len(self.rows))
        return dict(zip(stages, states, strict=True))

    def _parallel_map[T](self, run: Callable[..., T], jobs: list, title: str, rows: int) -> list[T]:
        if self.threads == 1 or max([rows, *map(len, self.logs.values())]) < 2000:
            return [run(job) for job in jobs]
        return list(steps(parallel_map(run, jobs, self.threads), title, len(jobs)))

    def _evaluate(self, node: Node, frame: Frame) -> Value:
        if isinstance(node, str):
            return self._column(node, frame)
        entry = node.traits
        if node.expansion:
            return self.value(node.expansion, frame)
        if entry.form == "aggregate":
            return self._scope(node, frame).reduce()
        if entry.form == "lookup":
            return entry.run(self, node, frame, self.table(node))
        if node.parses_text:
            return _spread(self._parsed(node, frame), self.codes(node.of, frame))
        inputs = [self.read(of, taken, frame) for of, taken in node.taken]
        with np.errstate(all="ignore"):
            return entry.run(node, *inputs)

    def _column(self, name: str, frame: Frame) -> Value:
        if name == LABEL:
            assert frame is self.rows and self.labels is not None
            return self.labels.values
        if name in self.sets:
            return self._set_column(self.sets[name], frame)
        if name not in frame.table.columns:
            logs = (title_of(log) for log, events in self.logs.items() if events is frame)
            where = next(logs, "the rows")
            raise InputError(f"A feature reads column {name!r} in {where}, where there is none.")
        column = frame.table[name]
        if column.dtype == pl.Int64:
            column = in_seconds(column)
        return column if column.dtype == pl.String else column.to_numpy(writable=True)

    def _set_column(self, column: SetColumn, frame: Frame) -> Bags:
        members = column.members
        keys = self.codes(("key",), members)

        def collect() -> Bags:
            values, weights = self.digests("value", members), members.array("weight")
            return Bags.collect(keys.rows, len(keys), values, weights)

        bags = members.cache.get("bags", collect)
        return bags.owned_by(keys.find(self.digests(column.key, frame)))

    def _scope(self, spec: Spec, frame: Frame) -> Scope:
        if not spec.in_time_order(self.timed(spec, frame)):
            return (OtherFolds if spec.source == "labels" else Whole)(self, spec, frame)
        if spec.per:
            raise InputError(f"{spec.name}: 'per' needs the whole log, and these rows have a time.")
        stage = stage_name(spec)
        if stage not in self.memory:
            return Swept.of(self, spec, frame, None)
        stores = self.recalled.setdefault(stage, Cache())
        return resumed(self, spec, frame, self.memory[stage], stores)

    def table(self, spec: Spec) -> Table:
        """What a lookup reads: frozen in a fitted model, and learned on first use before that."""
        if self.tables is not None:
            return self.tables[spec.formula]
        learn = spec.traits.learn
        assert learn
        key = spec, self.labels if spec.reads_labels else None
        return self._learned.get(key, lambda: learn(self, spec))

    def freeze(self, nodes: Iterable[Node]) -> dict[str, Table]:
        return {node.formula: self.table(node) for node in walk(nodes) if _is(node, "lookup")}


def in_seconds[Times: (pl.Series, np.ndarray)](times: Times) -> Times:
    """It multiplies, because Polars and NumPy round a division differently."""
    return times // SECOND + (times % SECOND) * (1 / SECOND)


def _is(node: Node, form: str) -> TypeGuard[Spec]:
    return isinstance(node, Spec) and node.traits.form == form and not node.expansion


def _main_stage(node: Node) -> Hashable:
    while isinstance(node, Spec) and not node.by and node.of:
        node = node.expansion or node.of[-1]
    if not isinstance(node, Spec):
        return node
    # Whole-log specs mostly share one key, so they are split by the columns that they read.
    return node.source, node.by, node.whole and frozenset(columns_of([node]))


def _spread(per_value: Value, codes: Codes) -> Value:
    if isinstance(per_value, Bags):
        return per_value.owned_by(codes.rows)
    assert isinstance(per_value, pl.Series)
    if per_value.dtype == pl.String:
        return per_value.gather(pl.Series(codes.rows).replace(-1, None))
    return pick(per_value.cast(pl.Float64).to_numpy(), codes.rows, np.nan)


def _single_precision(node: Node, value: Value) -> np.ndarray:
    if not isinstance(value, np.ndarray) or value.dtype == np.uint64 or value.ndim > 1:
        raise InputError(f"{formula(node)} is not a number, so a model cannot use it as it is.")
    limit = np.finfo(np.float32).max
    return np.clip(value, -limit, limit).astype(np.float32)
