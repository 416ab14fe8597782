"""A profile of each entity's events: how many, how varied, how regular, how bursty."""

from collections.abc import Iterator
from itertools import permutations

from eventsift.featurize.families import within_row
from eventsift.featurize.families.context import (
    DAY,
    HOUR,
    MINUTE,
    SearchContext,
    SearchState,
    TableStats,
    for_each_log,
    in_turns,
)
from eventsift.featurize.specs import Node, make
from eventsift.tables import TIME

BUSY = 10  # Events from which a sub-key counts as a busy one.


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    return for_each_log(context, lambda one: _of_log(one, state))


def _of_log(context: SearchContext, state: SearchState) -> Iterator[Node]:
    log, keys = context.table, context.log_keys(state)
    clocks = time_keys(context, log)
    yield context.profile("count")
    yield from (context.profile("mean", flag) for flag in within_row.containments(log))
    streams = [
        in_turns(*(_variety(context, key) for key in keys + clocks)),
        in_turns(*(_amounts(context, number) for number in _numbers(context, log))),
    ]
    if log.frame.timed:
        streams.append(_rhythm(context, log, keys))
    streams.append(_out_of_character(context, log, keys))
    if state.round:
        streams.append(_within(context, keys[:5] + clocks[:2]))
    yield from in_turns(*streams)


def plain_profile(context: SearchContext) -> Iterator[Node]:
    """One figure for each column of each log, for when there is no time to search."""
    for one in context.each_log:
        yield one.profile("count")
        yield from (one.profile("mean", name) for name in one.table.named("number"))
        keys = [name for name in one.table.named("id", "category") if name != one.key]
        yield from (one.profile("distinct", name) for name in keys)


def time_keys(context: SearchContext, log: TableStats) -> list[Node]:
    if not log.frame.timed:
        return []
    clock = context.layout.clock
    known = clock is not None and clock.known
    lengths = [HOUR, DAY, MINUTE] if known else log.windows((context.key,), 3)
    periods: list[Node] = [make("period", TIME, over=n) for n in lengths if n < log.span]
    gap = context.in_log("gap", by=(context.key,))
    return [*periods, *within_row.calendar(context, log, TIME)[:2], gap]


def _numbers(context: SearchContext, log: TableStats) -> list[Node]:
    ids = [make("number", name or "") for name in (context.key, context.log.counterpart)]
    texts = [n for n in within_row.text_numbers(log) if n.of != (context.key,)]
    return [n for n in log.numbers if n not in ids] + texts


def _amounts(context: SearchContext, number: Node) -> Iterator[Node]:
    yield from (
        context.profile(kind, number) for kind in ("mean", "spread", "most", "least", "sum")
    )
    if context.whole_log:
        yield context.profile("quantile", number, arg=0.5)
    else:
        yield context.profile("last", number)
        yield from (context.profile("mean", number, over=window) for window in _windows(context))


def _windows(context: SearchContext) -> list[int]:
    return context.table.windows((context.key,))


def _variety(context: SearchContext, key: Node) -> Iterator[Node]:
    profile = context.profile
    yield profile("distinct", key)
    yield profile("entropy", key)
    yield make("ratio", profile("count"), profile("distinct", key))
    events = context.in_log("count", by=(context.key, key), whole=context.whole_log)
    if context.whole_log:
        yield make("ratio", profile("most", events, per=(key,)), profile("count"))
        yield from (profile(kind, events, per=(key,)) for kind in ("most", "least", "spread"))
    else:
        yield profile("most", events)
        yield from (profile("distinct", key, over=window) for window in _windows(context))
    if context.table.frame.timed:
        yield make("ratio", profile("distinct", key), profile("span"), arg=60)


def _rhythm(context: SearchContext, log: TableStats, keys: list[Node]) -> Iterator[Node]:
    profile, in_log, entity = context.profile, context.in_log, context.key
    gap = in_log("gap", by=(entity,))
    yield profile("span")
    yield make("ratio", profile("count"), profile("span"), arg=60)
    if context.timed:
        yield from (profile(kind, whole=False) for kind in ("gap", "age"))
        yield from (profile("count", over=window) for window in _windows(context))
    yield from (profile("peak", over=window) for window in _windows(context))
    gaps = [gap]
    for key in keys[:4]:
        gaps += [in_log("gap_to_other", entity, by=(key,)), in_log("gap", by=(entity, key))]
    for one in gaps:
        yield profile("mean", make("log", one))
        yield profile("irregularity", one)
        if context.whole_log:
            yield from (
                profile("quantile", one, arg=q) for q in (0.5, 0.1, 0.9)[: 3 if one is gap else 1]
            )
        yield profile("spread", make("log", one))
        yield profile("least", one)
    for date in log.named("time"):
        yield from (profile(kind, make("minus", TIME, date)) for kind in ("least", "mean"))
    for date in context.rows.named("time"):
        yield make("minus", profile("least", TIME), date)


def _out_of_character(context: SearchContext, log: TableStats, keys: list[Node]) -> Iterator[Node]:
    """Where entities belong to something larger, as sessions to accounts: how unlike it each is."""
    entity = context.key
    columns = [key for key in keys if isinstance(key, str)][:6]
    for owner, value in permutations(columns, 2):
        pairs = len(log.engine.codes((entity, owner), log.sample))
        if log.distinct(owner) < 0.8 * pairs and pairs < 1.05 * log.distinct(entity):
            yield context.profile("mean", context.in_log("surprise", value, entity, by=(owner,)))


def _within(context: SearchContext, keys: list[Node]) -> Iterator[Node]:
    """How varied one column is within each value of another, such as IPs per auction."""
    profile, in_log, entity = context.profile, context.in_log, context.key
    if not context.whole_log:
        return
    for sub, key in sorted(permutations(keys, 2), key=lambda p: sum(map(keys.index, p))):
        inside = (entity, sub)
        variety = in_log("distinct", key, by=inside, whole=True)
        events = in_log("count", by=inside, whole=True)
        yield profile("mean", variety, per=(sub,))
        yield profile("most", variety, per=(sub,))
        per_event = make("ratio", variety, events)
        yield profile(
            "mean", make("where", per_event, make("above", events, arg=BUSY - 1)), per=(sub,)
        )
        yield profile("mean", in_log("entropy", key, by=inside, whole=True), per=(sub,))
        yield profile("most", in_log("count", by=(*inside, key), whole=True))
