"""Decides how each column of the rows, the logs and the side tables is read."""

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
from eventsift.tables.schema.logs import ROWS, full_name
from eventsift.tables.schema.options import parse_role


class SchemaInference:
    """Gives every column its role: from its purpose, from --role, or else from its values."""

    def __init__(self, options: TableOptions, names: Names, layout: Layout) -> None:
        self.options, self.names, self.layout = options, names, layout
        # By their names in the files: the ids that features may read, and those that they may not.
        self.never: dict[Target, set[str | None]] = {
            ROWS: {layout.id, layout.group, layout.rows_time}
        }
        self.always: dict[Target, set[str | None]] = {
            ROWS: {layout.entity, layout.item, *set(layout.links(ROWS)) - self.never[ROWS]}
        }
        for name, log in layout.logs.items():
            in_rows, in_log = log.item or (None, None)
            self.always[ROWS].add(in_rows)
            self.always[name] = {*map(log.in_file, layout.links(name)), log.counterpart, in_log}
            self.never[name] = {log.id, log.time}
        self.times = {target: layout.time_of(target) for target in layout.tables}
        self.ignored = {name for text in options.ignore for name in self._meant(text, "--ignore")}
        # A role for one log's column has the last word over a role for all of that name.
        roles = sorted(map(parse_role, options.role), key=lambda one: "." in one[0])
        self.forced = {name: role for text, role in roles for name in self._meant(text, "--role")}
        self.clock = self._clock()

    def _meant(self, column: str, option: str) -> list[str]:
        """The full names of the columns that an option means."""
        return [full_name(*found) for found in self.names.wherever(column, option).items()]

    def complete(self) -> Layout:
        inputs: dict[Target, dict[str, Column]] = {target: {} for target in self.names.files}
        for target, raw in self.names.files.items():
            apart = (self.layout.label, self.layout.weight) if target == ROWS else ()
            for name in raw.frame.columns:
                if name not in apart and (column := self._column([target], name, (raw, name))):
                    inputs[target][name] = column
        joins = tuple(map(self._join, self.names.joins))
        return replace(
            self.layout,
            rows=self._usable(ROWS, inputs[ROWS], joins),
            logs={
                name: replace(log, columns=self._usable(name, inputs[name], joins))
                for name, log in self.layout.logs.items()
            },
            inputs=inputs,
            joins=joins,
            clock=self.clock,
            forced=tuple(self.forced),
        )

    def _clock(self) -> Clock | None:
        # A log comes first: it is longer, so likelier to settle the order of day and month.
        origins = [
            self.names.origins[target][time]
            for target in (*self.layout.logs, ROWS)
            if (time := self.times[target])
        ]
        origins += [(join.raw, join.at) for join in self.names.joins if join.at]
        if not origins:
            return None
        unit, format = self.options.time_unit, self.options.time_format
        return learn_clock(*origins[0], unit=unit, format=format)[0]

    def _column(self, targets: list[Target], name: str, origin: Origin) -> Column | None:
        """How to read a column, or None if nothing reads it."""
        full = [full_name(target, name) for target in targets]
        role = next((self.forced[one] for one in full if one in self.forced), None)
        if any(name == self.times[target] for target in targets):
            return _fixed(Column(name, "time", clock=self.clock), role)
        for target in targets:
            join_keys = {join.left.get(target) for join in self.names.joins}
            if name in self.always[target] | self.never[target] | join_keys:
                return _fixed(Column(name, "id"), role)
        if self.ignored.issuperset(full) or (is_saved_index(name) and role is None):
            return None
        if role is None:
            return infer_column(*origin, name, self.options.time_format)
        if role != "time":
            return Column(name, role)
        clock = learn_clock(*origin, format=self.options.time_format)[0]
        counts_with_rows = not clock.dated and self.clock and not self.clock.dated
        return Column(name, role, clock=self.clock if counts_with_rows else clock)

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
            return name if target == ROWS else self.layout.logs[target].typed(name)

        columns = list(own.values())
        for join in joins:
            if target in join.left:
                key = shown(join.left[target]) if join.many else None
                columns += [replace(column, key=key) for column in join.columns.values()]
        ignored = {c.name for c in columns if full_name(target, c.name) in self.ignored}
        hidden = (self.never[target] | ignored) - self.always[target]
        return {
            shown(column.name): replace(column, name=shown(column.name))
            for column in columns
            if column.name not in hidden
        }


def _fixed(column: Column, role: Role | None) -> Column:
    if role and role != column.role and (column.role, role) != ("id", "category"):
        raise InputError(
            f"--role {column.name}={role}: another option uses that column as a key or a time. "
            "Leave this one out."
        )
    return column
