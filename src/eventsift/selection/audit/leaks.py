"""Columns that give the label away, because they were written after the outcome."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from eventsift.featurize.engine.bags import with_data
from eventsift.featurize.engine.digests import EMPTY, as_digests, encode
from eventsift.featurize.engine.labels import fold_of
from eventsift.featurize.families import SearchContext
from eventsift.featurize.specs import Node, make
from eventsift.selection.samples import Sample
from eventsift.tables import TIME, Column, full_name
from eventsift.validation.metrics import Metric, Scored

_PURE = 0.995
_LUCK = 1e-8  # How unlikely by chance a pattern must be.
_MAX_CATEGORIES = 200
_MAX_STATUSES = 20  # A column with no more values than this may be a status.
_MAX_COMPARED = 60  # Numbers that are compared in pairs.
_MIN_CASES = 15  # With fewer of the rarer class, a merely strong column can look perfect.
# Shares of a class that a pattern must cover.
_SOME, _MANY, _NEARLY_ALL = 0.05, 0.25, 0.95


class LeakScreen:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.context = sample, sample.study.context
        self.engine, self.layout = self.context.engine, self.context.layout
        self.positive = sample.cases.positive
        self.classes = {"positives": self.positive, "negatives": ~self.positive}
        # The outcome that leaves traces, such as a refund, is the rare one.
        self.outcome = "negatives" if self._share(self.positive) > 0.7 else "positives"

    def columns(self) -> dict[str, str]:
        """Each leaking column, with the reason."""
        found = {column.name: self._in_rows(column) for column in self.context.rows.columns}
        for name, reason in self._in_pairs():
            found[name] = found[name] or reason
        for context in self.context.each_log:
            for column in context.table.columns:
                name = full_name(context.source, column.name)
                found[name] = found.get(name) or self._in_log(context, column)
        return {name: reason for name, reason in found.items() if reason}

    def cautions(self) -> list[str]:
        cautions = []
        in_file_order = self._auc(self.sample.rows)
        as_given = not (self.context.timed or self.sample.study.settings.positives_only)
        if as_given and self._is_far(in_file_order, 0.3):
            cautions.append(
                f"The order of the rows gives the label away (AUC {_folded(in_file_order):.3f}). "
                "It is not used, so the model is not affected."
            )
        logs = self.layout.entity_logs
        timed = [one for one in self.context.each_log if one.source in logs and one.log.time]
        if timed and not self.context.timed:
            ends = (
                outer.reduce([self._numbers(one.profile(kind, TIME)) for one in timed])
                for outer, kind in ((np.fmax, "most"), (np.fmin, "least"))
            )
            last, first = map(self._auc, ends)
            if last < 0.25 and last < first - 0.05 and self._is_far(last, 0.25):
                cautions.append(
                    f"Bad accounts fall silent earlier than good ones (AUC {1 - last:.3f} from the "
                    "time of the last event alone). If that is because they were banned, this "
                    "score flatters the model. Give each entity a cut-off time from before the "
                    "ban, with --time IN_ROWS=IN_LOG."
                )
        return cautions

    def _in_rows(self, column: Column) -> str | None:
        if column.role == "set":
            return self._by_presence(self._numbers(make("size", column.name)) > 0)
        digests = self.engine.digests(column.name, self.sample.frame)[self.sample.places]
        if reason := self._by_presence(digests != EMPTY):
            return reason
        values = self._numbers(column.name) if _is_numeric(column) else None
        return (
            self._by_itself(digests, values)
            or self._by_default(digests)
            or self._by_value(digests, values)
        )

    def _in_pairs(self) -> Iterator[tuple[str, str]]:
        """A column whose default is another column, such as the time of the last update."""
        names = [c.name for c in self.context.rows.columns if _is_numeric(c)][:_MAX_COMPARED]
        values = {name: self._numbers(name) for name in names + [TIME] * self.context.timed}
        for first, second in combinations(values, 2):
            one, other = values[first], values[second]
            differs = (one != other) & ~np.isnan(one) & ~np.isnan(other)
            if np.mean(one == other) > _MANY and self._marks_outcome(differs):
                # Of two times the later was overwritten; of two amounts, the more telling.
                if second == TIME:
                    second = "the row's time"
                elif self.layout.rows[first].role == "time":
                    first, second = sorted((first, second), key=lambda n: -np.nanmean(values[n]))
                elif _folded(self._auc(other)) > _folded(self._auc(one)):
                    first, second = second, first
                yield first, f"it differs from {second} almost only for {self.outcome}"

    def _in_log(self, context: SearchContext, column: Column) -> str | None:
        log, name = context.table, column.name
        if column.role == "set":
            return None
        if log.frame.table[name].has_nulls():
            always_empty = self._numbers(context.profile("least", make("empty", name)))
            if reason := self._by_presence(always_empty == 0):
                return reason
        if not context.whole_log or not log.sample.table[name].count():
            return None
        if self._marks_outcome(self._leaves_default_in_log(context, column)):
            return f"it leaves its usual value almost only for {self.outcome}"
        if log.distinct(name) <= _MAX_STATUSES:
            bags = self.engine.bags(context.profile("bag", name), self.sample.frame)
            owners = bags.owners[self.sample.places]
            held = with_data(bags.matrix, np.ones(bags.matrix.nnz))[owners].toarray() > 0
            if self._has_pure_values(held.T & (owners >= 0)):
                return f"some of its values occur only for {self.outcome}"
        return None

    def _leaves_default_in_log(self, context: SearchContext, column: Column) -> np.ndarray:
        """Whether each entity has an event whose value is not the log's commonest."""
        log, profile = context.table, context.profile
        if column.role in ("number", "time"):
            default = _commonest(log.values(column.name))
            least, most = (self._numbers(profile(kind, column.name)) for kind in ("least", "most"))
            return (least < default) | (most > default)
        is_default = make("equals", column.name, arg=log.commonest(column.name, 1)[0])
        return self._numbers(profile("least", is_default)) == 0

    def _by_presence(self, filled: np.ndarray) -> str | None:
        for state, rows in (("filled", filled), ("empty", ~filled)):
            for name, members in self.classes.items():
                # A note left for some positives is a leak. A field that only good customers
                # happen to fill is not, unless it splits the classes.
                least = _SOME if state == "filled" and name == self.outcome else _NEARLY_ALL
                if self._is_pure(rows, members, least):
                    return f"it is {state} only for {name}"
        return None

    def _by_itself(self, digests: np.ndarray, values: np.ndarray | None) -> str | None:
        if self.sample.minority_count < _MIN_CASES:
            return None
        if values is not None:
            auc = _folded(self._auc(values))
            if auc >= _PURE:
                return f"alone it gives the label away (AUC {auc:.3f})"
            if not self.context.timed and self._is_far(auc, 0.1) and _numbers_rows(values):
                return f"it numbers the rows, whose order follows the label (AUC {auc:.3f})"
        codes = encode(digests).rows + 1
        if codes.max() <= _MAX_CATEGORIES:
            half = fold_of(self.sample.cases.units) % 2
            hits, seen = np.zeros((2, 2, codes.max() + 1))
            np.add.at(hits, (half, codes), self.positive)
            np.add.at(seen, (half, codes), 1)
            rates = (hits + 0.01 * self.positive.mean()) / (seen + 0.01)
            if (auc := self._auc(rates[1 - half, codes])) >= _PURE:
                return f"alone it gives the label away (AUC {auc:.3f})"
        return None

    def _by_default(self, digests: np.ndarray) -> str | None:
        """The other rows hold a default, such as 0 or "none", or nothing."""
        filled = digests != EMPTY
        others = digests[filled & ~self.classes[self.outcome]]
        if len(others) and self._marks_outcome(filled & (digests != _commonest(others))):
            return f"it leaves its usual value almost only for {self.outcome}"
        if self._marks_outcome(filled):
            return f"it is filled almost only for {self.outcome}"
        return None

    def _by_value(self, digests: np.ndarray, values: np.ndarray | None) -> str | None:
        """A status, or a value that was wiped, which only the outcome brings about."""
        suspects = np.unique(digests)
        if len(suspects) > _MAX_STATUSES:  # One bad address among many is a true signal.
            suspects = np.array([EMPTY], np.uint64)
            if values is not None and not np.isnan(values).all():
                marks = np.array([0, np.nanmin(values), np.nanmax(values)])
                digests, suspects = as_digests(values), np.append(suspects, as_digests(marks))
        if self._has_pure_values(digests == suspects[:, None]):
            return f"some of its values occur only for {self.outcome}"
        return None

    def _has_pure_values(self, holders: np.ndarray) -> bool:
        """`holders` has a line for each value, which says what rows hold it."""
        members = self.classes[self.outcome]
        pure = [self._share(members, rows) >= _PURE and rows.sum() >= 5 for rows in holders]
        return self._is_pure(holders[pure].any(axis=0), members, _MANY)

    def _marks_outcome(self, rows: np.ndarray) -> bool:
        """A few exceptions, such as refunds out of goodwill, do not make a leak honest."""
        members = self.classes[self.outcome]
        lopsided = self._share(rows, members) >= 50 * self._share(rows, ~members)
        return self._is_pure(rows, members, _SOME) or (
            lopsided and self._is_pure(rows, members, _MANY, purity=0.85)
        )

    def _is_pure(
        self, rows: np.ndarray, members: np.ndarray, least: float, purity: float = _PURE
    ) -> bool:
        """Whether these rows are of one class, and hold at least this share of it."""
        return (
            self.sample.minority_count >= 5
            and members.mean() ** np.count_nonzero(rows & members) < _LUCK
            and self._share(members, rows) >= purity
            and self._share(rows, members) >= least
            and self._share(rows, ~members) <= _SOME
        )

    def _share(self, rows: np.ndarray, among: np.ndarray | slice = slice(None)) -> float:
        """With the sample's thinning undone."""
        weights = self.sample.stands_for[among]
        return float(weights @ rows[among] / (weights.sum() or 1))

    def _numbers(self, node: Node) -> np.ndarray:
        return self.engine.numbers(node, self.sample.frame)[self.sample.places]

    def _auc(self, values: np.ndarray) -> float:
        scores = np.nan_to_num(values.astype(np.float64), nan=-np.inf)
        return Metric("auc")(Scored(self.positive, scores))

    def _is_far(self, auc: float, distance: float) -> bool:
        """From chance, by the distance and by more than luck explains."""
        return abs(auc - 0.5) > max(distance, 5 / np.sqrt(12 * max(self.sample.minority_count, 1)))


def _is_numeric(column: Column) -> bool:
    return column.numeric or column.role in ("number", "time")


def _commonest(values: np.ndarray) -> np.generic:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def _folded(auc: float) -> float:
    return max(auc, 1 - auc)


def _numbers_rows(values: np.ndarray) -> bool:
    """Whether values are distinct integers that rise with the rows, or that leave few gaps."""
    if np.isnan(values).any() or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return bool(np.mean(np.diff(values) > 0) > 0.95 or np.ptp(values) < 3 * len(values))
