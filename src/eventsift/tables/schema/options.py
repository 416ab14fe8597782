"""The small grammars inside the options that say what the tables hold."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from eventsift.errors import InputError
from eventsift.tables.cells.columns import Role
from eventsift.tables.files.formats import stem
from eventsift.tables.files.reading import Source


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
