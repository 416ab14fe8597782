"""Rows that repeat one case: copies under new ids, and rows that all bear their id's label."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from eventsift.featurize.engine.digests import EMPTY, combine, digest_column, encode, salted
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.selection.study import Study
from eventsift.tables import full_name

_MIN_GROUPS = 40
_MIN_RARE_GROUPS = 5
_MIN_REPEATED = 0.05  # The share of a class that must be repeated for it to matter.
_CONSTANT = 0.9  # The agreement from which an id's label counts as constant,
_COPIED = 0.98  # and that from which like rows count as copies.
_RUNS = 0.15  # The agreement within a block of time from which labels come in runs.
_MIN_OWNERS = 20
_MAX_VARIED = 40  # Columns, of which each in turn may be the one that differs between copies.


@dataclass(frozen=True)
class Copies:
    columns: tuple[str, ...]  # Those in which they are equal.
    rows: int  # How many labelled rows repeat another.
    certain: bool  # Whether they are far too many, and agree too well, to be equal by chance.


def constant_label_ids(study: Study) -> dict[str, float]:
    """The ids whose rows nearly always share one label, with how nearly. The coarsest is first."""
    stats, engine = study.context.rows, study.engine
    history, positive = engine.rows, study.cases.positive
    agreements, sizes = {}, {}
    for name in stats.named("id", "category", "text"):
        digests = engine.digests(name, history)[study.rows]
        is_unit = (digests == history.array(UNIT)[study.rows]).all()
        if not is_unit and (agreement := label_agreement(digests, positive)) >= _CONSTANT:
            agreements[name] = agreement
            sizes[name] = len(encode(digests)) + np.count_nonzero(digests == EMPTY)
    return {name: agreements[name] for name in sorted(sizes, key=sizes.__getitem__)}


def id_with_runs(study: Study) -> str | None:
    """An id whose labels come in runs, as with the sessions of an account while it is taken over.

    Rows just after a cut in time would give it credit that it will not earn later on.
    """
    engine, positive = study.engine, study.cases.positive
    assert study.cases.times is not None
    blocks = study.plan.block(study.cases.times).astype(np.uint64)
    for name in study.context.rows.named("id", "category"):
        digests = engine.digests(name, engine.rows)[study.rows]
        in_block = label_agreement(combine([digests, salted(blocks, 0)]), positive)
        lasting = label_agreement(digests, positive)
        if len(encode(digests)) >= _MIN_OWNERS and in_block >= max(_RUNS, 2 * lasting):
            return name
    return None


def find_copies(study: Study) -> Copies | None:
    """Rows that are equal but for their ids, and for one more column at most."""
    layout, history = study.layout, study.engine.rows
    if study.task.ranks or (layout.entity_logs and not history.timed):
        return _copied_units(study)
    rows, positive = history.take(study.rows), study.cases.positive
    cells = {name: _cells(rows, name) for name in study.layout.own_rows if name in rows.table}
    sizes = {name: len(encode(digests)) for name, digests in cells.items()}
    # A column with a value for each row is another id, or was jittered when the row was copied.
    every = sorted((name for name in cells if sizes[name] < len(rows)), key=lambda n: -sizes[n])
    repeating = [name for name in every if sizes[name] < 0.9 * len(rows)]
    choices = [every, repeating]
    choices += [[name for name in repeating if name != odd] for odd in repeating[:_MAX_VARIED]]
    best: Copies | None = None
    for columns in (choice for choice in choices if len(choice) > 1 or choice == every != []):
        content = np.sum([cells[name] for name in columns], axis=0)
        agreement, repeats = label_agreement(content, positive), len(rows) - len(encode(content))
        # Without a time, equal rows stay together even if some are equal by chance.
        least = 0.5 if columns is every and not history.timed else _COPIED
        if agreement >= least and (best is None or repeats > 1.5 * best.rows):
            by_chance = len(rows) - len(encode(_mixed(rows, [cells[name] for name in columns])))
            certain = agreement >= _COPIED and by_chance < 0.1 * repeats
            best = Copies(tuple(sorted(columns)), repeats, certain)
    return best


def _copied_units(study: Study) -> Copies | None:
    """Whole lists of candidates, or entities with all their events, under new ids."""
    layout, history, positive = study.layout, study.engine.rows, study.cases.positive
    if study.task.ranks:
        ids = [name for name in layout.own_rows if _is_within_unit(study, name)]
        columns = [name for name in layout.own_rows if name not in ids]
    else:
        logs = layout.entity_logs.items()
        columns = [
            full_name(n, name) for n, log in logs for name in layout.own(n) if name != log.key
        ]
    content = unit_contents(study, columns)[study.rows]
    if study.task.ranks:
        content += contents(history, columns)[study.rows]
    if not columns or label_agreement(content, positive) < _COPIED:
        return None
    return Copies(tuple(sorted(columns)), len(content) - len(encode(content)), certain=False)


def _is_within_unit(study: Study, name: str) -> bool:
    """Whether no value of the column occurs in two groups, as with the id of a request."""
    engine = study.engine
    codes, units = engine.codes((name,), engine.rows), engine.rows.array(UNIT)
    return bool(len(codes) and (units[codes.first][codes.rows] == units)[codes.rows >= 0].all())


def unit_contents(study: Study, columns: Collection[str]) -> np.ndarray:
    """For each row of the history, a digest that its copies share."""
    layout, engine = study.layout, study.engine
    history, units = engine.rows, engine.rows.array(UNIT)
    if study.task.ranks:
        parts = [(units, contents(history, columns))]
    elif layout.entity_logs and not history.timed:
        parts = []
        for name, log in layout.entity_logs.items():
            own = [column for column in log.columns if full_name(name, column) in columns]
            events = engine.logs[name]
            parts.append((engine.digests(log.key, events), contents(events, own)))
    else:
        return contents(history, columns)
    codes = encode(units)
    totals = np.zeros(len(codes), np.uint64)
    for place, (owners, content) in enumerate(parts):
        owner = codes.find(owners)
        np.add.at(totals, owner[owner >= 0], salted(content, place)[owner >= 0])
    return np.where(totals[codes.rows] == EMPTY, units, totals[codes.rows])


def contents(frame: Frame, columns: Collection[str]) -> np.ndarray:
    """A digest of each row's values in these columns."""
    return sum((_cells(frame, name) for name in columns), np.zeros(len(frame), np.uint64))


def _cells(frame: Frame, name: str) -> np.ndarray:
    """Digests that differ from column to column, so that a row's can be added up."""
    return salted(digest_column(frame.table[name]), list(frame.table.columns).index(name))


def _mixed(rows: Frame, cells: list[np.ndarray]) -> np.ndarray:
    """Contents of rows that each take their columns from unrelated rows."""
    order, rng = np.argsort(rows.array(ROW)), np.random.default_rng(0)
    return np.sum([rng.permutation(column[order]) for column in cells], axis=0)


def label_agreement(keys: np.ndarray, positive: np.ndarray) -> float:
    """How far rows that share a key share their label: 0 by chance, and 1 always.

    It is 0 too where too few rows share a key to tell, or to matter.
    """
    codes = encode(keys)
    known = codes.rows >= 0
    rare = positive if positive.mean() < 0.5 else ~positive
    rows, hits = np.bincount(codes.rows[known]), np.bincount(codes.rows[known], rare[known])
    hits, rows = hits[rows > 1], rows[rows > 1]
    if (
        len(rows) < _MIN_GROUPS
        or np.count_nonzero(hits) < _MIN_RARE_GROUPS
        or hits.sum() < _MIN_REPEATED * rare.sum()
    ):
        return 0.0
    # For a row of the rarer class, the share of its key's other rows that are of that class too.
    alike = (hits * (hits - 1) / (rows - 1)).sum() / hits.sum()
    return float((alike - rare.mean()) / (1 - rare.mean()))
