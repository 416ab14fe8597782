"""Evaluates a graph of specs on some rows, against a history."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.caching import Cache
from eventsift.featurize.engine.digests import (
    EMPTY,
    Codes,
    as_digests,
    combine,
    digest_text,
    encode,
    find_sorted,
    pick,
)
from eventsift.featurize.engine.frames import UNIT, Frame
from eventsift.featurize.engine.labels import FOLDS, LabelAvailability, Labels, fold_of
from eventsift.featurize.engine.scopes import (
    OtherFolds,
    Past,
    Scope,
    Whole,
    remember_stage,
    stage_name,
)
from eventsift.featurize.engine.sweep import Memory, Timeline
from eventsift.featurize.specs import KINDS, Node, Spec, columns_of, formula, reads_labels, walk
from eventsift.progress import steps
from eventsift.tables import LABEL, TIME

# Numbers (NaN is empty), digests (uint64), a vector per row, text, or bags.
type Value = np.ndarray | pl.Series | Bags
type Table = dict[str, np.ndarray]
SECOND = 10**9
_MANY_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class SetColumn:
    key: str  # The column that says which set a row has.
    members: Frame  # key, value, weight.


@dataclass(frozen=True, eq=False)
class Engine:
    """With `memory`, the timed frames hold only what happened since it was taken."""

    rows: Frame
    events: Frame | None = None
    entities: Frame | None = None  # Everyone known at fit, for tables about neighbours.
    sets: dict[str, SetColumn] = field(default_factory=dict)
    release: LabelAvailability = field(default_factory=LabelAvailability)
    labels: Labels | None = None
    memory: dict[str, Memory] = field(default_factory=dict)
    recalled: dict[str, Cache] = field(default_factory=dict)  # What was worked out from `memory`.
    tables: dict[str, Table] | None = None  # Frozen at fit; None while they may be learned.
    threads: int = 1
    seed: int = 0
    _learned: Cache = field(default_factory=Cache)

    def seeing(self, labels: np.ndarray) -> Engine:
        """The same history with other labels in sight. What needs no label stays computed."""
        return replace(self, labels=Labels(labels.astype(np.float64)))

    def compute[T](
        self,
        nodes: Sequence[Node],
        frame: Frame,
        finish: Callable[[Node, Value], T],
        title: str = "Features",
    ) -> list[T]:
        """Many values, side by side. Specs of one stage run together, to share their sweep."""
        stages: dict[Hashable, list[Node]] = {}
        for node in dict.fromkeys(nodes):
            stages.setdefault(_main_stage(node), []).append(node)

        def run(stage: list[Node]) -> dict[Node, T]:
            return {node: finish(node, self.value(node, frame)) for node in stage}

        done: dict[Node, T] = {}
        for part in self._side_by_side(run, list(stages.values()), title, len(frame)):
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
            if _is(node, "aggregate") and self._in_the_past(node, self.rows):
                stages.setdefault(stage_name(node), []).append(node)

        def run(specs: list[Spec]) -> Memory:
            return remember_stage(self, specs, clock)

        states = self._side_by_side(run, list(stages.values()), "Saving state", len(self.rows))
        return dict(zip(stages, states, strict=True))

    def _side_by_side[T](self, run: Callable[..., T], jobs: list, title: str, rows: int) -> list[T]:
        if self.threads == 1 or max(rows, len(self.events or ())) < 2000:
            return [run(job) for job in jobs]
        pool = ThreadPoolExecutor(self.threads)
        try:
            return list(steps(pool.map(run, jobs), title, len(jobs)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def once[T](
        self, frame: Frame, key: Hashable, inputs: Iterable[Node], compute: Callable[[], T]
    ) -> T:
        """Cache on the frame: per set of visible labels if any input reads them."""
        labels = self.labels if any(map(reads_labels, inputs)) else None
        return frame.cache.get((key, labels), compute)

    def value(self, node: Node, frame: Frame) -> Value:
        return self.once(frame, node, [node], lambda: self._evaluate(node, frame))

    def _evaluate(self, node: Node, frame: Frame) -> Value:
        if isinstance(node, str):
            return self._column(node, frame)
        entry = KINDS[node.kind]
        if node.expansion:
            return self.value(node.expansion, frame)
        if entry.form == "aggregate":
            return entry.run(self._scope(node, frame))
        if entry.form == "lookup":
            return entry.run(self, node, frame, self.table(node))
        if entry.takes == ("text",):
            return _spread(self._parsed(node, frame), self.codes(node.of, frame))
        read: dict[str, Callable[[Node, Frame], Value]] = {
            "number": self.numbers,
            "time": self.numbers,
            "text": self.text,
            "key": self.digests,
            "bag": self.bags,
            "any": self.value,
        }
        inputs = [read[taken](of, frame) for of, taken in node.taken]
        with np.errstate(all="ignore"):
            return entry.run(node, *inputs)

    def _parsed(self, spec: Spec, frame: Frame) -> Value:
        """Parsing is slow and texts repeat, so each distinct one is parsed once."""

        def compute() -> Value:
            codes, text = self.codes(spec.of, frame), self.text(spec.of[0], frame)
            return KINDS[spec.kind].run(
                spec, text if len(codes) == len(text) else text.gather(codes.first)
            )

        return self.once(frame, ("parsed", spec), spec.of, compute)

    def _column(self, name: str, frame: Frame) -> Value:
        if name == LABEL:
            assert frame is self.rows and self.labels is not None
            return self.labels.values
        if name in self.sets:
            return self._set_column(self.sets[name], frame)
        if name not in frame.table.columns:
            where = "log" if frame is self.events else "rows"
            raise InputError(
                f"A feature reads column {name!r} in the {where}, where there is none."
            )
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

    def source(self, spec: Spec, frame: Frame) -> Frame:
        if spec.source == "group":
            return frame
        return self.events if spec.source == "log" and self.events is not None else self.rows

    def _in_the_past(self, spec: Spec, frame: Frame) -> bool:
        timed = frame.timed and self.source(spec, frame).timed
        return timed and not spec.whole and spec.source != "group"

    def _scope(self, spec: Spec, frame: Frame) -> Scope:
        if self._in_the_past(spec, frame):
            return Past(self, spec, frame)
        return (OtherFolds if spec.source == "labels" else Whole)(self, spec, frame)

    def numbers(self, node: Node, frame: Frame) -> np.ndarray:
        value = self.value(node, frame)
        if isinstance(value, pl.Series):
            return self.numbers(Spec("number", (node,)), frame)
        if isinstance(value, Bags) or value.dtype == np.uint64 or value.ndim > 1:
            raise InputError(f"{formula(node)} is used as a number, which it is not.")
        return value.astype(np.float64, copy=False)

    def text(self, node: Node, frame: Frame) -> pl.Series:
        value = self.value(node, frame)
        if not isinstance(value, pl.Series):
            raise InputError(f"{formula(node)} is used as text, which it is not. See --role.")
        return value

    def digests(self, node: Node, frame: Frame) -> np.ndarray:
        def compute() -> np.ndarray:
            if _is_read_off(node, frame):
                parsed = self._parsed(node, frame)
                assert isinstance(parsed, pl.Series)
                return pick(digest_text(parsed), self.codes(node.of, frame).rows, EMPTY)
            value = self.value(node, frame)
            if isinstance(value, Bags):
                raise InputError(f"{formula(node)} holds a set, so it cannot be a key.")
            return digest_text(value) if isinstance(value, pl.Series) else as_digests(value)

        if _is_long_text(node, frame):
            # Every key starts from these, and they take half the room of their column at most.
            return frame.cache.get(("digests", node), compute, for_good=True)
        return self.once(frame, ("digests", node), [node], compute)

    def plain(self, node: Node, frame: Frame, *, numeric: bool) -> np.ndarray:
        """Numbers, or digests for what is not a number and need not be."""
        if _is_read_off(node, frame) and not numeric:
            return self.digests(node, frame)
        value = self.value(node, frame)
        keyed = not isinstance(value, np.ndarray) or value.dtype == np.uint64
        return self.digests(node, frame) if keyed and not numeric else self.numbers(node, frame)

    def bags(self, node: Node, frame: Frame) -> Bags:
        """A single value is a bag of one."""
        if not _is_read_off(node, frame) and isinstance(value := self.value(node, frame), Bags):
            return value
        return Bags.of_one(self.codes((node,), frame))

    def key(self, nodes: tuple[Node, ...], frame: Frame) -> np.ndarray:
        """One digest for several columns. With none, all rows share one key."""
        if not nodes:
            return np.ones(len(frame), np.uint64)
        return combine([self.digests(node, frame) for node in nodes])

    def codes(self, nodes: tuple[Node, ...], frame: Frame) -> Codes:
        return self.once(frame, ("codes", nodes), nodes, lambda: encode(self.key(nodes, frame)))

    def in_key_order(self, nodes: tuple[Node, ...], frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """The rows' sorted digests, and the rows in that order. Stored tables are laid out so."""

        def compute() -> tuple[np.ndarray, np.ndarray]:
            keys = self.key(nodes, frame)
            order = np.argsort(keys)
            return keys[order], order

        return self.once(frame, ("in key order", nodes), nodes, compute)

    def timeline(self, frame: Frame, *, released: bool = False) -> Timeline:
        def compute() -> Timeline:
            times = frame.array(TIME)
            return Timeline.of(self.release.times(times) if released else times)

        return frame.cache.get(("timeline", released and self.release), compute)

    def folds(self, frame: Frame) -> np.ndarray:
        return frame.cache.get("folds", lambda: fold_of(frame.array(UNIT)))

    def own_fold(self, frame: Frame) -> np.ndarray:
        """The fold that each row must not read, or FOLDS if it has no label in sight."""

        def labelled_units() -> np.ndarray:
            return np.sort(self.rows.array(UNIT)[~np.isnan(self.numbers(LABEL, self.rows))])

        def compute() -> np.ndarray:
            units = self.once(self.rows, "labelled units", [LABEL], labelled_units)
            return np.where(find_sorted(units, frame.array(UNIT)) < 0, FOLDS, self.folds(frame))

        return self.once(frame, "own fold", [LABEL], compute)

    def table(self, spec: Spec) -> Table:
        """What a lookup reads: frozen in a fitted model, and learned on first use before that."""
        if self.tables is not None:
            return self.tables[spec.formula]
        learn = KINDS[spec.kind].learn
        assert learn
        key = spec, self.labels if spec.reads_labels else None
        return self._learned.get(key, lambda: learn(self, spec))

    def freeze(self, nodes: Iterable[Node]) -> dict[str, Table]:
        return {node.formula: self.table(node) for node in walk(nodes) if _is(node, "lookup")}


def in_seconds[Times: (pl.Series, np.ndarray)](times: Times) -> Times:
    """Whole seconds must come out whole. Polars and NumPy round a product alike, not a quotient."""
    return times // SECOND + (times % SECOND) * (1 / SECOND)


def _is(node: Node, form: str) -> TypeGuard[Spec]:
    return isinstance(node, Spec) and KINDS[node.kind].form == form and not node.expansion


def _is_long_text(node: Node, frame: Frame) -> bool:
    if not isinstance(node, str) or len(frame) < _MANY_ROWS or node not in frame.table:
        return False
    return frame.table[node].dtype == pl.String


def _is_read_off(node: Node, frame: Frame) -> TypeGuard[Spec]:
    """Whether it is a key, such as a prefix, whose text need not be spelled out for each row."""
    if not isinstance(node, Spec) or len(frame) < _MANY_ROWS:
        return False
    entry = KINDS[node.kind]
    return entry.takes == ("text",) and entry.gives == "key" and node.of[0] in frame.table.columns


def _main_stage(node: Node) -> Hashable:
    while isinstance(node, Spec) and not node.by and node.of:
        node = node.expansion or node.of[-1]
    if not isinstance(node, Spec):
        return node
    # A profile's specs all have one key and no sweep. What they share is their columns.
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
