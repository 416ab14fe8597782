"""The part of the data that the search sees: whole keys, with all their rows and events.

It is planned from an exact tally of every key, so neither the order of the rows, nor their files,
nor the backend can change it. A log with another key is drawn apart, by that key.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, digest_column, encode, find_sorted, uniform
from eventsift.featurize.staged.partitioning import bucket_of, split_by
from eventsift.pipeline.history import units_of
from eventsift.pipeline.large.backend import Block, Partitions, Received, collected, concatenated
from eventsift.pipeline.large.merging import ADDED
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables
from eventsift.tables import LABEL, Layout, is_positive

TALLY = "@tally"
_HOT_SHARE = 0.05  # Of the sample. A larger key would crowd out the rest.
_LABELLED_SHARE = 0.8  # Of the sample, where both labelled keys and others abound.
_ENOUGH_CASES = 5000  # Of the rarer class. The sample grows to hold this many.
_MIN_KNOWN = 100  # With only positives. If fewer would be drawn, they are favoured,
_KNOWN_SHARE = 0.1  # up to this share of the sample.
_SEED_OFFSET = 13  # Keeps this draw apart from that of the rows that are trained on.


def key_of(tables: Tables) -> str | None:
    """Whose histories stay whole: the entity's, the group's, or the finest id's that recurs."""
    layout, rows = tables.layout, tables.rows
    if named := layout.entity or layout.group:
        return named
    ids = [name for name, column in layout.rows.items() if column.role == "id"]
    sizes = {name: rows[name].n_unique() for name in ids}
    recurring = [name for name in ids if 1000 <= sizes[name] < 0.99 * rows[name].count()]
    return max(recurring, key=sizes.__getitem__, default=None)


def _digests(table: pl.DataFrame, key: str | None) -> np.ndarray:
    return digest_column(table[key]) if key else np.zeros(table.height, np.uint64)


def _is_apart(layout: Layout, key: str | None, name: str) -> bool:
    """Whether the table is a log that is reached otherwise than by the sample's key."""
    log = layout.logs.get(name)
    return log is not None and (log.through, log.by) != (None, key)


def tally(layout: Layout, key: str | None, name: str, table: pl.DataFrame) -> pl.DataFrame:
    """For each key of a typed table: its rows, its labels, and whether it is drawn first."""
    log = layout.logs.get(name)
    table = table.clear() if _is_apart(layout, key, name) else table
    codes = encode(_digests(table, log.key if log else key))
    labels = table[LABEL].to_numpy() if LABEL in table else np.full(table.height, np.nan, "f4")

    def count(rows: np.ndarray | slice) -> np.ndarray:
        return np.bincount(codes.rows[rows] + 1, minlength=len(codes) + 1).astype(np.int32)

    counts = {"size": count(slice(None)), "positives": count(is_positive(labels))}
    counts["negatives"] = count(labels == 0)
    # The split mirrors the share of new entities in --test, so those are drawn like the known.
    mirrored = name == ADDED and bool(layout.entity and (layout.rows_time or layout.group))
    first = (counts["positives"] + counts["negatives"] > 0) | mirrored
    keys = pl.DataFrame({"key": np.append(EMPTY, codes.keys), "first": first, **counts})
    return keys.slice(1) if log else keys  # Events without a key are never drawn.


def by_key(tallies: pl.DataFrame, count: int) -> Iterator[Block]:
    buckets = bucket_of(tallies["key"].to_numpy(), count)
    return ((bucket, TALLY, rows) for bucket, rows in split_by(tallies, buckets))


def _summed(tallies: pl.DataFrame, *by: str | pl.Expr) -> pl.DataFrame:
    counts = pl.col("size", "positives", "negatives").cast(pl.Int64).sum()
    return tallies.group_by(*by).agg(counts, any_first=pl.col("first").any(), keys=pl.len())


def _totals(partition: int, received: Received) -> Iterator[Block]:
    totals = _summed(concatenated(received)[TALLY], "key").drop("keys")
    yield partition, TALLY, totals.rename({"any_first": "first"})


def _overview(least_hot: float, partition: int, received: Received) -> Iterator[Block]:
    """A line for each key that may be hot and for the empty key. Others share lines, by `first`."""
    apart = (pl.col("size") > least_hot) | (pl.col("key") == 0)
    for name, totals in received:
        yield partition, name, _summed(totals, pl.when(apart).then("key"), "first")


@dataclass(frozen=True, eq=False)
class KeySample:
    layout: Layout
    key: str | None  # None if single rows are drawn.
    seed: int
    drawn: np.ndarray  # Sorted digests,
    hot: np.ndarray  # and those of the keys that are too large.
    shares: tuple[float, float]  # Of the keys that are drawn first, and of the others.
    keys: int  # In all the data.
    apart: dict[str, float]  # For each log with another key, the share of its keys that is drawn.

    @classmethod
    def plan(
        cls,
        tallies: Partitions,
        layout: Layout,
        key: str | None,
        table_sizes: dict[str, int],
        bounds: tuple[int, int],
        options: FitOptions,
    ) -> Self:
        """`tallies` have been shuffled by key. The sample's size will be within `bounds`."""
        totals, seed = tallies.map(_totals).cache(), options.seed + _SEED_OFFSET
        lines = collected(totals.map(partial(_overview, _HOT_SHARE * bounds[0])))[TALLY]
        size, keyless = lines["size"].to_numpy(), lines["key"].eq_missing(0).to_numpy()
        first = lines["first"].to_numpy() | keyless
        positives, negatives = lines.select(pl.sum("positives", "negatives")).row(0)

        useful = size.sum() if options.positives_only else size[first].sum()
        rare = min(positives, negatives) or positives
        wanted = useful * min(_ENOUGH_CASES / max(rare, 1), 1) / _LABELLED_SHARE
        most = float(np.clip(wanted, *bounds))
        hot = lines["key"].is_not_null().to_numpy() & ~keyless & (size > _HOT_SHARE * most)
        # Without a log, a hot key's rows are drawn singly, as are those that have no key.
        others = [name for name in layout.logs if _is_apart(layout, key, name)]
        apart = {name: most / len(others) / max(table_sizes[name], 1) for name in others}
        single = hot & (len(apart) == len(layout.logs))
        sizes = size[(first & ~hot) | single].sum(), size[~first & ~hot].sum()
        share = _LABELLED_SHARE
        if options.positives_only:  # Favouring known positives changes the mix of the classes.
            too_few = positives * most / size.sum() < _MIN_KNOWN
            share = max(sizes[0] / max(sum(sizes), 1), _KNOWN_SHARE * too_few)
        shares = _shares(*sizes, most, share)

        def choose(partition: int, received: Received) -> Iterator[Block]:
            for name, keys in received:
                lucky = uniform(keys["key"].to_numpy(writable=True), seed)
                chosen = lucky < np.where(keys["first"].to_numpy(), *shares)
                usable = (pl.col("size") <= _HOT_SHARE * most) & (pl.col("key") != 0)
                yield partition, name, keys.filter(chosen, usable).select("key")

        drawn = collected(totals.map(choose)).get(TALLY, lines.clear())["key"].sort().to_numpy()
        hot_keys = lines["key"].filter(hot).sort().to_numpy()
        return cls(layout, key, seed, drawn, hot_keys, shares, int(lines["keys"].sum()), apart)

    def draw(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        log = self.layout.logs.get(name)
        digests = _digests(table, log.key if log else self.key)
        if name in self.apart:
            return table.filter(uniform(digests, self.seed) < self.apart[name])
        drawn, single = find_sorted(self.drawn, digests) >= 0, digests == EMPTY
        if len(self.apart) == len(self.layout.logs):
            single |= find_sorted(self.hot, digests) >= 0
        if not log and single.any():
            drawn |= single & (uniform(units_of(self.layout, table), self.seed) < self.shares[0])
        return table.filter(drawn)


def _shares(first: float, others: float, most: float, wanted: float) -> tuple[float, float]:
    """The share to draw of each kind of key, given its rows. The first kind fills `wanted`."""
    quota = min(first, max(wanted * most, most - others))
    return quota / max(first, 1), min((most - quota) / max(others, 1), 1)
