"""From the user's files to a study: the history, the labels that are due, and the split."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.frames import HELD, ROW, Frame
from eventsift.featurize.engine.labelled_entities import LabelledEntities
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.families import SearchContext
from eventsift.options import TaskOptions
from eventsift.pipeline.history import (
    History,
    Logs,
    counted_once,
    entity_times,
    identify_events,
    identify_rows,
    log_only_entities,
    named_in,
    set_columns,
)
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.planning import plan_for_rows, planned
from eventsift.selection.audit.findings import Audit
from eventsift.selection.audit.repeats import contents
from eventsift.selection.study import Labelled, Study
from eventsift.tables import (
    LABEL,
    TIME,
    WEIGHT,
    Files,
    Layout,
    RawTable,
    Sides,
    Source,
    read_table,
    sources_of,
)
from eventsift.tasks import task_of
from eventsift.validation.splits import Plan

_UNLABELLED_ROWS = 20_000
_MIN_CASES = 5


@dataclass(frozen=True, eq=False)
class Tables:
    """The typed tables of one fit."""

    layout: Layout
    sides: Sides
    rows: pl.DataFrame
    logs: Logs
    test: pl.DataFrame | None
    audit: Audit = field(default_factory=Audit)

    @classmethod
    def read(cls, source: Source, options: FitOptions) -> Tables:
        files = Files.learn(options, sources_of(options, source))
        return cls.of(files, read_test(options), options)

    @classmethod
    def of(cls, files: Files, test: RawTable | None, options: FitOptions) -> Tables:
        layout, sides, (rows, logs) = files.layout, files.sides, files.typed()
        if test is None:
            return cls(layout, sides, rows, logs, None)
        sides = sides.refreshed(layout, options.test_join)
        return cls(layout, sides, rows, logs, layout.read_rows(test, sides, labelled=False)[0])

    def history(self, positives_only: bool, named: pl.Series | None = None) -> History:
        """`named` are the entities that the logs name, if those are not among these tables."""
        layout = self.layout
        rows = counted_once(layout, identify_rows(layout, self.rows))
        logs = {name: identify_events(layout, name, events) for name, events in self.logs.items()}
        rows = self._as_audited(rows)
        history = History(rows, logs)
        if positives_only:  # Everyone else is unknown, and stands in for the negatives.
            if describes_entities(layout):
                named = named_in(layout, logs) if named is None else named
                rows = pl.concat([rows, log_only_entities(layout, self.sides, rows, named)])
            history = History(rows.with_columns(pl.col(LABEL).fill_null(0)), logs)
        if self.test is not None:
            history = history.plus([counted_once(layout, identify_rows(layout, self.test))], {})
        return history

    def _as_audited(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without copies, and without the labels of rows that are too young to have theirs."""
        copies, late = self.audit.copies, self.audit.late_labels
        if copies and copies.certain:
            content = pl.Series(contents(Frame(rows), copies.columns))
            place = pl.col(ROW).rank("ordinal").over(content, LABEL)
            rows = rows.filter((place == 1) | pl.col(LABEL).is_null())
        if late and self.layout.rows_time:
            return rows.with_columns(pl.when(pl.col(TIME) <= late.complete_until).then(LABEL))
        if late and (times := entity_times(self.layout, self.logs.items())):
            entity = pl.col(self.layout.entity or "")
            first = pl.concat(times).group_by(entity).agg(pl.min(TIME))
            young = first.filter(pl.col(TIME) > late.complete_until).to_series().implode()
            return rows.with_columns(pl.when(~entity.is_in(young)).then(LABEL))
        return rows

    def with_audit(self, audit: Audit) -> Tables:
        """Rows to score will lack the columns that it leaves out, so those identify nothing."""
        layout = self.layout.without(audit.left_out)
        kept = layout.read_columns()
        gone = [name for name in audit.left_out if name in self.rows.columns and name not in kept]
        test = None if self.test is None else self.test.drop(gone)
        return replace(self, layout=layout, rows=self.rows.drop(gone), test=test, audit=audit)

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
    """Whether each row is an entity, described by the whole of its logs."""
    return bool(layout.entity_logs and not layout.group and not layout.rows_time)


def label_delay(options: TaskOptions, layout: Layout) -> int | None:
    if options.label_delay is None:
        return None
    if not (layout.rows_time and layout.clock):
        raise InputError("--label-delay needs the time of each labelled row. Give it with --time.")
    return layout.clock.duration(options.label_delay, "--label-delay")


def last_due(tables: Tables, options: FitOptions) -> int | None:
    """The time of the youngest row whose label has had time to arrive."""
    if tables.audit.late_labels and tables.layout.rows_time:
        return tables.audit.late_labels.complete_until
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


def _delays(tables: Tables, options: FitOptions) -> tuple[int | None, int]:
    """After how long features read a label, and the gap before the rows that a split holds out."""
    delay, late = label_delay(options, tables.layout), tables.audit.late_labels
    if not (late and tables.layout.rows_time):
        return delay, delay or 0
    times = tables.rows[TIME].to_numpy()
    found = max(int(times.max()) - late.complete_until, delay or 0)
    # A gap as long as that would often leave nothing to train on.
    return found, max(min(found, (late.complete_until - int(times.min())) // 5), delay or 0)


def study_of(
    tables: Tables, history: History, options: FitOptions, *, partial: bool = False
) -> Study:
    """`partial` tables are a sample of a history that is never in memory whole."""
    layout, settings = tables.layout, options.settings(tables.layout)
    task, labels, due = task_of(layout), history.labels(), last_due(tables, options)
    rows = np.flatnonzero(is_usable(history.rows, due))
    _check_classes(labels[rows], layout, young=due is not None)

    delay, gap = _delays(tables, options)
    end = int(tables.rows[TIME].to_numpy().max()) if layout.rows_time else 0
    keys = pl.DataFrame([c for c in history.rows if c.name in (ROW, TIME, layout.entity)])
    asked = Plan("folds", folds=options.folds, repeats=options.repeats, seed=options.seed)
    plan = plan_for_rows(layout, keys[rows], tables.test, end, gap, asked)
    release = LabelAvailability(delay, plan.edges)
    engine = history.engine(
        set_columns(layout, tables.sides),
        release=release,
        threads=settings.threads,
        seed=settings.seed,
    )
    pool = history.rows.filter(np.isnan(labels))
    labelled = Labelled.of(engine.rows, rows, task)
    if describes_entities(layout):
        entity = layout.entity or ""
        everyone = tables.bare_entities(history.entity_ids(layout))
        engine = replace(engine, entities=Frame(everyone))
        engine = LabelledEntities.of(engine, layout, labelled.frame)
        others = everyone.filter(~everyone[entity].is_in(history.rows[entity].implode()))
        pool = pl.concat(
            [pool, others.select(pool.columns).with_columns(pl.lit(False).alias(HELD))]
        )
    chance = uniform(pool[ROW].to_numpy(writable=True), settings.seed)
    pool = pool.filter(chance < _UNLABELLED_ROWS / max(pool.height, 1))
    if options.pseudo_labels and (not pool.height or task.ranks):
        raise InputError(
            "--pseudo-labels needs a classification task with unlabelled rows or entities. "
            "Add rows with an empty label, or give them with --test."
        )

    same_period = plan.later_share < 0.8
    context = SearchContext(
        engine, layout, options.hindsight, options.timezone, same_period, partial
    )
    context = replace(context, constant_ids=tuple(tables.audit.constant_ids))
    settings = replace(settings, pseudo_labels=False) if partial else settings
    study = Study(
        context, plan, settings, labels, rows, labelled, Frame(pool) if pool.height else None
    )
    return planned(study, tables.audit, tables.test, options.split)


def _check_classes(labels: np.ndarray, layout: Layout, young: bool) -> None:
    positives = np.count_nonzero(labels)
    if min(positives, len(labels) - positives) < _MIN_CASES:
        which = " old enough for --label-delay" if young else ""
        raise InputError(
            f"Column {layout.label!r} has {positives:,} positives and {len(labels) - positives:,} "
            f"negatives{which}, and at least {_MIN_CASES} of each are needed. Give more "
            f"labelled rows{', a shorter delay or a later --labels-as-of' if young else ''}."
        )
