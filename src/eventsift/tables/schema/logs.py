"""One log of events: its name, its own columns, and how the rows reach it."""

import re
from dataclasses import dataclass, field

from eventsift.errors import InputError
from eventsift.tables.cells.columns import Column

# The name of a table is also the `source` of the specs that read it.
ROWS = "rows"
LOG = "log"  # The log that was given no name.
_RESERVED = (ROWS, "labels", "group")
_STORED = "events"


@dataclass(frozen=True)
class Log:
    """A row reaches the events whose `key` equals its `by`."""

    by: str  # An id of the rows, or of the log `through`.
    key: str  # Among the typed columns. It takes the name `by`, unless another column has that.
    key_in_file: str
    time: str | None = None
    through: str | None = None  # The log whose latest event for the row gives `by`.
    id: str | None = None
    counterpart: str | None = None  # A column that names another entity.
    item: tuple[str, str] | None = None  # A column of the candidates, and the one that it means.
    columns: dict[str, Column] = field(default_factory=dict)  # The usable ones, after joins.

    def in_file(self, column: str) -> str:
        return self.key_in_file if column == self.key else column

    def typed(self, column: str) -> str:
        return self.key if column == self.key_in_file else column


def check_name(name: str) -> None:
    """A log's name becomes part of file names, addresses and formulas."""
    if name.casefold() in _RESERVED:
        raise InputError(
            f"--events {name}=...: a spec's source {name.casefold()!r} has a meaning of its own. "
            "Give the log another name."
        )
    if not re.fullmatch(r"[^\W\d_][\w-]{0,39}", name):
        raise InputError(
            f"--events {name[:80]}=...: a log's name starts with a letter, and has at most 40 "
            "letters, digits, dashes and underscores. If this is a file's name, check the path."
        )


def full_name(table: str, column: str) -> str:
    """How options and messages tell a named log's column from others of the same name."""
    return column if table in (ROWS, LOG) else f"{table}.{column}"


def title_of(table: str) -> str:
    return {ROWS: "the table of rows", LOG: "the log"}.get(table, f"the log {table!r}")


def option_for(table: str) -> str:
    """The option that adds to a table when scoring."""
    return {ROWS: "--history", LOG: "--events"}.get(table, f"--events {table}=FILE")


def stored_name(table: str, separator: str = "-") -> str:
    """What a table is called in a model's files, and with a slash, in the service's routes."""
    return {ROWS: ROWS, LOG: _STORED}.get(table, f"{_STORED}{separator}{table}")


def table_stored_as(name: str) -> str:
    return name if name == ROWS else name[len(_STORED) + 1 :] or LOG
