"""Who holds which value: the graph behind rings and behind an entity's page."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import EMPTY, digest_column
from eventsift.featurize.engine.frames import ROW
from eventsift.pipeline.history import History
from eventsift.tables import LABEL, ROWS, TIME, Column, Layout, is_positive, sample_by_key

MAX_CROWD = 500
_MAX_PER_ENTITY = 60  # Each keeps this many of its rarest values. The cost is quadratic in it.
_EVENTS_PER_MOMENT = 2
_SAMPLE = 100_000


@dataclass(frozen=True, eq=False)
class Log:
    """What entities did: the events, or else the rows themselves."""

    table: pl.DataFrame
    entity: str
    columns: list[str]  # Those whose values can tie entities together.
    counterpart: str | None = None

    @classmethod
    def of(cls, layout: Layout, history: History, entity: str | None) -> Self:
        if not entity:
            raise InputError(
                "The model has no entities. Say which column names them with --entity."
            )
        if entity == layout.entity:
            sources = {name: log.key for name, log in layout.entity_logs.items()}
        else:
            sources = {name: entity for name, log in history.logs.items() if entity in log.columns}
        if not (sources or entity in history.rows.columns):
            kept = ", ".join(name for name in history.rows.columns if name[0] != "@")
            raise InputError(f"--entity {entity}: the model has kept only the columns {kept}.")
        tables = history.tables()
        logs = [
            cls._of_one(layout, name, tables[name], key, entity, qualified=len(sources) > 1)
            for name, key in (sources or {ROWS: entity}).items()
        ]
        table = pl.concat([log.table for log in logs], how="diagonal")
        table = table if all(log.timed for log in logs) else table.drop(TIME, strict=False)
        columns = dict.fromkeys(name for log in logs for name in log.columns)
        counterpart = next((log.counterpart for log in logs if log.counterpart), None)
        return cls(table, entity, list(columns), counterpart)

    @classmethod
    def _of_one(
        cls,
        layout: Layout,
        source: str,
        table: pl.DataFrame,
        key: str,
        entity: str,
        qualified: bool,
    ) -> Self:
        """Stacked with other logs, it shares only the columns that tie entities together."""
        own, log = layout.tables[source], layout.logs.get(source)
        counterpart = log.counterpart if log else None
        names = [name for name, column in own.items() if column.role in ("id", "text")]
        names += [name for name, column in own.items() if _is_fine_grained(column, table, key)]
        keys = (key, entity, layout.id, log and log.id)
        links = dict.fromkeys(filter(None, (*names, counterpart)))
        usable = [name for name in links if name in table.columns and name not in keys]
        apart = [name for name in table.columns if name[0] != "@" and name not in usable]
        renamed = {name: f"{source}.{name}" for name in apart if qualified or name == entity}
        table = table.filter(table[key].is_not_null()).rename(renamed | {key: entity})
        return cls(table, entity, usable, counterpart)

    @property
    def timed(self) -> bool:
        return TIME in self.table.columns


def _is_fine_grained(column: Column, table: pl.DataFrame, entity: str) -> bool:
    """Whether a category has values enough to single out a few entities, as in a small log."""
    if column.role != "category" or column.name not in table.columns:
        return False
    sample = table if table.height <= _SAMPLE else sample_by_key(table, table[ROW], _SAMPLE)
    return sample[column.name].n_unique() > sample[entity].n_unique() / 10


def known_labels(history: History, entity: str) -> pl.DataFrame:
    """`id` and `label` of each labelled entity: 1 if any of its rows is a positive."""
    rows = history.rows
    if entity not in rows.columns:
        return pl.DataFrame(schema={"id": pl.String, "label": pl.Int8})
    labelled = pl.DataFrame({"id": rows[entity], "label": is_positive(rows[LABEL])}).drop_nulls()
    return labelled.group_by("id").agg(pl.col("label").max().cast(pl.Int8))


def crowd_limit(entities: int, given: int | None) -> int:
    """The most holders that a value may have and still be a link."""
    return given or min(MAX_CROWD, max(entities // 5, 10))


@dataclass(frozen=True, eq=False)
class Links:
    ids: pl.Series  # Of the entities, by their number.
    # column (-1 for a moment), event (one that has it), holders, rarity, when, and private:
    # whether most entities have their values of that column to themselves.
    values: pl.DataFrame
    held: pl.DataFrame  # entity, value, and when it first was, as a share of the log's events.

    @classmethod
    def of(cls, log: Log, max_crowd: int | None) -> Self:
        table = log.table
        digests = digest_column(table[log.entity])
        _, first, entities = np.unique(digests, return_index=True, return_inverse=True)
        limit = crowd_limit(len(first), max_crowd)
        # Time is measured in events, so that a rush hour does not put everyone in step.
        when = (table[TIME].rank() / table.height).to_numpy() if log.timed else np.zeros(len(table))
        events = pl.DataFrame({"entity": entities, "when": when}).with_row_index("event")
        tokens = {place: digest_column(table[name]) for place, name in enumerate(log.columns)}
        if log.timed and table.height:
            tokens[-1] = _moments(table[TIME].to_numpy())
        parts = [_shared(events, token, limit, place) for place, token in tokens.items()]
        held = pl.concat(parts or [_shared(events.clear(), digests[:0], limit, 0)])
        rarest = pl.int_range(pl.len()).over("entity", "moment") < _MAX_PER_ENTITY
        held = (
            held.sort("holders", "column", "token", "entity")
            .with_columns(moment=pl.col("column") < 0)
            .filter(rarest)
            .filter(pl.len().over("column", "token") > 1)
            .with_columns(value=pl.struct("column", "token").rle_id())
        )
        firsts = held.filter(pl.col("value").is_first_distinct())
        values = firsts.select("column", "event", "holders", "rarity", "private", "when")
        return cls(table[log.entity].gather(first), values, held.select("entity", "value", "when"))


def _moments(times: np.ndarray) -> np.ndarray:
    """Slices of time so thin that few entities meet in one by chance."""
    steps = np.diff(np.sort(times))
    width = max(int(np.quantile(steps, 0.75)) * _EVENTS_PER_MOMENT, 1) if len(steps) else 1
    return ((times - times.min()) // width + 1).astype(np.uint64)


def _shared(events: pl.DataFrame, tokens: np.ndarray, limit: int, column: int) -> pl.DataFrame:
    pairs = (
        events.with_columns(token=tokens)
        .filter(pl.col("token") != EMPTY)
        .group_by("token", "entity")
        .agg(pl.min("when"), pl.min("event"))
        .with_columns(holders=pl.len().over("token"), column=column)
        .filter(pl.col("holders") <= limit)
    )
    # How seldom an entity's value in this column is shared with this many others.
    as_crowded = pl.col("holders").rank("max", descending=True) / pl.len()
    pairs = pairs.with_columns(rarity=-as_crowded.log(), private=pl.median("holders") <= 2)
    return pairs.filter(pl.col("holders") > 1)
