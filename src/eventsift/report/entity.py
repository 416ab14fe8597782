"""One entity's page: its score and reasons, its timeline, and the known bad ones near it."""

from typing import Any

import numpy as np
import polars as pl

from eventsift.insight.links import Log
from eventsift.insight.neighbours import bad_neighbours
from eventsift.insight.phrases import clock_of, moment
from eventsift.pipeline.history import History
from eventsift.pipeline.model import Model
from eventsift.report.charts import Axis, Chart, Line
from eventsift.report.performance import time_axis
from eventsift.report.rendering import render
from eventsift.tables import TIME

_PERIODS = 120
_LISTED = 50
_SECOND = "%Y-%m-%d %H:%M:%S"


def entity_page(
    model: Model, history: History, name: str, explained: pl.DataFrame, basis: str
) -> str:
    """`explained` holds the entity's rows, with their reasons. The riskiest is shown."""
    layout = model.layout
    row = explained.sort("score", descending=True, maintain_order=True).row(0, named=True)
    places = [key.removeprefix("effect_") for key in row if key.startswith("effect_")]
    reasons = [(row[f"reason_{n}"], row[f"effect_{n}"]) for n in places if row.get(f"reason_{n}")]
    context: dict[str, Any] = {"timeline": None, "events": None, "linked": None}
    if layout.entity:
        log = Log.of(layout, history, layout.entity)
        own = log.table.filter(log.table[layout.entity] == name)
        context = {
            "timeline": _timeline(model, own) if log.timed and own.height else None,
            "events": _latest(model, own),
            "linked": None if model.task.ranks else bad_neighbours(history, log, name),
        }
    return render(
        "entity.html",
        kind=layout.entity or layout.id or "row",
        name=name,
        row=row,
        rows=explained.height,
        keys={key: row[key] for key in layout.keys if key in row},
        threshold=model.ensemble.recipe.threshold,
        reasons=reasons,
        basis=basis,
        **context,
    )


def _timeline(model: Model, events: pl.DataFrame) -> Chart:
    seconds = events[TIME].to_numpy() / 1e9
    margin = max(np.ptp(seconds) / 50, 1)
    first, last = seconds.min() - margin, seconds.max() + margin
    counts, edges = np.histogram(seconds, _PERIODS, (first, last))
    steps = Line("events", np.repeat(edges, 2), [0, *np.repeat(counts, 2), 0], "model filled")
    x = time_axis("time", first, last, model.layout.clock)
    y = Axis.around("events", [0, max(int(counts.max()), 4)])
    return Chart("Activity", x, y, [steps], width=1020, height=200)


def _latest(model: Model, events: pl.DataFrame) -> dict[str, Any]:
    layout = model.layout
    names = [name for name in events.columns if name[0] != "@" and name != layout.entity]
    timed = TIME in events.columns
    shown = (events.sort(TIME, descending=True) if timed else events).head(_LISTED)

    def cells(name: str) -> list[Any]:
        if shown[name].dtype != pl.Int64:
            return shown[name].to_list()
        clock = clock_of(name, layout)
        return [None if t is None else moment(t / 1e9, clock, _SECOND) for t in shown[name]]

    return {
        "count": events.height,
        "names": ["time"] * timed + names,
        "rows": list(zip(*map(cells, [TIME] * timed + names), strict=True)),
    }
