"""The options that say what the tables hold, and the small grammars inside them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from eventsift.errors import InputError
from eventsift.tables.cells.columns import Role
from eventsift.tables.files.formats import stem
from eventsift.tables.files.reading import Source


@dataclass(frozen=True)
class TableOptions:
    label: str | None = None
    positive: str | int | bool | None = None
    positives_only: bool = False
    id: str | None = None
    time: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    entity: str | None = None
    event_id: str | None = None
    counterpart: str | None = None
    group: str | None = None
    item: str | None = None
    event_item: str | None = None
    weight: str | None = None
    join: tuple[str | tuple[Source, str], ...] = ()
    ignore: tuple[str, ...] = ()
    role: tuple[str, ...] = ()
    encoding: str | None = None

    def named_columns(self) -> set[str]:
        """Every word of these options that may be the name of a column."""
        texts = [self.label, self.id, self.time, self.entity, self.event_id, self.counterpart]
        texts += [self.group, self.item, self.event_item, self.weight, *self.ignore, *self.role]
        texts += [join if isinstance(join, str) else join[1] for join in self.join]
        return {word for text in filter(None, texts) for word in re.split("[=:@]", text)}

    def check(self, *, has_log: bool) -> None:
        """Refuse an option that makes no sense without another."""
        needs = (
            (self.group, self.item, "--group needs --item, the column that names each candidate"),
            (self.item, self.group, "--item needs --group, the column that names each list"),
            (has_log, self.entity, "--events needs --entity, the column that says who acted"),
            (self.counterpart, has_log, "--counterpart names a column of the log: add --events"),
            (self.event_id, has_log, "--event-id names a column of the log: add --events"),
            (self.event_item, has_log, "--event-item names a column of the log: add --events"),
            (self.time_unit, self.time, "--time-unit needs --time, the column that it describes"),
        )
        for given, needed, message in needs:
            if given and not needed:
                raise InputError(f"{message}.")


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
    at = None
    if "@" in key[1:]:  # A name may itself start with @.
        cut = key.index("@", 1)
        key, at = key[:cut], key[cut + 1 :]
    unnamed = stem(Path(source)) if isinstance(source, str | os.PathLike) else f"table{position}"
    return JoinRequest(source, name or unnamed, f"{name}." if name else "", *split_pair(key), at)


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
