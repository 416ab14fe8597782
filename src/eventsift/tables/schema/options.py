"""The small grammars inside the options that say what the tables hold."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from eventsift.errors import InputError
from eventsift.options import TableOptions
from eventsift.tables.cells.columns import Role
from eventsift.tables.files.formats import stem
from eventsift.tables.files.reading import Source, sources_in
from eventsift.tables.schema.logs import LOG, check_name, title_of


@dataclass(frozen=True, eq=False)
class JoinRequest:
    """One `--join`, as the user spelled it."""

    source: Source
    name: str
    prefix: str
    left: str
    right: str
    at: str | None


def parse_join(join: str | tuple[Source, str], position: int) -> JoinRequest:
    source: Source
    if isinstance(join, str):
        file, _, key = join.rpartition(":")
        if not file or not key or key.startswith(("/", "\\")):
            raise InputError(
                f"--join {join} names no key. Write [NAME=]FILE:KEY, such as ads.csv:ad_id."
            )
        name, source = split_name(file)
    else:
        source, key = join
        name, key = key.split("=", 1) if "=" in key else (None, key)
    key, at = _split_time(key)
    unnamed = stem(Path(source)) if isinstance(source, str | os.PathLike) else f"table{position}"
    return JoinRequest(source, name or unnamed, f"{name}." if name else "", *split_pair(key), at)


def _split_time(text: str) -> tuple[str, str | None]:
    """Split `KEY[@TIME]`. A name may itself start with @."""
    key, dated, time = text[1:].partition("@")
    return text[:1] + key, time if dated else None


@dataclass(frozen=True, eq=False)
class LogRequest:
    """The `--events` of one name, as the user spelled them."""

    sources: list[Source]  # To be stacked.
    key: str | None = None
    time: str | None = None


def parse_logs(events: Any) -> dict[str, LogRequest]:
    """`events` is a table, the command's text, a list of those, or a mapping by name."""
    given = list(events.items()) if isinstance(events, Mapping) else sources_in(events)
    if not given:
        raise InputError("The list given for the log is empty. Name at least one table.")
    logs: dict[str, LogRequest] = {}
    for name, new in (parsed for one in given if one is not None for parsed in _parse_log(one)):
        check_name(name)
        if alike := [other for other in logs if other != name and other.lower() == name.lower()]:
            raise InputError(f"--events names both {alike[0]} and {name}. Spell them alike.")
        old = logs.get(name, LogRequest([]))
        for first, second in ((old.key, new.key), (old.time, new.time)):
            if first and second and first != second:
                raise InputError(
                    f"--events gives {title_of(name)} both {first} and {second}. Files with one "
                    "name, or none, are one log. To keep them apart, write NAME=FILE."
                )
        logs[name] = LogRequest(old.sources + new.sources, old.key or new.key, old.time or new.time)
    return logs


def log_sources(events: Any) -> list[Source]:
    return [source for request in parse_logs(events).values() for source in request.sources]


def columns_named(options: TableOptions) -> set[str]:
    """Every word of these options that may be the name of a column."""
    texts = [options.label, options.id, options.time, options.entity, options.weight]
    texts += [options.event_id, options.counterpart, options.group, options.item]
    texts += [options.event_item, *options.ignore, *options.role]
    texts += [join if isinstance(join, str) else join[1] for join in options.join]
    texts += [text for log in parse_logs(options.events).values() for text in (log.key, log.time)]
    return {word for text in filter(None, texts) for word in re.split("[=:@]", text)}


def _parse_log(given: Any) -> Iterator[tuple[str, LogRequest]]:
    match given:
        case str():
            yield _parse_log_text(given)
        case (str(name), LogRequest() as request):
            yield name, request
        case (str(name), tuple((source, str(text)))):  # The table, with `KEY`, `@TIME` or both.
            key, _, time = text.partition("@")
            yield name, LogRequest(sources_in(source), key or None, time or None)
        case (str(name), source):
            for one in sources_in(source):
                yield name, _parse_log_text(one)[1] if isinstance(one, str) else LogRequest([one])
        case (source, str(text)):
            yield from _parse_log((LOG, (source, text)))
        case _:
            yield LOG, LogRequest([given])


def _parse_log_text(text: str) -> tuple[str, LogRequest]:
    """`[NAME=]FILE[:KEY][@TIME]`. A path that exists may itself hold any of those signs."""
    found: dict[str, str] = {}
    for sign, pattern in (("@", r"(.+?[^:])@([^/\\:]+)"), (":", r"(.+):([^/\\:]+)")):
        if not (_exists(text) or _exists(text.partition("=")[2])) and (
            parts := re.fullmatch(pattern, text)
        ):
            text, found[sign] = parts.groups()
    name, file = (None, text) if _exists(text) else split_name(text)
    return name or LOG, LogRequest([file], found.get(":"), found.get("@"))


def _exists(path: str) -> bool:
    path = os.path.expanduser(path)  # noqa: PTH111
    return os.path.lexists(path) or any(glob.iglob(path, recursive=True))  # noqa: PTH207


def split_name(text: str) -> tuple[str | None, str]:
    """Split `[NAME=]FILE`. A path such as `day=1/ads.csv` is a file if it exists."""
    named = re.fullmatch(r"([^=/\\]+)=(.+)", text)
    return (named[1], named[2]) if named and not Path(text).exists() else (None, text)


def split_pair(text: str) -> tuple[str, str]:
    """Split `LEFT=RIGHT`. A single name stands for both."""
    left, _, right = text.partition("=")
    return left, right or left


def parse_role(text: str) -> tuple[str, Role]:
    column, _, role = text.rpartition("=")
    roles = [role for role in get_args(Role) if role != "set"]
    if not column or role not in roles:
        raise InputError(f"--role {text}: write COLUMN=ROLE, with one of {', '.join(roles)}.")
    return column, cast(Role, role)
