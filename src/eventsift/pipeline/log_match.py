"""Checks that a log is about the entities that it is meant to describe."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_column, encode
from eventsift.pipeline.history import named_in
from eventsift.pipeline.state import State
from eventsift.progress import say, warn
from eventsift.tables import Layout

_POOR_MATCH = 0.5
_MIN_ENTITIES = 20  # Fewer may all be new, and without events, by chance.


def check_log(layout: Layout, rows: pl.DataFrame, log: pl.DataFrame | None) -> float | None:
    """The share of the rows' entities that the log names. A log that names none is refused."""
    if log is None or not layout.entity:
        return None
    ids = rows[layout.entity].drop_nulls().unique()
    found = _count_in(ids, _id_columns(layout, [log]))
    if len(ids) and not found:
        raise InputError(_no_match(layout, ids, log))
    share = found / max(len(ids), 1)
    say(f"The log names {found:,} of the {len(ids):,} values of {layout.entity} in the rows.")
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


def check_added_log(layout: Layout, state: State, ids: pl.Series, log: pl.DataFrame) -> None:
    """`ids` are the entities to score. A log added for them may also be about known entities."""
    ids = ids.unique()
    if not (len(ids) and log.height) or _count_in(ids, _id_columns(layout, [log])):
        return
    named, entity = named_in(layout, log), layout.entity or ""
    in_rows = _count_in(named, [state.held_rows([entity])[entity]])
    if in_rows or _count_in(named, _id_columns(layout, state.logs())):
        return
    if len(ids) >= _MIN_ENTITIES and not _count_in(ids, _id_columns(layout, state.logs())):
        raise InputError(_no_match(layout, ids, log))
    warn(_no_match(layout, ids, log))


def _id_columns(layout: Layout, logs: Iterable[pl.DataFrame]) -> Iterator[pl.Series]:
    return (log[name] for log in logs for name in (layout.entity, layout.counterpart) if name)


def _count_in(ids: pl.Series, columns: Iterable[pl.Series]) -> int:
    """How many of the distinct ids occur in any of the columns."""
    codes = encode(digest_column(ids))
    found = np.zeros(len(codes) + 1, bool)  # The last place takes the -1 of every other id.
    for column in columns:
        found[codes.find(digest_column(column))] = True
    return int(found[:-1].sum())


def _no_match(layout: Layout, ids: pl.Series, log: pl.DataFrame) -> str:
    other = log[layout.entity or ""].min()
    return (
        f"The log (--events) names none of the {len(ids):,} entities in the rows. The rows have "
        f"{layout.entity} {ids.min()!r}, and the log has {layout.events_entity} {other!r}. Check "
        "the file and --entity, and write the ids alike: they are text, so 007 is not 7."
    )
