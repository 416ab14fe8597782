"""Work out a layout from the options and the tables given to `fit`."""

from collections.abc import Mapping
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
from eventsift.tables.inference.logs import find_logs
from eventsift.tables.inference.schema import SchemaInference
from eventsift.tables.raw import RawTable, listing
from eventsift.tables.schema.joins import Join, Target, count_matches
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.logs import ROWS, title_of
from eventsift.tables.schema.options import parse_logs, split_pair
from eventsift.tables.schema.side_tables import Sides

_CELL_BYTES = 12  # A number takes 8 and a text 16 or more.
_WORKING_CELLS = 16  # Per row, for digests, codes and sweeps.
_MAX_MATCHED_ROWS = 2_000_000  # Rows on which a join's share of matches is measured.


@dataclass(frozen=True, eq=False)
class Files:
    """The rows and the logs as they were read, and how to type them."""

    raw: dict[Target, RawTable]
    sides: Sides

    @classmethod
    def learn(cls, options: TableOptions, sources: Mapping[Target, Source]) -> Self:
        """Infer and check everything about the rows, and the logs that the options describe."""
        options.check()
        encoding = options.encoding or "utf-8"
        files = {
            name: read_table(source, name=title_of(name), encoding=encoding)
            for name, source in sources.items()
        }
        names = gather_names(options, files, encoding)
        layout = replace(_named_columns(options, names), encoding=encoding)
        layout = SchemaInference(options, names, layout).complete()
        tables = {
            join.name: join.read(placed.raw, layout.clock, only=join.brings)
            for join, placed in zip(layout.joins, names.joins, strict=True)
        }
        for target, raw in files.items():
            _say_roles(raw, layout.tables[target])
        sides = Sides(layout, tables)
        joined = {target for join in layout.joins for target in join.left}
        samples = {target: files[target].sample(_MAX_MATCHED_ROWS) for target in joined}
        layout = replace(layout, joins=tuple(_measured(j, sides, samples) for j in layout.joins))
        return cls(files, replace(sides, layout=layout))

    @property
    def layout(self) -> Layout:
        return self.sides.layout

    def typed(self) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
        """The rows and the logs, whole."""
        layout, raw = self.layout, self.raw
        widths = {name: len(columns) + _WORKING_CELLS for name, columns in layout.tables.items()}
        cells = sum(one.frame.height * widths[name] for name, one in raw.items())
        check_room(cells * _CELL_BYTES, f"Work on {' and '.join(one.name for one in raw.values())}")
        rows, _ = layout.read_rows(raw[ROWS], self.sides, labelled=True)
        logs = {name: layout.read_events(name, raw[name], self.sides) for name in layout.logs}
        _check_weights(layout, rows, raw[ROWS])
        check_one_label(layout, rows, raw[ROWS])
        return rows, logs


def sources_of(options: TableOptions, rows: Source) -> dict[Target, Source]:
    """The rows and each log, by name."""
    return {ROWS: rows} | {name: log.sources for name, log in parse_logs(options.events).items()}


def learn_layout(
    options: TableOptions, rows: Source
) -> tuple[Layout, Sides, pl.DataFrame, dict[str, pl.DataFrame]]:
    """The layout and the side tables, and the rows and the logs typed with them."""
    files = Files.learn(options, sources_of(options, rows))
    return files.layout, files.sides, *files.typed()


def _named_columns(options: TableOptions, names: Names) -> Layout:
    """A layout that knows the columns that the options name, and no others yet."""
    rows = names.files[ROWS]
    label = None if options.label is None else rows.find(options.label, "--label")
    entity = split_pair(options.entity)[0] if options.entity else None
    times: dict[Target, str] = {}
    if options.time and "=" in options.time and len(names.files) > 1:
        times[ROWS] = names.find(ROWS, split_pair(options.time)[0], "--time")
    elif options.time:
        times = names.wherever(options.time, "--time")
    layout = Layout(
        rows={},
        logs={},
        inputs={},
        label=label,
        weight=None if options.weight is None else rows.find(options.weight, "--weight"),
        id=names.optional(ROWS, options.id, "--id"),
        entity=names.optional(ROWS, entity, "--entity"),
        group=names.optional(ROWS, options.group, "--group"),
        item=names.optional(ROWS, options.item, "--item"),
        rows_time=times.get(ROWS),
    )
    layout = replace(layout, logs=find_logs(options, names, layout))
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
    keys |= {f"--join {join.name}": join.left.get(ROWS) for join in names.joins}
    keys |= {f"--events {name}": log.by for name, log in layout.logs.items() if not log.through}
    for option, column in purposes.items():
        for other, same in (purposes | keys).items():
            if column and column == same and option != other:
                raise InputError(
                    f"{option} and {other} both name the column {column!r}. Give each its own."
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
