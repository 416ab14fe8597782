"""`fit`: read, estimate honestly, train on everything, and keep what scoring needs."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from eventsift.errors import InputError
from eventsift.featurize.specs import Node, columns_of
from eventsift.learners import Setup
from eventsift.pipeline.auditing import announce, audited, noting
from eventsift.pipeline.history import History, columns_needed
from eventsift.pipeline.input_drift import usual_values
from eventsift.pipeline.large.backend import Backend
from eventsift.pipeline.large.disk import DiskBackend
from eventsift.pipeline.large.reach import limited, within_reach
from eventsift.pipeline.large.reading import Reading
from eventsift.pipeline.large.training import DistributedLearners, train_on_everything
from eventsift.pipeline.log_match import check_logs
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import thread_count
from eventsift.pipeline.preparing import Tables, last_due, study_of
from eventsift.pipeline.refitting import Refit, chosen_until, is_sound, read_alike, with_earlier
from eventsift.pipeline.state import State
from eventsift.pipeline.summary import held_out_table, summarise
from eventsift.progress import Stopwatch, say
from eventsift.result_types import Summary
from eventsift.selection.drift import Adversary, Drift
from eventsift.selection.estimate import estimate
from eventsift.selection.models.ensemble import train
from eventsift.selection.samples import Sample
from eventsift.selection.settings import Budget
from eventsift.selection.study import Study
from eventsift.tables import TIME, Layout, Source, full_name, parse_duration

_DRIFT_ROWS = 6000
_MAX_REPAIRS = 3
_MAX_KNOWN_LABEL_WEIGHT = 0.98  # The rest keeps an order among the rows of known ids.


class Fitted(NamedTuple):
    model: Model
    study: Study  # With every column of the tables, or of a sample of them.
    trained_on: Study  # Its rows have the features that the final model sees.


def fit_model(
    source: Source,
    given: dict[str, Any],
    backend: Backend | None = None,
    distributed: DistributedLearners | None = None,
) -> Fitted:
    """The backend reads the tables, and holds them if they are large. By default it is the disk."""
    import scipy.linalg  # noqa: F401  It brings a second BLAS, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    # Matrix products run inside our own threads. More would compete, and change the last bits.
    with threadpool_limits(1, "blas"):
        return _fit(source, given, backend, distributed)


def _fit(
    source: Source,
    given: dict[str, Any],
    backend: Backend | None,
    distributed: DistributedLearners | None,
) -> Fitted:
    watch = Stopwatch()
    options, like = with_earlier(given)
    if not options.label:
        raise InputError("Name the column to predict with --label.")
    budget = _budget(options.budget)

    backend = backend or DiskBackend(thread_count(options.threads))
    reading = Reading.of(source, options, backend)
    tables, large = reading.searched, reading.large
    if like:
        tables = read_alike(like, given, tables)
    shares = reading.sample.apart if reading.sample else {}
    thinned = [name for name, share in shares.items() if share < 1]
    log_match = check_logs(tables.layout, tables.rows, tables.logs, thinned)
    watch.lap("read")

    def studied(tables: Tables) -> tuple[History, Study]:
        history = tables.history(options.positives_only)
        study = study_of(tables, history, options, partial=large is not None)
        return history, limited(study, reading, distributed)

    tables, history, study = audited(tables, studied, options.skip_check)
    if like and not is_sound(like, study, tables.audit.left_out):
        anew = "Some features of the --like model rest on that, so new ones were searched for."
        tables, like = noting(tables, anew), None
    audit = tables.audit
    announce(audit)
    splits, split_in_words = study.splits, study.split_in_words
    refit = Refit.of(like, study) if like else None
    if refit:
        splits, split_in_words = refit.splits or splits, f"{split_in_words} {refit.in_words}"
    say(f"Split: {split_in_words}")
    if reading.words:
        split_in_words += f" The search and this estimate used {reading.words}."
    watch.lap("encode")

    drift = _drift(tables, study)
    study, earlier, out_of_reach = within_reach(study, refit.recipe if refit else None)
    repairs, anyway = drift.repairs if drift else [], bool(refit and not refit.splits)
    held_out, recipe = estimate(study, splits, repairs, budget, earlier, search_anyway=anyway)
    if audit.constant_ids and not options.positives_only:
        id, agreement = next(iter(audit.constant_ids.items()))
        recipe = recipe.with_known_label(id, min(agreement, _MAX_KNOWN_LABEL_WEIGHT))
    scores = held_out_table(history, tables.layout, held_out)
    if reading.whole:
        tables = replace(reading.whole, layout=tables.layout).with_audit(audit)
        history, study = studied(tables)
    watch.lap("search")

    nodes, due = recipe.inputs.nodes, last_due(tables, options)
    layout, kept = _narrowed(tables.layout, nodes, study)
    summary = summarise(study, recipe, held_out, split_in_words, drift, audit)
    summary["chosen_until"] = like and chosen_until(like)
    summary["left_out"] = summary["left_out"] | out_of_reach
    sides = replace(tables.sides, layout=layout)
    if large:
        done = train_on_everything(
            large,
            distributed,
            study,
            recipe,
            sides=sides,
            kept=kept,
            due=due,
            audit=audit,
            watch=watch,
        )
        ensemble, state, trained_on = done.ensemble, done.state, done.study
        summary |= {"data": done.sizes, backend.name: reading.facts}
    else:
        sample, trained_on = Sample(study, study.effort.training_size), study
        sample.dataset(recipe.inputs, study.engine)
        watch.lap("features")
        ensemble = train(recipe, sample)
        del sample
        watch.lap("train")
        state = State.of(study, history.keeping(kept), nodes, due)
    usual = usual_values(
        tables.rows, [c for c in layout.rows.values() if c.name in columns_of(nodes)]
    )
    watch.lap("state")
    summary |= {"fitted_at": watch.started, "seconds": watch.laps, "log_match": log_match}
    model = Model(
        layout, sides, ensemble, state, cast(Summary, summary), scores, options.to_json(), usual
    )
    return Fitted(model, study, trained_on)


def _budget(length: str | float | None) -> Budget:
    try:
        return Budget.of(parse_duration(length) / 1e9 if isinstance(length, str) else length)
    except InputError as error:
        raise InputError(f"--budget: {error}") from None


def _drift(tables: Tables, study: Study) -> Drift | None:
    """Training rows against the test rows, or else early rows against late ones."""
    rows, layout, settings = tables.rows, tables.layout, study.settings
    if tables.test is not None:
        sides = rows, tables.test
    elif layout.rows_time:
        late = rows[TIME].to_numpy() > np.quantile(rows[TIME].to_numpy(), 0.7, method="lower")
        sides = rows.filter(~late), rows.filter(late)
    else:
        return None
    columns = [c for c in study.context.rows.columns if c.name != layout.entity]
    setup = Setup(settings.seed, settings.threads)
    return Adversary(sides, columns, setup, _DRIFT_ROWS).examine(_MAX_REPAIRS)


def _narrowed(layout: Layout, nodes: list[Node], study: Study) -> tuple[Layout, set[str]]:
    """The layout without the joined columns that nothing reads, and the columns to store."""
    used = columns_needed(layout, nodes)
    used |= set(filter(None, [layout.entity, layout.group, layout.item, *layout.keys]))
    if not layout.group:  # What accounts share explains their rings.
        for log in study.context.each_log:
            used |= set(log.table.named("id")).intersection(layout.own(log.source))
        if layout.entity and not layout.entity_logs:
            used |= set(study.context.rows.named("id")).intersection(layout.own_rows)
    kept = used.union(*map(layout.own, layout.tables))
    gone = (
        full_name(t, name) for t, names in layout.tables.items() for name in names.keys() - kept
    )
    return layout.without(gone), used
