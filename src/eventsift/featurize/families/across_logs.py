"""Where there are several logs: one log against another, and a short summary of each."""

from collections.abc import Iterator
from itertools import combinations, permutations

from eventsift.featurize.families.context import SearchContext, SearchState, for_each_log, in_turns
from eventsift.featurize.specs import Node, make
from eventsift.tables import TIME

_MAX_FLAGS = 2  # Of one category's values.
_MIN_SHARE = 0.05  # Of the events, that a flag must mark and leave unmarked.


def propose_comparisons(context: SearchContext, state: SearchState) -> Iterator[Node]:
    logs = context.each_log
    return in_turns(
        in_turns(*(_side_by_side(*pair) for pair in combinations(logs, 2))),
        in_turns(*(_one_after_another(*pair) for pair in permutations(logs, 2))),
    )


def _side_by_side(one: SearchContext, other: SearchContext) -> Iterator[Node]:
    def compared(comparison: str, kind: str, *of: Node, **rest: object) -> Node:
        pair = (log.profile(kind, *of, **rest) for log in (one, other))
        return make(comparison, *pair, arg=1 if comparison == "ratio" else None)

    yield compared("ratio", "count")
    if not (one.log.time and other.log.time):
        return
    if one.timed:
        yield compared("minus", "gap", whole=False)
        for window in reversed(one.table.windows((one.key,))):
            yield compared("ratio", "count", over=window)
    else:
        yield from (compared("minus", kind, TIME) for kind in ("most", "least"))


def _one_after_another(one: SearchContext, earlier: SearchContext) -> Iterator[Node]:
    """How soon an event follows one of another log, as a payout may follow a password reset."""
    if one.log.time and earlier.log.time and one.route.by == earlier.route.by:
        on = (earlier.key,) if earlier.key != one.key else ()
        delay = earlier.in_log("gap", by=(one.key,), on=on)
        yield one.profile("least", delay)
        yield one.profile("last", delay)
        yield one.profile("mean", make("log", delay))


def propose_recent_means(context: SearchContext, state: SearchState) -> Iterator[Node]:
    """Several logs share the proposals, so a few that say much of each column come apart."""
    if len(context.each_log) < 2 or not context.timed:
        return iter(())
    return for_each_log(context, _recent_means)


def _recent_means(context: SearchContext) -> Iterator[Node]:
    log = context.table
    flags = [make("empty", column.name) for column in log.columns if column.role != "set"]
    for name in log.named("category"):
        flags += [make("equals", name, arg=value) for value in log.commonest(name, _MAX_FLAGS)]
    values = [
        *log.numbers,
        *(f for f in flags if _MIN_SHARE < log.values(f).mean() < 1 - _MIN_SHARE),
    ]
    lengths = log.windows((context.key,), most=5)
    # Half-lives of a few events first, then the longer and the shorter ones.
    for half_life in lengths[2:3] + lengths[3:4] + lengths[1:2] or lengths:
        yield from (context.profile("decayed_mean", value, over=half_life) for value in values)
