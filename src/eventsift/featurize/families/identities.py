"""The atoms that the search combines into keys, hidden identities among them."""

import numpy as np

from eventsift.featurize.families.ground import DAY, Ground, Survey
from eventsift.featurize.families.within_row import calendar
from eventsift.featurize.specs import Node, make
from eventsift.tables import TIME

LONGEST_DAYS = 40_000


def hidden_parts(ground: Ground) -> list[Node]:
    """Parts of keys that are never features: beside a card, each may single out one client."""
    survey, clock = ground.rows, ground.layout.clock
    parts: list[Node] = []
    for number in survey.numbers:
        values = survey.values(number)
        counts_days = len(np.unique(values)) > 10 and np.abs(values).max() < LONGEST_DAYS
        dated = ground.timed and clock and clock.known
        if dated and counts_days and (values % 1 == 0).all() and _rises_daily(survey, number):
            parts.append(make("start_day", TIME, number))
    parts += [name for name in survey.named("number", "time") if survey.repeats(name)]
    return parts + (calendar(ground, survey, TIME)[:1] if ground.timed else [])


def _rises_daily(survey: Survey, number: Node) -> bool:
    """If it counts days, rows of one client agree on the day minus it, and not on their sum."""
    day = make("period", TIME, over=DAY)

    def agreeing(key: Node, kind: str) -> int:
        """Pairs of (key, day, number) that come to one value."""
        together, apart = (key, make(kind, day, number)), (key, day, number)
        return len(survey.engine.codes(apart, survey.sample)) - len(
            survey.engine.codes(together, survey.sample)
        )

    for key in survey.keys[:6]:
        starts, control = agreeing(key, "minus"), agreeing(key, "plus")
        if starts - control > 4 * np.sqrt(starts + control + 1):
            return True
    return False
