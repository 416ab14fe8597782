"""Columns that tally the outcomes of an id's own rows, such as the disputes of each card.

An honest trait of a card can tell its rate of fraud, but not how its few rows happened to fall.
So around what the trait predicts, the card's positives vary at least as much as coin tosses do.
A tally makes them vary less.
"""

from collections.abc import Iterator

import numpy as np

from eventsift.featurize.engine.digests import encode, uniform
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.families.context import TableStats
from eventsift.featurize.specs import Node, make
from eventsift.selection.study import Study
from eventsift.tables import ROWS, Column, full_name

_MAX_ROWS = 100_000
_MAX_IDS = 30
_MIN_KEYS = 30
_MAX_LEVELS = 12
_MIN_Z = 5.0


def outcome_tallies(study: Study) -> dict[str, str]:
    """Each such column of the rows or a log, with the reason."""
    context, found = study.context, dict[str, str]()
    tables = {ROWS: (context.rows, study.rows, study.cases.positive, study.rows)}
    for one in context.each_log:
        if one.source in study.layout.entity_logs and one.whole_log and not study.task.ranks:
            entity, engine = study.layout.entity or "", context.engine
            labelled = encode(engine.digests(entity, engine.rows)[study.rows])
            owners = labelled.find(engine.digests(one.key, one.table.frame))
            events = np.flatnonzero(owners >= 0)
            positive = study.cases.positive[labelled.first]
            tables[one.source] = one.table, events, positive[owners[events]], owners[events]
    for table, labelled_rows in tables.items():
        for column, key in _tallies_in(*labelled_rows):
            reason = f"it was computed from the outcomes of each {key}'s own rows"
            found.setdefault(full_name(table, column), reason)
    return found


def _tallies_in(
    stats: TableStats, places: np.ndarray, positive: np.ndarray, owners: np.ndarray
) -> Iterator[tuple[str, str]]:
    """`places` are the table's labelled rows, and `owners` says whose label each one bears."""
    engine = stats.engine
    for key in [name for name in stats.named("id", "category") if stats.repeats(name)][:_MAX_IDS]:
        traits = [column for column in stats.columns if _is_trait(stats, column, key)]
        if not traits or stats.distinct(key) < _MIN_KEYS:
            continue
        digests = engine.digests(key, stats.frame)[places]
        drawn = np.flatnonzero((uniform(digests, 17) < _MAX_ROWS / len(places)) & (digests > 0))
        codes = encode(digests[drawn])
        # An entity counts once for a key, however many events the two share.
        once = encode(codes.rows.astype(np.uint64) << 32 | (owners[drawn] + 1).astype(np.uint64))
        keys = codes.rows[once.first]
        rows, hits = np.bincount(keys), np.bincount(keys, positive[drawn][once.first])
        if np.count_nonzero(rows > 1) < _MIN_KEYS:
            continue
        one_each = Frame(stats.frame.table[places[drawn][codes.first]])
        for column in traits:
            if column.numeric or column.role in ("number", "time", "set"):
                values = engine.numbers(_node(column), one_each)
            else:  # Its few values are numbered in the order of their digests.
                values = np.unique(engine.digests(column.name, one_each), return_inverse=True)[1]
            if _is_tally(values.astype(np.float64), rows, hits):
                yield column.name, key


def _node(column: Column) -> Node:
    return make("size", column.name) if column.role == "set" else column.name


def _is_trait(stats: TableStats, column: Column, key: str) -> bool:
    """Whether the column is an amount or a grade that has one value for each key."""
    if column.role == "set":
        return column.key == key
    is_amount = column.numeric or column.role in ("number", "time")
    if column.name == key or not (is_amount or stats.distinct(column.name) <= _MAX_LEVELS):
        return False
    codes = stats.engine.codes((key,), stats.sample)
    values = stats.engine.digests(column.name, stats.sample)
    return bool((values == values[codes.first][codes.rows])[codes.rows >= 0].all())


def _is_tally(values: np.ndarray, rows: np.ndarray, hits: np.ndarray) -> bool:
    """Each array has an entry for each key: its value, its labelled rows and its positives."""
    if hits.sum() > 0.7 * rows.sum():
        hits = rows - hits
    known = ~np.isnan(values)
    values = np.where(known, values, values[known].min(initial=0) - 1)
    if _marks_every_hit(values, rows, hits):
        return True
    several = rows > 1
    values, rows, hits = values[several], rows[several], hits[several]
    dispersion, z = _dispersion(_readings(values), rows, hits)
    # By design some labels vary little anyway, as when each list has exactly one click.
    usual = _dispersion([], rows, hits)[0]
    return dispersion < 0.75 * min(usual, 1) and z < -_MIN_Z


def _marks_every_hit(values: np.ndarray, rows: np.ndarray, hits: np.ndarray) -> bool:
    """Whether a large share of the keys hold one value, such as 0, and none has a positive."""
    distinct, counts = np.unique(values[hits == 0], return_counts=True)
    if not len(distinct):
        return False
    at_default = values == distinct[counts.argmax()]
    share = rows[at_default].sum() / rows.sum()
    return bool(
        share >= 0.2
        and hits[at_default].sum() <= 0.02 * share * hits.sum()
        and share * np.count_nonzero(hits) >= 20
    )


def _readings(values: np.ndarray) -> list[np.ndarray]:
    """Forms of the column in which a count, a rate or a grade of the outcomes is linear."""
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) <= _MAX_LEVELS:
        return [ranks == level for level in range(1, len(distinct))]
    scaled = (values - distinct[0]) / (distinct[-1] - distinct[0])
    return [scaled, ranks / len(distinct), ranks == 0, ranks == len(distinct) - 1]


def _dispersion(
    readings: list[np.ndarray], rows: np.ndarray, hits: np.ndarray
) -> tuple[float, float]:
    """How much the positives vary, as a multiple of chance, and the excess in standard errors."""
    terms = [np.ones(len(rows)), *readings]
    design = np.column_stack([*terms, *(term * rows for term in terms)])
    scale = np.sqrt(rows)
    basis, strengths, _ = np.linalg.svd(design / scale[:, None], full_matrices=False)
    basis = basis[:, strengths > 1e-9 * strengths[0]]
    fitted = basis @ (basis.T @ (hits / scale))
    # Each key is predicted from the others, or a flexible fit would itself look like a tally.
    errors = (hits / scale - fitted) / np.maximum(1 - (basis**2).sum(axis=1), 1e-3)
    rates = np.clip(fitted / scale, 0, 1)
    chance = rates * (1 - rates)
    excess = errors**2 - chance
    z = excess.sum() / np.sqrt((excess**2).sum() + 1e-12)
    return float((errors**2).sum() / (chance.sum() + 1e-12)), float(z)
