"""Decides how each column of the rows, the log and the side tables is read."""

from dataclasses import replace

from eventsift.errors import InputError
from eventsift.options import TableOptions
from eventsift.tables.cells.clock import Clock, learn_clock
from eventsift.tables.cells.columns import Column, Role
from eventsift.tables.cells.values import as_text
from eventsift.tables.files.headers import is_saved_index
from eventsift.tables.inference.column_names import Names, Origin, PlacedJoin
from eventsift.tables.inference.roles import infer_column
from eventsift.tables.schema.joins import Join, Target
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.options import parse_role


class SchemaInference:
    """Gives every column its role: from its purpose, from --role, or else from its values."""

    def __init__(self, options: TableOptions, names: Names, layout: Layout) -> None:
        self.options, self.names, self.layout = options, names, layout
        in_rows, in_log = layout.event_item or (None, None)
        self.always: dict[Target, set[str | None]] = {
            "rows": {layout.entity, layout.item, in_rows},
            "events": {layout.events_entity, layout.counterpart, in_log},
        }
        self.never: dict[Target, set[str | None]] = {
            "rows": {layout.id, layout.group, layout.rows_time},
            "events": {layout.event_id, layout.events_time},
        }
        self.times = {"rows": layout.rows_time, "events": layout.events_time}
        self.ignored = {
            name for text in options.ignore for name in names.wherever(text, "--ignore").values()
        }
        self.forced = {
            name: role
            for column, role in map(parse_role, options.role)
            for name in names.wherever(column, "--role").values()
        }
        self.clock = self._clock()

    def complete(self) -> Layout:
        inputs: dict[Target, dict[str, Column]] = {"rows": {}, "events": {}}
        for target, raw in self.names.files.items():
            apart = (self.layout.label, self.layout.weight) if target == "rows" else ()
            for name in raw.frame.columns:
                if name not in apart and (column := self._column([target], name, (raw, name))):
                    inputs[target][name] = column
        joins = tuple(map(self._join, self.names.joins))
        return replace(
            self.layout,
            rows=self._usable("rows", inputs["rows"], joins),
            events=self._usable("events", inputs["events"], joins),
            inputs=inputs,
            joins=joins,
            clock=self.clock,
            forced=tuple(self.forced),
        )

    def _clock(self) -> Clock | None:
        # The log comes first: it is longer, so likelier to settle the order of day and month.
        origins = [
            self.names.origins[target][time]
            for target in reversed(self.names.files)
            if (time := self.times[target])
        ]
        origins += [(join.raw, join.at) for join in self.names.joins if join.at]
        if not origins:
            return None
        unit, format = self.options.time_unit, self.options.time_format
        return learn_clock(*origins[0], unit=unit, format=format)[0]

    def _column(self, targets: list[Target], name: str, origin: Origin) -> Column | None:
        """How to read a column, or None if nothing reads it."""
        if any(name == self.times[target] for target in targets):
            return self._fixed(Column(name, "time", clock=self.clock))
        for target in targets:
            join_keys = {join.left.get(target) for join in self.names.joins}
            if name in self.always[target] | self.never[target] | join_keys:
                return self._fixed(Column(name, "id"))
        if name in self.ignored or (is_saved_index(name) and name not in self.forced):
            return None
        role = self.forced.get(name)
        if role is None:
            return infer_column(*origin, name, self.options.time_format)
        if role != "time":
            return Column(name, role)
        clock = learn_clock(*origin, format=self.options.time_format)[0]
        counts_with_rows = not clock.dated and self.clock and not self.clock.dated
        return Column(name, role, clock=self.clock if counts_with_rows else clock)

    def _fixed(self, column: Column) -> Column:
        role: Role = self.forced.get(column.name, column.role)
        if role != column.role and (column.role, role) != ("id", "category"):
            raise InputError(
                f"--role {column.name}={role}: another option uses that column as a key or a "
                "time. Leave this one out."
            )
        return column

    def _join(self, placed: PlacedJoin) -> Join:
        found = {
            source: self._column(list(placed.left), name, (placed.raw, source))
            for source, name in placed.columns.items()
        }
        columns = {source: column for source, column in found.items() if column}
        join = Join(placed.name, placed.left, placed.right, columns, placed.at)
        if placed.at:
            self._check_time_comes_first(placed)
            return join
        keys = as_text(placed.raw.frame[placed.right]).alias(placed.right)
        if keys.drop_nulls().is_unique().all():
            return join
        distinct = placed.raw.frame.select(keys, *(placed.raw.frame[c] for c in columns)).unique()
        repeated = distinct.drop_nulls(placed.right)[placed.right]
        repeated = repeated.filter(repeated.is_duplicated())
        return self._as_sets(join, placed, str(repeated.min())) if len(repeated) else join

    def _check_time_comes_first(self, placed: PlacedJoin) -> None:
        for later in self.names.joins[self.names.joins.index(placed) :]:
            for target in placed.left.keys() & later.left.keys():
                if self.times[target] in later.columns.values():
                    raise InputError(
                        f"--join {placed.name} needs each row's time, which --join {later.name} "
                        "brings. Put the join that brings the time before the dated one."
                    )

    def _as_sets(self, join: Join, placed: PlacedJoin, example: str) -> Join:
        problem = f"{placed.raw.name} has several rows for {join.right} {example!r}"
        keys = {key for later in self.names.joins for key in later.left.values()}
        for target in join.left:
            keys |= set(filter(None, self.always[target] | self.never[target]))
        for source, column in join.columns.items():
            if column.name in keys:
                raise InputError(
                    f"{problem}, so it cannot give each row one {source!r}. Keep one row per key."
                )
            if column.role == "time":
                raise InputError(
                    f"{problem}, and a date in {source!r}. To take the latest row before each "
                    f"event, end the join in {join.right}@{source}. To take all of a key's rows "
                    f"as a set, add --ignore {column.name}."
                )
        amounts = [source for source, column in join.columns.items() if column.role == "number"]
        weight = amounts[-1] if amounts and len(join.columns) > 1 else None
        members = {s: Column(c.name, "set") for s, c in join.columns.items() if s != weight}
        return replace(join, columns=members, many=True, weight=weight)

    def _usable(
        self, target: Target, own: dict[str, Column], joins: tuple[Join, ...]
    ) -> dict[str, Column]:
        def shown(name: str) -> str:
            is_entity = target == "events" and name == self.layout.events_entity
            return self.layout.entity if is_entity and self.layout.entity else name

        columns = list(own.values())
        for join in joins:
            if target in join.left:
                key = shown(join.left[target]) if join.many else None
                columns += [replace(column, key=key) for column in join.columns.values()]
        hidden = (self.never[target] | self.ignored) - self.always[target]
        return {
            shown(column.name): replace(column, name=shown(column.name))
            for column in columns
            if column.name not in hidden
        }
