"""A model's held-out scores, in the form that metrics take."""

import numpy as np
import polars as pl

from eventsift.pipeline.history import History, entity_times
from eventsift.pipeline.model import Model
from eventsift.tables import TIME
from eventsift.validation.metrics import Scored


def _key(model: Model, name: str) -> pl.Series:
    held = model.held_out
    return held[f"{name}_key"] if f"{name}_key" in held.columns else held[name]


def held_history(model: Model) -> History:
    """Only its columns, where the history is too large to hold."""
    state = model.state
    return state.blank if state.outside or state.pieces else state.history


def scored_of(model: Model) -> Scored:
    """With repeated folds a row is there several times, and its weights add up to one row's."""
    held = model.held_out
    copies = max(held.height / max(model.summary["rows"], 1), 1)
    return Scored(
        held["label"].to_numpy(),
        held["score"].to_numpy(),
        held["weight"].to_numpy() / copies,
        groups=_groups(model),
        flags=None if model.task.ranks else held["flag"].to_numpy() > 0,
        ties=np.random.default_rng(0).permutation(held.height),
    )


def _groups(model: Model) -> np.ndarray | None:
    layout = model.layout
    if not layout.group or (layout.id and model.state.outside):
        return None
    keys = pl.DataFrame([_key(model, name) for name in layout.keys])
    copy = keys.select(pl.int_range(pl.len()).over(pl.struct(pl.all()))).to_series()
    if layout.group not in keys.columns:
        rows = model.state.held_rows([layout.keys[0], layout.group])
        known = pl.DataFrame([rows[layout.keys[0]], rows[layout.group]])
        known = known.join(keys, on=layout.keys[0], how="semi")
        known = known.filter(known[layout.keys[0]].is_first_distinct())
        keys = keys.join(known, on=layout.keys[0], how="left", maintain_order="left")
    pairs = pl.DataFrame({"group": keys[layout.group], "copy": copy})
    return pairs.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)


def times_of(model: Model) -> tuple[np.ndarray, str] | None:
    """In seconds, with what they are the times of."""
    layout = model.layout
    if layout.rows_time:
        return model.held_out["time"].to_numpy() / 1e9, "time"
    entity = layout.entity
    timed = [name for name, log in layout.entity_logs.items() if log.time]
    if not timed or model.state.outside or not entity or entity not in layout.keys:
        return None
    asked = pl.DataFrame({"id": _key(model, entity)})
    parts = (times for part in model.state.events(*timed) for times in entity_times(layout, [part]))
    logs = (times.rename({entity: "id", TIME: "time"}) for times in parts)
    firsts = [log.join(asked, on="id", how="semi").group_by("id").min() for log in logs]
    first = pl.concat(firsts).group_by("id").min()
    times = asked.join(first, on="id", how="left", maintain_order="left")["time"]
    return (times / 1e9).to_numpy(), f"first event of the {entity}"
