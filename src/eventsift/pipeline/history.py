"""The rows and events that a model has seen, and how new ones join them exactly once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, combine, digest_column, encode
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import HELD, ROW, UNIT, Frame
from eventsift.featurize.shape import EVENTS, ROWS
from eventsift.featurize.specs import Node, columns_of
from eventsift.tables import LABEL, TIME, WEIGHT, Layout, Sides
from eventsift.tasks import task_of


def combined_digests(size: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """One digest per row, from the digests of its columns."""
    digests = np.ones(size, np.uint64)
    for column in columns:
        digests = combine([digests, column], strict=False)
    return digests


def content_digests(table: pl.DataFrame, names: Iterable[str | None]) -> np.ndarray:
    held = (name for name in dict.fromkeys(names) if name and name in table.columns)
    return combined_digests(table.height, (digest_column(table[name]) for name in held))


def content_columns(layout: Layout, table: str, held: Collection[str]) -> list[str]:
    """Those of the `held` columns by which a row or an event is known again."""
    names = [layout.entity, *layout.own_events]
    if table == "rows":
        names = [*layout.keys, layout.group, layout.item, *layout.own_rows]
    return [name for name in dict.fromkeys([*names, TIME]) if name and name in held]


def _row_content(layout: Layout, rows: pl.DataFrame) -> np.ndarray:
    return content_digests(rows, content_columns(layout, "rows", rows.columns))


def unit_column(layout: Layout) -> str | None:
    """What keeps rows together in a fold. Without one, each row stands alone."""
    return layout.group or (None if layout.rows_time else layout.entity)


def units_of(layout: Layout, rows: pl.DataFrame) -> np.ndarray:
    unit = unit_column(layout)
    return digest_column(rows[unit]) if unit else _row_content(layout, rows)


def identify_rows(layout: Layout, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the row's digest, by which it is known again, and that of its unit."""
    content = _row_content(layout, rows)
    rows = rows.with_columns(
        pl.Series(ROW, content),
        pl.Series(UNIT, units_of(layout, rows) if unit_column(layout) else content),
        pl.lit(True).alias(HELD),
    )
    return at_group_time(layout, rows)


def at_group_time(layout: Layout, rows: pl.DataFrame) -> pl.DataFrame:
    """Candidates all take their group's first time, so that none sees another's label."""
    if layout.group and layout.rows_time:
        return rows.with_columns(pl.col(TIME).min().over(UNIT))
    return rows


def event_digests(layout: Layout, events: pl.DataFrame) -> np.ndarray:
    """Of each event's id, or else of its content."""
    names = content_columns(layout, "events", events.columns)
    if not layout.event_id:
        return content_digests(events, names)
    digests = digest_column(events[layout.event_id])
    if (nameless := digests == EMPTY).any():
        digests[nameless] = content_digests(events.filter(nameless), names)
    return digests


def identify_events(layout: Layout, events: pl.DataFrame) -> pl.DataFrame:
    """Add their digests. Events with one id count once."""
    digests = event_digests(layout, events)
    events = events.with_columns(pl.Series(ROW, digests))
    if not layout.event_id:
        return events
    ordered = np.sort(digests)  # Far quicker than codes, and repeats are rare.
    if (ordered[1:] != ordered[:-1]).all():
        return events
    kept = events[layout.event_id].is_null().to_numpy(writable=True)
    kept[encode(digests).first] = True
    return events.filter(kept)


def has_key(layout: Layout) -> bool:
    return bool(layout.id or layout.group or (layout.entity and not layout.rows_time))


def sorted_by_content(layout: Layout, table: pl.DataFrame) -> pl.DataFrame:
    """Typed rows or events in an order that does not depend on the one in which they came."""
    digests = _row_content(layout, table) if LABEL in table else event_digests(layout, table)
    # Copies of a row with a key keep their order, because the last label counts.
    last = () if has_key(layout) else (LABEL, WEIGHT)
    by = [name for name in (TIME, ROW, *last) if name == ROW or name in table]
    return table.with_columns(pl.Series(ROW, digests)).sort(by, maintain_order=True).drop(ROW)


def counted_once(layout: Layout, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows with a key count once, with their last label. Without a key, equal rows all count."""
    if not has_key(layout) or len(encode(rows[ROW].to_numpy(writable=True))) == rows.height:
        return rows
    latest = pl.col(LABEL).drop_nulls().last().over(ROW)
    return rows.with_columns(latest).filter(pl.col(ROW).is_first_distinct())


def as_history(layout: Layout, asked: pl.DataFrame) -> list[pl.DataFrame]:
    """Rows to score join the history if they have a time, and without their labels."""
    blind = asked.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
    return [counted_once(layout, blind)] if layout.rows_time else []


def places_in(held: pl.DataFrame, new: pl.DataFrame) -> np.ndarray:
    """Where each new row is already held, or -1. Equal rows are paired in order."""
    codes = encode(new[ROW].to_numpy(writable=True))
    found = codes.find(held[ROW].to_numpy(writable=True))
    places, matching = np.full(new.height, -1), np.flatnonzero(found >= 0)
    if len(matching):
        copy = pl.int_range(pl.len()).over("code").alias("copy")
        old = pl.DataFrame({"code": found[matching], "place": matching}).with_columns(copy)
        asked = pl.DataFrame({"code": codes.rows}).with_columns(copy)
        joined = asked.join(old, on=["code", "copy"], how="left", maintain_order="left")
        places = joined["place"].fill_null(-1).to_numpy()
    return places


def merged(held: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The held rows, followed by the new ones that are not among them.

    A new label replaces the old, unless it is empty.
    """
    if held.is_empty():
        return new.select(held.columns)
    places = places_in(held, new)
    if LABEL in held.columns:
        relabelled = (places >= 0) & new[LABEL].is_not_null().to_numpy()
        labels = held[LABEL].clone().scatter(places[relabelled], new[LABEL].filter(relabelled))
        held = held.with_columns(labels)
    fresh = new.select(held.columns).filter(places < 0)
    return pl.concat([held, fresh]) if fresh.height else held


@dataclass(frozen=True, eq=False)
class History:
    rows: pl.DataFrame
    events: pl.DataFrame | None = None

    def plus(self, rows: list[pl.DataFrame], events: pl.DataFrame | None) -> History:
        held_rows, held_events = self.rows, self.events
        for table in rows:
            held_rows = merged(held_rows, table)
        if events is not None and held_events is not None:
            held_events = merged(held_events, events)
        return History(held_rows, held_events)

    def keeping(self, names: Collection[str]) -> History:
        def narrow(table: pl.DataFrame) -> pl.DataFrame:
            wanted = {*names, TIME, LABEL, ROW, UNIT, HELD}
            return table.select(table[name] for name in table.columns if name in wanted)

        return History(narrow(self.rows), None if self.events is None else narrow(self.events))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {ROWS: self.rows} | ({} if self.events is None else {EVENTS: self.events})

    def blank(self) -> History:
        """Its columns, without rows."""
        return History(self.rows.clear(), None if self.events is None else self.events.clear())

    def latest(self) -> int | None:
        """The time of the last row or event, if the rows have a time."""
        if TIME not in self.rows.columns:
            return None
        timed = [t for t in (self.rows, self.events) if t is not None and TIME in t.columns]
        return max(int(t[TIME].to_numpy().max()) for t in timed if t.height)

    def labels(self) -> np.ndarray:
        return self.rows[LABEL].cast(pl.Float64).to_numpy(writable=True)

    def engine(self, sets: dict[str, SetColumn], **rest: Any) -> Engine:
        """An engine over this history that sees no label yet."""
        events = None if self.events is None else Frame(self.events)
        return Engine(Frame(self.rows), events, sets=sets, **rest)

    def entity_ids(self, layout: Layout) -> pl.Series:
        """Every entity that the rows or the log name."""
        return distinct([self.rows[layout.entity or ""], *_names(layout, self.events)])


def only_read(history: History, layout: Layout, nodes: list[Node]) -> History:
    """Without the log's columns that a model keeps only to explain with."""
    read = columns_of(nodes) | set(filter(None, [layout.entity, layout.counterpart]))
    read |= {column.key for column in layout.events.values() if column.key and column.name in read}
    return History(history.rows, history.keeping(read).events)


def distinct(ids: Iterable[pl.Series]) -> pl.Series:
    """Each id once, in the order of first mention."""
    named = pl.concat([pl.Series([], dtype=pl.String), *ids])
    return named.gather(encode(digest_column(named)).first)


def _names(layout: Layout, events: pl.DataFrame | None) -> list[pl.Series]:
    columns = filter(None, (layout.entity, layout.counterpart))
    return [] if events is None else [events[name] for name in columns]


def named_in(layout: Layout, events: pl.DataFrame | None) -> pl.Series:
    """The entities that these events name."""
    return distinct(_names(layout, events))


def log_only_entities(
    layout: Layout, sides: Sides, rows: pl.DataFrame, ids: pl.Series
) -> pl.DataFrame:
    """Rows for those of these entities that have none."""
    ids = ids.filter(~ids.is_in(rows[layout.entity or ""].implode()))
    bare = identify_rows(layout, layout.entity_rows(ids, sides))
    return pl.DataFrame([bare[name] for name in rows.columns]) if len(ids) else rows.clear()


def without_labels(layout: Layout, rows: pl.DataFrame, *, positives_only: bool) -> pl.DataFrame:
    unknown = rows[LABEL].is_null() | ((rows[LABEL] == 0) & positives_only)
    return rows.filter(task_of(layout).with_rivals(rows[UNIT].to_numpy(), unknown.to_numpy()))


def set_columns(layout: Layout, sides: Sides) -> dict[str, SetColumn]:
    columns = [*layout.events.values(), *layout.rows.values()]
    return {c.name: SetColumn(c.key, Frame(sides.sets(c.name))) for c in columns if c.key}
