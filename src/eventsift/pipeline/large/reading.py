"""Reads a fit's tables in the way that their size calls for, and draws the sample to search on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import ROW
from eventsift.options import LearnerOptions
from eventsift.pipeline.history import identify_events, sorted_by_content
from eventsift.pipeline.large.backend import (
    Backend,
    Block,
    Input,
    Partitions,
    Received,
    Shared,
    collected,
    concatenated,
    partition_rows,
    union,
)
from eventsift.pipeline.large.merging import ADDED, ENTITIES, Merger, open_tables, place, read_typed
from eventsift.pipeline.large.sampling import TALLY, KeySample, by_key, key_of, tally
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables
from eventsift.progress import say
from eventsift.tables import ROWS, Files, RawTable, Sides, Source, sources_of

_PROFILED_ROWS = 200_000  # From which the sample's key is chosen, and --test's joins are checked.


@dataclass(frozen=True, eq=False)
class Reading:
    searched: Tables
    whole: Tables | None = None  # Where those are a sample: everything, in memory
    large: LargeTables | None = None  # or in partitions.
    sample: KeySample | None = None
    size: int = 0  # Of all the tables together.

    @classmethod
    def of(cls, source: Source, options: FitOptions, backend: Backend) -> Self:
        inputs, limits = open_inputs(source, options, backend), backend.limits
        size = sum(one.size for one in inputs.values())
        if size > limits.in_memory:
            _check_possible(options, size, limits.in_memory)
            large = LargeTables(backend, inputs, profile(inputs, options, backend), options)
            del inputs  # On one machine they fill the memory, and `large` lets go of them.
            sample, drawn = large.draw()
            return cls(_in_order(large.blank, drawn), None, large, sample, size)._announced()

        raws = {name: one.sample(one.size) for name, one in inputs.items()}
        test = raws.pop(ADDED, None)
        whole = Tables.of(Files.learn(options, raws), test, options)
        if (
            sum(one.size for name, one in inputs.items() if name not in whole.logs)
            <= limits.searched
        ):
            return cls(whole)
        whole = replace(whole, rows=sorted_by_content(whole.layout, ROWS, whole.rows))
        some = RawTable(whole.rows, "the table of rows").sample(_PROFILED_ROWS).frame
        layout, key = whole.layout, key_of(replace(whole, rows=some))
        tallies = pl.concat(tally(layout, key, *table) for table in _by_name(whole).items())
        tallied = backend.load(TALLY, [lambda: tallies])
        sizes = {name: one.size for name, one in inputs.items()}
        sample = KeySample.plan(tallied, layout, key, sizes, limits.sample, options)
        if min(sample.shares) > 0.7:
            return cls(whole)
        drawn = {name: sample.draw(name, table) for name, table in _by_name(whole).items()}
        return cls(_in_order(whole, drawn), whole, None, sample, size)._announced()

    def _announced(self) -> Self:
        say(f"Searching on {self.words}.")
        return self

    @property
    def facts(self) -> dict[str, Any]:
        assert self.sample
        drawn = sum(table.height for table in _by_name(self.searched).values())
        return {"sample": drawn, "of": self.size, "key": self.sample.key}

    @property
    def words(self) -> str:
        """How the sample was drawn, if there is one."""
        if self.sample is None:
            return ""
        how = f"whole histories of {self.sample.key}" if self.sample.key else "single rows"
        return f"{self.facts['sample']:,} of {self.size:,} rows and events, drawn as {how}"


def open_inputs(source: Source, options: FitOptions, backend: Backend) -> dict[str, Input]:
    options.check()
    if options.test_join and options.test is None:
        raise InputError("--test-join refreshes a side table for --test. Add --test.")
    sources = sources_of(options, source) | {ADDED: options.test}
    return open_tables(backend, sources, options.encoding or "utf-8")


def profile(inputs: dict[str, Input], options: FitOptions, backend: Backend) -> Tables:
    """The layout of tables that are too large to type at once, with a sample of the rows."""
    most = backend.limits.inferred
    logs = {name: one.sample(most) for name, one in inputs.items() if name not in (ROWS, ADDED)}
    files = Files.learn(options, {ROWS: inputs[ROWS].sample(most, options.label)} | logs)
    few = {ROWS: files.raw[ROWS].sample(_PROFILED_ROWS)}
    few |= {name: RawTable(log.frame.clear(), log.name) for name, log in logs.items()}
    test = inputs[ADDED].sample(min(most, _PROFILED_ROWS)) if ADDED in inputs else None
    return Tables.of(replace(files, raw=few), test, options)


def _check_possible(options: LearnerOptions, size: int, limit: int) -> None:
    if options.pseudo_labels or "gnn" in options.models:
        what = "--pseudo-labels" if options.pseudo_labels else "The learner 'gnn'"
        raise InputError(
            f"{what} needs everything in memory, and these tables have {size:,} rows, against a "
            f"limit of {limit:,}. Leave it out, or use a shorter period. On Spark, the limit is "
            "spark.eventsift.sampleRows."
        )


def _by_name(tables: Tables) -> dict[str, pl.DataFrame]:
    every = {ROWS: tables.rows, **tables.logs, ADDED: tables.test}
    return {name: table for name, table in every.items() if table is not None}


def _in_order(like: Tables, drawn: dict[str, pl.DataFrame]) -> Tables:
    """Learners draw rows by position, so the sample's order must not follow the input's."""
    tables = {
        name: sorted_by_content(like.layout, name, drawn.get(name, blank.clear()))
        for name, blank in _by_name(like).items()
    }
    return replace(like, rows=tables.pop(ROWS), test=tables.pop(ADDED, None), logs=tables)


class LargeTables:
    """The tables of a fit that are never typed whole.

    One machine types them once, keeps them on disk and frees the memory. A cluster reads the files
    again after the search, when it knows which texts of a wide log it need not shuffle.
    """

    def __init__(
        self, backend: Backend, inputs: dict[str, Input], profile: Tables, options: FitOptions
    ) -> None:
        self.backend, self.options, self._key = backend, options, key_of(profile)
        self.blank = _in_order(profile, {})  # Even a few rows would keep all the raw texts alive.
        self.sizes = {name: one.size for name, one in inputs.items()}
        self._rows = partition_rows(backend, profile.layout)
        self.count = backend.partitions_for(sum(self.sizes.values()), self._rows)
        self._inputs = inputs
        self._typed: Partitions | None = None

    def draw(self) -> tuple[KeySample, dict[str, pl.DataFrame]]:
        backend, sides = self.backend, self.blank.sides.unchecked()
        layout, key = sides.layout, self._key
        if backend.local:
            tallies = self._type_and_tally(sides, key)
        else:
            tallies = self._tally(replace(sides, layout=layout.only([key, layout.entity])), key)
        tallies, bounds = tallies.shuffle(self.count), backend.limits.sample
        sample = KeySample.plan(tallies, layout, key, self.sizes, bounds, self.options)

        if self._typed is None:
            shared = backend.broadcast(sides), backend.broadcast(sample)
            drawn = union(
                one.read(name, partial(_read_drawn, *shared, name), self._rows)
                for name, one in self._inputs.items()
            )
        else:
            drawn = self._typed.only(self.sizes).map(partial(_draw, sample))
        return sample, collected(drawn)

    def _type_and_tally(self, sides: Sides, key: str | None) -> Partitions:
        layout, count, entities = sides.layout, self.count, self.options.positives_only

        def step(partition: int, received: Received) -> Iterator[Block]:
            for name, table in received:
                yield from by_key(tally(layout, key, name, table), count)
                whole = iter([(name, table)])
                yield from place(layout, count, partition, whole, with_entities=entities)

        parts = [
            one.read(name, partial(read_typed, sides, name), self._rows).map(step)
            for name, one in self._inputs.items()
        ]
        self._inputs.clear()
        done = union(parts)
        self._typed = done.only([*self.sizes, ENTITIES]).shuffle(count)
        return done.only([TALLY])

    def _tally(self, sides: Sides, key: str | None) -> Partitions:
        """`sides` has a layout that reads little more than the key."""
        shared, layout, count = self.backend.broadcast(sides), sides.layout, self.count

        def read(name: str, raw: RawTable) -> pl.DataFrame:
            return tally(layout, key, name, read_typed(shared.value, name, raw))

        def step(_: int, received: Received) -> Iterator[Block]:
            return by_key(concatenated(received)[TALLY], count)

        columns = {*layout.needed(), *filter(None, (layout.label, layout.weight))}
        return union(
            one.select(columns).read(TALLY, partial(read, name), self._rows).map(step)
            for name, one in self._inputs.items()
        )

    def placed(self, merger: Merger, tables: list[str]) -> Partitions:
        """These tables as the final layout reads them, sent to their partitions. Call it once."""
        typed, self._typed = self._typed, None
        if typed is None:
            return union(
                merger.placed(one.read(name, partial(merger.typed, name), self._rows), self.count)
                for name, one in self._inputs.items()
                if name in tables
            )
        before, after = self.blank.layout, merger.layout
        if all(before.own(table) == after.own(table) for table in after.tables):
            return typed.only([*tables, ENTITIES])

        # Without the columns that were left out, rows and events are known by other digests.
        def again(partition: int, received: Received) -> Iterator[Block]:
            tables = concatenated(received)
            for name in tables.keys() & after.logs.keys():
                tables[name] = identify_events(after, name, tables[name])
            entities = merger.needs_entities
            return place(after, self.count, partition, iter(tables.items()), with_entities=entities)

        return typed.only(tables).map(again)


def _draw(sample: KeySample, partition: int, received: Received) -> Iterator[Block]:
    for name, table in concatenated(received).items():
        yield partition, name, sample.draw(name, table).drop(ROW, strict=False)


def _read_drawn(
    sides: Shared[Sides], sample: Shared[KeySample], name: str, raw: RawTable
) -> pl.DataFrame:
    return sample.value.draw(name, read_typed(sides.value, name, raw)).drop(ROW, strict=False)
