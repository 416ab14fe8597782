"""`rings`: groups of entities that share rare values or act in step, the riskiest first."""

from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import HELD
from eventsift.insight.grouping import find_rings
from eventsift.insight.links import Links, Log, known_labels
from eventsift.pipeline.batches import Batch
from eventsift.pipeline.history import History, identify_events, identify_rows
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import thread_count
from eventsift.pipeline.preparing import describes_entities
from eventsift.tables import TIME, Source

_SHOWN_VALUES = 6


def with_events(model: Model, events: Source | None) -> History:
    if model.state.outside:
        raise InputError(
            "Links come from the history, and this model's was too large for its folder. Fit a "
            "model on a part of the log without --spark."
        )
    if events is None:
        return model.state.history
    log = identify_events(model.layout, model.layout.read_events(events, model.sides))
    return model.state.history.plus([], log)


def batch_of(model: Model, history: History, rows: pl.DataFrame, threads: int | None) -> Batch:
    """Rows that are already typed, to be scored against this history."""
    own = history is model.state.history
    engine = model.engine if own else model.engine_over(history, model.sets)
    keys = pl.DataFrame([rows[key] for key in model.layout.keys])
    width = len(model.ensemble.recipe.inputs.nodes)
    return Batch(replace(engine, threads=thread_count(threads)), rows, keys, width)


def rows_about(model: Model, history: History, entity: str, ids: pl.Series) -> pl.DataFrame:
    """The rows that the model holds of these entities, and bare ones for those only in the log."""
    layout, rows = model.layout, history.rows
    if entity not in rows.columns:
        raise InputError(f"--entity {entity}: the model scores rows, and they lack that column.")
    rows = rows.filter(rows[entity].is_in(ids.implode()))
    strangers = ids.filter(~ids.is_in(rows[entity].implode()))
    if not (describes_entities(layout) and entity == layout.entity and len(strangers)):
        return rows
    bare = identify_rows(layout, layout.entity_rows(strangers, model.sides))
    return pl.concat([rows, bare.with_columns(pl.lit(False).alias(HELD)).select(rows.columns)])


def rings_table(
    model: Model,
    entity: str | None = None,
    events: Source | None = None,
    max_crowd: int | None = None,
    threads: int | None = None,
) -> pl.DataFrame:
    """One row per member."""
    if model.layout.group:
        raise InputError("Rings are ranked by risk, which a ranking model does not give.")
    history = with_events(model, events)
    log = Log.of(model.layout, history, entity or model.layout.entity)
    links = Links.of(log, max_crowd)
    rows = rows_about(model, history, log.entity, links.ids)
    scores = model.scores(batch_of(model, history, rows, threads))
    scored = pl.DataFrame({"id": rows[log.entity], "score": scores}).group_by("id").max()
    labels = known_labels(history, log.entity)
    if model.options["positives_only"]:  # Its zeros only mean unknown.
        labels = labels.filter(pl.col("label") > 0)
    everyone = pl.DataFrame({"id": links.ids})
    for facts in (scored, labels):
        everyone = everyone.join(facts, on="id", how="left", maintain_order="left")
    usual = float(np.mean(scores)) if len(scores) else 0.0
    everyone = everyone.with_columns(own=pl.coalesce("label", "score", usual))

    members, shared = find_rings(links, everyone["own"].to_numpy(), log.timed)
    table = everyone[members["entity"]].with_columns(members["ring"]).sort("id")
    table = table.join(_in_words(shared, links, log), on="ring", how="left", maintain_order="left")
    rings = table.group_by("ring", maintain_order=True).agg(
        risk=pl.mean("own").round(4), size=pl.len(), known_bad=pl.sum("label").cast(pl.UInt32)
    )
    rings = rings.sort("risk", "size", descending=True, maintain_order=True)
    table = table.join(rings.with_row_index("place", 1), on="ring")
    table = table.sort("place", "own", "id", descending=[False, True, False]).with_columns(
        ring="place"
    )
    table = table.select("ring", "id", "score", "label", "risk", "size", "known_bad", "shared")
    clashes = log.entity != "id" and log.entity in table.columns
    return table.rename({"id": f"{log.entity}_key" if clashes else log.entity})


def _in_words(shared: pl.DataFrame, links: Links, log: Log) -> pl.DataFrame:
    """Per ring, a text such as `ip 10.0.0.7 (12); device 4411 (9)`."""
    about = links.values[shared["value"]]
    shared = shared.with_columns(about["column"], about["event"], about["holders"])
    parts = [
        pl.DataFrame(schema={"ring": shared["ring"].dtype, "members": pl.Int64, "t": pl.String})
    ]
    for place, name in enumerate(log.columns):
        own = shared.filter(pl.col("column") == place)
        text = f"{name} " + log.table[name].gather(own["event"]) + " ("
        text = text + own["members"].cast(pl.String) + ")"
        parts.append(own.select("ring", pl.col("members").cast(pl.Int64), t=text))
    if TIME in log.table.columns:
        met = shared.filter(pl.col("column") < 0).group_by("ring").len()
        often = pl.format("in step at {} moments", "len")
        parts.append(met.select("ring", members=pl.lit(2**31, pl.Int64), t=often))
    more = pl.len().cast(pl.Int64) - _SHOWN_VALUES
    rest = pl.when(more > 0).then(pl.format("; and {} more", more)).otherwise(pl.lit(""))
    return (
        pl.concat(parts)
        .sort("members", "t", descending=[True, False])
        .group_by("ring")
        .agg(shared=pl.col("t").head(_SHOWN_VALUES).str.join("; ") + rest)
    )
