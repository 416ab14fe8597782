"""The atoms that the search combines into keys, hidden identities among them."""

import numpy as np

from eventsift.featurize.families.context import DAY, SearchContext, TableStats
from eventsift.featurize.families.within_row import calendar
from eventsift.featurize.specs import Node, make
from eventsift.tables import TIME

LONGEST_DAYS = 40_000


def hidden_parts(context: SearchContext) -> list[Node]:
    """Parts of keys that are never features: beside a card, each may single out one client."""
    stats, clock = context.rows, context.layout.clock
    parts: list[Node] = []
    for number in stats.numbers:
        values = stats.values(number)
        counts_days = len(np.unique(values)) > 10 and np.abs(values).max() < LONGEST_DAYS
        dated = context.timed and clock and clock.known
        if dated and counts_days and (values % 1 == 0).all() and _rises_daily(stats, number):
            parts.append(make("start_day", TIME, number))
    parts += [name for name in stats.named("number", "time") if stats.repeats(name)]
    return parts + (calendar(context, stats, TIME)[:1] if context.timed else [])


def _rises_daily(stats: TableStats, number: Node) -> bool:
    """If it counts days, rows of one client agree on the day minus it, and not on their sum."""
    day = make("period", TIME, over=DAY)

    def agreeing(key: Node, kind: str) -> int:
        """Pairs of (key, day, number) that come to one value."""
        together, apart = (key, make(kind, day, number)), (key, day, number)
        return len(stats.engine.codes(apart, stats.sample)) - len(
            stats.engine.codes(together, stats.sample)
        )

    for key in stats.keys[:6]:
        starts, control = agreeing(key, "minus"), agreeing(key, "plus")
        if starts - control > 4 * np.sqrt(starts + control + 1):
            return True
    return False
