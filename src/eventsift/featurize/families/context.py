"""What families know when they propose: facts about the data, and what has worked so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.evaluator import SECOND, Engine
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.specs import KINDS, Node, Spec, columns_of, make, reads_labels, walk
from eventsift.tables import LOG, ROWS, TIME, Column, Layout, Log

type Key = tuple[Node, ...]
SAMPLE = 20_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_LADDER = [10**power for power in range(11)] + [MINUTE, 10 * MINUTE, HOUR, 6 * HOUR]
_LADDER += [days * DAY for days in (1, 3, 7, 14, 30, 90, 365, 1825)]


@dataclass(frozen=True)
class SearchState:
    """Each list is best first. In round 0 no model has been fitted yet."""

    round: int
    keys: list[Key]
    numbers: list[Node]  # Those of the row itself.
    winners: list[Node]  # The model's features.
    columns: list[str]  # Those that the winners are made of.


class Route(NamedTuple):
    """How a row finds its events."""

    by: Key
    on: Key = ()  # Where they hold that id under another name, or in another role.


def route_to(layout: Layout, name: str) -> Route:
    """A log that is reached through another is asked about the id in that one's latest event."""
    log = layout.logs[name]
    by: Node = log.by
    if log.through:
        route = route_to(layout, log.through)._asdict()
        by = make("last", log.by, **route, source=log.through, whole=not layout.rows_time)
    return Route((by,), () if by == log.key else (log.key,))


class TableStats:
    """Label-free facts about one table's columns, read off a fixed sample."""

    def __init__(
        self, engine: Engine, frame: Frame, columns: dict[str, Column], source: str
    ) -> None:
        self.engine, self.frame, self.source = engine, frame, source
        chance = uniform(frame.array(ROW), 11)
        self.sample = frame.take(np.flatnonzero(chance < SAMPLE / max(len(frame), 1)))
        varied = [c for c in columns.values() if c.role == "set" or self._varies(c.name)]
        # Ordered by their values, so that renaming or moving a column changes nothing.
        self.columns = sorted(varied, key=self._fingerprint)

    def _varies(self, name: str) -> bool:
        return self.sample.table[name].n_unique() > 1 or self.frame.table[name].n_unique() > 1

    def _fingerprint(self, column: Column) -> tuple[int, int]:
        name = column.key or column.name
        return -self.distinct(name), int(self.engine.digests(name, self.sample).sum())

    def named(self, *roles: str) -> list[str]:
        return [column.name for column in self.columns if column.role in roles]

    def distinct(self, node: Node) -> int:
        return len(self.engine.codes((node,), self.sample))

    def values(self, node: Node) -> np.ndarray:
        numbers = self.engine.numbers(node, self.sample)
        return numbers[~np.isnan(numbers)]

    def varies(self, node: Node) -> bool:
        return self.distinct(node) > 1

    def repeats(self, node: Node) -> bool:
        """Whether enough rows share a value for the column to serve as a key."""
        known = np.count_nonzero(self.engine.digests(node, self.sample))
        share = min(len(self.sample) / len(self.frame), 1)
        return bool(1 < self.distinct(node) < known * (1 - 0.02 * share))

    def commonest(self, node: Node, most: int) -> list[str]:
        return commonest(self.engine.text(node, self.sample), most)

    @cached_property
    def spelled(self) -> list[str]:
        """Text columns that are more than integer codes."""
        names = self.named("id", "category", "text")
        return [n for n in names if self.sample.table[n].str.contains(r"[^0-9-]").any()]

    @cached_property
    def numbers(self) -> list[Node]:
        """Amounts, and codes that may be amounts."""
        coded = [make("number", c.name) for c in self.columns if c.numeric]
        return [*self.named("number"), *coded]

    @cached_property
    def derived_keys(self) -> list[Node]:
        """Coarser readings of text columns: merged spellings, prefixes, first words, patterns."""
        keys: list[Node] = []
        for name in self.spelled:
            sizes = {self.distinct(name)}
            readings = [make("prefix", name, arg=parts) for parts in (1, 2, 3)]
            readings = [make("spelling", name), *readings]
            readings += [make(kind, name) for kind in ("without_digits", "first_word", "shape")]
            for reading in readings:
                size = self.distinct(reading)
                merges = reading.kind == "spelling" and size < 0.99 * max(sizes)
                if size > 1 and (merges or all(abs(size - s) > 0.1 * s for s in sizes)):
                    keys.append(reading)
                    sizes.add(size)
        return keys

    @cached_property
    def keys(self) -> list[Node]:
        own: list[Node] = [*self.named("id", "category", "text")]
        return [key for key in own + self.derived_keys if self.repeats(key)]

    @cached_property
    def span(self) -> int:
        times = self.frame.array(TIME)
        return int(times.max()) - int(times.min()) if len(times) else 0

    def windows(self, key: Key, most: int = 4) -> list[int]:
        """Round lengths from the key's short gaps to most of the log, evenly spread."""

        def short_gap() -> float:
            gaps = self.engine.numbers(make("gap", by=key, source=self.source), self.sample)
            gaps = gaps[~np.isnan(gaps)]
            return float(np.quantile(gaps, 0.1)) * SECOND if len(gaps) else np.inf

        shortest = self.sample.cache.get(("short gap", key), short_gap)
        fitting = [length for length in _LADDER if shortest <= length <= 0.7 * self.span]
        places = np.linspace(0, len(fitting) - 1, min(most, len(fitting))).round().astype(int)
        return [fitting[place] for place in places]

    def long_windows(self, most: int) -> list[int]:
        return [length for length in _LADDER if length <= 0.7 * self.span][-most:]


@dataclass(frozen=True, eq=False)
class SearchContext:
    """It looks at the rows and at one log, which is the first unless it is one of `each_log`."""

    engine: Engine
    layout: Layout
    hindsight: bool = False
    timezone: str | None = None
    same_period: bool = False  # Whether rows to score lie within the training period.
    partial: bool = False  # Whether tables will be learned from this sample, and never from all.
    relearned: Callable[[Spec], bool] | None = None  # Except these, which a cluster learns again.
    constant_ids: tuple[str, ...] = ()  # Each has one label for all its rows.
    label_free: bool = False  # Whether no feature may read labels.
    # For the other logs: the name of the one in view, and the context that they came from.
    _view: tuple[str, SearchContext] | None = field(default=None, repr=False)

    @property
    def each_log(self) -> list[SearchContext]:
        """A context for each log that has events."""
        first = self._view[1] if self._view else self
        return [one for one in (first, *first._other_logs) if self.engine.logs.get(one.source)]

    @cached_property
    def _other_logs(self) -> list[SearchContext]:
        """Without itself, so that with one log no cycle keeps the engine's memory alive."""
        return [replace(self, _view=(name, self)) for name in list(self.layout.logs)[1:]]

    @property
    def source(self) -> str:
        """The name of the log in view."""
        return self._view[0] if self._view else next(iter(self.layout.logs), LOG)

    @property
    def log(self) -> Log:
        return self.layout.logs[self.source]

    @property
    def key(self) -> str:
        """The log's column that the rows ask about: the entity, unless it has another key."""
        return self.log.key

    @cached_property
    def route(self) -> Route:
        return route_to(self.layout, self.source)

    def allows(self, node: Node) -> bool:
        """Whether the search may propose this feature."""
        barred = self.recalls_label(node) or (self.label_free and reads_labels(node))
        return self.reaches(node) and not barred

    def recalls_label(self, node: Node) -> bool:
        """Whether it can tell a row's label from that of other rows of the same id."""
        for spec in walk([node]) if self.constant_ids else ():
            if not isinstance(spec, Spec):
                continue
            if spec.kind == "code" or spec.source == "labels" or KINDS[spec.kind].reads_labels:
                own = [n for n in spec.of if isinstance(n, str) or not (n.by or n.reads_labels)]
                if columns_of([*spec.by, *own]).intersection(self.constant_ids):
                    return True
        return False

    def reaches(self, node: Node) -> bool:
        """Whether the final model can have this feature."""
        if not self.partial or isinstance(node, str) or (self.relearned and self.relearned(node)):
            return True
        parts = [node.expansion] if node.expansion else node.inputs
        return not KINDS[node.kind].of_everyone and all(map(self.reaches, parts))

    @cached_property
    def rows(self) -> TableStats:
        if self._view:
            return self._view[1].rows
        source = ROWS if self.engine.logs else LOG  # Without a log, the rows are their own.
        return TableStats(self.engine, self.engine.rows, self.layout.rows, source)

    @cached_property
    def events(self) -> TableStats | None:
        events = self.engine.logs.get(self.source)
        return TableStats(self.engine, events, self.log.columns, self.source) if events else None

    @property
    def table(self) -> TableStats:
        """`events`, where there is sure to be a log."""
        assert self.events is not None
        return self.events

    @property
    def timed(self) -> bool:
        return self.engine.rows.timed

    @property
    def whole_log(self) -> bool:
        """Whether an entity is described by all of its events."""
        events = self.engine.logs.get(self.source)
        return self.hindsight or not (self.timed and events is not None and events.timed)

    def over_rows(self, kind: str, *of: Node, **rest: object) -> Spec:
        """An aggregate over the labelled table, also where there is a log beside it."""
        return make(kind, *of, source=self.rows.source, **rest)

    def in_log(self, kind: str, *of: Node, **rest: object) -> Spec:
        """An aggregate over the log, by any key."""
        return make(kind, *of, source=self.source, **rest)

    def profile(self, kind: str, *of: Node, **rest: object) -> Spec:
        """An aggregate over the row's events in the log."""
        whole = (self.whole_log and not rest.get("over")) or (kind == "peak" and self.whole_log)
        return self.in_log(kind, *of, **self.route._asdict() | {"whole": whole} | rest)

    def log_keys(self, state: SearchState) -> list[Node]:
        """The log's keys other than its own: those in use first, then columns, then readings."""
        place = {name: rank for rank, name in enumerate(state.columns)}
        keys = [key for key in self.table.keys if _column(key) != self.key]
        return sorted(keys, key=lambda k: (isinstance(k, Spec), place.get(_column(k), len(place))))


def _column(node: Node) -> str:
    return node if isinstance(node, str) else _column(node.of[0])


def commonest(text: pl.Series, most: int) -> list[str]:
    counts = text.drop_nulls().alias("value").value_counts()
    return counts.sort("count", "value", descending=True)["value"].head(most).to_list()


def parts(vector: Spec, size: int) -> list[Spec]:
    return [make("part", vector, arg=place) for place in range(size)]


def for_each_log(
    context: SearchContext, propose: Callable[[SearchContext], Iterator[Node]]
) -> Iterator[Node]:
    """The logs take turns, so that they share a family's proposals."""
    return in_turns(*map(propose, context.each_log))


def in_turns[T](*streams: Iterator[T]) -> Iterator[T]:
    """One from each in turn, so that a cap on the total cuts them all alike."""
    for turn in zip_longest(*streams):
        yield from (item for item in turn if item is not None)
