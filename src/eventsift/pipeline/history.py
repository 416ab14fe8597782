"""The rows and events that a model has seen, and how new ones join them exactly once."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, combine, digest_column, encode
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import HELD, ROW, UNIT, Frame
from eventsift.featurize.specs import Node, columns_of
from eventsift.tables import LABEL, ROWS, TIME, WEIGHT, Layout, Sides, Source
from eventsift.tasks import task_of

type Logs = dict[str, pl.DataFrame]  # Typed events, by the name of their log.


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
    keys = (*layout.keys, layout.group, layout.item) if table == ROWS else (layout.logs[table].key,)
    names = dict.fromkeys([*keys, *layout.own(table), TIME])
    return [name for name in names if name and name in held]


def _row_content(layout: Layout, rows: pl.DataFrame) -> np.ndarray:
    return content_digests(rows, content_columns(layout, ROWS, rows.columns))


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


def event_digests(layout: Layout, log: str, events: pl.DataFrame) -> np.ndarray:
    """Of each event's id, or else of its content."""
    names = content_columns(layout, log, events.columns)
    if not (event_id := layout.logs[log].id):
        return content_digests(events, names)
    digests = digest_column(events[event_id])
    if (nameless := digests == EMPTY).any():
        digests[nameless] = content_digests(events.filter(nameless), names)
    return digests


def identify_events(layout: Layout, log: str, events: pl.DataFrame) -> pl.DataFrame:
    """Add their digests. Events with one id count once."""
    digests = event_digests(layout, log, events)
    events = events.with_columns(pl.Series(ROW, digests))
    if not (event_id := layout.logs[log].id):
        return events
    ordered = np.sort(digests)  # Far quicker than codes, and repeats are rare.
    if (ordered[1:] != ordered[:-1]).all():
        return events
    kept = events[event_id].is_null().to_numpy(writable=True)
    kept[encode(digests).first] = True
    return events.filter(kept)


def read_logs(layout: Layout, sides: Sides, sources: Mapping[str, Source]) -> Logs:
    """Those of these tables that are logs, typed and identified."""
    return {
        name: identify_events(layout, name, layout.read_events(name, source, sides))
        for name, source in sources.items()
        if name in layout.logs
    }


def has_key(layout: Layout) -> bool:
    return bool(layout.id or layout.group or (layout.entity and not layout.rows_time))


def sorted_by_content(layout: Layout, name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Typed rows or events in an order that does not depend on the one in which they came."""
    digests = (
        event_digests(layout, name, table) if name in layout.logs else _row_content(layout, table)
    )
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
    logs: Logs = field(default_factory=dict)

    @classmethod
    def of(cls, tables: Mapping[str, pl.DataFrame]) -> History:
        return cls(tables[ROWS], {name: table for name, table in tables.items() if name != ROWS})

    @classmethod
    def of_engine(cls, engine: Engine) -> History:
        return cls(engine.rows.table, {name: log.table for name, log in engine.logs.items()})

    def plus(self, rows: list[pl.DataFrame], logs: Logs) -> History:
        grown = {name: merged(self.logs[name], events) for name, events in logs.items()}
        return History(reduce(merged, rows, self.rows), self.logs | grown)

    def keeping(self, names: Collection[str]) -> History:
        def narrow(table: pl.DataFrame) -> pl.DataFrame:
            wanted = {*names, TIME, LABEL, ROW, UNIT, HELD}
            return table.select(table[name] for name in table.columns if name in wanted)

        return History.of({name: narrow(table) for name, table in self.tables().items()})

    def tables(self) -> dict[str, pl.DataFrame]:
        return {ROWS: self.rows} | self.logs

    def blank(self) -> History:
        """Its columns, without rows."""
        return History.of({name: table.clear() for name, table in self.tables().items()})

    def latest(self) -> int | None:
        """The time of the last row or event, if the rows have a time."""
        if TIME not in self.rows.columns:
            return None
        timed = [table for table in self.tables().values() if TIME in table.columns]
        return max(int(t[TIME].to_numpy().max()) for t in timed if t.height)

    def labels(self) -> np.ndarray:
        return self.rows[LABEL].cast(pl.Float64).to_numpy(writable=True)

    def engine(self, sets: dict[str, SetColumn], **rest: Any) -> Engine:
        """An engine over this history that sees no label yet."""
        logs = {name: Frame(events) for name, events in self.logs.items()}
        return Engine(Frame(self.rows), logs, sets=sets, **rest)

    def entity_ids(self, layout: Layout) -> pl.Series:
        """Every entity that the rows or the logs name."""
        return distinct(
            [self.rows[layout.entity or ""], *entity_columns(layout, self.logs.items())]
        )


def only_read(history: History, layout: Layout, nodes: list[Node]) -> History:
    """Without the logs' columns that a model keeps only to explain with."""
    return History(history.rows, history.keeping(columns_needed(layout, nodes)).logs)


def columns_needed(layout: Layout, nodes: list[Node]) -> set[str]:
    """Those that these features read, and those that say whose events they are."""
    read = columns_of(nodes).union(*map(layout.links, layout.tables))
    read |= {log.counterpart for log in layout.logs.values() if log.counterpart}
    return read | {column.key for column in layout.columns if column.key and column.name in read}


def distinct(ids: Iterable[pl.Series]) -> pl.Series:
    """Each id once, in the order of first mention."""
    named = pl.concat([pl.Series([], dtype=pl.String), *ids])
    return named.gather(encode(digest_column(named)).first)


def entity_columns(layout: Layout, logs: Iterable[tuple[str, pl.DataFrame]]) -> Iterator[pl.Series]:
    """The columns in which these events name entities."""
    for name, events in logs:
        if log := layout.entity_logs.get(name):
            yield from (events[column] for column in (log.key, log.counterpart) if column)


def entity_times(layout: Layout, logs: Iterable[tuple[str, pl.DataFrame]]) -> list[pl.DataFrame]:
    """The entity and the time of these events, where they have both."""
    own = ((layout.entity_logs.get(name), events) for name, events in logs)
    return [
        pl.DataFrame({layout.entity or "": events[log.key], TIME: events[TIME]})
        for log, events in own
        if log and log.time
    ]


def named_in(layout: Layout, logs: Logs) -> pl.Series:
    """The entities that these events name."""
    return distinct(entity_columns(layout, logs.items()))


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
    columns = reversed(layout.columns)  # So that a column of the rows has the last word.
    return {c.name: SetColumn(c.key, Frame(sides.sets(c.name))) for c in columns if c.key}
