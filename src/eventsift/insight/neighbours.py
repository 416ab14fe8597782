"""The known bad entities that one entity is linked to."""

from typing import Any

import polars as pl

from eventsift.insight.links import Log, crowd_limit, known_labels
from eventsift.pipeline.history import History
from eventsift.tables import is_positive

_LISTED, _LINKS_EACH = 20, 3
_CROWD = 50  # Rings weigh larger groups. One shared value alone says little in a group that size.
_SCHEMA = {"id": pl.String, "link": pl.String, "holders": pl.Int64}


def bad_neighbours(history: History, log: Log, name: str) -> dict[str, Any]:
    """Those with the rarest links first."""
    ids, labels = log.table[log.entity], known_labels(history, log.entity)
    limit, own = min(crowd_limit(ids.n_unique(), None), _CROWD), ids == name
    parts = [pl.DataFrame(schema=_SCHEMA)]
    for column in log.columns:
        values = log.table[column]
        pairs = pl.DataFrame({"id": ids, "value": values})
        pairs = pairs.filter(
            values.is_in(values.filter(own).drop_nulls().unique().implode())
        ).unique()
        pairs = pairs.with_columns(holders=pl.len().over("value").cast(pl.Int64))
        text = pl.concat_str(pl.lit(f"{column} "), "value", pl.format(" (held by {})", "holders"))
        parts.append(
            pairs.filter(pl.col("holders") <= limit).select("id", text.alias("link"), "holders")
        )
    if (other := log.counterpart) in log.columns and other:
        named = log.table[other]
        for others, words in (
            (named.filter(own), "is its"),
            (ids.filter(named == name), "has it as"),
        ):
            direct = pl.DataFrame({"id": others.unique()})
            parts.append(
                direct.with_columns(link=pl.lit(f"{words} {other}"), holders=pl.lit(2, pl.Int64))
            )
    links = pl.concat(parts).filter(pl.col("id") != name)
    bad = (
        links.join(labels.filter(is_positive(pl.col("label"))), on="id", how="semi")
        .sort("holders", "link")
        .group_by("id")
        .agg(pl.col("link").head(_LINKS_EACH), links=pl.len(), rarest=pl.min("holders"))
        .sort("rarest", "links", "id", descending=[False, True, False])
    )
    label = labels.filter(pl.col("id") == name)["label"]
    return {
        "label": label[0] if len(label) else None,
        "linked": links["id"].n_unique(),
        "count": bad.height,
        "listed": bad.head(_LISTED).to_dicts(),
        "limit": limit,
    }
