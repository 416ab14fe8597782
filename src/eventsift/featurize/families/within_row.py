"""Features of one row: parsed text, parts of the time, and arithmetic on promising numbers."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from eventsift.featurize.families.context import DAY, HOUR, SearchContext, SearchState, TableStats
from eventsift.featurize.specs import Node, Spec, make
from eventsift.tables import TIME

MAX_VERSIONS = 2000
_SIGNS = ("ratio", "minus", "times", "plus")


def text_numbers(stats: TableStats) -> Iterator[Spec]:
    for name in stats.spelled:
        kinds = ["length", "digits", "capitals", "signs"]
        kinds += ["version"] if stats.distinct(name) <= MAX_VERSIONS else []
        yield from filter(stats.varies, (make(kind, name) for kind in kinds))


def containments(stats: TableStats) -> Iterator[Node]:
    for text, piece in permutations(stats.spelled[:8], 2):
        if stats.varies(spec := make("contains", text, piece)):
            yield spec


def calendar(context: SearchContext, stats: TableStats, time: str) -> list[Node]:
    """Only parts that come round at least twice: the others would stand for the date itself."""
    clock = context.layout.clock
    if time == TIME and not (clock and clock.known):
        return []
    seconds = stats.values(time)
    span = np.ptp(seconds) * 1e9 if len(seconds) else 0
    cycles = {"hour": DAY / 2, "weekday": 7 * DAY, "minute": HOUR, "day_of_month": 30 * DAY}
    kinds = [kind for kind, cycle in cycles.items() if span >= 1.9 * cycle]
    return [make(kind, time, arg=context.timezone) for kind in kinds]


def amount_readings(stats: TableStats) -> Iterator[Node]:
    for number in stats.numbers:
        values = stats.values(number)
        others = values[values != 0]
        if len(others) > 1 and (others % 1 != 0).any() and np.median(np.abs(others)) > 2:
            yield make("cents", number)
        # Zeros far below everything else stand for "unknown".
        if 1 < len(others) < 0.99 * len(values) and np.quantile(others, 0.02) > others.std() / 4:
            yield make("nonzero", number)


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    stats = context.rows
    dates = stats.named("time")
    yield from (n for n in stats.numbers if n != make("number", context.layout.entity or ""))
    if context.timed:
        yield from calendar(context, stats, TIME)
        yield from [TIME] if context.same_period else []
        yield from (make("minus", TIME, date) for date in dates)
    for date in dates:
        yield from [date] if not context.timed or context.same_period else []
        yield from calendar(context, stats, date)
    yield from (make("minus", a, b) for a, b in combinations(dates[:6], 2))
    yield from containments(stats)
    yield from text_numbers(stats)
    yield from amount_readings(stats)
    for a, b in combinations(stats.named("id", "category")[:20], 2):
        if set(stats.commonest(a, 3)) & set(stats.commonest(b, 3)):
            yield make("differs", a, b)


def propose_arithmetic(context: SearchContext, state: SearchState) -> Iterator[Node]:
    own = [make("nonzero", n) if _has_placeholder(context, n) else n for n in state.numbers[:12]]
    # Arithmetic on arithmetic can be told to nobody, and on codes it means nothing.
    plain = [w for w in state.winners if isinstance(w, str) or w.kind not in (*_SIGNS, "number")]
    best = list(dict.fromkeys(plain[:6] + state.numbers[:2]))
    for numbers in (own[:6], best, own):
        for a, b in combinations(numbers, 2):
            yield from (make(kind, a, b) for kind in _SIGNS)


def _has_placeholder(context: SearchContext, number: Node) -> bool:
    readings = context.rows.sample.cache.get("readings", lambda: set(amount_readings(context.rows)))
    return make("nonzero", number) in readings
