"""Checks that each log is about the ids that it is meant to describe."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_column, encode
from eventsift.pipeline.history import Logs, entity_columns, named_in
from eventsift.pipeline.state import State
from eventsift.progress import say, warn
from eventsift.tables import Layout, title_of

_POOR_MATCH = 0.5
_MIN_ENTITIES = 20  # Fewer may all be new, and without events, by chance.


def check_logs(
    layout: Layout, rows: pl.DataFrame, logs: Logs, partial: Collection[str] = ()
) -> float | None:
    """The share of the rows' entities that the logs name. A log that matches nothing is refused.

    Of the `partial` logs only some keys were drawn, which may all be others by chance.
    """
    for name, log in layout.logs.items():
        if name in partial or log.through in partial:
            continue
        asking = logs[log.through] if log.through else rows
        ids = asking[log.by].drop_nulls().unique()
        found = _count_in(ids, (logs[name][one] for one in (log.key, log.counterpart) if one))
        if len(ids) and not found:
            raise InputError(_no_match(layout, name, ids, logs[name]))
        where = title_of(log.through) if log.through else "the rows"
        say(f"{_titled(name)} names {found:,} of the {len(ids):,} values of {log.by} in {where}.")
    if not layout.entity_logs:
        return None
    if len(logs) > 1:  # Most entities may well be missing from one of several logs.
        ids = rows[layout.entity or ""].drop_nulls().unique()
        found = _count_in(ids, entity_columns(layout, logs.items()))
    share = found / max(len(ids), 1)
    for caution in match_caution(share):
        warn(caution)
    return share


def match_caution(share: float | None) -> list[str]:
    if share is None or share >= _POOR_MATCH:
        return []
    return [
        f"Only {share:.1%} of the entities have an event in the log. Check that the log is whole, "
        "and that both tables write ids alike."
    ]


def check_added_log(
    layout: Layout, state: State, ids: pl.Series, name: str, events: pl.DataFrame
) -> None:
    """`ids` are the entities to score. A log added for them may also be about known entities."""

    def held() -> Iterable[pl.Series]:
        return entity_columns(layout, state.events(*layout.entity_logs))

    ids, new = ids.unique(), {name: events}
    if not (len(ids) and events.height) or _count_in(ids, entity_columns(layout, new.items())):
        return
    named, entity = named_in(layout, new), layout.entity or ""
    if _count_in(named, [state.held_rows([entity])[entity]]) or _count_in(named, held()):
        return
    if len(ids) >= _MIN_ENTITIES and not _count_in(ids, held()):
        raise InputError(_no_match(layout, name, ids, events))
    warn(_no_match(layout, name, ids, events))


def _count_in(ids: pl.Series, columns: Iterable[pl.Series]) -> int:
    """How many of the distinct ids occur in any of the columns."""
    codes = encode(digest_column(ids))
    found = np.zeros(len(codes) + 1, bool)  # The last place takes the -1 of every other id.
    for column in columns:
        found[codes.find(digest_column(column))] = True
    return int(found[:-1].sum())


def _titled(name: str) -> str:
    return "T" + title_of(name)[1:]


def _no_match(layout: Layout, name: str, ids: pl.Series, events: pl.DataFrame) -> str:
    log = layout.logs[name]
    what = "entities" if name in layout.entity_logs else "ids"
    where = title_of(log.through) if log.through else "the rows"
    return (
        f"{_titled(name)} (--events) names none of the {len(ids):,} {what} in {where}. Those have "
        f"{log.by} {ids.min()!r}, and the log has {log.key_in_file} {events[log.key].min()!r}. "
        "Check the file and its key or --entity, and write the ids alike: they are text, so 007 is "
        "not 7."
    )
