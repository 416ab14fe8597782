"""Columns that give the label away. They would not be there, or be so, when it matters."""

import numpy as np

from eventsift.featurize.engine.bags import with_data
from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.labels import fold_of
from eventsift.featurize.specs import Node, make
from eventsift.selection.samples import Sample
from eventsift.tables import TIME, Column
from eventsift.validation.metrics import Metric, Scored

_PURE = 0.995
_LUCK = 1e-8  # How unlikely by chance a pattern must be.
_FEW_VALUES = 200
_FEW_CASES = 15  # With fewer of the rarer class, a merely strong column can look perfect.


class Leaks:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.ground = sample, sample.study.ground
        self.engine, self.layout = self.ground.engine, self.ground.layout
        self.positive = sample.cases.labels > 0

    def columns(self) -> dict[str, str]:
        """Each leaking column, with the reason."""
        layout = self.layout
        kept = {*layout.forced, layout.entity, layout.item, layout.counterpart}
        found = {c.name: self._in_rows(c) for c in self.ground.rows.columns if c.name not in kept}
        for column in self.ground.events.columns if self.ground.events else ():
            if column.name not in kept and not found.get(column.name):
                found[column.name] = self._in_log(column)
        return {name: reason for name, reason in found.items() if reason}

    def cautions(self) -> list[str]:
        cautions, events = [], self.engine.events
        in_file_order = self._auc(self.sample.rows)
        as_given = not (self.ground.timed or self.sample.study.settings.positives_only)
        if as_given and self._is_far(in_file_order, 0.3):
            cautions.append(
                f"The order of the rows gives the label away (AUC {_folded(in_file_order):.3f}). "
                "It is not used, so the model is not affected."
            )
        if events is not None and events.timed and not self.ground.timed:
            last = self._auc(self._numbers(self.ground.profile("most", TIME)))
            first = self._auc(self._numbers(self.ground.profile("least", TIME)))
            if last < 0.25 and last < first - 0.05 and self._is_far(last, 0.25):
                cautions.append(
                    f"Bad accounts fall silent earlier than good ones (AUC {1 - last:.3f} from the "
                    "time of the last event alone). If that is because they were banned, this "
                    "score flatters the model. Give each entity a cut-off time from before the "
                    "ban, with --time IN_ROWS=IN_LOG."
                )
        return cautions

    def _numbers(self, node: Node) -> np.ndarray:
        return self.engine.numbers(node, self.sample.frame)[self.sample.places]

    def _auc(self, values: np.ndarray) -> float:
        scores = np.nan_to_num(values.astype(np.float64), nan=-np.inf)
        return Metric("auc")(Scored(self.positive, scores))

    def _is_far(self, auc: float, distance: float) -> bool:
        """From chance, by the distance and by more than luck explains."""
        return abs(auc - 0.5) > max(distance, 5 / np.sqrt(12 * max(self.sample.evidence, 1)))

    def _in_rows(self, column: Column) -> str | None:
        if column.role == "set":
            return self._by_presence(self._numbers(make("size", column.name)) > 0)
        digests = self.engine.digests(column.name, self.sample.frame)[self.sample.places]
        if reason := self._by_presence(digests != EMPTY):
            return reason
        if self.sample.evidence < _FEW_CASES:
            return None
        codes = encode(digests).rows + 1
        if column.numeric or column.role in ("number", "time"):
            values = self._numbers(column.name)
            auc = self._auc(values)
            if _folded(auc) >= _PURE:
                return f"alone it gives the label away (AUC {_folded(auc):.3f})"
            if not self.ground.timed and self._is_far(auc, 0.1) and _numbers_rows(values):
                return (
                    f"it numbers the rows, whose order follows the label (AUC {_folded(auc):.3f})"
                )
        if codes.max() <= _FEW_VALUES:
            half = fold_of(self.sample.cases.units) % 2
            hits, seen = np.zeros((2, 2, codes.max() + 1))
            np.add.at(hits, (half, codes), self.positive)
            np.add.at(seen, (half, codes), 1)
            rates = (hits + 0.01 * self.positive.mean()) / (seen + 0.01)
            if (auc := self._auc(rates[1 - half, codes])) >= _PURE:
                return f"alone it gives the label away (AUC {auc:.3f})"
        return None

    def _in_log(self, column: Column) -> str | None:
        ground, log = self.ground, self.ground.events
        assert log is not None
        if column.role == "set":
            return None
        if log.frame.table[column.name].has_nulls():
            always_empty = self._numbers(ground.profile("least", make("empty", column.name)))
            if reason := self._by_presence(always_empty == 0):
                return reason
        if ground.whole_log and log.distinct(column.name) <= 20:
            bags = self.engine.bags(ground.profile("bag", column.name), self.sample.frame)
            owners = bags.owners[self.sample.places]
            held = with_data(bags.matrix, np.ones(bags.matrix.nnz))[owners[owners >= 0]]
            positive = self.positive[owners >= 0]
            hits, holders = held.T @ positive, held.T @ np.ones(len(positive))
            gives_away = (hits >= _PURE * holders) & (hits >= 0.95 * positive.sum())
            if gives_away.any() and min(positive.sum(), (~positive).sum()) >= _FEW_CASES:
                return "one of its values occurs for the positives, and only for them"
        return None

    def _by_presence(self, filled: np.ndarray) -> str | None:
        for state, rows in (("filled", filled), ("empty", ~filled)):
            for name, members in (("positives", self.positive), ("negatives", ~self.positive)):
                both = np.count_nonzero(rows & members)
                # A note left for some positives is a leak. A field that only good customers
                # happen to fill is not, unless it splits the classes.
                least = 0.05 if state == "filled" and members.mean() < 0.5 else 0.95
                if (
                    both >= _PURE * rows.sum()
                    and both >= least * members.sum()
                    and np.count_nonzero(rows & ~members) <= 0.05 * np.count_nonzero(~members)
                    and members.mean() ** both < _LUCK
                    and self.sample.evidence >= 5
                ):
                    return f"it is {state} only for {name}"
        return None


def _folded(auc: float) -> float:
    return max(auc, 1 - auc)


def _numbers_rows(values: np.ndarray) -> bool:
    """Whether values are distinct integers that rise with the rows, or that leave few gaps."""
    if np.isnan(values).any() or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return bool(np.mean(np.diff(values) > 0) > 0.95 or np.ptp(values) < 3 * len(values))
