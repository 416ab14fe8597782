"""Finds each log's key and time among its columns, and the way to it from the rows."""

from dataclasses import replace

from eventsift.errors import InputError
from eventsift.options import TableOptions
from eventsift.tables.inference.column_names import Names
from eventsift.tables.raw import find_column, match_column
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.logs import LOG, ROWS, Log, title_of
from eventsift.tables.schema.options import LogRequest, parse_logs, split_pair


def find_logs(options: TableOptions, names: Names, layout: Layout) -> dict[str, Log]:
    """Each comes after the log that it is reached through. Their usable columns are still empty."""
    waiting, logs = parse_logs(options.events), dict[str, Log]()
    several = len(waiting) > 1
    keys = {name: _key(name, request, options, names) for name, request in waiting.items()}
    while waiting:
        ways = ((name, _way_to(name, keys[name][0], names, logs)) for name in waiting)
        name, way = next((found for found in ways if found[1]), (next(iter(waiting)), None))
        if way is None:
            raise InputError(
                f"--events: nothing leads to {title_of(name)}, since neither the rows, a side "
                f"table nor a log that they reach has the column {keys[name][0]!r}. Give its key "
                "as FILE:IN_ROWS=IN_LOG."
            )
        (by, through), in_file = way, keys[name][1]
        time = _time(name, waiting.pop(name), options, names)
        if time is None and layout.rows_time and (several or name != LOG):
            raise InputError(
                f"{names.files[name].name} has no column {options.time!r}, so a row would see its "
                "later events. Name its time as FILE@TIME, or if it has none, use --join."
            )
        if through and not logs[through].time:
            raise InputError(
                f"--events: {title_of(name)} is reached through the latest {by!r} in "
                f"{title_of(through)}, which has no time. Name that as FILE@TIME, or use --join."
            )
        logs[name] = Log(by, in_file if by in names.origins[name] else by, in_file, time, through)
    return _with_purposes(logs, options, names, layout)


def _key(name: str, request: LogRequest, options: TableOptions, names: Names) -> tuple[str, str]:
    """The id that leads to a log as the user spelled it, and the key's name in the log's file."""
    if not (key := request.key or options.entity):
        raise InputError(
            "--events needs --entity, the column that says who acted, or a key, as in FILE:KEY."
        )
    by, in_file = split_pair(key)
    if request.key:
        return by, names.find(name, in_file, "the key in --events")
    # Of several logs, only some may have another name for the entity.
    if len(names.files) > 2 and not match_column(in_file, names.origins[name]):
        in_file = by
    hint = "--entity, or --entity IN_ROWS=IN_LOG" if name == LOG else "--entity, or FILE:KEY"
    return by, names.find(name, in_file, hint)


def _way_to(
    name: str, by: str, names: Names, reached: dict[str, Log]
) -> tuple[str, str | None] | None:
    """The id's own spelling, and the log that has it unless the rows do."""
    holders = names.wherever(by, f"the key of {title_of(name)}")
    if ROWS in holders:
        return holders[ROWS], None
    for other, log in reached.items():
        if other in holders:
            is_its_key = holders[other] == log.key_in_file
            return (log.by, log.through) if is_its_key else (holders[other], other)
    return None


def _time(name: str, request: LogRequest, options: TableOptions, names: Names) -> str | None:
    if request.time:
        return names.find(name, request.time, "the time in --events")
    if options.time and "=" in options.time:
        return names.find(name, split_pair(options.time)[1], "--time")
    return options.time and match_column(options.time, names.origins[name])


def _with_purposes(
    logs: dict[str, Log], options: TableOptions, names: Names, layout: Layout
) -> dict[str, Log]:
    """--event-id, --counterpart and --event-item each apply to the logs that have their column."""

    def having(column: str | None, option: str, among: dict[str, Log]) -> dict[str, str]:
        if column is None:
            return {}
        found = {name: own for name, own in names.wherever(column, option).items() if name in among}
        if not found:
            theirs = [own for name in among for own in names.origins[name]]
            tables = " or ".join(names.files[name].name for name in among)
            find_column(column, theirs, tables or "A log of the entity", option)
        return found

    of_entity = replace(layout, logs=logs).entity_logs
    ids = having(options.event_id, "--event-id", logs)
    counterparts = having(options.counterpart, "--counterpart", of_entity)
    item, items = layout.item or "", dict[str, str | None]()
    if options.event_item:
        in_rows, in_log = split_pair(options.event_item)
        item = names.find(ROWS, in_rows, "--event-item")
        items |= having(in_log, "--event-item", of_entity)
    elif item:
        items = {name: match_column(item, names.origins[name]) for name in of_entity}
    return {
        name: replace(
            log,
            id=ids.get(name),
            counterpart=counterparts.get(name),
            item=(item, own) if (own := items.get(name)) else None,
        )
        for name, log in logs.items()
    }
