"""The atoms that the search combines into keys, hidden identities among them."""

import numpy as np

from eventsift.featurize.families.ground import Ground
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
        if ground.timed and clock and clock.known and counts_days and (values % 1 == 0).all():
            parts.append(make("start_day", TIME, number))
    parts += [name for name in survey.named("number", "time") if survey.repeats(name)]
    return parts + (calendar(ground, survey, TIME)[:1] if ground.timed else [])
