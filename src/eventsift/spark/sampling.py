"""The part of the data that the driver searches on: whole keys, with all their rows and events."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import numpy as np
import polars as pl
from pyspark import Broadcast
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from eventsift.featurize.engine.digests import digest_column, find_sorted, uniform
from eventsift.featurize.engine.frames import UNIT
from eventsift.featurize.staged.plan import EVENTS, ROWS
from eventsift.pipeline.history import identify_rows
from eventsift.pipeline.large.sampling import LABELLED_SHARE, LARGEST_SHARE, key_of, shares_of_keys
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables
from eventsift.progress import log
from eventsift.spark.blocks import Cluster, Pieces
from eventsift.spark.reading import Input
from eventsift.spark.writing import as_frame
from eventsift.tables import RawTable, Sides, Source, learn_layout
from eventsift.tables.raw import match_column

TEST = "test"
_KNOWN_SHARE = 0.1  # Of the sample, for known positives, since the others are the negatives.
_TALLY = pl.DataFrame(schema={"key": int, "labelled": bool, "size": int, "chance": float})


@contextmanager
def quietly() -> Iterator[None]:
    """For a step whose notes the user has seen already, or will."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@dataclass(frozen=True, eq=False)
class Inputs:
    rows: Input
    events: Input | None
    test: Input | None

    @classmethod
    def open(cls, cluster: Cluster, rows: Source, options: FitOptions) -> Self:
        def open_(source: Source | None, name: str) -> Input | None:
            return None if source is None else Input.open(cluster, source, name, options.encoding)

        first = Input.open(cluster, rows, "the table of rows", options.encoding)
        return cls(first, open_(options.events, "the log"), open_(options.test, "the test rows"))

    @property
    def given(self) -> dict[str, Input]:
        every = {ROWS: self.rows, EVENTS: self.events, TEST: self.test}
        return {tag: source for tag, source in every.items() if source}

    @property
    def size(self) -> int:
        return sum(source.size for source in self.given.values())

    def typed_sample(self, options: FitOptions) -> Tables:
        """Rows from all over, which are enough to learn how each column is read."""
        rows = self.rows.sample(each=options.label)
        events = self.events.sample() if self.events else None
        with quietly():
            layout, sides, typed, log = learn_layout(options, rows, events)
        return Tables(layout, sides.refreshed(layout, options.test_join), typed, log, None)


@dataclass(frozen=True, eq=False)
class KeySample:
    tables: dict[str, RawTable]
    key: str | None = None  # None for single rows.
    keys: int = 0  # In all the data.
    share: float = 1.0

    @property
    def whole(self) -> bool:
        return self.share == 1


def sample_keys(cluster: Cluster, inputs: Inputs, options: FitOptions) -> KeySample:
    most = cluster.sample_rows
    if inputs.size <= most:
        return KeySample({tag: one.sample(most) for tag, one in inputs.given.items()})
    tables = inputs.typed_sample(options)
    key, seed = key_of(tables), options.seed + 13  # Apart from the sample that is trained on.
    shared = cluster.share(tables.sides.unchecked())
    chosen, large, keys = np.empty(0, np.uint64), np.empty(0, np.uint64), 0
    if key:
        chosen, large, keys = _choose(inputs, shared, key, seed, options.positives_only)
    drawn, share = cluster.share((chosen, large)), most / inputs.size
    has_log = inputs.events is not None

    def draw(tag: str, raw: RawTable) -> pl.DataFrame:
        digests = _digests(shared.value, key, tag, raw)
        chosen, large = drawn.value
        kept = find_sorted(chosen, digests) >= 0
        # A row without a key, or of a huge one, has no history that could be kept whole.
        loose = (digests == 0) | ((find_sorted(large, digests) >= 0) & (not has_log))
        if tag != EVENTS and loose.any():
            layout = shared.value.layout
            rows = identify_rows(layout, layout.read_rows(raw, shared.value, labelled=False)[0])
            kept |= loose & (uniform(rows[UNIT].to_numpy(writable=True), seed) < share)
        return raw.frame.filter(kept)

    found: dict[str, RawTable] = {}
    for tag, source in inputs.given.items():
        pieces = source.pieces(tag, partial(draw, tag))
        if pieces.rows or tag != TEST:
            table = pieces.collect().get(tag, pl.DataFrame())
            # Learners draw rows by position. Copies keep their order: the last label counts.
            content = [c for c in table if c.name != tables.layout.label]
            table = table.sort(content, maintain_order=True) if content else table
            found[tag] = RawTable(table, f"a sample of {source.name}")
    return KeySample(found, key, keys, share)


def _digests(sides: Sides, key: str | None, tag: str, raw: RawTable) -> np.ndarray:
    layout = sides.layout
    if key is None:
        return np.zeros(raw.frame.height, np.uint64)
    if tag == EVENTS:
        return digest_column(layout.read_key("events", layout.events_entity or "", raw, sides))
    return digest_column(layout.read_key("rows", key, raw, sides))


def _choose(
    inputs: Inputs, sides: Broadcast[Sides], key: str, seed: int, positives_only: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The sorted digests of the keys drawn and of those too large; and how many keys there are."""
    cluster = inputs.rows.cluster
    most = cluster.sample_rows

    def tally(tag: str, raw: RawTable) -> pl.DataFrame:
        layout = sides.value.layout
        labelled = np.zeros(raw.frame.height, bool)
        if tag == ROWS and layout.classes:
            labels = layout.classes.read(raw, raw.find(layout.label or "", "--label"))
            labelled = labels.is_not_null().to_numpy()
        digests = _digests(sides.value, key, tag, raw)
        table = pl.DataFrame({"key": digests, "labelled": labelled}).filter(digests != 0)
        sizes = table.group_by("key").agg(pl.max("labelled"), size=pl.len().cast(pl.Int64))
        return sizes.with_columns(
            key=pl.col("key").reinterpret(signed=True),
            chance=uniform(sizes["key"].to_numpy(writable=True), seed),
        )

    def tallied(tag: str, source: Input) -> Pieces:
        layout = sides.value.layout
        wanted = {key, layout.label, layout.entity, layout.events_entity, layout.event_id}
        wanted |= {layout.id, layout.group, layout.item, layout.rows_time, layout.events_time}
        wanted |= {left for join in layout.joins for left in join.left.values()}
        found = (match_column(name, source.columns) for name in sorted(filter(None, wanted)))
        return source.narrowed(filter(None, found)).pieces(tag, partial(tally, tag))

    tallies = (tallied(tag, source) for tag, source in inputs.given.items())
    frames = [as_frame(pieces, _TALLY) for pieces in tallies]
    by_key = reduce(DataFrame.union, frames).groupBy("key", "chance")
    totals = by_key.agg(F.max("labelled").alias("labelled"), F.sum("size").alias("size"))
    keys = cluster.keep(totals)
    large = F.col("size") > LARGEST_SHARE * most
    sizes = {True: 0, False: 0} | dict(
        keys.filter(~large).groupBy("labelled").sum("size").collect()
    )
    even = sizes[True] / max(sum(sizes.values()), 1)
    wanted = max(_KNOWN_SHARE, even) if positives_only else LABELLED_SHARE
    shares = shares_of_keys(sizes[True], sizes[False], most, wanted)
    drawn = F.col("chance") < F.when(F.col("labelled"), shares[0]).otherwise(shares[1])

    def digests(which: Column) -> np.ndarray:
        return np.sort(keys.filter(which).select("key").toArrow()[0].to_numpy().view(np.uint64))

    return digests(drawn & ~large), digests(large), keys.count()
