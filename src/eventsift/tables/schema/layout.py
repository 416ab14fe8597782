"""What a model knows about its tables, so that later files are read as the first ones were."""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.clock import Clock, require_times
from eventsift.tables.cells.columns import LABEL, TIME, WEIGHT, Column
from eventsift.tables.cells.labels import Classes, read_weights
from eventsift.tables.cells.values import as_text
from eventsift.tables.files.reading import Source, read_table
from eventsift.tables.raw import RawTable, listing, match_column
from eventsift.tables.schema.joins import Join, Target
from eventsift.tables.schema.logs import (
    LOG,
    ROWS,
    Log,
    check_name,
    full_name,
    stored_name,
    table_stored_as,
    title_of,
)
from eventsift.tables.schema.options import parse_logs

_AT_FIT = "the model was fitted with it"
_PLACE = "@place"  # An empty column, which keeps the number of rows when no other is read.


# The fields of a lone, unnamed log, and their names in a model's file.
_UNNAMED = {
    "columns": "events",
    "key_in_file": "events_entity",
    "time": "events_time",
    "id": "event_id",
    "counterpart": "counterpart",
    "item": "event_item",
}


class SideRows(Protocol):
    """What joining needs of `Sides`, which itself holds a layout."""

    @property
    def tables(self) -> dict[str, pl.DataFrame]: ...

    def rows_for(self, name: str, keys: pl.Series) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Layout:
    rows: dict[str, Column]  # The usable columns, after joins.
    logs: dict[str, Log]  # By name. One that is reached through another comes after it.
    inputs: dict[Target, dict[str, Column]]  # How each file's own columns are read.
    joins: tuple[Join, ...] = ()
    label: str | None = None
    classes: Classes | None = None
    weight: str | None = None
    id: str | None = None
    entity: str | None = None
    group: str | None = None
    item: str | None = None
    rows_time: str | None = None
    clock: Clock | None = None
    forced: tuple[str, ...] = ()  # The full names of the columns that were given a role.
    encoding: str = "utf-8"

    @property
    def graded(self) -> bool:
        return self.classes is not None and self.classes.graded

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that identify a row in the output."""
        if self.id:
            return (self.id,)
        if self.group and self.item:
            return (self.group, self.item)
        return (self.entity,) if self.entity else ()

    @cached_property
    def tables(self) -> dict[Target, dict[str, Column]]:
        """The usable columns of the rows and of each log."""
        return {ROWS: self.rows} | {name: log.columns for name, log in self.logs.items()}

    @property
    def columns(self) -> list[Column]:
        return [column for columns in self.tables.values() for column in columns.values()]

    def column(self, name: str) -> Column | None:
        """The first of that name, which may be a full one."""
        for table, columns in self.tables.items():
            if found := columns.get(name) or columns.get(name.removeprefix(f"{table}.")):
                return found
        return None

    @property
    def entity_logs(self) -> dict[str, Log]:
        """The logs whose key is the entity."""
        logs = self.logs.items()
        return {name: log for name, log in logs if log.by == self.entity and not log.through}

    @property
    def own_rows(self) -> tuple[str, ...]:
        return self.own(ROWS)

    def own(self, target: Target) -> tuple[str, ...]:
        """The usable columns that no join brought."""
        names = self.tables[target]
        return tuple(name for name in names if self._in_file(target, name) in self.inputs[target])

    def links(self, target: Target) -> list[str]:
        """The table's columns by which it reaches a log, or is reached."""
        own = [log.key for name, log in self.logs.items() if name == target]
        return own + [log.by for log in self.logs.values() if (log.through or ROWS) == target]

    def without(self, names: Iterable[str]) -> Self:
        """A layout that neither offers these columns nor asks for them, unless they are keys."""
        gone = set(names)
        narrow = self.keeping(lambda table, name: full_name(table, name) not in gone)
        return replace(narrow, forced=tuple(name for name in self.forced if name not in gone))

    def only(self, names: Iterable[str | None]) -> Self:
        """A layout that reads these columns, the keys and the times, and no others."""
        wanted = set(names)
        return self.keeping(lambda _, name: name in wanted)

    def keeping(self, wanted: Callable[[Target, str], bool]) -> Self:
        kept = {
            table: {name: column for name, column in columns.items() if wanted(table, name)}
            for table, columns in self.tables.items()
        }

        def narrow(name: str, log: Log) -> Log:
            paired = log.item and log.item[0] in kept[ROWS] and log.item[1] in kept[name]
            return replace(
                log,
                columns=kept[name],
                counterpart=log.counterpart if log.counterpart in kept[name] else None,
                item=log.item if paired else None,
            )

        logs = {name: narrow(name, log) for name, log in self.logs.items()}
        return replace(self, rows=kept[ROWS], logs=logs)

    def added_logs(self, events: Any) -> dict[str, Source]:
        """The tables that `--events` adds to these logs when scoring."""
        added: dict[str, Any] = {}
        for given, request in parse_logs(events).items():
            name = self.log_named(given)
            log = self.logs[name]
            in_file = request.key and request.key.rpartition("=")[2]
            for asked, known in ((in_file, log.key_in_file), (request.time, log.time or "")):
                if asked and not match_column(asked, [known]):
                    raise InputError(
                        f"--events: the model reads {title_of(name)} as at its fit, and not by "
                        f"{asked!r}. Give only NAME=FILE."
                    )
            added[name] = added.get(name, []) + request.sources
        return added

    def log_named(self, name: str) -> str:
        """The only log needs no name."""
        if not self.logs:
            raise InputError("The model was fitted without a log. Leave out --events.")
        if name == LOG and len(self.logs) == 1:
            return next(iter(self.logs))
        if name not in self.logs:
            problem = "has several logs" if name == LOG else f"has no log named {name[:80]!r}"
            raise InputError(f"The model {problem}. Name one of {listing(self.logs)}.")
        return name

    def reading(self, encoding: str | None, time_format: str | None) -> Self:
        """A layout for files that are written otherwise than those of the fit."""

        def spelled(clock: Clock | None) -> Clock | None:
            return clock and replace(clock, format=time_format or clock.format)

        def respelled(columns: dict[str, Column]) -> dict[str, Column]:
            return {name: replace(c, clock=spelled(c.clock)) for name, c in columns.items()}

        return replace(
            self,
            inputs={target: respelled(own) for target, own in self.inputs.items()},
            joins=tuple(replace(join, columns=respelled(join.columns)) for join in self.joins),
            clock=spelled(self.clock),
            encoding=encoding or self.encoding,
        )

    def needed(self, keep: Collection[str] | None = None) -> set[str]:
        """The columns to read or join for `keep` (by default, every usable column)."""
        return {name for table in self.tables for name in self.needed_in(table, keep)}

    def read_columns(self) -> list[str]:
        """The columns of the rows that `read_rows` gives, besides the time, label and weight."""
        return self.outputs(ROWS)

    def read_rows(
        self, source: Source, sides: SideRows, *, labelled: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The typed rows, and their key columns exactly as they were typed."""
        raw = self._raw(source, title_of(ROWS))
        frame = self._typed(ROWS, raw, sides)
        for key in filter(None, (self.group, self.item) if self.group else (self.entity,)):
            self._require(ROWS, raw, frame, key)
        keys = [
            raw.frame[raw.find(key, _AT_FIT)].alias(key) if key in self.inputs[ROWS] else frame[key]
            for key in self.keys
        ]
        typed = self._finish(ROWS, frame).with_columns(self._labels(raw, labelled))
        return typed.drop(_PLACE), pl.DataFrame(keys)

    def read_events(self, name: str, source: Source, sides: SideRows) -> pl.DataFrame:
        frame, log = self._typed(name, self._raw(source, title_of(name)), sides), self.logs[name]
        return self._finish(name, frame).drop(_PLACE).rename({log.key_in_file: log.key})

    def entity_rows(self, ids: pl.Series, sides: SideRows) -> pl.DataFrame:
        """Typed rows for bare entity ids: what the joins know, and null for the rest."""
        assert self.entity is not None
        blank = pl.DataFrame({_PLACE: pl.repeat(None, len(ids), eager=True)})
        own = [pl.lit(None, column.dtype).alias(column.name) for column in self.own_inputs(ROWS)]
        frame = blank.with_columns(own).with_columns(as_text(ids).alias(self.entity))
        frame = self._joined(ROWS, frame, sides, table=None)
        labels = self._labels(RawTable(blank, "the ids"), labelled=False)
        return self._finish(ROWS, frame).with_columns(labels).drop(_PLACE)

    def read_key(self, target: Target, name: str, raw: RawTable, sides: SideRows) -> pl.Series:
        """A join's key, even if it is not a usable column."""
        only = {name: Column(name, "id")}
        logs = {other: replace(log, columns=only) for other, log in self.logs.items()}
        narrow = replace(self, rows=only, logs=logs)
        return narrow._typed(target, raw, sides)[name]

    def to_json(self) -> dict[str, Any]:
        """The unnamed log's fields lie at the top. A service's state holds a digest of this."""
        data = asdict(self)
        logs = data.pop("logs")
        # Lists, because the order of columns matters and a JSON object's may be lost.
        data["rows"] = list(data["rows"].values())
        for name, log in logs.items():
            log |= {"name": name, "columns": list(log["columns"].values())}
        _rename_tables(data, stored_name)
        if list(logs) == list(self.entity_logs) == [LOG] and self.logs[LOG].key == self.entity:
            return data | {stored: logs[LOG][name] for name, stored in _UNNAMED.items()}
        blank: dict[str, Any] = dict.fromkeys(_UNNAMED.values()) | {"events": []}
        return data | ({"logs": list(logs.values())} if logs else blank)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        def columns(stored: Iterable[dict[str, Any]]) -> dict[str, Column]:
            return {column["name"]: Column.from_json(column) for column in stored}

        def log_of(name: str, **stored: Any) -> tuple[str, Log]:
            check_name(name)  # It is about to become part of a path.
            stored["item"] = stored["item"] and tuple(stored["item"])
            stored["columns"] = columns(stored["columns"])
            return name, Log(**stored)

        try:
            data = deepcopy(data)
            _rename_tables(data, table_stored_as)
            if "logs" not in data:
                log = {name: data.pop(stored) for name, stored in _UNNAMED.items()}
                log |= {"name": LOG, "by": data["entity"], "key": data["entity"]}
                data["logs"] = [log] if log["key_in_file"] else []
            rebuilt: dict[str, Any] = {
                "rows": columns(data["rows"]),
                "logs": dict(log_of(**log) for log in data["logs"]),
                "inputs": {key: columns(own.values()) for key, own in data["inputs"].items()},
                "joins": tuple(map(Join.from_json, data["joins"])),
                "classes": data["classes"] and Classes(**data["classes"]),
                "clock": data["clock"] and Clock(**data["clock"]),
                "forced": tuple(data["forced"]),
            }
            return cls(**data | rebuilt)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"The model's description of its tables is damaged ({error!r}). "
                "Copy or fit the model again."
            ) from error

    def _raw(self, source: Source | RawTable, name: str) -> RawTable:
        optional = [self.label] if self.label else []  # Recent files have no labels yet.
        return read_table(source, name=name, encoding=self.encoding, optional=optional)

    def time_of(self, target: Target) -> str | None:
        return self.rows_time if target == ROWS else self.logs[target].time

    def _in_file(self, target: Target, name: str) -> str:
        return name if target == ROWS else self.logs[target].in_file(name)

    def outputs(self, target: Target, keep: Collection[str] | None = None) -> list[str]:
        """The columns of a typed frame, under their names in the files."""
        usable = self.tables[target].values()
        names = [c.key or c.name for c in usable if keep is None or c.name in keep]
        if target == ROWS:
            keys = [self.entity, self.item, self.id, self.group, *self.links(ROWS)]
        else:
            keys = [*self.links(target), self.logs[target].id]
        every = (self._in_file(target, name) for name in (*names, *keys) if name)
        return list(dict.fromkeys(every))

    def needed_in(self, target: Target, keep: Collection[str] | None = None) -> set[str]:
        usable = self.tables[target]
        needed = {*self.outputs(target, keep), *filter(None, [self.time_of(target)])}
        needed |= {c.name for c in usable.values() if c.key and (keep is None or c.name in keep)}
        for join in reversed(self.joins):
            if target in join.left and needed.intersection(join.brings):
                needed.add(join.left[target])
        return needed

    def own_inputs(self, target: Target) -> list[Column]:
        needed = self.needed_in(target)
        return [column for name, column in self.inputs[target].items() if name in needed]

    def _typed(self, target: Target, raw: RawTable, sides: SideRows) -> pl.DataFrame:
        own = [
            column.read(raw, raw.find(column.name, _AT_FIT)) for column in self.own_inputs(target)
        ]
        frame = pl.DataFrame([pl.repeat(None, raw.frame.height, eager=True).alias(_PLACE), *own])
        time = self.time_of(target)
        if time and time in frame.columns:
            require_times(raw, raw.find(time, _AT_FIT), frame[time])
        frame = self._joined(target, frame, sides, table=raw.name)
        if time:
            self._require(target, raw, frame, time)
        return frame

    def _joined(
        self, target: Target, frame: pl.DataFrame, sides: SideRows, table: str | None
    ) -> pl.DataFrame:
        """Apply the joins in order. Given the `table`'s name, also check that keys match."""
        needed = self.needed_in(target)
        for join in self.joins:
            if target not in join.left or join.left[target] not in frame.columns:
                continue
            wanted = needed.difference(frame.columns).intersection(join.brings)
            if wanted.isdisjoint(sides.tables[join.name].columns):
                continue
            side = sides.rows_for(join.name, frame[join.left[target]])
            side = side.drop(set(join.brings) - wanted, strict=False)
            if table:
                join.check_matches(frame[join.left[target]], target, side, table)
            if not join.many:
                frame = join.attach(frame, target, side, self.time_of(target) if table else None)
        return frame

    def _require(self, target: Target, raw: RawTable, frame: pl.DataFrame, name: str) -> None:
        empty = frame[name].is_null()
        if not empty.any():
            return
        if name in self.inputs[target]:
            raw.refuse(
                raw.find(name, _AT_FIT),
                empty,
                "but every row needs one. Fill it in, or remove the row.",
            )
        join = next(join for join in self.joins if target in join.left and name in join.brings)
        index, key = empty.arg_true()[0], join.left[target]
        raise InputError(
            f"{raw.where(index)}: the side table {join.name!r} gives no {name!r} for {key} "
            f"{frame[key][index]!r}, and every row needs one. Add it to that table (when "
            f"scoring, with --join {join.name}=FILE), or remove the row."
        )

    def _finish(self, target: Target, frame: pl.DataFrame) -> pl.DataFrame:
        present = set(frame.columns)
        columns = [frame[name] for name in (*self.outputs(target), _PLACE) if name in present]
        if time := self.time_of(target):
            columns.append(frame[time].alias(TIME))
        return pl.DataFrame(columns)

    def _labels(self, raw: RawTable, labelled: bool) -> list[pl.Series]:
        """The label and the weight, which new rows need not have."""

        def present(name: str | None) -> str | None:
            others = [column for column in raw.frame.columns if column not in self.inputs[ROWS]]
            return match_column(name, others) if name and labelled else None

        labels = pl.repeat(None, raw.frame.height, dtype=pl.Float32, eager=True)
        if self.classes and (column := present(self.label)):
            labels = self.classes.read(raw, column)
        if self.weight is None:
            return [labels.alias(LABEL)]
        weights = pl.repeat(1.0, raw.frame.height, eager=True)
        if column := present(self.weight):
            weights = read_weights(raw, column, labels)
        return [labels.alias(LABEL), weights.alias(WEIGHT)]


def _rename_tables(data: dict[str, Any], rename: Callable[[str], str]) -> None:
    """In a layout's JSON, wherever a table's name is a key."""
    places = [(join, part) for join in data["joins"] for part in ("left", "matched")]
    for owner, part in [(data, "inputs"), *places]:
        owner[part] = {rename(table): value for table, value in owner[part].items()}
