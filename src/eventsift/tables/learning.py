"""Work out a layout from the options and the tables given to `fit`."""

from dataclasses import replace

import polars as pl

from eventsift.errors import InputError
from eventsift.memory import check_room
from eventsift.progress import say, warn
from eventsift.tables.clock import Clock, learn_clock
from eventsift.tables.columns import LABEL, WEIGHT, Column, Role
from eventsift.tables.headers import is_saved_index
from eventsift.tables.joins import Join, Target, count_matches
from eventsift.tables.labels import learn_classes
from eventsift.tables.layout import Layout
from eventsift.tables.naming import Names, Origin, PlacedJoin, gather_names
from eventsift.tables.options import TableOptions, parse_role, split_pair
from eventsift.tables.raw import RawTable, listing, match_column
from eventsift.tables.reading import Source, read_table
from eventsift.tables.roles import infer_column
from eventsift.tables.sides import Sides
from eventsift.tables.values import as_text

_CELL_BYTES = 12  # A number takes 8 and a text 16 or more.
_WORKING_CELLS = 16  # Per row, for digests, codes and sweeps.


def learn_layout(
    options: TableOptions, rows: Source, events: Source | None = None
) -> tuple[Layout, Sides, pl.DataFrame, pl.DataFrame | None]:
    """Infer and check everything about the tables. Also returns the rows and the log, typed."""
    options.check(has_log=events is not None)
    encoding = options.encoding or "utf-8"
    files: dict[Target, RawTable] = {
        "rows": read_table(rows, name="the table of rows", encoding=encoding)
    }
    if events is not None:
        files["events"] = read_table(events, name="the log", encoding=encoding)
    names = gather_names(options, files, encoding)
    cells = sum(
        raw.frame.height * (len(names.origins[target]) + _WORKING_CELLS)
        for target, raw in files.items()
    )
    check_room(cells * _CELL_BYTES, f"Work on {' and '.join(raw.name for raw in files.values())}")
    layout = replace(_named_columns(options, names), encoding=encoding)
    layout = _Typist(options, names, layout).complete()

    tables = {
        join.name: join.read(placed.raw, layout.clock, only=join.brings)
        for join, placed in zip(layout.joins, names.joins, strict=True)
    }
    sides = Sides(layout, tables)
    rows_frame, _ = layout.read_rows(files["rows"], sides, labelled=True)
    events_frame = None if events is None else layout.read_events(files["events"], sides)
    _check_labels(layout, rows_frame, files["rows"].name)

    for target, raw in files.items():
        _say_roles(raw, layout.rows if target == "rows" else layout.events)
    layout = replace(layout, joins=tuple(_measured(join, sides, files) for join in layout.joins))
    return layout, Sides(layout, tables), rows_frame, events_frame


def _named_columns(options: TableOptions, names: Names) -> Layout:
    """A layout that knows the columns that the options name, and no others yet."""
    rows, has_log = names.files["rows"], "events" in names.files
    label = None if options.label is None else rows.find(options.label, "--label")
    item = names.optional("rows", options.item, "--item")
    entity = events_entity = None
    if options.entity:
        in_rows, in_log = split_pair(options.entity)
        entity = names.find("rows", in_rows, "--entity")
        if has_log:
            events_entity = names.find("events", in_log, "--entity, or --entity IN_ROWS=IN_LOG")

    times: dict[Target, str] = {}
    if options.time and "=" in options.time and has_log:
        in_rows, in_log = split_pair(options.time)
        times["rows"] = names.find("rows", in_rows, "--time")
        times["events"] = names.find("events", in_log, "--time")
    elif options.time:
        times = names.wherever(options.time, "--time")

    event_item = None
    if options.event_item:
        in_rows, in_log = split_pair(options.event_item)
        option = "--event-item"
        event_item = (names.find("rows", in_rows, option), names.find("events", in_log, option))
    elif item and has_log and (in_log_too := match_column(item, names.origins["events"])):
        event_item = (item, in_log_too)

    layout = Layout(
        rows={},
        events={},
        inputs={},
        label=label,
        weight=None if options.weight is None else rows.find(options.weight, "--weight"),
        id=names.optional("rows", options.id, "--id"),
        entity=entity,
        events_entity=events_entity,
        group=names.optional("rows", options.group, "--group"),
        item=item,
        counterpart=names.optional("events", options.counterpart, "--counterpart"),
        event_id=names.optional("events", options.event_id, "--event-id"),
        event_item=event_item,
        rows_time=times.get("rows"),
        events_time=times.get("events"),
    )
    _check_purposes(layout, names)
    if label is None:
        return layout
    classes = learn_classes(
        rows,
        label,
        options.positive,
        ranking=layout.group is not None,
        positives_only=options.positives_only,
    )
    return replace(layout, classes=classes)


def _check_purposes(layout: Layout, names: Names) -> None:
    purposes = {"--label": layout.label, "--weight": layout.weight, "--time": layout.rows_time}
    keys = {"--id": layout.id, "--entity": layout.entity, "--group": layout.group}
    keys |= {"--item": layout.item}
    keys |= {f"--join {join.name}": join.left.get("rows") for join in names.joins}
    for option, column in purposes.items():
        for other, same in (purposes | keys).items():
            if column and column == same and option != other:
                raise InputError(
                    f"{option} and {other} both name the column {column!r}. Give each its own."
                )
    if layout.events_entity not in (None, layout.entity) and (
        layout.entity in names.origins["events"]
    ):
        raise InputError(
            f"{names.files['events'].name} has both {layout.events_entity!r}, the entity, and "
            f"{layout.entity!r}, the entity's name in the rows. Rename one of them."
        )


class _Typist:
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


def _check_labels(layout: Layout, rows: pl.DataFrame, table: str) -> None:
    labelled = rows.drop_nulls(LABEL)
    if layout.weight and layout.label and not (labelled[WEIGHT] > 0).any():
        raise InputError(
            f"{table}: column {layout.weight!r} is 0 in every labelled row. Give some rows a "
            "weight, or leave out --weight."
        )
    if layout.entity and not layout.group and not layout.rows_time:
        entities = pl.DataFrame([labelled[layout.entity], labelled[LABEL]]).unique()[layout.entity]
        torn = entities.filter(entities.is_duplicated())
        if len(torn):
            places = (rows[layout.entity] == torn.min()).arg_true() + 1
            raise InputError(
                f"{table}, rows {listing(places.cast(pl.String).to_list())}: {layout.entity} "
                f"{torn.min()!r} is labelled both ways in column {layout.label!r}. Keep one "
                "label, or give the rows a time of their own with --time."
            )


def _say_roles(raw: RawTable, columns: dict[str, Column]) -> None:
    by_role: dict[str, list[str]] = {}
    for column in columns.values():
        role = f"{column.role} or number" if column.numeric else column.role
        by_role.setdefault(role, []).append(column.name)
    lines = [f"  {role}: {listing(names)}" for role, names in sorted(by_role.items())]
    say("\n".join([f"Read {raw.frame.height:,} rows from {raw.name}.", *lines]))


def _measured(join: Join, sides: Sides, files: dict[Target, RawTable]) -> Join:
    """The join with the share of keys that it finds, which scoring is later held to."""
    matched = {}
    for target, key in join.left.items():
        keys = sides.layout.read_key(target, key, files[target], sides)
        found, total = count_matches(keys.drop_nulls().unique(), sides.tables[join.name])
        matched[target] = found / max(total, 1)
        message = (
            f"Joined {join.name} to {files[target].name}{' as sets' if join.many else ''}: "
            f"{total - found:,} of {total:,} values of {key} have no match."
        )
        (say if found else warn)(message)
    return replace(join, matched=matched)
