"""From the user's files to a study: the history, the labels that are due, and the split."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import HELD, ROW, Frame
from eventsift.featurize.engine.labelled_entities import LabelledEntities
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.families import Ground
from eventsift.pipeline.history import (
    History,
    counted_once,
    identify_events,
    identify_rows,
    log_only_entities,
    named_in,
    set_columns,
)
from eventsift.pipeline.options import FitOptions
from eventsift.progress import say
from eventsift.selection.study import Labelled, Study
from eventsift.tables import LABEL, TIME, WEIGHT, Files, Layout, RawTable, Sides, Source, read_table
from eventsift.validation.splits import Plan, block_edges, parse_method

_UNLABELLED_ROWS = 20_000
_FEWEST_CASES = 5


@dataclass(frozen=True, eq=False)
class Tables:
    """The typed tables of one fit."""

    layout: Layout
    sides: Sides
    rows: pl.DataFrame
    events: pl.DataFrame | None
    test: pl.DataFrame | None

    @classmethod
    def read(cls, source: Source, options: FitOptions) -> Tables:
        return cls.of(Files.learn(options, source, options.events), read_test(options), options)

    @classmethod
    def of(cls, files: Files, test: RawTable | None, options: FitOptions) -> Tables:
        layout, sides, (rows, events) = files.layout, files.sides, files.typed()
        if test is None:
            return cls(layout, sides, rows, events, None)
        sides = sides.refreshed(layout, options.test_join)
        return cls(layout, sides, rows, events, layout.read_rows(test, sides, labelled=False)[0])

    def history(self, positives_only: bool, named: pl.Series | None = None) -> History:
        """`named` are the entities that the log names, if it is not among these tables."""
        layout = self.layout
        rows = counted_once(layout, identify_rows(layout, self.rows))
        events = None if self.events is None else identify_events(layout, self.events)
        history = History(rows, events)
        if positives_only:  # Everyone else is unknown, and stands in for the negatives.
            if describes_entities(layout):
                named = named_in(layout, events) if named is None else named
                rows = pl.concat([rows, log_only_entities(layout, self.sides, rows, named)])
            history = History(rows.with_columns(pl.col(LABEL).fill_null(0)), events)
        if self.test is not None:
            history = history.plus([counted_once(layout, identify_rows(layout, self.test))], None)
        return history

    def without(self, columns: Collection[str]) -> Tables:
        layout = self.layout.without(columns)
        kept = layout.read_columns()
        gone = [name for name in columns if name in self.rows.columns and name not in kept]
        test = None if self.test is None else self.test.drop(gone)
        return replace(self, layout=layout, rows=self.rows.drop(gone), test=test)

    def bare_entities(self, ids: pl.Series) -> pl.DataFrame:
        return identify_rows(self.layout, self.layout.entity_rows(ids, self.sides))


def read_test(options: FitOptions) -> RawTable | None:
    if options.test is not None:
        encoding = options.encoding or "utf-8"
        return read_table(options.test, name="the table of rows", encoding=encoding)
    if options.test_join:
        raise InputError("--test-join refreshes a side table for --test. Add --test.")
    return None


def describes_entities(layout: Layout) -> bool:
    """Whether each row is an entity, described by the whole log."""
    return bool(layout.events_entity and not layout.group and not layout.rows_time)


def label_delay(options: FitOptions, layout: Layout) -> int | None:
    if options.label_delay is None:
        return None
    if not (layout.rows_time and layout.clock):
        raise InputError("--label-delay needs the time of each labelled row. Give it with --time.")
    return layout.clock.duration(options.label_delay, "--label-delay")


def last_due(tables: Tables, options: FitOptions) -> int | None:
    """The time of the youngest row whose label has had time to arrive."""
    delay, clock = label_delay(options, tables.layout), tables.layout.clock
    if delay is None or clock is None:
        return None
    if options.labels_as_of is None:
        return int(tables.rows[TIME].to_numpy().max()) - delay
    given = RawTable(pl.DataFrame({"value": [options.labels_as_of]}), "--labels-as-of")
    if (as_of := clock.read(given, "value")[0]) is None:
        raise InputError(f"--labels-as-of {options.labels_as_of!r} is not a time.")
    return as_of - delay


def is_usable(rows: pl.DataFrame, due: int | None) -> np.ndarray:
    """Which rows may be trained and measured on."""
    usable = rows[LABEL].is_not_null()
    if due is not None:
        usable &= rows[TIME] <= due
    return (usable & (rows[WEIGHT] > 0) if WEIGHT in rows else usable).to_numpy()


def study_of(
    tables: Tables, history: History, options: FitOptions, *, partial: bool = False
) -> Study:
    """`partial` tables are a sample of a history that is never in memory whole."""
    layout, settings = tables.layout, options.settings(tables.layout)
    labels, due = history.labels(), last_due(tables, options)
    rows = np.flatnonzero(is_usable(history.rows, due))
    _check_classes(labels[rows], layout, young=due is not None)

    plan = _plan(tables, history, rows, options)
    release = LabelAvailability(label_delay(options, layout), plan.edges)
    engine = history.engine(
        set_columns(layout, tables.sides),
        release=release,
        threads=settings.threads,
        seed=settings.seed,
    )
    pool = history.rows.filter(np.isnan(labels))
    labelled = Labelled.of(engine.rows, rows, ranking=layout.group is not None)
    if describes_entities(layout):
        entity = layout.entity or ""
        everyone = tables.bare_entities(history.entity_ids(layout))
        engine = replace(engine, entities=Frame(everyone))
        engine = LabelledEntities.of(engine, entity, labelled.frame)
        others = everyone.filter(~everyone[entity].is_in(history.rows[entity].implode()))
        pool = pl.concat(
            [pool, others.select(pool.columns).with_columns(pl.lit(False).alias(HELD))]
        )
    chance = uniform(pool[ROW].to_numpy(writable=True), settings.seed)
    pool = pool.filter(chance < _UNLABELLED_ROWS / max(pool.height, 1))
    if options.pseudo_labels and (not pool.height or layout.group):
        raise InputError(
            "--pseudo-labels needs a classification task with unlabelled rows or entities. "
            "Add rows with an empty label, or give them with --test."
        )

    same_period = plan.later_share < 0.8
    ground = Ground(engine, layout, options.hindsight, options.timezone, same_period, partial)
    settings = replace(settings, pseudo_labels=False) if partial else settings
    study = Study(
        ground, plan, settings, labels, rows, labelled, Frame(pool) if pool.height else None
    )
    if plan.method == "time" and not options.split and not plan.can_split(study.cases):
        say("No cut in time leaves both classes on both sides, so the rows are split into folds.")
        return replace(study, plan=replace(plan, method="folds"))
    return study


def _check_classes(labels: np.ndarray, layout: Layout, young: bool) -> None:
    positives = np.count_nonzero(labels)
    if min(positives, len(labels) - positives) < _FEWEST_CASES:
        which = " old enough for --label-delay" if young else ""
        raise InputError(
            f"Column {layout.label!r} has {positives:,} positives and {len(labels) - positives:,} "
            f"negatives{which}, and at least {_FEWEST_CASES} of each are needed. Give more "
            f"labelled rows{', a shorter delay or a later --labels-as-of' if young else ''}."
        )


def _plan(tables: Tables, history: History, rows: np.ndarray, options: FitOptions) -> Plan:
    """The split that mirrors the rows to score: those of --test, or else later ones."""
    layout, test = tables.layout, tables.test
    plan = Plan("folds", folds=options.folds, repeats=options.repeats, seed=options.seed)
    if layout.rows_time:
        times = history.rows[TIME].to_numpy()[rows]
        test_times = None if test is None else test[TIME].to_numpy()
        end = tables.rows[TIME].to_numpy().max()
        later = 1.0 if test_times is None else float(np.mean(test_times > end))
        plan = replace(
            plan,
            method="time" if later >= 0.02 else "folds",
            edges=block_edges(times, test_times, options.folds),
            delay=label_delay(options, layout) or 0,
            later_share=1.0 if later > 0.98 else later,
        )
    if test is not None and layout.entity and (layout.rows_time or layout.group):
        known = history.rows[layout.entity].gather(rows).unique().implode()
        plan = replace(
            plan, new_share=1 - float(test[layout.entity].is_in(known).to_numpy().mean())
        )
    if options.split == "time" and not layout.rows_time:
        raise InputError("--split time needs the time of each labelled row. Give it with --time.")
    if options.split == "entities" and not layout.entity:
        raise InputError("--split entities needs the column that names them. Give --entity.")
    if options.split == "time":
        return replace(plan, method="time", later_share=1.0)
    return replace(plan, method=parse_method(options.split)) if options.split else plan
