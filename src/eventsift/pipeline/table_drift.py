"""`drift`: compares two tables, and repairs the columns in which they differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import in_order
from eventsift.learners import Setup
from eventsift.options import Drift as DriftOptions
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.options import thread_count
from eventsift.progress import say
from eventsift.selection.drift import Adversary, Drift
from eventsift.tables import (
    Layout,
    RawTable,
    Source,
    TableOptions,
    learn_layout,
    listing,
    match_column,
    read_table,
)

_MAX_ROWS = 40_000
_MAX_REPAIRS = 6


@dataclass(frozen=True, eq=False)
class Comparison:
    drift: Drift
    skipped: list[str]  # Columns found on one side only.
    layout: Layout
    raw: tuple[RawTable, RawTable]
    typed: tuple[pl.DataFrame, pl.DataFrame]

    def to_json(self) -> dict[str, Any]:
        return self.drift.to_json() | {"skipped": self.skipped}

    def repaired(self, side: int) -> pl.DataFrame:
        """A table as it was given, with its joined columns, after the repairs."""
        typed, table = self.typed[side], self.raw[side].frame
        own = self.layout.inputs["rows"]
        table = table.with_columns(
            typed[n] for n, c in self.layout.rows.items() if n not in own and not c.key
        )
        frame = Frame(typed)
        for repair in self.drift.repairs:
            name = match_column(repair.column, table.columns) or repair.column
            if repair.replacement is None:
                table = table.drop(name)
            else:
                value = Engine(frame).value(repair.replacement, frame)
                table = table.with_columns(as_column(repair.replacement, value).alias(name))
        return table


def compare(train: Source, options: DriftOptions) -> Comparison:
    encoding = options.encoding or "utf-8"
    first = read_table(train, name="the training table", encoding=encoding)
    second = read_table(options.test, name="the test table", encoding=encoding)
    matches = {name: match_column(name, second.frame.columns) for name in first.frame.columns}
    alone = [name for name, match in matches.items() if match is None]
    skipped = alone + [name for name in second.frame.columns if name not in matches.values()]
    if skipped:
        say(f"Skipped, since only one table has them: {listing(skipped, 50)}.")
    if len(alone) == len(matches):
        raise InputError(f"{first.name} and {second.name} share no column. Check the two paths.")
    ignoring = TableOptions(
        join=options.join,
        ignore=(*options.ignore, *alone),
        role=options.role,
        encoding=options.encoding,
        time_format=options.time_format,
    )
    layout, sides, rows, _ = learn_layout(ignoring, first)
    sides = sides.refreshed(layout, options.test_join)
    others = layout.read_rows(second, sides, labelled=False)[0]
    columns = [layout.rows[name] for name in in_order(layout.rows)]
    setup = Setup(options.seed, thread_count(options.threads))
    adversary = Adversary((rows, others), columns, setup, _MAX_ROWS, options.models)
    if (drift := adversary.examine(_MAX_REPAIRS)) is None:
        raise InputError("There is too little to compare: each table needs 20 rows and a column.")
    return Comparison(drift, skipped, layout, (first, second), (rows, others))


def as_text(result: Mapping[str, Any]) -> str:
    verdict = "The tables differ" if result["drifts"] else "No drift"
    lines = [
        f"{verdict}: a classifier tells them apart with a held-out AUC of {result['auc']:.3f}."
    ]
    for entry in result["evidence"]:
        lines.append(f"  {entry['column']}")
        lines += [
            f"    {side}: {', '.join(entry[side])}" for side in ("train", "test") if entry[side]
        ]
    lines += ["Repairs, with the AUC after each:"] if result["repairs"] else []
    lines += [f"  {r['auc']:.3f}  {r['column']}: {r['action']}" for r in result["repairs"]]
    return "\n".join(lines)
