"""The choices for each slot of the grammar, read off one table without its labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from eventsift.featurize.families.context import (
    Key,
    Route,
    SearchContext,
    SearchState,
    TableStats,
    in_turns,
)
from eventsift.featurize.families.within_row import calendar
from eventsift.featurize.specs import Node, make
from eventsift.tables import TIME

_MAX_KEYS = 6
_MAX_ROLES = 6
_MAX_NUMBERS = 10
_MAX_FILTERS = 40
_MAX_FILTER_VALUES = 8  # Of one column.
_MIN_SHARE = 0.01  # Of the events, for a filter.
_MIN_OVERLAP = 0.3  # The share of an id's rows whose value occurs in another role.
_MIN_KEY_ROWS = 20


@dataclass(frozen=True, eq=False)
class Slots:
    context: SearchContext
    table: TableStats  # The events that are aggregated.
    asker: TableStats  # The table whose rows get the values.
    ways: list[Route]  # Without other roles. They come best first, and so do the columns.
    columns: list[str]

    @classmethod
    def of_rows(cls, context: SearchContext, state: SearchState) -> Self:
        rows = context.rows
        plain: list[Key] = [(key,) for key in rows.keys if isinstance(key, str)]
        keys = list(dict.fromkeys(in_turns(iter(plain[:3]), iter(state.keys))))
        return cls(context, rows, rows, list(map(Route, keys[:_MAX_KEYS])), state.columns)

    @classmethod
    def of_log(cls, context: SearchContext, state: SearchState) -> Self:
        """The log as the rows see it: by its own route, and through other ids that both have."""
        ids = context.table.named("id", "category")
        shared = [Route((key,)) for key in context.rows.keys if key in ids]
        ways = list(dict.fromkeys([context.route, *shared]))
        return cls(context, context.table, context.rows, ways[:3], state.columns)

    @classmethod
    def within_log(cls, context: SearchContext, state: SearchState) -> Self:
        """The log as each of its own events sees it."""
        others = [key for key in context.log_keys(state) if isinstance(key, str)]
        ways = [Route((key,)) for key in (*others[: _MAX_KEYS - 1], context.key)]
        return cls(context, context.table, context.table, ways, state.columns)

    @property
    def source(self) -> str:
        return self.table.source

    @property
    def asks_itself(self) -> bool:
        """Whether each row is an event too, and so has values of its own to compare."""
        return self.table is self.asker

    @property
    def in_time(self) -> bool:
        return self.asker.frame.timed and self.table.frame.timed

    def scope(self, route: Route, over: int | None, *, in_order: bool) -> dict[str, Any]:
        """The fields of a spec that say which events it reads."""
        of_log = self.table is self.context.events
        whole = of_log and self.context.whole_log and not (over or in_order)
        return {"by": route.by, "on": route.on, "over": over, "source": self.source, "whole": whole}

    def can_aggregate(self, route: Route) -> bool:
        """Without a time, a row is among its key's events at fit, and a new row is not.

        That makes no difference only where nearly every key has many rows.
        """
        if self.table is not self.context.rows or self.in_time:
            return True
        engine, frame = self.table.engine, self.table.frame

        def is_crowded() -> bool:
            codes = engine.codes(route.on or route.by, frame).rows
            sizes = np.bincount(codes[codes >= 0])
            return bool(sizes[sizes >= _MIN_KEY_ROWS].sum() > 0.9 * len(codes))

        return frame.cache.get(("is crowded", route), is_crowded)

    @cached_property
    def routes(self) -> list[Route]:
        own = self.ways
        ids = [by[0] for by, on in own if len(by) == 1 and isinstance(by[0], str) and not on]
        pairs = [(a, b) for a in ids for b in self.table.named("id") if a != b]
        overlaps = {pair: self._overlap(*pair) for pair in pairs}
        pairs = sorted(
            (p for p in pairs if overlaps[p] >= _MIN_OVERLAP), key=lambda p: -overlaps[p]
        )
        roles = [Route((a,), (b,)) for a, b in pairs[:_MAX_ROLES]]
        return own[:2] + list(in_turns(iter(roles), iter(own[2:]), self._hops()))

    def _hops(self) -> Iterator[Route]:
        """To the id in the latest event of the row's own key, such as the account's last device."""
        if self.table.frame.timed and self.ways and (self.in_time or not self.asks_itself):
            route = self.ways[0] if not self.asks_itself else Route(self.own_key)
            scope = self.scope(route, None, in_order=self.in_time)
            for key in [key for key in self._other_ids if self.table.repeats(key)][:2]:
                yield Route((make("last", key, **scope),), (key,))

    @property
    def _other_ids(self) -> list[str]:
        return [key for key in self.table.named("id") if key not in self.own_key]

    def _overlap(self, own: str, other: str) -> float:
        def compute() -> float:
            engine = self.table.engine
            in_one_event = [engine.digests(name, self.table.sample) for name in (own, other)]
            if np.mean(np.equal(*in_one_event)) > 0.5:  # It is the same id, and no other role.
                return 0.0
            values = engine.digests(own, self.asker.sample)
            return float(np.mean(engine.codes((other,), self.table.frame).find(values) >= 0))

        return self.table.sample.cache.get(("overlap", own, other, self.asks_itself), compute)

    @cached_property
    def _numbers(self) -> list[Node]:
        """Sure amounts before integers that may be codes, and those in use first."""
        context = self.context
        place = {name: rank for rank, name in enumerate(self.columns)}

        def order(number: Node) -> tuple[bool, int]:
            name = number if isinstance(number, str) else str(number.of[0])
            return not isinstance(number, str), place.get(name, len(place))

        named = [*self.own_key, *(log.counterpart for log in context.layout.logs.values())]
        ids = [make("number", name) for name in named if name]
        numbers = [n for n in self.table.numbers if n not in ids and self.table.distinct(n) > 2]
        return sorted(numbers, key=order)[:_MAX_NUMBERS]

    def _is_skewed(self, number: Node) -> bool:
        low, middle, high = np.quantile(self.table.values(number), [0.01, 0.5, 0.99])
        return bool(low >= 0 and high - middle > 3 * (middle - low))

    @cached_property
    def values(self) -> list[Node]:
        """A long tail would rule any mean, so its logarithm comes first."""
        skewed = [number for number in self._numbers if self._is_skewed(number)]
        return [make("log", n) if n in skewed else n for n in self._numbers] + skewed

    @cached_property
    def ratios(self) -> list[Node]:
        """Of amounts within an event, such as the price of one unit."""
        skewed = [number for number in self._numbers if self._is_skewed(number)][:5]
        middle = {number: np.median(self.table.values(number)) for number in skewed}
        pairs = (sorted(pair, key=lambda n: -middle[n]) for pair in combinations(skewed, 2))
        return [make("log", make("ratio", *pair)) for pair in pairs]

    @cached_property
    def filters(self) -> list[Node]:
        table = self.table
        # With fewest values first, since those are the kinds of event.
        categories = sorted(table.named("category"), key=table.distinct)
        switches = [name for name in table.named("number") if table.distinct(name) == 2]
        values = [flag for name in categories for flag in self._values_of(name)]
        ranges = (flag for name in [*switches, *self._numbers[:4]] for flag in self._ranges(name))
        flags = in_turns(iter(values), ranges, self._in_time(values[:_MAX_FILTER_VALUES]))
        return list(dict.fromkeys([*values[:_MAX_FILTER_VALUES], *flags]))[:_MAX_FILTERS]

    @cached_property
    def ids(self) -> list[str]:
        """Those whose different values are counted."""
        return [key for key in self.table.keys if isinstance(key, str)][:_MAX_KEYS]

    def _values_of(self, name: str) -> Iterator[Node]:
        for value in self.table.commonest(name, _MAX_FILTER_VALUES):
            if self.table.values(flag := make("equals", name, arg=value)).mean() >= _MIN_SHARE:
                yield flag

    def _ranges(self, number: Node) -> Iterator[Node]:
        values = self.table.values(number)
        for kind, share in (("above", 0.9), ("at_most", 0.1)):
            # A round cut reads better, and does not follow the sample's last digits.
            cut = float(f"{np.quantile(values, share):.2g}")
            cut = float(values.min()) if cut >= values.max() else cut
            if _MIN_SHARE <= np.mean(values > cut) <= 1 - _MIN_SHARE:
                yield make(kind, number, arg=cut)

    def _in_time(self, kinds: list[Node]) -> Iterator[Node]:
        """Events by their place: first or last of a key, new to it, after others, or by hour."""
        if not (self.table.frame.timed and self.own_key):
            return iter(())
        own: dict[str, Any] = {"by": self.own_key, "source": self.source}
        earliest = (make("at_most", make("count", **own), arg=before) for before in (0, 4))
        others = self._other_ids[:3]
        new = (
            make("first_sighting", by=(*self.own_key, key), source=self.source) for key in others
        )
        after = (make("above", make("last", flag, **own), arg=0) for flag in kinds)
        hours = (
            flag
            for hour in calendar(self.context, self.table, TIME)[:1]
            for flag in (make("at_most", hour, arg=5), make("above", hour, arg=17))
        )
        # Only a finished log can say which events are a key's last.
        finished = self.table is self.context.events and self.context.whole_log
        left = make("minus", make("count", **own, whole=True), make("count", **own))
        latest = (make("at_most", left, arg=count) for count in (1, 5) if finished)
        return in_turns(earliest, latest, new, after, hours)

    @property
    def own_key(self) -> Key:
        """Whose events they are."""
        if self.table is not self.context.rows:
            return (self.context.key,)
        entity = self.context.layout.entity
        return (entity,) if entity else next((route.by for route in self.ways), ())

    def usual_window(self, route: Route) -> int | None:
        """One that holds a few of the key's events."""
        windows = self._windows(route)
        return windows[2 * len(windows) // 3] if windows else None

    def windows(self, route: Route, near: int | None) -> list[int | None]:
        """All lengths, those closest to `near` first."""
        windows = self._windows(route)
        middle = near or (windows[-1] if windows else 1)
        return [*sorted(windows, key=lambda length: abs(np.log(length / middle))), None]

    def _windows(self, route: Route) -> list[int]:
        return self.table.windows(route.on or route.by, most=12) if self.in_time else []
