"""What a model knows about its tables, so that later files are read as the first ones were."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.tables.cells.clock import Clock, require_times
from eventsift.tables.cells.columns import LABEL, TIME, WEIGHT, Column
from eventsift.tables.cells.labels import Classes, read_weights
from eventsift.tables.cells.values import as_text
from eventsift.tables.files.reading import Source, read_table
from eventsift.tables.raw import RawTable, match_column
from eventsift.tables.schema.joins import Join, Target

_AT_FIT = "the model was fitted with it"
_PLACE = "@place"  # An empty column, which keeps the number of rows when no other is read.


class SideRows(Protocol):
    """What joining needs of `Sides`, which itself holds a layout."""

    @property
    def tables(self) -> dict[str, pl.DataFrame]: ...

    def rows_for(self, name: str, keys: pl.Series) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Layout:
    rows: dict[str, Column]  # The usable columns, after joins.
    events: dict[str, Column]
    inputs: dict[Target, dict[str, Column]]  # How each file's own columns are read.
    joins: tuple[Join, ...] = ()
    label: str | None = None
    classes: Classes | None = None
    weight: str | None = None
    id: str | None = None
    entity: str | None = None
    events_entity: str | None = None  # The entity's name in the log's file.
    group: str | None = None
    item: str | None = None
    counterpart: str | None = None
    event_id: str | None = None
    event_item: tuple[str, str] | None = None
    rows_time: str | None = None
    events_time: str | None = None
    clock: Clock | None = None
    forced: tuple[str, ...] = ()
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

    @property
    def own_rows(self) -> tuple[str, ...]:
        return tuple(name for name in self.rows if name in self.inputs["rows"])

    @property
    def own_events(self) -> tuple[str, ...]:
        return tuple(name for name in self.events if self._in_log(name) in self.inputs["events"])

    def without(self, names: Iterable[str]) -> Self:
        """A layout that neither offers these columns nor asks for them, unless they are keys."""
        gone = set(names)
        return replace(
            self,
            rows={name: column for name, column in self.rows.items() if name not in gone},
            events={name: column for name, column in self.events.items() if name not in gone},
            counterpart=None if self.counterpart in gone else self.counterpart,
            event_item=None if gone & set(self.event_item or ()) else self.event_item,
            forced=tuple(name for name in self.forced if name not in gone),
        )

    def only(self, names: Iterable[str | None]) -> Self:
        """A layout that reads these columns, the keys and the times, and no others."""
        return self.without({*self.rows, *self.events}.difference(names))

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
        return self.needed_in("rows", keep) | self.needed_in("events", keep)

    def read_columns(self) -> list[str]:
        """The columns of the rows that `read_rows` gives, besides the time, label and weight."""
        return self.outputs("rows")

    def read_rows(
        self, source: Source, sides: SideRows, *, labelled: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The typed rows, and their key columns exactly as they were typed."""
        raw = self._raw(source, "the table of rows")
        frame = self._typed("rows", raw, sides)
        for key in filter(None, (self.group, self.item) if self.group else (self.entity,)):
            self._require("rows", raw, frame, key)
        keys = [
            raw.frame[raw.find(key, _AT_FIT)].alias(key)
            if key in self.inputs["rows"]
            else frame[key]
            for key in self.keys
        ]
        typed = self._finish("rows", frame).with_columns(self._labels(raw, labelled))
        return typed.drop(_PLACE), pl.DataFrame(keys)

    def read_events(self, source: Source, sides: SideRows) -> pl.DataFrame:
        if self.events_entity is None:
            raise InputError("The model was fitted without a log. Leave out --events.")
        frame = self._typed("events", self._raw(source, "the log"), sides)
        return self._finish("events", frame).drop(_PLACE)

    def entity_rows(self, ids: pl.Series, sides: SideRows) -> pl.DataFrame:
        """Typed rows for bare entity ids: what the joins know, and null for the rest."""
        assert self.entity is not None
        blank = pl.DataFrame({_PLACE: pl.repeat(None, len(ids), eager=True)})
        own = [pl.lit(None, column.dtype).alias(column.name) for column in self.own_inputs("rows")]
        frame = blank.with_columns(own).with_columns(as_text(ids).alias(self.entity))
        frame = self._joined("rows", frame, sides, table=None)
        labels = self._labels(RawTable(blank, "the ids"), labelled=False)
        return self._finish("rows", frame).with_columns(labels).drop(_PLACE)

    def read_key(self, target: Target, name: str, raw: RawTable, sides: SideRows) -> pl.Series:
        """A join's key, even if it is not a usable column."""
        only = {name: Column(name, "id")}
        narrow = replace(self, rows=only, events=only)
        return narrow._typed(target, raw, sides)[name]

    def to_json(self) -> dict[str, Any]:
        # Lists, because the order of columns matters and a JSON object's may be lost.
        data = asdict(self)
        return data | {name: list(data[name].values()) for name in ("rows", "events")}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        def columns(stored: Iterable[dict[str, Any]]) -> dict[str, Column]:
            return {column["name"]: Column.from_json(column) for column in stored}

        try:
            rebuilt: dict[str, Any] = {
                "rows": columns(data["rows"]),
                "events": columns(data["events"]),
                "inputs": {key: columns(own.values()) for key, own in data["inputs"].items()},
                "joins": tuple(map(Join.from_json, data["joins"])),
                "classes": data["classes"] and Classes(**data["classes"]),
                "clock": data["clock"] and Clock(**data["clock"]),
                "event_item": data["event_item"] and tuple(data["event_item"]),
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
        return self.rows_time if target == "rows" else self.events_time

    def _in_log(self, name: str) -> str:
        return self.events_entity if self.events_entity and name == self.entity else name

    def outputs(self, target: Target, keep: Collection[str] | None = None) -> list[str]:
        """The columns of a typed frame, under their names in the files."""
        usable = self.rows if target == "rows" else self.events
        names = [c.key or c.name for c in usable.values() if keep is None or c.name in keep]
        if target == "rows":
            keys = [self.entity, self.item, self.id, self.group]
        else:
            names, keys = list(map(self._in_log, names)), [self.events_entity, self.event_id]
        return list(dict.fromkeys([*names, *filter(None, keys)]))

    def needed_in(self, target: Target, keep: Collection[str] | None = None) -> set[str]:
        usable = self.rows if target == "rows" else self.events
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
        typed = pl.DataFrame(columns)
        if target == "events" and self.events_entity and self.entity:
            return typed.rename({self.events_entity: self.entity})
        return typed

    def _labels(self, raw: RawTable, labelled: bool) -> list[pl.Series]:
        """The label and the weight, which new rows need not have."""

        def present(name: str | None) -> str | None:
            others = [column for column in raw.frame.columns if column not in self.inputs["rows"]]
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
