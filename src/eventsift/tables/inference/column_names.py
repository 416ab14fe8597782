"""Match the options to real columns: which table each join goes to, and what each name means."""

from dataclasses import dataclass, field

from eventsift.errors import InputError
from eventsift.options import TableOptions
from eventsift.tables.files.headers import check_distinct, is_saved_index
from eventsift.tables.files.reading import read_table
from eventsift.tables.raw import RawTable, find_column, match_column
from eventsift.tables.schema.joins import Target
from eventsift.tables.schema.logs import ROWS
from eventsift.tables.schema.options import JoinRequest, parse_join, split_pair

Origin = tuple[RawTable, str]  # A table, and a column's name in it.


@dataclass(frozen=True, eq=False)
class PlacedJoin:
    name: str
    raw: RawTable
    left: dict[Target, str]
    right: str
    at: str | None
    columns: dict[str, str]  # From the name in the side table to the name after the join.


@dataclass(eq=False)
class Names:
    """Every column that the rows and the logs have after their joins, and where it comes from."""

    files: dict[Target, RawTable]
    origins: dict[Target, dict[str, Origin]] = field(default_factory=dict)
    joins: list[PlacedJoin] = field(default_factory=list)

    def find(self, target: Target, column: str, option: str) -> str:
        return find_column(column, self.origins[target], self.files[target].name, option)

    def optional(self, target: Target, column: str | None, option: str) -> str | None:
        return None if column is None else self.find(target, column, option)

    def wherever(self, column: str, option: str) -> dict[Target, str]:
        """The column's name in each table that has it. At least one must."""
        found = {target: match_column(column, names) for target, names in self.origins.items()}
        if not any(found.values()):  # It may be a full name, such as `logins.ip`.
            table, _, own = column.partition(".")
            if table in self.origins:
                return {table: self.find(table, own, option)}
            every = dict.fromkeys(name for names in self.origins.values() for name in names)
            tables = " or ".join(raw.name for raw in self.files.values())
            find_column(column, every, tables, option)
        return {target: name for target, name in found.items() if name}


def gather_names(options: TableOptions, files: dict[Target, RawTable], encoding: str) -> Names:
    names = Names(files)
    for target, raw in files.items():
        _check_usable(raw)
        names.origins[target] = {column: (raw, column) for column in raw.frame.columns}
    for position, text in enumerate(options.join, start=1):
        request = parse_join(text, position)
        raw = read_table(request.source, name=f"the table {request.name!r}", encoding=encoding)
        _check_usable(raw)
        _place(names, request, raw, options)
    return names


def _check_usable(raw: RawTable) -> None:
    if raw.frame.is_empty():
        raise InputError(f"{raw.name} has no rows. Give a table with at least one.")
    check_distinct(raw.frame.columns, raw.name)


def _place(names: Names, request: JoinRequest, raw: RawTable, options: TableOptions) -> None:
    if any(join.name == request.name for join in names.joins):
        raise InputError(
            f"Two side tables are named {request.name!r}. Give each its own: --join NAME=FILE:KEY."
        )
    option = f"the key in --join {request.name}"
    left = names.wherever(request.left, option)
    if ROWS in left and options.entity and match_column(left[ROWS], split_pair(options.entity)):
        left = {ROWS: left[ROWS]}
    right = raw.find(request.right, option)
    at = None if request.at is None else raw.find(request.at, f"the time in --join {request.name}")

    sources = [c for c in raw.frame.columns if c not in (right, at) and not is_saved_index(c)]
    columns = {source: request.prefix + source for source in sources}
    for source, name in list(columns.items()):
        taken = [target for target in left if name in names.origins[target]]
        if taken and match_column(name, options.ignore):
            del columns[source]
        elif taken:
            raise InputError(
                f"{raw.name} and {names.origins[taken[0]][name][0].name} both have a column "
                f"{name!r}. Name the join, as in --join NAME=FILE:KEY, to call it NAME.{source}."
            )
    for target in left:
        names.origins[target] |= {name: (raw, source) for source, name in columns.items()}
    names.joins.append(PlacedJoin(request.name, raw, left, right, at, columns))
