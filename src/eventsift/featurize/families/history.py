"""What the rows that share a key did before; without a time, how many there are."""

from collections.abc import Iterator
from itertools import permutations

from eventsift.featurize.families.context import Key, SearchContext, SearchState, in_turns
from eventsift.featurize.specs import Node, make


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    singles = [(key,) for key in context.rows.keys]
    if not context.timed:
        yield from in_turns(*(counts(context, key) for key in state.keys))
        keys = [key[0] for key in state.keys if len(key) == 1][:8]
        for wide, narrow in permutations(keys, 2):
            pair = context.over_rows("count", by=(wide, narrow))
            yield make("ratio", pair, context.over_rows("count", by=(wide,)), arg=1)
        return
    # The busiest ids act even where their labels do not agree, so they are always tried.
    keys_tried = list(dict.fromkeys(singles[:3] + state.keys))
    pairs = [(a, b) for (a,) in singles[:2] for (b,) in singles[:6] if a != b]
    yield from in_turns(
        in_turns(*(_activity(context, key) for key in keys_tried)),
        in_turns(*(_amounts(context, key, state) for key in keys_tried)),
        in_turns(*(_variety(context, key, state) for key in keys_tried)),
        in_turns(*(_activity(context, key) for key in pairs if state.round)),
    )


def counts(context: SearchContext, key: Key) -> Iterator[Node]:
    yield context.over_rows("count", by=key)
    for part in key if len(key) > 1 else ():
        wider = context.over_rows("count", by=tuple(other for other in key if other != part))
        yield make("ratio", context.over_rows("count", by=key), wider, arg=1)


def _activity(context: SearchContext, key: Key) -> Iterator[Node]:
    past, windows = context.over_rows, context.rows.windows(key)
    yield past("gap", by=key)
    if context.hindsight:
        yield past("next_gap", by=key, whole=True)
        yield past("count", by=key, whole=True)
    # A share of all rows stays level as history grows, where a count would only climb.
    yield make("ratio", past("count", by=key), past("count"), arg=10)
    yield from (past("count", by=key, over=window) for window in windows)
    yield past("age", by=key)
    yield past("first_sighting", by=key)
    yield from (past("decayed", by=key, over=window) for window in windows[:3])
    for short in windows[:-1]:
        recent, usual = past("count", by=key, over=short), past("count", by=key, over=windows[-1])
        yield make("ratio", recent, usual, arg=1)
    yield past("count", by=key)
    yield past("irregularity", past("gap", by=key), by=key)
    yield past("against_usual", past("gap", by=key), by=key)


def _amounts(context: SearchContext, key: Key, state: SearchState) -> Iterator[Node]:
    past, windows = context.over_rows, context.rows.windows(key)

    def of(number: Node) -> Iterator[Node]:
        unusual = past("against_usual", number, by=key)
        yield unusual
        yield past("mean", number, by=key)
        yield past("deviations", number, by=key)
        if context.hindsight:
            yield past("against_usual", number, by=key, whole=True)
        for window in reversed(windows[-3:]):
            yield past("against_usual", number, by=key, over=window)
            yield past("most", unusual, by=key, over=window)
            yield past("mean", unusual, by=key, over=window)
            yield past("most", number, by=key, over=window)
            yield past("sum", number, by=key, over=window)
        yield make("minus", number, past("last", number, by=key))
        yield past("spread", number, by=key)
        yield past("least", number, by=key)

    own = [make("number", part) for part in key]
    amounts = [n for n in state.numbers if n not in key and n not in own]
    amounts.sort(key=lambda number: not isinstance(number, str))  # Sure amounts before codes.
    return in_turns(*map(of, amounts[:4]))


def _variety(context: SearchContext, key: Key, state: SearchState) -> Iterator[Node]:
    past, windows = context.over_rows, context.rows.windows(key)

    def of(other: Node) -> Iterator[Node]:
        yield past("share", other, by=key)
        yield from (past("distinct", other, by=key, over=window) for window in windows[::-2])
        yield past("first_sighting", by=(*key, other))
        yield past("changed", other, by=key)
        if context.hindsight:
            yield past("distinct", other, by=key, whole=True)

    singles = [other[0] for other in state.keys if len(other) == 1]
    others = [other for other in dict.fromkeys(context.rows.keys[:3] + singles) if other not in key]
    return in_turns(*map(of, others[:6]))
