"""What a service has recorded, as files for the next fit."""

import re
from collections import defaultdict
from pathlib import Path

import polars as pl

from eventsift.errors import InputError
from eventsift.pipeline.history import has_key
from eventsift.pipeline.model import Model, load_model
from eventsift.serve.live.identity import labels_have_keys
from eventsift.serve.requests.cells import Cells
from eventsift.serve.storage.journal import Folder, read_journal
from eventsift.tables import ROWS, Layout, as_text, match_column, stored_name, write_table
from eventsift.tables.files.atomic import local_path

_AT_ONCE = 2000  # Requests that are held as Python objects.
_REQUEST = "@place"  # A name that no field may have.


def export(model: Model | Folder, state: Folder, out: Folder) -> dict[str, Path]:
    """Write rows (with their labels), events, labels and side tables as CSV files in `out`."""
    layout = (load_model(model, 1)).layout
    tables, folder = _recorded(Path(state).expanduser()), local_path(out)
    if "rows" in tables:
        rows = tables["rows"]
        if has_key(layout):
            rows = rows.unique(maintain_order=True)
        tables["rows"] = _labelled(layout, rows, tables.get("labels"))
    for name, log in layout.logs.items():
        kind = stored_name(name, "/")
        for column in _spelled([log.id], tables.get(kind, pl.DataFrame())):
            ids = as_text(tables[kind][column])
            tables[kind] = tables[kind].filter(ids.is_first_distinct() | ids.is_null())
    for join in layout.joins:
        if (kind := f"tables/{join.name}") in tables:
            table = tables[kind]
            same = [as_text(table[n]) for n in _spelled([join.right, join.at], table)]
            tables[kind] = table.filter(pl.col(_REQUEST) == pl.max(_REQUEST).over(same))
    files = {kind: folder / (re.sub(r"[^\w.-]", "-", kind) + ".csv") for kind in tables}
    if taken := [file for file in files.values() if file.exists()]:
        raise InputError(f"{taken[0]} exists. Export to a new folder.")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
    for kind, table in tables.items():
        write_table(table.drop(_REQUEST, strict=False), files[kind])
    return files


def _recorded(state: Path) -> dict[str, pl.DataFrame]:
    waiting: dict[str, list[Cells]] = defaultdict(list)
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def gather(kind: str) -> None:
        # An empty part in front passes on the spellings of the earlier requests.
        names = parts[kind][-1].columns if parts[kind] else []
        cells = Cells.stacked([Cells(0, {name: [] for name in names}), *waiting.pop(kind)])
        cells.columns.pop("", None)  # The row numbers of a saved table.
        parts[kind].append(cells.raw(*cells.columns).frame)

    for entry in read_journal(state):
        waiting[entry.kind].append(cells := entry.cells())
        if entry.kind.startswith("tables/"):
            cells.columns[_REQUEST] = [f"{entry.number:020}"] * entry.size
        if len(waiting[entry.kind]) == _AT_ONCE:
            gather(entry.kind)
    for kind in list(waiting):
        gather(kind)
    return {kind: pl.concat(held, how="diagonal") for kind, held in parts.items()}


def _spelled(names: list[str | None], table: pl.DataFrame) -> list[str]:
    return [found for name in names if name and (found := match_column(name, table.columns))]


def _labelled(layout: Layout, rows: pl.DataFrame, labels: pl.DataFrame | None) -> pl.DataFrame:
    """Each row with the last label that it was given, or an empty one."""
    assert layout.label
    rows = rows.drop(layout.label, strict=False)
    if labels is None:
        return rows.with_columns(pl.lit(None, pl.String).alias(layout.label))
    names = layout.keys if labels_have_keys(layout) else [c.name for c in layout.own_inputs(ROWS)]
    shared = [n for n in names if _spelled([n], rows) and _spelled([n], labels)]

    def keys(table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({name: as_text(table[_spelled([name], table)[0]]) for name in shared})

    label = labels.select(pl.coalesce(_spelled([layout.label], labels)).alias(layout.label))
    given = keys(labels).hstack(label).unique(shared, keep="last", maintain_order=True)
    found = keys(rows).join(given, on=shared, how="left", maintain_order="left", nulls_equal=True)
    return rows.with_columns(found[layout.label])
