"""Which streams a model's features need, and what each aggregate reads from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.store import EventStore
from eventsift.featurize.engine.sweep import Timeline
from eventsift.featurize.shape import Shape
from eventsift.featurize.specs import Measure, Node, Spec, expanded
from eventsift.pipeline.history import History
from eventsift.serve.compute.nodes import (
    Key,
    covers,
    depth,
    firsts,
    indexed,
    is_aggregate,
    is_arithmetic,
)
from eventsift.tables import LABEL, ROWS

# What is written to a stream: a table by its name, "labels", or a log's arrivals. Those are its
# events again, with their place in the log standing in for their time.
type Feed = str
ARRIVALS = "arrivals of "

PLACE = "@place"  # How many rows, or events, were recorded before this one.
ROWS_BY_ID, HELD_ROWS = range(2)  # Streams that every model has.


@dataclass(eq=False)
class Stream:
    number: int
    feed: Feed
    key: Key
    values: list[tuple[Node, bool]] = field(default_factory=list)  # And whether it is a digest.

    @property
    def nodes(self) -> Key:
        return *self.key, *(node for node, _ in self.values)


@dataclass(frozen=True)
class Address:
    stream: Stream
    word: int  # Where in an event its value is; 0 if it has none.


class StoreSchema:
    def __init__(self, nodes: Iterable[Node], blank: History, sets: Iterable[str]) -> None:
        blanks = blank.tables()
        self.shape = Shape(blanks, frozenset(sets))
        # An aggregate over the whole log changes with every event, so its events are gathered
        # from the log when it is asked for.
        timed = self.shape.timed
        self.gathered = [name for name in blank.logs if not (timed(name) and timed(ROWS))]
        # For each table, the stream of the digests by which its rows are known again.
        self.held = {name: number for number, name in enumerate(blanks, HELD_ROWS)}
        self.streams: dict[tuple[Feed, Key, int], Stream] = {}
        self.addresses: dict[Spec, Address] = {}
        self._seen: set[tuple[Node, str, frozenset[Node] | None]] = set()
        for node in nodes:
            self._visit(node, ROWS, None)
        # Aggregates whose values other streams store. Each has a stream that lists the events
        # for which it was computed, so that those after a late event can be found.
        self.stored: dict[tuple[Feed, Spec], Address] = {}
        for stream in list(self.streams.values()):
            for node in stream.nodes if stream.feed in blanks else ():
                self._index(node, stream.feed)

    def feed(self, spec: Spec) -> str:
        return "labels" if spec.source == "labels" else self.shape.source(spec)

    def arrivals(self, log: str, key: Key) -> Stream:
        return self._stream(ARRIVALS + log, key, 0)

    def is_counted(self, spec: Spec, where: str) -> bool:
        """Whether the size of a stream answers it, so that no events need to be gathered."""
        if spec.per or spec.over or any(map(depth, spec.of + spec.key)):
            return False
        measure = spec.traits.measure
        return measure is Measure.COUNT or (measure is Measure.DISTINCT and where != ROWS)

    def moves(self, node: Node, where: str) -> bool:
        """Whether a late event can change it, in a way that can be computed again."""
        spec = expanded(node)
        if isinstance(spec, str):
            return False
        if is_arithmetic(spec) and not spec.traits.in_group:
            return any(self.moves(one, where) for one in spec.of)
        return spec in self.addresses and self.shape.in_the_past(spec, where)

    def _index(self, node: Node, feed: Feed) -> None:
        spec = expanded(node)
        if isinstance(spec, str) or not self.moves(spec, feed):
            return
        if is_aggregate(spec):
            stream = self._stream(feed, spec.by, max(map(depth, spec.by), default=0))
            self.stored[feed, spec] = Address(stream, 1 + _place(stream.values, (PLACE, False)))
        for one in spec.by if is_aggregate(spec) else spec.of:
            self._index(one, feed)

    def _stream(self, feed: Feed, key: Key, level: int) -> Stream:
        new = Stream(HELD_ROWS + len(self.held) + len(self.streams), feed, key)
        return self.streams.setdefault((feed, key, level), new)

    def _visit(self, node: Node, where: str, complete: frozenset[Node] | None) -> None:
        spec = expanded(node)
        if isinstance(spec, str) or (spec, where, complete) in self._seen:
            return
        self._seen.add((spec, where, complete))
        own = not is_aggregate(spec) or spec.source == "group"
        if own or covers(where, complete, spec):
            for one in spec.scoring_inputs:
                self._visit(one, where, complete)
            return
        for one in spec.by:
            self._visit(one, where, complete)
        feed, key, inner = self.feed(spec), spec.key, None
        past, gathered = self.shape.in_the_past(spec, where), feed in self.gathered
        if past and not (gathered and any(map(depth, key + spec.of))):
            self._measure(spec)
        elif not gathered:
            return  # Over rows without a time, which are frozen.
        elif not past and self.is_counted(spec, where):
            self.arrivals(feed, key + spec.of)
            self.arrivals(feed, firsts(spec) if spec.of else key)
            return
        else:
            inner = frozenset(self.arrivals(feed, indexed(spec)[0]).key)
        for one in (*key, *spec.of, *spec.per):
            self._visit(one, self.shape.source(spec), inner)

    def _measure(self, spec: Spec) -> None:
        feed, key = self.feed(spec), spec.key
        # An event's values are written together, so those that read the stream need another.
        stream = self._stream(feed, key, max(map(depth, key + spec.of), default=0))
        words = [
            _place(stream.values, (of, sort != "number")) for of, sort in self.shape.inputs(spec)
        ]
        self.addresses[spec] = Address(stream, 1 + words[0] if words else 0)

    def blank_store(self) -> EventStore:
        own = [[keyed for _, keyed in stream.values] for stream in self.streams.values()]
        return EventStore([[]] * (HELD_ROWS + len(self.held)) + own)

    def job(self, store: EventStore, spec: Spec, key: int) -> tuple[int, ...]:
        address = self.addresses[spec]
        return store.job(spec, address.stream.number, address.word, key)

    def fill(self, store: EventStore, engine: Engine) -> None:
        """Line up a history, with the values that the batch engine gives its events."""
        for stream in self.streams.values():
            source = engine.logs.get(stream.feed.removeprefix(ARRIVALS), engine.rows)
            digests = engine.key(stream.key, source)
            if stream.feed == "labels":
                digests = np.where(np.isnan(engine.numbers(LABEL, source)), EMPTY, digests)
            if stream.feed.startswith(ARRIVALS):
                timeline = Timeline.of(np.arange(len(source)))
            else:
                timeline = engine.timeline(source, released=stream.feed == "labels")
            values = [column_of(engine, source, *value) for value in stream.values]
            store.fill(stream.number, encode(digests), timeline, values)


def column_of(engine: Engine, source: Frame, node: Node, keyed: bool) -> np.ndarray:
    if node == PLACE:
        return np.arange(len(source), dtype=np.float64)
    return np.ascontiguousarray((engine.digests if keyed else engine.numbers)(node, source))


def _place(held: list, item: object) -> int:
    if item not in held:
        held.append(item)
    return held.index(item)
