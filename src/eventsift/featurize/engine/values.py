"""Reads a node's value on a frame in the form that is needed: numbers, digests, codes or bags."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import Bags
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
from eventsift.featurize.engine.sweep import Timeline
from eventsift.featurize.specs import Node, Spec, formula, reads_labels
from eventsift.tables import LABEL, TIME

# Numbers (NaN is empty), digests (uint64), a vector per row, text, or bags.
type Value = np.ndarray | pl.Series | Bags
_MANY_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Values(ABC):
    """The part of the engine that scopes read their inputs through. Results are cached."""

    rows: Frame
    logs: dict[str, Frame] = field(default_factory=dict)
    release: LabelAvailability = field(default_factory=LabelAvailability, kw_only=True)
    labels: Labels | None = field(default=None, kw_only=True)

    @abstractmethod
    def _evaluate(self, node: Node, frame: Frame) -> Value: ...

    def once[T](
        self, frame: Frame, key: Hashable, inputs: Iterable[Node], compute: Callable[[], T]
    ) -> T:
        """Cache on the frame: per set of visible labels if any input reads them."""
        labels = self.labels if any(map(reads_labels, inputs)) else None
        return frame.cache.get((key, labels), compute)

    def value(self, node: Node, frame: Frame) -> Value:
        return self.once(frame, node, [node], lambda: self._evaluate(node, frame))

    def _parsed(self, spec: Spec, frame: Frame) -> Value:
        """Parsing is slow and texts repeat, so each distinct one is parsed once."""

        def compute() -> Value:
            codes, text = self.codes(spec.of, frame), self.text(spec.of[0], frame)
            return spec.traits.run(
                spec, text if len(codes) == len(text) else text.gather(codes.first)
            )

        return self.once(frame, ("parsed", spec), spec.of, compute)

    def source(self, spec: Spec, frame: Frame) -> Frame:
        return frame if spec.source == "group" else self.logs.get(spec.source, self.rows)

    @property
    def longest(self) -> int:
        """The number of rows in the longest table."""
        return max(map(len, (self.rows, *self.logs.values())))

    def timed(self, spec: Spec, frame: Frame) -> bool:
        """Whether both the frame and the spec's source have a time."""
        # Subclasses may narrow the source, at a cost. That never changes whether it has a time.
        return frame.timed and Values.source(self, spec, frame).timed

    def read(self, node: Node, taken: str, frame: Frame) -> Value:
        """The value as a kind `takes` it."""
        match taken:
            case "number" | "time":
                return self.numbers(node, frame)
            case "text":
                return self.text(node, frame)
            case "key":
                return self.digests(node, frame)
            case "bag":
                return self.bags(node, frame)
        return self.value(node, frame)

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
            if _is_parsed_key(node, frame):
                parsed = self._parsed(node, frame)
                assert isinstance(parsed, pl.Series)
                return pick(digest_text(parsed), self.codes(node.of, frame).rows, EMPTY)
            value = self.value(node, frame)
            if isinstance(value, Bags):
                raise InputError(f"{formula(node)} holds a set, so it cannot be a key.")
            return digest_text(value) if isinstance(value, pl.Series) else as_digests(value)

        if _is_long_text(node, frame):
            # Never evicted: every key is built from them, and they are smaller than their text.
            return frame.cache.get(("digests", node), compute, for_good=True)
        return self.once(frame, ("digests", node), [node], compute)

    def plain(self, node: Node, frame: Frame, *, numeric: bool) -> np.ndarray:
        """Numbers. Unless `numeric` is set, texts and keys come as digests instead."""
        if _is_parsed_key(node, frame) and not numeric:
            return self.digests(node, frame)
        value = self.value(node, frame)
        keyed = not isinstance(value, np.ndarray) or value.dtype == np.uint64
        return self.digests(node, frame) if keyed and not numeric else self.numbers(node, frame)

    def bags(self, node: Node, frame: Frame) -> Bags:
        """A single value is a bag of one."""
        if not _is_parsed_key(node, frame) and isinstance(value := self.value(node, frame), Bags):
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
        """The fold that each row must not read, or FOLDS if it has no visible label."""

        def labelled_units() -> np.ndarray:
            return np.sort(self.rows.array(UNIT)[~np.isnan(self.numbers(LABEL, self.rows))])

        def compute() -> np.ndarray:
            units = self.once(self.rows, "labelled units", [LABEL], labelled_units)
            return np.where(find_sorted(units, frame.array(UNIT)) < 0, FOLDS, self.folds(frame))

        return self.once(frame, "own fold", [LABEL], compute)


def _is_long_text(node: Node, frame: Frame) -> bool:
    if not isinstance(node, str) or len(frame) < _MANY_ROWS or node not in frame.table:
        return False
    return frame.table[node].dtype == pl.String


def _is_parsed_key(node: Node, frame: Frame) -> TypeGuard[Spec]:
    """Whether it is a key, such as a prefix, that can be digested once per distinct text."""
    if not isinstance(node, Spec) or len(frame) < _MANY_ROWS:
        return False
    return node.parses_text and node.traits.gives == "key" and node.of[0] in frame.table.columns
