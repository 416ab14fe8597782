"""`rings`: groups of entities that share rare values or act in step, the riskiest first."""

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.insight.links import Links, Log, known_labels
from eventsift.insight.ring_detection import find_rings
from eventsift.insight.stored_rows import batch_of, rows_about, with_events
from eventsift.options import Rings
from eventsift.pipeline.model import Model
from eventsift.pipeline.scoring import warn_of_missing_rows
from eventsift.tables import is_positive

_SHOWN_VALUES = 6


def rings_table(model: Model, options: Rings) -> pl.DataFrame:
    """One row per member."""
    if model.task.ranks:
        raise InputError("Rings are ranked by risk, which a ranking model does not give.")
    history = with_events(model, options.events)
    log = Log.of(model.layout, history, options.entity or model.layout.entity)
    links = Links.of(log, options.max_crowd)
    rows = rows_about(model, history, log.entity, links.ids)
    warn_of_missing_rows(model, rows)
    scores = model.scores(batch_of(model, history, rows, options.threads))
    scored = pl.DataFrame({"id": rows[log.entity], "score": scores}).group_by("id").max()
    labels = known_labels(history, log.entity)
    if model.options["positives_only"]:  # Its zeros only mean unknown.
        labels = labels.filter(is_positive(pl.col("label")))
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
    if log.timed:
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
