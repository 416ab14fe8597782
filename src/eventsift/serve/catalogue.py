"""Which tracks a model's features need, and what each aggregate reads from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.sweep import Timeline
from eventsift.featurize.engine.tracks import Tracks
from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.pipeline.history import History
from eventsift.serve.nodes import (
    Key,
    covers,
    depth,
    firsts,
    indexed,
    is_aggregate,
    is_arithmetic,
    live_inputs,
    plainly,
)
from eventsift.tables import LABEL, TIME

# Arrivals are the log's events again, with their place in the log standing in for their time.
Feed = Literal["rows", "log", "labels", "arrivals"]
Holds = Literal["number", "digest", "text", "other"]

PLACE = "@place"  # How many rows, or events, were recorded before this one.
HELD_ROWS, HELD_EVENTS, ROWS_BY_ID = range(3)  # Tracks that every model has.


@dataclass(eq=False)
class Track:
    number: int
    feed: Feed
    key: Key
    values: list[tuple[Node, bool]] = field(default_factory=list)  # And whether it is a digest.
    measures: list[tuple[object, ...]] = field(default_factory=list)

    @property
    def nodes(self) -> Key:
        return *self.key, *(node for node, _ in self.values)


@dataclass(frozen=True)
class Measure:
    track: Track
    word: int  # Where in an event its value is; 0 if it has none.
    number: int


class Catalogue:
    def __init__(self, nodes: Iterable[Node], blank: History, sets: Iterable[str]) -> None:
        log = blank.events
        self.timed = {"rows": TIME in blank.rows, "log": log is not None and TIME in log}
        self.has_log = log is not None
        # Whole histories cannot be folded as they arrive, so they are gathered when asked for.
        self.gathers = self.has_log and not all(self.timed.values())
        self._schemas = {"rows": blank.rows.schema, "log": {} if log is None else log.schema}
        self._sets = set(sets)
        self.tracks: dict[tuple[Feed, Key, int], Track] = {}
        self.measures: dict[Spec, Measure] = {}
        self._seen: set[tuple[Node, str, frozenset[Node] | None]] = set()
        for node in nodes:
            self._visit(node, "rows", None)
        # The aggregates that other tracks store, each with an index of the events that asked it.
        self.stored: dict[tuple[Feed, Spec], Measure] = {}
        for track in list(self.tracks.values()):
            for node in track.nodes if track.feed in ("rows", "log") else ():
                self._index(node, track.feed)

    def feed(self, spec: Spec) -> Feed:
        if spec.source == "labels":
            return "labels"
        return "log" if spec.source == "log" and self.has_log else "rows"

    def holds(self, node: Node, where: str) -> Holds:
        node = plainly(node)
        if isinstance(node, str):
            if node in self._sets:
                return "other"
            return "text" if self._schemas[where].get(node) == pl.String else "number"
        entry = KINDS[node.kind]
        if node.kind == "last":
            source = "log" if self.feed(node) == "log" else "rows"
            return "number" if self.holds(node.of[0], source) == "number" else "digest"
        if entry.gives == "key":
            return "text" if entry.takes == ("text",) else "digest"
        return "number" if entry.gives in ("number", "count") else "other"

    def in_the_past(self, spec: Spec, where: str) -> bool:
        source = "log" if self.feed(spec) == "log" else "rows"
        return self.timed[where] and self.timed[source] and not spec.whole

    def arrivals(self, key: Key) -> Track:
        return self._track("arrivals", key, 0)

    def is_counted(self, spec: Spec, where: str) -> bool:
        """Whether the size of a track answers it. An entity's own events are gathered anyway."""
        plain = (
            not spec.per and not spec.over and not any(map(depth, spec.of + (spec.on or spec.by)))
        )
        return plain and (spec.kind == "count" or (spec.kind == "distinct" and where == "log"))

    def moves(self, node: Node, where: str) -> bool:
        """Whether a late event can change it, in a way that can be computed again."""
        spec = plainly(node)
        if isinstance(spec, str):
            return False
        if is_arithmetic(spec) and spec.kind != "rank_within":
            return any(self.moves(one, where) for one in spec.of)
        return spec in self.measures and self.in_the_past(spec, where)

    def _index(self, node: Node, feed: Feed) -> None:
        spec = plainly(node)
        if isinstance(spec, str) or not self.moves(spec, feed):
            return
        if is_aggregate(spec):
            track = self._track(feed, spec.by, max(map(depth, spec.by), default=0))
            self.stored[feed, spec] = Measure(track, 1 + _place(track.values, (PLACE, False)), 0)
        for one in spec.by if is_aggregate(spec) else spec.of:
            self._index(one, feed)

    def _track(self, feed: Feed, key: Key, level: int) -> Track:
        new = Track(ROWS_BY_ID + 1 + len(self.tracks), feed, key)
        return self.tracks.setdefault((feed, key, level), new)

    def _visit(self, node: Node, where: str, complete: frozenset[Node] | None) -> None:
        spec = plainly(node)
        if isinstance(spec, str) or (spec, where, complete) in self._seen:
            return
        self._seen.add((spec, where, complete))
        own = not is_aggregate(spec) or spec.source == "group"
        if own or (self.feed(spec) == "log" and covers(complete, spec)):
            for one in live_inputs(spec):
                self._visit(one, where, complete)
            return
        for one in spec.by:
            self._visit(one, where, complete)
        feed, key, inner = self.feed(spec), spec.on or spec.by, None
        past, gathered = self.in_the_past(spec, where), feed == "log" and self.gathers
        if past and not (gathered and any(map(depth, key + spec.of))):
            self._measure(spec)
        elif not gathered:
            return  # Over rows without a time, which are frozen.
        elif not past and self.is_counted(spec, where):
            self.arrivals(key + spec.of)
            self.arrivals(firsts(spec) if spec.of else key)
            return
        else:
            inner = frozenset(self.arrivals(indexed(spec)[0]).key)
        for one in (*key, *spec.of, *spec.per):
            self._visit(one, "log" if feed == "log" else "rows", inner)

    def _measure(self, spec: Spec) -> None:
        feed, key = self.feed(spec), spec.on or spec.by
        # An event's values are written together, so those that read the track need another.
        track = self._track(feed, key, max(map(depth, key + spec.of), default=0))
        word = 0
        if spec.of:
            taken, where = KINDS[spec.kind].takes[0], "log" if feed == "log" else "rows"
            keyed = taken == "key" or (taken == "any" and self.holds(spec.of[0], where) != "number")
            word = 1 + _place(track.values, (spec.of[0], keyed))
        fold = spec.kind if spec.kind in ("decayed", "last", "distinct") else "summary"
        folds = spec.of or spec.kind == "decayed"
        number = _place(track.measures, (fold, word, spec.over)) if folds else 0
        self.measures[spec] = Measure(track, word, number)

    def blank_tracks(self) -> Tracks:
        own = [([keyed for _, keyed in t.values], len(t.measures)) for t in self.tracks.values()]
        return Tracks([([], 0)] * (ROWS_BY_ID + 1) + own)

    def fill(self, tracks: Tracks, engine: Engine) -> None:
        """Line up a history, with the values that the batch engine gives its events."""
        for track in self.tracks.values():
            source = engine.rows if track.feed in ("rows", "labels") else engine.events
            assert source is not None
            digests = engine.key(track.key, source)
            if track.feed == "labels":
                digests = np.where(np.isnan(engine.numbers(LABEL, source)), EMPTY, digests)
            if track.feed == "arrivals":
                timeline = Timeline.of(np.arange(len(source)))
            else:
                timeline = engine.timeline(source, released=track.feed == "labels")
            values = [column_of(engine, source, *value) for value in track.values]
            tracks.fill(track.number, encode(digests), timeline, values)


def column_of(engine: Engine, source: Frame, node: Node, keyed: bool) -> np.ndarray:
    if node == PLACE:
        return np.arange(len(source), dtype=np.float64)
    return np.ascontiguousarray((engine.digests if keyed else engine.numbers)(node, source))


def _place(held: list, item: object) -> int:
    if item not in held:
        held.append(item)
    return held.index(item)
