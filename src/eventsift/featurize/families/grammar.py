"""A grammar of features, in which any choice in one slot combines with any in the others.

It is too large to list. It offers places to start from, and the queries that differ from a given
one in a single slot. `selection/search/climbing.py` moves through it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from eventsift.featurize.families.context import Route, SearchContext, SearchState, in_turns
from eventsift.featurize.families.slots import Slots
from eventsift.featurize.specs import Node, Spec, make
from eventsift.featurize.wording import is_flag
from eventsift.tables import TIME

_OF_VALUES = ("mean", "sum", "most", "least", "spread", "trend", "last", "decayed")
_OF_EVENTS = ("count", "share", "since")  # These read the filter alone.
_COMPARABLE = ("mean", "most", "least", "last")  # They have the unit of the row's own value.
_OF_THE_ROW = ("moved", "usual_hour")  # They hold a comparison with the row already.
_NEED_TIME = ("since", "last", "moved")


@dataclass(frozen=True)
class Query:
    reducer: str
    route: Route
    value: Node | Query | None = None
    filter: Node | Query | None = None  # A query stands for the events at which it is above 0.
    over: int | None = None
    # What it is taken from: the row's own value, or an aggregate that differs in one slot.
    against: Literal["own"] | Query | None = None
    absolute: bool = False
    second: Node | None = None  # The other coordinate of a distance.

    @property
    def complexity(self) -> int:
        """How many clauses its sentence needs, beyond a plain aggregate's."""
        second = self.second or (isinstance(self.value, Spec) and is_flag(self.value))
        hop = bool(self.route.on) and isinstance(self.route.by[0], Spec)
        clauses = (hop, self.filter, self.against, self.route.on, second, len(self.route.by) > 1)
        nested = (one for one in (self.value, self.filter) if isinstance(one, Query))
        return sum(map(bool, clauses)) + sum(one.complexity for one in nested)


class Grammar:
    """Queries over one table, asked by the rows to score or by that table's own events."""

    def __init__(self, slots: Slots, inner: Grammar | None = None) -> None:
        """`inner` gives the queries that each event can ask, to serve as values and filters."""
        self.slots, self.inner = slots, inner or self

    @classmethod
    def all_of(cls, context: SearchContext, state: SearchState) -> list[Grammar]:
        grammars = [cls(Slots.of_rows(context, state))]
        for view in context.each_log:
            inner = cls(Slots.within_log(view, state))
            grammars.append(cls(Slots.of_log(view, state), inner))
        return grammars

    def spec(self, query: Query) -> Spec:
        slots, reducer = self.slots, query.reducer
        value, flag = self._node(query.value), self._node(query.filter)
        if flag and isinstance(query.filter, Query):
            flag = make("above", flag, arg=0)
        scope = slots.scope(query.route, query.over, in_order=reducer in _NEED_TIME)
        if reducer in _OF_EVENTS:
            kinds = {"count": ("count", "sum"), "share": ("", "mean"), "since": ("gap", "since")}
            spec = make(kinds[reducer][flag is not None], *filter(None, [flag]), **scope)
        else:
            assert value is not None
            seen = (
                make("only" if reducer == "distinct" else "where", value, flag) if flag else value
            )
            spec = make(reducer, seen, *filter(None, [query.second]), **scope)
        if isinstance(query.against, Query):
            other = self.spec(query.against)
            is_count = reducer in ("count", "sum", "distinct", "decayed")
            spec = make("ratio", spec, other, arg=1) if is_count else make("minus", spec, other)
        elif query.against and value:
            spec = make("minus", value, spec)
        return make("absolute", spec) if query.absolute else spec

    def _node(self, slot: Node | Query | None) -> Node | None:
        return self.inner.spec(slot) if isinstance(slot, Query) else slot

    def parse(self, node: Node) -> Query | None:
        """A family's spec as a query, so that the families serve as first guesses."""
        if not isinstance(node, Spec) or node.per or node.reads_labels:
            return None
        route, value = Route(node.by, node.on), node.of[0] if node.of else None
        if node.source != self.slots.source or not node.by:
            return None
        match node.kind:
            case "count" | "decayed" if not node.of:
                query = Query("count", route, over=node.over)
            case "distinct" if value in self.slots.ids:
                query = Query("distinct", route, value, over=node.over)
            case "gap":
                query = Query("since", route)
            case "against_usual" | "deviations":
                query = Query("mean", route, value, over=node.over, against="own")
            case "mean" if isinstance(value, Spec) and value.kind == "equals":
                query = Query("share", route, filter=value, over=node.over)
            case kind if kind in _OF_VALUES and isinstance(value, Spec) and value.kind == "where":
                query = Query(kind, route, value.of[0], value.of[1], node.over)
            case kind if kind in _OF_VALUES:
                query = Query(kind, route, value, over=node.over)
            case _:
                return None
        return query if self.allows(query) else None

    def allows(self, query: Query) -> bool:
        slots, reducer = self.slots, query.reducer
        of_row = query.against == "own" or reducer in _OF_THE_ROW
        rules = (
            slots.in_time or not (query.over or reducer in _NEED_TIME),
            slots.table.frame.timed or reducer not in ("trend", "usual_hour"),
            slots.asks_itself or not of_row,
            query.against != "own" or reducer in _COMPARABLE,
            (query.value is None) == (reducer in _OF_EVENTS),
            (query.value == TIME) == (reducer == "usual_hour"),
            (query.value in slots.ids) == (reducer == "distinct"),
            reducer != "distinct" or query.value not in query.route.by,
            reducer != "decayed" or query.over is not None,
            reducer != "share" or query.filter is not None,
            reducer == "moved" or query.second is None,
            not (reducer in _OF_THE_ROW and (query.filter or query.against)),
            not (reducer in _NEED_TIME and query.over),
            not query.absolute or query.against is not None,
            slots.can_aggregate(query.route),
            not isinstance(query.against, Query) or self.allows(query.against),
        )
        return all(rules)

    def starts(self) -> Iterator[Query]:
        """Simple queries, each of which tries one thing that the families do not."""
        routes = self.slots.routes
        streams = [
            in_turns(*map(self._filtered, routes)),
            in_turns(
                *(self._in_another_role(route) for route in routes if route not in self.slots.ways)
            ),
            self.comparisons(),
            in_turns(*map(self._of_comparisons, routes[:2])),
            (Query("trend", route, value) for value in self.slots.values for route in routes[:2]),
        ]
        return filter(self.allows, in_turns(*streams))

    def _filtered(self, route: Route) -> Iterator[Query]:
        for flag in self.slots.filters:
            yield Query("since" if self.slots.in_time else "share", route, filter=flag)
            yield Query("count", route, filter=flag, over=self.slots.usual_window(route))
            yield from (Query("mean", route, value, flag) for value in self.slots.values[:1])

    def _in_another_role(self, route: Route) -> Iterator[Query]:
        yield Query("count", route, over=self.slots.usual_window(route))
        yield Query("since", route)
        yield from (Query("mean", route, value) for value in self.slots.values)

    def comparisons(self) -> Iterator[Query]:
        """Of an event with others of its key."""

        def of(route: Route) -> Iterator[Query]:
            yield Query("usual_hour", route, TIME)
            for value in self.slots.values:
                yield Query("mean", route, value, against="own")
                yield Query("moved", route, value)
            yield from (Query("mean", route, ratio, against="own") for ratio in self.slots.ratios)

        routes = [route for route in self.slots.routes if not route.on]
        return filter(self.allows, in_turns(*map(of, routes)))

    def _of_comparisons(self, route: Route) -> Iterator[Query]:
        for value in self._inner_values:
            yield Query("mean", route, value, over=self.slots.usual_window(route))
        yield from (Query("mean", route, ratio) for ratio in self.slots.ratios)

    @cached_property
    def _inner_values(self) -> list[Query]:
        if self.inner is self and not self.slots.in_time:
            return []
        signed = list(self.inner.comparisons())
        both = ([replace(q, absolute=True), q] if q.against else [q] for q in signed)
        return [query for pair in both for query in pair]

    def neighbours(self, query: Query) -> Iterator[Query]:
        """Those that differ in one slot, with the slots taking turns."""
        moves = (*self._moves(query), self._compared(query), self._nested(query))
        return (one for one in in_turns(*moves) if one != query and self.allows(one))

    def _moves(self, query: Query) -> list[Iterator[Query]]:
        slots, other = self.slots, query.against
        reducers = _OF_EVENTS if query.value is None else (*_OF_VALUES, "moved")
        seconds = slots.values if query.reducer == "moved" else []

        def changed(**change: object) -> Query:
            """An aggregate that it is compared with changes alike, where they were alike."""
            new = replace(query, **change)  # type: ignore[arg-type]
            if not isinstance(other, Query):
                return new
            alike = {n: one for n, one in change.items() if vars(other)[n] == vars(query)[n]}
            return replace(new, against=replace(other, **alike))  # type: ignore[arg-type]

        def with_value(value: Node | Query) -> Query:
            like = {"count": "sum", "share": "mean", "since": "last", "distinct": "mean"}
            return changed(value=value, reducer=like.get(query.reducer, query.reducer))

        # A flag as the value counts the events that meet both it and the filter.
        flags = [flag for flag in slots.filters if flag != query.filter] if query.filter else []

        return [
            (changed(over=window) for window in slots.windows(query.route, query.over)),
            (changed(reducer=reducer) for reducer in reducers),
            (changed(filter=flag) for flag in (None, *slots.filters)),
            map(with_value, in_turns(iter(slots.values), iter(slots.ratios))),
            map(with_value, flags if query.value is None or query.value in flags else ()),
            (changed(reducer="distinct", value=key) for key in slots.ids),
            (changed(route=route) for route in slots.routes),
            (changed(second=value) for value in seconds if value != query.value),
        ]

    def _compared(self, query: Query) -> Iterator[Query]:
        plain = replace(query, against=None, absolute=False)
        yield from (plain, replace(plain, against="own"), replace(query, absolute=True))
        others = in_turns(
            (replace(plain, filter=flag) for flag in (None, *self.slots.filters) if query.filter),
            (replace(plain, over=window) for window in [None] if query.over),
            (replace(plain, route=route) for route in self.slots.routes[:4]),
        )
        for other in others:
            if other != plain:
                yield replace(plain, against=other)

    def _nested(self, query: Query) -> Iterator[Query]:
        """Change the query that serves as its value, or make it the value or filter of another."""
        if isinstance(query.value, Query):
            for inner in self.inner.neighbours(query.value):
                if not isinstance(inner.value, Query) and not isinstance(inner.filter, Query):
                    yield replace(query, value=inner)
        elif self.inner is self and self.slots.in_time and not isinstance(query.filter, Query):
            for route in self.slots.routes[:3]:
                window = self.slots.usual_window(route)
                yield Query("mean", route, query, over=window)
                yield Query("most", route, query, over=window)
                yield Query("share", route, filter=query, over=window)
