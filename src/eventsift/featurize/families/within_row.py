"""Features of one row: parsed text, parts of the time, and arithmetic on promising numbers."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from eventsift.featurize.families.ground import DAY, HOUR, Focus, Ground, Survey
from eventsift.featurize.specs import Node, Spec, make
from eventsift.tables import TIME

MOST_VERSIONS = 2000
_SIGNS = ("ratio", "minus", "times", "plus")


def text_numbers(survey: Survey) -> Iterator[Spec]:
    for name in survey.spelled:
        kinds = ["length", "digits", "capitals", "signs"]
        kinds += ["version"] if survey.distinct(name) <= MOST_VERSIONS else []
        yield from filter(survey.varies, (make(kind, name) for kind in kinds))


def containments(survey: Survey) -> Iterator[Node]:
    for text, piece in permutations(survey.spelled[:8], 2):
        if survey.varies(spec := make("contains", text, piece)):
            yield spec


def calendar(ground: Ground, survey: Survey, time: str) -> list[Node]:
    """Only parts that come round at least twice: the others would stand for the date itself."""
    clock = ground.layout.clock
    if time == TIME and not (clock and clock.known):
        return []
    seconds = survey.values(time)
    span = np.ptp(seconds) * 1e9 if len(seconds) else 0
    cycles = {"hour": DAY / 2, "weekday": 7 * DAY, "minute": HOUR, "day_of_month": 30 * DAY}
    kinds = [kind for kind, cycle in cycles.items() if span >= 1.9 * cycle]
    return [make(kind, time, arg=ground.timezone) for kind in kinds]


def amount_readings(survey: Survey) -> Iterator[Node]:
    for number in survey.numbers:
        values = survey.values(number)
        others = values[values != 0]
        if len(others) > 1 and (others % 1 != 0).any() and np.median(np.abs(others)) > 2:
            yield make("cents", number)
        # Zeros far below everything else stand for "unknown".
        if 1 < len(others) < 0.99 * len(values) and np.quantile(others, 0.02) > others.std() / 4:
            yield make("nonzero", number)


def propose(ground: Ground, focus: Focus) -> Iterator[Node]:
    survey = ground.rows
    dates = survey.named("time")
    yield from (n for n in survey.numbers if n != make("number", ground.layout.entity or ""))
    if ground.timed:
        yield from calendar(ground, survey, TIME)
        yield from [TIME] if ground.same_period else []
        yield from (make("minus", TIME, date) for date in dates)
    for date in dates:
        yield from [date] if not ground.timed or ground.same_period else []
        yield from calendar(ground, survey, date)
    yield from (make("minus", a, b) for a, b in combinations(dates[:6], 2))
    yield from containments(survey)
    yield from text_numbers(survey)
    yield from amount_readings(survey)
    for a, b in combinations(survey.named("id", "category")[:20], 2):
        if set(survey.commonest(a, 3)) & set(survey.commonest(b, 3)):
            yield make("differs", a, b)


def propose_arithmetic(ground: Ground, focus: Focus) -> Iterator[Node]:
    own = [make("nonzero", n) if _has_placeholder(ground, n) else n for n in focus.numbers[:12]]
    # Arithmetic on arithmetic can be told to nobody, and on codes it means nothing.
    plain = [w for w in focus.winners if isinstance(w, str) or w.kind not in (*_SIGNS, "number")]
    best = list(dict.fromkeys(plain[:6] + focus.numbers[:2]))
    for numbers in (own[:6], best, own):
        for a, b in combinations(numbers, 2):
            yield from (make(kind, a, b) for kind in _SIGNS)


def _has_placeholder(ground: Ground, number: Node) -> bool:
    readings = ground.rows.sample.cache.get("readings", lambda: set(amount_readings(ground.rows)))
    return make("nonzero", number) in readings
