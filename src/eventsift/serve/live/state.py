"""All that scoring reads, in memory, and how each kind of request changes it.

A request is taken in two parts. The first may fail, and all that it writes is then rolled back
with the store. It returns a `Change`, which cannot fail and is applied once the request is on disk.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.frames import HELD, ROW, Frame
from eventsift.featurize.specs import columns_of
from eventsift.pipeline.history import has_key
from eventsift.pipeline.model import Model
from eventsift.pipeline.preparing import describes_entities
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.plan import Plan
from eventsift.serve.compute.streams import ARRIVALS, HELD_ROWS, PLACE, ROWS_BY_ID, StoreSchema
from eventsift.serve.compute.whole_log import WholeLog
from eventsift.serve.live import identity
from eventsift.serve.live.labels import LabelRecords
from eventsift.serve.live.late_events import LateEvents, Slots
from eventsift.serve.live.records import Records
from eventsift.serve.live.time_guard import TimeGuard
from eventsift.serve.requests.cells import Cells
from eventsift.serve.requests.reading import Reader, TypedColumns, read_column
from eventsift.serve.requests.sides import LiveSides
from eventsift.tables import LABEL, ROWS, TIME, stored_name, table_stored_as

Arrays = dict[str, np.ndarray]


@dataclass(eq=False)
class Change:
    """What a request will do once it is on disk."""

    counts: Counter[str]
    unseen: dict[str, int] = field(default_factory=dict)  # By column.
    pending: list[Callable[[], object]] = field(default_factory=list)

    def settle(self) -> None:
        for step in self.pending:
            step()


@dataclass(frozen=True, eq=False)
class Route:
    """A plan, and where it leaves what is read afterwards."""

    plan: Plan
    inputs: np.ndarray  # The learners' features, then their codes.
    for_labels: list[int]
    for_late_events: Slots
    watched: list[str]
    unseen: np.ndarray


class LiveState:
    def __init__(self, model: Model, saved: Arrays | None, max_leap: str | float | None) -> None:
        self.model, self.layout = model, model.layout
        layout, state, history = model.layout, model.state, model.state.history
        self.sides = LiveSides(layout, model.sides)
        self.readers = {name: Reader(layout, name, self.sides) for name in layout.tables}
        self.time_guard = TimeGuard(layout, history, max_leap)
        schema = StoreSchema(model.ensemble.recipe.inputs.nodes, state.blank, self.sides.sets)
        self.store = schema.blank_store()
        batch = model.engine_over(history, self.sides.sets)
        self.whole_logs = {name: WholeLog(history.logs[name]) for name in schema.gathered}
        self.engine = LiveEngine(
            Frame(state.blank.rows if layout.rows_time else history.rows),
            {name: Frame(blank) for name, blank in state.blank.logs.items()},
            sets=self.sides.sets,
            release=state.release,
            labels=None if layout.rows_time else batch.labels,
            tables=state.tables,
            schema=schema,
            store=self.store,
            whole_logs=self.whole_logs,
        )
        self.label_records = None if state.release.delay is None else LabelRecords(self.engine)
        self.late_events = LateEvents(self.engine)
        self._sizes = {name: table.height for name, table in history.tables().items()}
        self._recording = cache(partial(self._route, scoring=False))
        self._records: dict[str, Records] = dict(self.late_events.records)
        if self.label_records:
            self._records["labels"] = self.label_records
        if saved is not None:
            self._restore(saved)
            return
        identity.fill(self.store, schema.held, layout, history)
        schema.fill(self.store, batch)
        for records in self._records.values():
            records.fill(batch)

    def _route(self, where: str, *, scoring: bool) -> Route:
        model, layout = self.model, self.layout
        feeds = where, ARRIVALS + where
        plan, inputs = Plan(self.engine, where, feeds), model.ensemble.recipe.inputs
        plan.write_all()
        asked = [*inputs.features, *inputs.codes] if scoring else []
        slots = np.array([plan.number(node).index for node in asked], np.int64)
        for_labels = self.label_records.slots(plan) if self.label_records and where == ROWS else []
        fitted, columns = model.state.history.tables()[where], layout.tables[where]
        used = columns_of(inputs.nodes) - {layout.group} if scoring or where != ROWS else set()
        watched = [c.name for c in columns.values() if c.role in ("id", "category")]
        watched = [name for name in watched if name in used and name in fitted]
        unseen = np.array([plan.unseen(name, Frame(fitted)).index for name in watched], np.int64)
        for_late_events = self.late_events.slots(plan, where)
        return Route(plan.finish(), slots, for_labels, for_late_events, watched, unseen)

    @cached_property
    def scoring(self) -> Route:
        return self._route(ROWS, scoring=True)

    def _read(self, where: str, cells: Cells, guarded: bool) -> RequestFrame:
        reader = self.readers[where]
        typed = reader.read(cells)
        if reader.time and guarded:
            self.time_guard.check(typed.columns[TIME], reader.time, cells)
        if self.engine.sets is not self.sides.sets:
            self.engine = replace(self.engine, sets=self.sides.sets)
        return RequestFrame(typed, where)

    def _run(self, route: Route, frame: RequestFrame, fresh: np.ndarray) -> Change:
        where, start = frame.where, self._sizes[frame.where]
        frame.fresh = frame.order[fresh[frame.order]]
        frame.places = np.zeros(len(frame), np.int64)
        frame.places[frame.fresh] = np.arange(start, start + len(frame.fresh))
        frame.typed.columns[PLACE] = frame.places.astype(np.float64)
        route.plan.run(self.engine, frame)
        revised = self.late_events.add(
            self.engine, frame, route.for_late_events, self.time_guard.latest
        )
        if revised and len(frame) > 1 and len(route.inputs):  # Its later rows see the revisions.
            written, frame.fresh = frame.fresh, frame.fresh[:0]
            frame.forget()
            route.plan.run(self.engine, frame)
            frame.fresh = written
        change = Change(Counter(new=len(frame.fresh), held=len(frame) - len(frame.fresh)))
        change.pending.append(lambda: self._sizes.update({where: start + len(frame.fresh)}))
        unseen = frame.cells.take(route.unseen, 0).sum(axis=1).tolist()
        change.unseen = {name: int(n) for name, n in zip(route.watched, unseen, strict=True) if n}
        if frame.timed and len(frame.fresh):
            times = frame.array(TIME)[frame.fresh]
            change.counts["late"] = self.time_guard.count_late(frame.where, times)
            change.pending.append(lambda: self.time_guard.saw(frame.where, int(times[-1])))
        return change

    def take(self, kind: str, cells: Cells, *, live: bool) -> Change:
        """Take a request of any kind in the journal: rows, labels, events[/NAME] or tables/NAME."""
        match kind.partition("/"):
            case "rows", _, _:
                return self.take_rows(cells, live=live)[1]
            case "labels", _, _:
                return self.take_labels(cells, live=live)
            case "tables", _, name:
                return self.take_table(name, cells)
        return self.take_events(table_stored_as(kind), cells, live=live)

    @property
    def kinds(self) -> list[str]:
        """The kinds of request that the model has a use for."""
        logs = [stored_name(name, "/") for name in self.layout.logs]
        return ["rows", *logs, "labels", *(f"tables/{name}" for name in self.sides.tables)]

    def take_rows(self, cells: Cells, *, live: bool) -> tuple[RequestFrame, Change]:
        """Rows that are not `live` come from the journal: they were checked, and need no score."""
        frame, layout = self._read(ROWS, cells, live), self.layout
        typed, route = frame.typed, self.scoring if live else self._recording(ROWS)
        identity.identify_rows(layout, typed)
        if not layout.rows_time:
            typed.columns[HELD] = find_sorted(self.model.held_rows, typed.columns[ROW]) >= 0
        keyed = np.full(len(frame), has_key(layout))
        fresh = identity.admit(self.store, HELD_ROWS, typed.columns[ROW], keyed)
        if self.label_records:
            typed.columns[LABEL] = np.full(len(frame), np.nan)
        change = self._run(route, frame, fresh)
        ids = identity.label_ids(layout, typed)
        identity.enter(self.store, ROWS_BY_ID, ids, frame.places, frame.fresh)
        if self.label_records:
            self.label_records.add(frame, route.for_labels)
        return frame, change

    def take_events(self, name: str, cells: Cells, *, live: bool) -> Change:
        frame, log = self._read(name, cells, live), self.whole_logs.get(name)
        keyed = identity.identify_events(self.layout, name, frame.typed)
        fresh = identity.admit(self.store, self.engine.schema.held[name], frame.array(ROW), keyed)
        change = self._run(self._recording(name), frame, fresh)
        if log is not None and len(frame.fresh):
            events = pl.DataFrame([frame.typed.series(column) for column in log.columns])
            events = events[frame.fresh] if len(frame) > 1 else events
            change.pending.append(lambda: log.add(events))
        return change

    def take_labels(self, cells: Cells, *, live: bool) -> Change:
        layout, label_records = self.layout, self.label_records
        assert layout.classes and layout.label
        source = cells.find(layout.label)
        raw = cells.raw(source)
        read = layout.classes.read(raw, source)
        if live:
            raw.refuse(source, read.is_null(), "but a label must have a value.")
        ids = self._label_ids(cells)
        sizes = self.store.sizes(ROWS_BY_ID, ids)
        if live and not sizes.all() and not describes_entities(layout):
            named_by = layout.keys if has_key(layout) else layout.own_rows
            raise InputError(
                f"{cells.where(int(sizes.argmin()))}: no recorded row has this "
                f"{' and '.join(map(repr, named_by))}. Send the row to /score first."
            )
        if label_records is None:
            return Change(Counter(waiting=cells.size))
        places, labels = self.store.times(ROWS_BY_ID, ids), read.to_numpy().repeat(sizes)
        places, last = np.unique(places[~np.isnan(labels)][::-1], return_index=True)
        labels = labels[~np.isnan(labels)][::-1][last].astype(np.float64)
        label_records.relabel(self.engine, places, labels)
        return Change(Counter(applied=cells.size))

    def _label_ids(self, cells: Cells) -> np.ndarray:
        layout, own = self.layout, self.layout.inputs[ROWS]
        if identity.labels_have_keys(layout):
            typed = TypedColumns(
                cells.size, {key: read_column(own[key], cells) for key in layout.keys}
            )
        else:
            typed = self.readers[ROWS].read(cells)
            identity.identify_rows(layout, typed)
        return identity.label_ids(layout, typed)

    def take_table(self, name: str, cells: Cells) -> Change:
        rows = self.sides[name].read(cells)
        return Change(Counter(updated=len(rows)), pending=[lambda: self.sides.update(name, rows)])

    def saved(self) -> Arrays:
        """A copy, which later requests leave as it is."""
        sent = {name: side.sent for name, side in self.sides.tables.items()}
        facts = {"sizes": self._sizes, "latest": self.time_guard.latest, "sent": sent}
        saved = self.store.saved() | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
        saved |= {f"records of {name}": own.saved() for name, own in self._records.items()}
        return saved | {f"log {name}": log.saved() for name, log in self.whole_logs.items()}

    def _restore(self, saved: Arrays) -> None:
        facts: dict[str, Any] = json.loads(saved["facts"].tobytes())
        self._sizes, self.time_guard.latest = facts["sizes"], facts["latest"]
        for name, sent in facts["sent"].items():
            self.sides.update(name, [row for rows in sent.values() for row in rows])
        self.store.restore(saved)
        for name, records in self._records.items():
            records.restore(saved[f"records of {name}"])
        for name, log in self.whole_logs.items():
            log.restore(saved[f"log {name}"])
