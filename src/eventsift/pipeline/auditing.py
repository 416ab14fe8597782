"""Runs the checks on a fit's tables, acts on what they find, and says so."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from eventsift.errors import InputError
from eventsift.pipeline.history import History
from eventsift.pipeline.preparing import Tables
from eventsift.progress import warn
from eventsift.selection.audit.findings import Audit
from eventsift.selection.audit.late_labels import find_late_labels
from eventsift.selection.audit.leaks import LeakScreen
from eventsift.selection.audit.repeats import constant_label_ids, find_copies
from eventsift.selection.audit.tallies import outcome_tallies
from eventsift.selection.samples import Sample
from eventsift.selection.study import Study
from eventsift.tables import TIME, describe_duration, full_name


def audited(
    tables: Tables, studied: Callable[[Tables], tuple[History, Study]], skipped: Collection[str]
) -> tuple[Tables, History, Study]:
    """The tables with what was found in them. Each check sees them as the last one left them."""
    history, study = studied(tables)
    for name, check in _CHECKS.items():
        checked = tables if name in skipped else check(tables, study)
        if replace(checked.audit, cautions=()) != replace(tables.audit, cautions=()):
            history, study = studied(checked)
        tables = checked
    return tables, history, study


def announce(audit: Audit) -> None:
    for column, reason in audit.left_out.items():
        warn(f"Left out {column!r}: {reason}. To bring it back, give it a role with --role.")
    for caution in audit.cautions:
        warn(caution)


def noting(tables: Tables, *cautions: str, **found: Any) -> Tables:
    audit = replace(tables.audit, cautions=tables.audit.cautions + cautions, **found)
    return tables.with_audit(audit)


def _leaks(tables: Tables, study: Study) -> Tables:
    layout, screen = study.layout, LeakScreen(Sample(study, study.effort.search_size))
    kept = {*layout.forced, layout.entity, layout.item}
    kept |= {full_name(table, name) for table in layout.tables for name in layout.links(table)}
    kept |= {full_name(name, log.counterpart or "") for name, log in layout.logs.items()}
    found = outcome_tallies(study) | screen.columns()
    left_out = {name: reason for name, reason in found.items() if name not in kept}
    return noting(tables, *screen.cautions(), left_out=tables.audit.left_out | left_out)


def _copies(tables: Tables, study: Study) -> Tables:
    if (copies := find_copies(study)) is None:
        return tables
    # Counts over time tell a repeat from its original, and a history in pieces is not compared.
    copies = replace(copies, certain=copies.certain and not study.context.timed)
    copies = replace(copies, certain=copies.certain and not study.context.partial)
    action = "Each is counted once" if copies.certain else "They stay on one side of each split"
    caution = (
        f"{copies.rows:,} labelled rows are copies of others, with the same label. {action}, or a "
        "model would be praised for remembering them. If new rows will repeat old ones too, add "
        "--skip-check copies."
    )
    return noting(tables, caution, copies=copies)


def _constant_labels(tables: Tables, study: Study) -> Tables:
    if study.task.ranks:  # A list's candidates compete, and so never share one label.
        return tables
    found = constant_label_ids(study)
    ids = {name: found[name] for name in found if not _recurs_in_test(tables, name)}
    if not ids:
        return tables
    first = next(iter(ids))
    caution = (
        f"The label is constant within each {' and each '.join(ids)}. Splits keep each {first} "
        f"whole and its own labels are not learned from, so the figures are for a new {first}. If "
        "mostly known ones will be scored, add --skip-check constant-labels."
    )
    return noting(tables, caution, constant_ids=ids)


def _recurs_in_test(tables: Tables, name: str) -> bool:
    if tables.test is None:
        return False
    return tables.test[name].is_in(tables.rows[name].implode()).sum() > 0.5 * tables.test.height


def _late_labels(tables: Tables, study: Study) -> Tables:
    timed, clock = study.context.timed, study.layout.clock
    times = study.engine.rows.array(TIME)[study.rows] if timed else study.cases.times
    if times is None or clock is None or study.settings.positives_only:
        return tables
    if (late := find_late_labels(times, study.cases.positive)) is None:
        return tables
    last = f"the last {describe_duration(_rounded(int(times.max()) - late.complete_until))}"
    last = last if clock.known else "the last part of the period"
    young = f"{np.count_nonzero(times > late.complete_until):,} "
    young += f"rows of {last}" if timed else f"entities first seen in {last}"
    finding = (
        f"The share of positives falls from {late.usual_rate:.2%} to {late.last_rate:.2%} towards "
        "the end, as it does while labels are still to come."
    )
    way_out = "If the rate has truly fallen, add --skip-check late-labels."
    if study.context.partial and not timed:
        raise InputError(f"{finding} Empty the labels of the entities new in {last}. {way_out}")
    caution = f"{finding} The {young} count as unlabelled. {way_out}"
    return noting(tables, caution, late_labels=late)


def _rounded(nanoseconds: int) -> int:
    """To whole days, hours, minutes or seconds, whichever leaves at least three."""
    units = (seconds * 10**9 for seconds in (86_400, 3600, 60, 1))
    unit = next((unit for unit in units if nanoseconds >= 3 * unit), 1)
    return round(nanoseconds / unit) * unit


_CHECKS = {
    "leaks": _leaks,
    "constant-labels": _constant_labels,
    "copies": _copies,
    "late-labels": _late_labels,
}
