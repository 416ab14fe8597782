"""The part of the data that the search sees: whole keys, with all their rows and events."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, digest_column, encode, find_sorted, uniform
from eventsift.pipeline.history import units_of
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables
from eventsift.tables import LABEL, Layout

LARGEST_SHARE = 0.05  # Of the sample. A larger key would crowd out the rest.
LABELLED_SHARE = 0.8  # Of the sample, where both labelled keys and others abound.
_ENOUGH_CASES = 5000  # Of the rarer class. The sample grows to hold this many.


def key_of(tables: Tables) -> str | None:
    """Whose histories stay whole: the entity's, the group's, or the finest id's that recurs."""
    layout, rows = tables.layout, tables.rows
    if named := layout.entity or layout.group:
        return named
    ids = [name for name, column in layout.rows.items() if column.role == "id"]
    sizes = {name: rows[name].n_unique() for name in ids}
    recurring = [name for name in ids if 1000 <= sizes[name] < 0.99 * rows[name].count()]
    return max(recurring, key=sizes.__getitem__, default=None)


def shares_of_keys(
    labelled: float, others: float, most: float, wanted: float
) -> tuple[float, float]:
    """The share to draw of keys that have a label and of the rest, given the rows of each."""
    quota = min(labelled, max(wanted * most, most - others))
    return quota / max(labelled, 1), min((most - quota) / max(others, 1), 1)


def in_words(drawn: int, size: int, key: str | None) -> str:
    how = f"whole histories of {key}" if key else "single rows"
    return f"{drawn:,} of {size:,} rows and events, drawn as {how}"


@dataclass(frozen=True, eq=False)
class KeyDraw:
    layout: Layout
    key: str | None
    seed: int
    labelled: np.ndarray | None  # Sorted digests; None if all keys are treated alike.
    giants: np.ndarray
    shares: tuple[float, float]

    @classmethod
    def of(
        cls, thin: Tables, sizes: dict[str, int], bounds: tuple[int, int], options: FitOptions
    ) -> Self:
        """`thin` has rows from all over tables of these sizes. The sample is within `bounds`."""
        layout, key, parts = thin.layout, key_of(thin), thin.parts()
        digests = [_digests(table, key) for table in parts.values()]
        scales = [sizes[name] / max(table.height, 1) for name, table in parts.items()]
        codes = encode(np.concatenate(digests))
        stands_for = np.repeat(scales, list(map(len, digests)))
        loose, *_ = totals = np.bincount(codes.rows + 1, stands_for, len(codes) + 1)
        labels = thin.rows[LABEL]
        labelled = None
        has_label = np.ones(len(codes), bool)
        # With only positives, favouring keys that have a label would change the mix of classes.
        if key and thin.rows.height == sizes["rows"] and not options.positives_only:
            labelled = np.unique(digests[0][labels.is_not_null().to_numpy()])
            has_label = find_sorted(labelled, codes.keys) >= 0
        positives = int((labels > 0).sum())
        rare = scales[0] * (min(positives, labels.count() - positives) or positives)
        size = totals[1:]
        wanted = (size[has_label].sum() + loose) * min(_ENOUGH_CASES / max(rare, 1), 1)
        most = float(np.clip(wanted / LABELLED_SHARE, *bounds))
        giant = size > LARGEST_SHARE * most
        # Without a log, a giant's rows are drawn singly, as are those that have no key.
        loose += size[giant].sum() * (thin.events is None)
        shares = shares_of_keys(
            size[has_label & ~giant].sum() + loose,
            size[~has_label & ~giant].sum(),
            most,
            LABELLED_SHARE,
        )
        # The seed is apart from that of the sample that is trained on.
        return cls(layout, key, options.seed + 13, labelled, np.sort(codes.keys[giant]), shares)

    def __call__(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        digests = _digests(table, self.key)
        shares = np.full(table.height, self.shares[0])
        if self.labelled is not None:
            shares[find_sorted(self.labelled, digests) < 0] = self.shares[1]
        giant = find_sorted(self.giants, digests) >= 0
        drawn = (uniform(digests, self.seed) < shares) & ~giant & (digests != EMPTY)
        loose = (digests == EMPTY) | (giant & (self.layout.events_entity is None))
        if name != "events" and loose.any():
            drawn |= loose & (uniform(units_of(self.layout, table), self.seed) < self.shares[0])
        return table.filter(drawn)


def _digests(table: pl.DataFrame, key: str | None) -> np.ndarray:
    return digest_column(table[key]) if key else np.zeros(table.height, np.uint64)
