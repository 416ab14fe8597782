"""Chooses the split that mirrors the rows to score: those of --test, or else later ones."""

from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import EMPTY, digest_column, encode, uniform
from eventsift.featurize.engine.frames import UNIT
from eventsift.progress import say
from eventsift.selection.audit.findings import Audit
from eventsift.selection.audit.repeats import id_with_runs, unit_contents
from eventsift.selection.study import Study
from eventsift.tables import TIME, Layout
from eventsift.validation.splits import Plan, block_edges, parse_method


def plan_for_rows(
    layout: Layout,
    labelled: pl.DataFrame,
    test: pl.DataFrame | None,
    end: int,
    gap: int,
    plan: Plan,
) -> Plan:
    """`plan` has the user's wishes, `end` is the last row's time, and `gap` the wait for labels."""
    plan = replace(plan, whole=layout.group and "group")
    if layout.rows_time:
        test_times = None if test is None else test[TIME].to_numpy()
        plan = replace(_in_time(plan, labelled[TIME].to_numpy(), test_times, end), delay=gap)
    if test is not None and layout.entity and (layout.rows_time or layout.group):
        known = test[layout.entity].is_in(labelled[layout.entity].unique().implode())
        plan = replace(plan, new_share=1 - float(known.to_numpy().mean()))
    return plan


def _in_time(plan: Plan, times: np.ndarray, test_times: np.ndarray | None, end: int) -> Plan:
    later = 1.0 if test_times is None else float(np.mean(test_times > end))
    return replace(
        plan,
        method="time" if later >= 0.02 else "folds",
        edges=block_edges(times, test_times, plan.folds),
        later_share=1.0 if later > 0.98 else later,
    )


def planned(study: Study, audit: Audit, test: pl.DataFrame | None, split: str | None) -> Study:
    """The study with its final plan, which knows of repeats, of entities' ages and of --split."""
    layout = study.layout
    study = _keeping_repeats_whole(study, audit)
    if any(log.time for log in layout.entity_logs.values()) and not (
        layout.rows_time or layout.group
    ):
        study = _by_first_event(study, test, forced=split == "time")
    if split == "time" and study.cases.times is None:
        raise InputError("--split time needs the time of each labelled row. Give it with --time.")
    if split == "entities" and not layout.entity:
        raise InputError("--split entities needs the column that names them. Give --entity.")
    plan = study.plan
    if split == "time":
        plan = replace(plan, method="time", later_share=1.0)
    elif split:
        plan = replace(plan, method=parse_method(split))
    elif plan.method == "time" and not plan.can_split(study.cases):
        say("No cut in time leaves both classes on both sides, so the rows are split into folds.")
        plan = replace(plan, method="folds")
    study = replace(study, plan=plan)
    if study.reads_earlier_blocks and study.context.partial:
        # A history in pieces is not read block by block, so training would differ from validation.
        return replace(study, context=replace(study.context, label_free=True))
    return study


def _keeping_repeats_whole(study: Study, audit: Audit) -> Study:
    history = study.engine.rows
    if audit.constant_ids:
        whole = next(iter(audit.constant_ids))
        units = study.engine.digests(whole, history)
        units = np.where(units == EMPTY, history.array(UNIT), units)
    elif audit.copies and not audit.copies.certain:
        whole, units = "set of copies", unit_contents(study, audit.copies.columns)
    else:
        return study
    study = replace(study, plan=replace(study.plan, whole=whole), units=units)
    if not history.timed or study.plan.method != "time":
        return study
    codes = encode(units)
    first, last = (ends[codes.rows] for ends in _lifetimes(codes.rows, history.array(TIME)))
    edges = block_edges(first[study.rows], None, study.plan.folds)
    # Where all live through the whole period, the last to begin are merely the least active.
    method = "time" if _come_and_go(first[study.rows], last[study.rows]) else "folds"
    plan = replace(study.plan, method=parse_method(method), edges=edges, by_start=True)
    return replace(study, plan=plan, starts=first)


def _by_first_event(study: Study, test: pl.DataFrame | None, *, forced: bool) -> Study:
    """Entities have no time of their own, so each takes that of its first event."""
    engine, entity = study.context.engine, study.layout.entity or ""
    timed = [
        (log.key, engine.logs[name]) for name, log in study.layout.entity_logs.items() if log.time
    ]
    codes = encode(np.concatenate([engine.digests(key, events) for key, events in timed]))
    first, last = _lifetimes(
        codes.rows, np.concatenate([events.array(TIME) for _, events in timed])
    )
    own = codes.find(engine.digests(entity, engine.rows))
    if np.mean(own[study.rows] >= 0) < 0.5:
        return study
    labelled = np.setdiff1d(own[study.rows], [-1])
    end = int(np.quantile(first[labelled], 0.99, method="higher"))
    if test is None:
        others = np.delete(first, labelled)
        others = others if len(others) >= 0.05 * len(labelled) else others[:0]
    else:
        asked = codes.find(digest_column(test[entity]))
        others = first[asked[asked >= 0]]
    # Those without any event yet will have their first one later.
    later = np.mean(others > end) if len(others) else 1.0
    spread = _come_and_go(first[labelled], last[labelled])
    to_score_lie_later = len(others) > 0 and later >= 0.2
    if not (forced or to_score_lie_later or (spread and (test is None or later >= 0.2))):
        return study

    # An entity without events takes the time of another, so that each block gets its share.
    known = np.sort(first[labelled])
    borrowed = known[(uniform(engine.rows.array(UNIT), 5) * len(known)).astype(np.intp)]
    starts = np.where(own >= 0, first[own], borrowed)
    if study.units is not None:
        units = encode(study.units).rows
        starts = _lifetimes(units, starts)[0][units]
    known_test = others if test is not None and len(others) else None
    plan = _in_time(study.plan, starts[study.rows], known_test, end)
    plan = replace(plan, by_start=True, inner_method="folds" if later < 0.2 else None)
    study = replace(study, plan=plan, starts=starts)
    if plan.method == "time" and later >= 0.2 and (owner := id_with_runs(study)):
        plan = replace(plan, inner_method="entities")
        return replace(study, plan=plan, owners=engine.digests(owner, engine.rows))
    return study


def _lifetimes(codes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last time of each code."""
    size, known = int(codes.max(initial=-1)) + 1, codes >= 0
    first, last = np.full(size, times.max(initial=0)), np.full(size, times.min(initial=0))
    np.minimum.at(first, codes[known], times[known])
    np.maximum.at(last, codes[known], times[known])
    return first, last


def _come_and_go(first: np.ndarray, last: np.ndarray) -> bool:
    """Whether most are over in a small part of the period in which new ones appear."""
    early, late = np.quantile(first, [0.05, 0.95])
    return bool(np.median(last - first) < 0.25 * (late - early))
