"""After a search on a sample: the chosen features over everything, and training on them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.evaluator import Table
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.featurize.shape import ASKED
from eventsift.featurize.specs import Node, Spec, columns_of
from eventsift.featurize.staged.plan import tables_read
from eventsift.featurize.staged.values import Worker, column_for
from eventsift.pipeline.history import History, only_read
from eventsift.pipeline.large.backend import Block, Partitions, Received, collected, concatenated
from eventsift.pipeline.large.execution import Context, PartitionedTables, shape_of
from eventsift.pipeline.large.merging import ADDED, STORED, Merger
from eventsift.pipeline.large.reading import LargeTables
from eventsift.pipeline.pieces import Pieces, ScratchFolder
from eventsift.pipeline.preparing import is_usable
from eventsift.pipeline.state import Outside, State, contents_of
from eventsift.progress import Stopwatch, say
from eventsift.selection.audit.findings import Audit
from eventsift.selection.inputs import Inputs
from eventsift.selection.models.ensemble import Ensemble, train
from eventsift.selection.models.recipe import Recipe
from eventsift.selection.samples import Sample
from eventsift.selection.study import Labelled, Study
from eventsift.tables import LABEL, ROWS, TIME, WEIGHT, Sides, is_positive, option_for
from eventsift.tasks import Task
from eventsift.tasks.base import SampleSize

_DRAWN, _USABLE = "drawn", "usable"


class DistributedLearners(Protocol):
    """What a cluster's own libraries can learn from every row, in place of a sample."""

    def can_relearn(self, spec: Spec, entities: int, snapshots: int) -> bool: ...

    def relearn(self, history: PartitionedTables, nodes: list[Node], seed: int) -> dict[str, Table]:
        """The learned tables of those nodes for which `can_relearn` holds."""

    def can_retrain(self, recipe: Recipe, study: Study) -> bool: ...

    def retrain(self, ensemble: Ensemble, sample: Sample, rows: Partitions) -> Ensemble:
        """`rows` are all the usable ones, with their features."""


@dataclass(frozen=True, eq=False)
class Trained:
    ensemble: Ensemble
    state: State
    study: Study  # Of the rows that were trained on, which carry their features as columns.
    sizes: dict[str, int]  # For the summary.


def train_on_everything(
    large: LargeTables,
    distributed: DistributedLearners | None,
    searched: Study,
    recipe: Recipe,
    *,
    sides: Sides,
    kept: Collection[str],
    due: int | None,
    audit: Audit,
    watch: Stopwatch,
) -> Trained:
    """`sides` has the model's layout, `kept` are the columns that it stores, and `due` is the time
    of the last row that the sample's study could use.
    """
    inputs, settings, engine = recipe.inputs, searched.settings, searched.engine
    say(f"Computing {len(inputs.features)} features over {sum(large.sizes.values()):,} rows.")
    blank = History.of_engine(engine).blank().keeping({*kept, WEIGHT})
    storage = _Storage.of(large, blank)
    stored = {name: events for name, events in blank.logs.items() if name in storage.tables}
    read = History(blank.rows, only_read(blank, sides.layout, inputs.nodes).logs | stored)
    shape, tables = shape_of(sides.layout, read), engine.freeze(inputs.nodes)
    history = _merged(
        large, Context(shape, sides.unchecked(), engine.release, tables), inputs, storage, audit
    )
    if distributed and (tables := distributed.relearn(history, inputs.nodes, settings.seed)):
        history = history.with_context(tables=history.context.value.tables | tables)

    classes, last_label = _census(history.partitions, due)
    shares = searched.task.shares_to_keep(classes, searched.effort.training_size)
    draw = _TrainingDraw(due, settings.seed, searched.task, shares)
    everywhere = distributed is not None and distributed.can_retrain(recipe, searched)
    computed = _with_features(history, draw, inputs, everywhere=everywhere)
    rows = collected(computed.only([_DRAWN]))[_DRAWN]
    sample = draw.sample(rows, searched, history.context.value.engine())
    watch.lap("features")
    ensemble = train(replace(recipe, pseudo_labels=False), sample)
    if distributed and everywhere:
        ensemble = distributed.retrain(ensemble, sample, computed.only([_USABLE]))
    watch.lap("train")

    sizes = {"labelled": int(classes.sum()), "positives": int(classes[1])}
    sizes["history"] = history.sizes[ROWS]
    sizes["events"] = sum(history.sizes.get(name, 0) for name in blank.logs)
    state = storage.state(history, inputs.nodes, due, last_label)
    return Trained(ensemble, state, sample.study, sizes)


def _merged(
    large: LargeTables, context: Context, inputs: Inputs, storage: _Storage, audit: Audit
) -> PartitionedTables:
    merger = Merger(
        large.backend.broadcast(context),
        inputs.nodes,
        shown=columns_of(inputs.native),
        positives_only=large.options.positives_only,
        fitting=True,
        audit=audit,
        stores=storage.tables,
        folder=storage.scratch.path if storage.scratch else None,
    )
    # Without a time, counts over rows are frozen, and must be those that --history gives again.
    with_test = ROWS in storage.tables or merger.layout.rows_time
    tables = [name for name in large.sizes if name != ADDED or with_test]
    return merger.merged(large.backend, large.placed(merger, tables), large.count)


@dataclass(frozen=True, eq=False)
class _Storage:
    """Where the model keeps its history."""

    large: LargeTables
    blank: History
    tables: frozenset[str]  # Those that the model holds. The user names the others when scoring.
    scratch: ScratchFolder | None  # Tasks on this machine write their own partitions here.

    @classmethod
    def of(cls, large: LargeTables, blank: History) -> _Storage:
        blank = replace(blank, rows=blank.rows.drop(WEIGHT, strict=False))
        if large.backend.local:
            return cls(large, blank, frozenset(blank.tables()), ScratchFolder())
        sizes = large.sizes | {ROWS: large.sizes[ROWS] + large.sizes.get(ADDED, 0)}
        small = (name for name in blank.tables() if sizes[name] <= large.backend.limits.in_memory)
        return cls(large, blank, frozenset(small), None)

    def state(
        self, history: PartitionedTables, nodes: list[Node], due: int | None, last_label: int | None
    ) -> State:
        context, large = history.context.value, self.large
        if self.scratch:
            pieces = Pieces.written(self.scratch, large.count, self.blank)
            return State.in_pieces(pieces, context.release, context.tables, due)
        # With only positives, the log's entities become rows, and may make too many.
        held = [n for n in self.tables if history.sizes.get(n, 0) <= large.backend.limits.in_memory]
        found = collected(history.partitions.only([STORED + name for name in held]))
        blanks = self.blank.tables()
        stored = History.of(
            {name: found.get(STORED + name, blank) for name, blank in blanks.items()}
        )
        sizes = {n: min(large.sizes[n], history.sizes.get(n, 0)) for n in blanks if n not in held}
        read = tuple(sorted(tables_read(nodes, context.shape) & sizes.keys()))
        for name in read:
            what, option = contents_of(name), option_for(name)
            say(f"The {what} stay outside the model. When scoring, name them with {option}.")
        until = last_label if context.release.delay is None else None
        outside = Outside(sizes, read, until) if sizes else None
        return State(
            lambda: stored, self.blank, context.release, context.tables, {}, None, due, outside
        )


def _census(history: Partitions, due: int | None) -> tuple[np.ndarray, int | None]:
    """How many negatives and positives are usable, and the time of the last label."""

    def count(partition: int, received: Received) -> Iterator[Block]:
        for name, rows in received:
            positive = is_positive(rows[LABEL].filter(is_usable(rows, due)))
            last = rows[TIME].filter(rows[LABEL].is_not_null()).max() if TIME in rows else None
            facts = {"negatives": (~positive).sum(), "positives": positive.sum(), "last": last}
            yield partition, name, pl.DataFrame([facts], dict.fromkeys(facts, pl.Int64))

    found = collected(history.only([ROWS]).map(count))[ROWS]
    *classes, last = found.select(pl.sum("negatives", "positives"), pl.max("last")).row(0)
    return np.array(classes), last


@dataclass(frozen=True, eq=False)
class _TrainingDraw:
    """Which rows the learners of this process train on."""

    due: int | None
    seed: int
    task: Task
    shares: np.ndarray  # Of negatives and of positives.

    def drawn(self, rows: pl.DataFrame) -> pl.DataFrame:
        """When ranking, groups stay whole, with any candidates that have no label."""
        positive = is_positive(rows[LABEL].fill_null(0).to_numpy())
        chance = uniform(rows[UNIT].to_numpy(writable=True), self.seed)
        drawn = (chance < self.shares[positive.astype(np.intp)]) & is_usable(rows, self.due)
        return rows.filter(self.task.with_rivals(rows[UNIT].to_numpy(), drawn))

    def sample(self, rows: pl.DataFrame, searched: Study, engine: Worker) -> Sample:
        rows = rows.sort(name for name in (UNIT, ROW, LABEL, WEIGHT) if name in rows)
        engine = replace(engine, rows=Frame(rows), threads=searched.settings.threads)
        study = Study(
            replace(searched.context, engine=engine),
            searched.plan,
            searched.settings,
            rows[LABEL].cast(pl.Float64).to_numpy(writable=True),
            np.flatnonzero(is_usable(rows, self.due)),
            Labelled(np.arange(rows.height), engine.rows),
        )
        sample = Sample(study, SampleSize(*[2 * rows.height] * 3))  # They are thinned already.
        sample.offset = float(np.log(self.shares[0] / self.shares[1]))
        return sample


def _with_features(
    history: PartitionedTables, draw: _TrainingDraw, inputs: Inputs, *, everywhere: bool
) -> Partitions:
    """The drawn rows with their features, and if `everywhere`, all the usable rows too."""
    nodes = list(dict.fromkeys([*inputs.features, *inputs.codes]))
    entity = history.context.value.sides.layout.entity if history.context.value.sides else None
    texts = {*columns_of(inputs.native), *filter(None, [entity])}
    carried = {ROW, UNIT, TIME, LABEL, WEIGHT, *texts, *map(column_for, texts)}

    def finish(engine: Worker, frame: Frame) -> Iterator[tuple[str, pl.DataFrame]]:
        features = dict(zip(map(column_for, nodes), engine.matrix(nodes, frame).T, strict=True))
        rows = pl.DataFrame({c.name: c for c in frame.table if c.name in carried} | features)
        yield _DRAWN, draw.drawn(rows)
        if everywhere:
            yield _USABLE, rows.filter(is_usable(rows, draw.due))

    def ask(partition: int, received: Received) -> Iterator[Block]:
        yield partition, ASKED, draw.drawn(concatenated(received)[ROWS])

    if everywhere:
        return history.compute(nodes, ROWS, finish).cache()
    # Only the drawn rows need features, though those are computed from every event.
    asked = history.partitions.only([ROWS]).map(ask).cache()
    return replace(history, partitions=history.partitions.union(asked)).compute(
        nodes, ASKED, finish
    )
