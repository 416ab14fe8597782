"""A graph of specs, flattened once into a short list of steps.

On a few rows, a call costs the same for one spec as for fifty. So specs of one kind whose inputs
are ready at the same level are laid end to end and go through that kind's function together.
What cannot be laid end to end, such as bags, is left to the engine.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Measure, Node, Spec, expanded, make
from eventsift.serve.compute import parsing, steps
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.nodes import Key, is_aggregate, is_arithmetic
from eventsift.serve.compute.scopes import Grouped
from eventsift.serve.compute.steps import Item, Step
from eventsift.serve.compute.streams import Stream
from eventsift.tables import ROWS


@dataclass(frozen=True)
class Slot:
    index: int  # Its row of cells.
    level: int


class Plan:
    """`feeds` are those that the plan's frames are written to."""

    def __init__(self, engine: LiveEngine, where: str, feeds: tuple[str, ...]) -> None:
        self._engine, self.where, self._feeds = engine, where, feeds
        self._schema, self._shape = engine.schema, engine.schema.shape
        self._slots: dict[Hashable, Slot] = {}
        self._groups: dict[tuple[int, Callable[..., Step], Hashable], list[Item]] = {}
        self._steps: list[tuple[int, Step]] = []
        self._named: dict[Hashable, tuple[int, int]] = {}
        self._given: list[int] = []
        self._size = 0

    def _add(
        self,
        name: Hashable,
        step: Callable[..., Step],
        alike: Hashable,
        subject: Any,
        inputs: list[Slot],
        after: int = 0,
    ) -> Slot:
        level = max([after, *(slot.level for slot in inputs)]) + 1
        slot = self._new_slot(name, level)
        item = Item(subject, slot.index, [one.index for one in inputs])
        self._groups.setdefault((level, step, alike), []).append(item)
        return slot

    def given(self, name: Hashable) -> Slot:
        """A slot that the caller fills."""
        self._given.append(self._size)
        return self._new_slot(name, 0)

    def _new_slot(self, name: Hashable, level: int) -> Slot:
        self._slots[name] = Slot(self._size, level)
        self._size += 1
        return self._slots[name]

    def number(self, node: Node) -> Slot:
        plain = expanded(node)
        if self._shape.is_text(plain, self.where):
            return self.number(make("number", plain))
        slot = self._slots.get(("number", node)) or self._slots.get(("number", plain))
        self._slots["number", node] = slot = slot or self._compute(("number", plain), plain)
        return slot

    def digest(self, node: Node) -> Slot:
        node = expanded(node)
        name = "digest", node
        if name in self._slots:
            return self._slots[name]
        if self._shape.sort(node, self.where) == "number":
            return self._add(name, steps.digest_of_number, None, node, [self.number(node)])
        if not self._shape.is_text(node, self.where):
            return self._compute(name, node)
        if isinstance(node, str):
            return self._add(name, steps.digest_of_column, None, node, [], after=-1)
        return self._add(name, steps.digest_of_text, None, node, [self._text(node)])

    def value(self, node: Node, keyed: bool) -> Slot:
        return self.digest(node) if keyed else self.number(node)

    def stored(self, stream: Stream) -> list[Slot]:
        """What an event writes to a stream: its key, then its values."""
        values = [self.value(*value) for value in stream.values]
        return [self.key(stream.key), *values]

    def key(self, nodes: Key) -> Slot:
        if len(nodes) == 1:
            return self.digest(nodes[0])
        name = "key", nodes
        if name not in self._slots:
            parts = list(map(self.digest, nodes))
            self._add(name, steps.key, len(nodes), nodes, parts, after=0 if nodes else -1)
        return self._slots[name]

    def unseen(self, column: str, fitted: Frame) -> Slot:
        """1 where the column holds a value that the fit never saw."""
        subject = self._engine.digests(column, fitted)
        return self._add(("unseen", column), steps.unseen, None, subject, [self.digest(column)])

    def write(self, stream: Stream) -> Slot:
        """The slot takes each event's ordinal."""
        if stream not in self._slots:
            self._add(stream, steps.write, stream.feed, stream, self.stored(stream))
        return self._slots[stream]

    def write_all(self) -> None:
        for stream in list(self._schema.streams.values()):
            if stream.feed in self._feeds:
                self.write(stream)

    def _text(self, node: Node) -> Slot:
        node = expanded(node)
        if isinstance(node, str):
            return Slot(-1, -1)
        return self._slots.get(("text", node)) or self._compute(("text", node), node)

    def _compute(self, name: tuple[str, Node], node: Node) -> Slot:
        if isinstance(node, str):
            return self._add(name, steps.column, None, node, [], after=-1)
        entry, alike = node.traits, (node.kind, node.arg, node.over, len(node.of))
        takes = {taken for _, taken in node.taken}
        if entry.form == "derive" and takes == {"text"}:
            inputs = list(map(self._text, node.of))
            return self._add(name, parsing.parse, None, node, inputs, after=-1)
        if is_arithmetic(node):
            inputs = [self.value(one, taken == "key") for one, taken in node.taken]
            return self._add(name, steps.derive, alike, node, inputs)
        if entry.per_key:
            return self._add(name, steps.lookup, None, node, [self.digest(node.of[0])])
        if is_aggregate(node) and (slot := self._aggregate(name, node)):
            return slot
        return self._add(name, steps.by_engine, name[0], node, [], after=self._ready_for(node))

    def _aggregate(self, name: tuple[str, Node], spec: Spec) -> Slot | None:
        schema = self._schema
        if spec.source == "group":
            if not Grouped.answers(spec):
                return None
            inputs = [self.key(spec.by), *map(self.number, spec.of)]
            return self._add(name, steps.in_groups, (spec.kind, spec.arg), spec, inputs)
        if spec.traits.measure is Measure.ORDINAL and spec.whole:
            return self.write(schema.arrivals(spec.source, spec.by))
        if spec in schema.addresses and self._shape.in_the_past(spec, self.where):
            stream = schema.addresses[spec].stream
            if spec.traits.measure is Measure.ORDINAL:
                return self.write(stream)
            after = self.write(stream).level if stream.feed in self._feeds else 0
            alike = spec.kind, spec.arg, spec.half_life, name[0]
            return self._add(name, steps.in_the_past, alike, spec, [self.key(spec.by)], after)
        frozen = self._shape.source(spec) == ROWS and not self._shape.timed(ROWS)
        if frozen and not spec.on and self.where == ROWS:
            return self._add(name, steps.frozen, spec.source == "labels", spec, [self.key(spec.by)])
        return None

    def _ready_for(self, node: Node) -> int:
        """The level by which the engine finds all that it will read of the frame's own writes."""
        spec = expanded(node)
        if isinstance(spec, str):
            return 0
        measure = self._schema.addresses.get(spec)
        fed = measure is not None and measure.stream.feed in self._feeds
        own = self.write(measure.stream).level if measure and fed else 0
        inputs = spec.by if is_aggregate(spec) and spec.source != "group" else spec.scoring_inputs
        return max([own, *map(self._ready_for, inputs)])

    def finish(self) -> Plan:
        groups = sorted(self._groups.items(), key=lambda group: group[0][0])
        self._steps = [(level, step(self._engine, items)) for (level, step, _), items in groups]
        self._named = {name: (slot.index, slot.level) for name, slot in self._slots.items()}
        self._groups.clear()
        return self

    def run(self, engine: LiveEngine, frame: RequestFrame, given: np.ndarray | None = None) -> None:
        """`given` fills the slots that were given, in their order."""
        frame.cells = np.empty((self._size, len(frame)))
        frame.bits, frame.slots = frame.cells.view(np.uint64), self._named
        if given is not None:
            frame.bits[self._given] = given
        with np.errstate(all="ignore"):
            for frame.level, step in self._steps:
                step(engine, frame)
        frame.level += 1
