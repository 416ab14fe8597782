"""Work out a layout from the options and the tables given to `fit`."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from eventsift.errors import InputError
from eventsift.memory import check_room
from eventsift.options import TableOptions
from eventsift.progress import say, warn
from eventsift.tables.cells.columns import LABEL, WEIGHT, Column
from eventsift.tables.cells.labels import learn_classes
from eventsift.tables.files.reading import Source, read_table
from eventsift.tables.inference.column_names import Names, gather_names
from eventsift.tables.inference.schema import SchemaInference
from eventsift.tables.raw import RawTable, listing, match_column
from eventsift.tables.schema.joins import Join, Target, count_matches
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.options import split_pair
from eventsift.tables.schema.side_tables import Sides

_CELL_BYTES = 12  # A number takes 8 and a text 16 or more.
_WORKING_CELLS = 16  # Per row, for digests, codes and sweeps.
_MAX_MATCHED_ROWS = 2_000_000  # Rows on which a join's share of matches is measured.


@dataclass(frozen=True, eq=False)
class Files:
    """The rows and the log as they were read, and how to type them."""

    raw: dict[Target, RawTable]
    sides: Sides

    @classmethod
    def learn(cls, options: TableOptions, rows: Source, events: Source | None = None) -> Self:
        """Infer and check everything about the tables."""
        options.check(has_log=events is not None)
        encoding = options.encoding or "utf-8"
        files: dict[Target, RawTable] = {
            "rows": read_table(rows, name="the table of rows", encoding=encoding)
        }
        if events is not None:
            files["events"] = read_table(events, name="the log", encoding=encoding)
        names = gather_names(options, files, encoding)
        layout = replace(_named_columns(options, names), encoding=encoding)
        layout = SchemaInference(options, names, layout).complete()
        tables = {
            join.name: join.read(placed.raw, layout.clock, only=join.brings)
            for join, placed in zip(layout.joins, names.joins, strict=True)
        }
        for target, raw in files.items():
            _say_roles(raw, layout.rows if target == "rows" else layout.events)
        sides = Sides(layout, tables)
        joined = {target for join in layout.joins for target in join.left}
        samples = {target: files[target].sample(_MAX_MATCHED_ROWS) for target in joined}
        layout = replace(layout, joins=tuple(_measured(j, sides, samples) for j in layout.joins))
        return cls(files, replace(sides, layout=layout))

    @property
    def layout(self) -> Layout:
        return self.sides.layout

    def typed(self) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The rows and the log, whole."""
        layout, raw = self.layout, self.raw
        widths = {"rows": len(layout.rows), "events": len(layout.events)}
        cells = sum(one.frame.height * (widths[name] + _WORKING_CELLS) for name, one in raw.items())
        check_room(cells * _CELL_BYTES, f"Work on {' and '.join(one.name for one in raw.values())}")
        rows, _ = layout.read_rows(raw["rows"], self.sides, labelled=True)
        events = layout.read_events(raw["events"], self.sides) if "events" in raw else None
        _check_weights(layout, rows, raw["rows"])
        check_one_label(layout, rows, raw["rows"])
        return rows, events


def learn_layout(
    options: TableOptions, rows: Source, events: Source | None = None
) -> tuple[Layout, Sides, pl.DataFrame, pl.DataFrame | None]:
    """The layout and the side tables, and the rows and the log typed with them."""
    files = Files.learn(options, rows, events)
    return files.layout, files.sides, *files.typed()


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


def _check_weights(layout: Layout, rows: pl.DataFrame, raw: RawTable) -> None:
    if layout.weight and layout.label and not (rows.drop_nulls(LABEL)[WEIGHT] > 0).any():
        raise InputError(
            f"{raw.name}: column {layout.weight!r} is 0 in every labelled row. Give some rows a "
            "weight, or leave out --weight."
        )


def check_one_label(layout: Layout, rows: pl.DataFrame, raw: RawTable | None = None) -> None:
    """An entity without a time has one label. With `raw`, the message names its rows."""
    if not layout.entity or layout.group or layout.rows_time:
        return
    entities = pl.DataFrame([rows[layout.entity], rows[LABEL]]).drop_nulls().unique()[layout.entity]
    torn = entities.filter(entities.is_duplicated())
    if len(torn):
        where = ""
        if raw:
            places = (rows[layout.entity] == torn.min()).arg_true()
            where = f"{raw.name}, rows {listing([str(raw.position(at) + 1) for at in places])}: "
        raise InputError(
            f"{where}{layout.entity} {torn.min()!r} is labelled both ways in column "
            f"{layout.label!r}. Keep one label, or give the rows a time of their own with --time."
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
        raw = files[target]
        keys = sides.layout.read_key(target, key, raw, sides)
        found, total = count_matches(keys.drop_nulls().unique(), sides.rows_for(join.name, keys))
        matched[target] = found / max(total, 1)
        message = (
            f"Joined {join.name} to {files[target].name}{' as sets' if join.many else ''}: "
            f"{total - found:,} of {total:,} values of {key} have no match"
            f"{f' (in a sample of {raw.frame.height:,} rows)' if raw.positions else ''}."
        )
        (say if found else warn)(message)
    return replace(join, matched=matched)
