"""Splits of the labelled rows that mirror the rows a model will score."""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import encode, uniform
from eventsift.tables import describe_duration, is_positive

Method = Literal["time", "folds", "entities"]
FOLDS = 5
_MIN_MET = 0.15  # The share of the rarer class that a split in time must train on.


@dataclass(frozen=True, eq=False)
class Cases:
    """What a split needs to know of each labelled row."""

    labels: np.ndarray
    units: np.ndarray  # Rows of one unit stay on one side.
    entities: np.ndarray | None = None
    times: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    @property
    def positive(self) -> np.ndarray:
        return is_positive(self.labels)

    def minority_count(self, rows: np.ndarray | slice = slice(None)) -> int:
        """How many independent cases of the rarer class there are."""
        positive, units = is_positive(self.labels[rows]), self.units[rows]
        return min(len(encode(units[positive])), len(encode(units[~positive])))


@dataclass(frozen=True, eq=False)
class Split:
    train: np.ndarray
    valid: np.ndarray
    later: np.ndarray  # Per valid row: whether it comes after the training period.
    new: np.ndarray  # Per valid row: whether its entity has no training row.
    weights: np.ndarray  # Per valid row: what makes their mix that of the rows to score.
    forward: bool = False  # Whether every valid row comes after every training row.

    def measuring(self, kept: np.ndarray) -> Self:
        """With only some of the valid rows."""
        per_row = {name: getattr(self, name)[kept] for name in ("valid", "later", "new", "weights")}
        return replace(self, **per_row)


@dataclass(frozen=True)
class Plan:
    method: Method
    edges: tuple[int, ...] = ()  # The last moment of each block of time.
    delay: int = 0
    later_share: float = 1.0  # Of the rows to score: those after the training period,
    new_share: float | None = None  # and those of entities never trained on, if known.
    folds: int | None = None
    repeats: int | None = None
    seed: int = 0
    whole: str | None = None  # What a unit is called, where it is more than a row or an entity.
    by_start: bool = False  # Whether a row's time is that at which its unit began.
    inner_method: Method | None = None  # For choices, where only the estimate is made in time.

    def outer(self, cases: Cases, repeats: int, enough: int) -> list[Split]:
        """One holdout where that holds `enough` cases of the rarer class, and otherwise several."""
        usual = 3 if self.method == "time" else FOLDS
        splits = self._splits(cases, self.folds or usual, self.repeats or repeats)
        if not splits:
            raise InputError(self._too_few(cases))
        is_enough = cases.minority_count(splits[0].valid) >= enough
        return splits[:1] if is_enough and not (self.folds or self.repeats) else splits

    def inner(self, cases: Cases, enough: int) -> list[Split]:
        """The splits on which choices are made. There may be none if labels are very few."""
        plan = replace(self, method=self.method_for_choices, seed=self.seed + 1)
        if self.delay and cases.times is not None:
            # An outer gap may have cut the last block short.
            plan = replace(plan, edges=block_edges(cases.times, None, None))
        splits = plan._splits(cases, 2 if plan.method == "time" else 4, 1)
        if not splits and self.method == "time":
            splits = replace(plan, method="folds")._splits(cases, 4, 1)
        # Many choices are made on these rows, so they need far more cases than one measurement.
        held = cases.minority_count(splits[0].valid) if splits else 0
        return splits[: 1 if held >= 50 * enough else 2 if held >= 10 * enough else None]

    @property
    def method_for_choices(self) -> Method:
        return self.inner_method or self.method if self.method == "time" else self.method

    def block(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.array(self.edges, np.int64), times)

    def can_split(self, cases: Cases) -> bool:
        return bool(self._splits(cases, 3, 1))

    def _too_few(self, cases: Cases) -> str:
        if self.method == "time":
            return (
                "No cut in time leaves both classes on both sides. Give a longer period or a "
                "shorter --label-delay, or use --split folds."
            )
        return (
            f"There are too few labels to validate on: the rarer class has "
            f"{cases.minority_count()} cases, and at least 5 are needed. Label more rows."
        )

    def _splits(self, cases: Cases, count: int, repeats: int) -> list[Split]:
        if self.method == "time":
            # A model that has met hardly any cases says little of one that has met them all.
            least = _MIN_MET * cases.minority_count()
            splits = [
                s for s in self._forward(cases, count) if cases.minority_count(s.train) >= least
            ]
        else:
            splits = [s for repeat in range(repeats) for s in self._folded(cases, count, repeat)]
        return [
            s
            for s in splits
            if cases.minority_count(s.train) >= 2 and cases.minority_count(s.valid) >= 1
        ]

    def _folded(self, cases: Cases, count: int, repeat: int) -> list[Split]:
        units, salt = cases.units, 1000 * self.seed + repeat
        if cases.entities is not None:
            share = 1.0 if self.method == "entities" else self.new_share or 0.0
            units = np.where(uniform(cases.entities, salt + 500) < share, cases.entities, units)
        codes = encode(units)
        positive = np.bincount(codes.rows, cases.positive) > 0
        # Dealt like cards, the positive units first, so that every fold gets its share.
        fold = np.empty(len(codes), np.int64)
        fold[np.lexsort((uniform(codes.keys, salt), ~positive))] = np.arange(len(codes)) % count
        held = fold[codes.rows]
        return [self._split(cases, held != k, held == k, held < 0) for k in range(count)]

    def _forward(self, cases: Cases, count: int) -> list[Split]:
        """Each of the last blocks in turn, the latest first, against all that came before it."""
        assert cases.times is not None
        times = cases.times
        splits: list[Split] = []
        edges = [edge for edge in self.edges if times.min() <= edge < times.max()]
        ends = [*edges[1:], times.max()]
        for start, end in list(zip(edges, ends[: len(edges)], strict=True))[::-1][:count]:
            later, earlier = (times > start) & (times <= end), times <= start - self.delay
            valid = later & (self.later_share > 0)
            if self.later_share < 1:
                salt = 1000 * self.seed + 700 + len(splits)  # Apart from that of any sample.
                valid |= earlier & (uniform(cases.units, salt) < 1 / FOLDS)
            train = earlier & ~valid
            if cases.entities is not None and self.new_share and valid.any():
                natural = 1 - np.isin(cases.entities[valid], cases.entities[train]).mean()
                lacking = (self.new_share - natural) / max(1 - natural, 1e-9)
                # At most a fifth are withheld from training. Weights make up the rest.
                train &= uniform(cases.entities, self.seed) >= min(lacking, 1 / FOLDS)
            splits.append(self._split(cases, train, valid, later))
        return splits

    def _split(
        self, cases: Cases, train: np.ndarray, valid: np.ndarray, later: np.ndarray
    ) -> Split:
        later, new = later[valid], np.zeros(valid.sum(), bool)
        if cases.entities is not None:
            new = encode(cases.entities[train]).find(cases.entities[valid]) < 0
        weights = _matching(later, self.later_share) * _matching(new, self.new_share)
        rows = np.flatnonzero(train), np.flatnonzero(valid)
        return Split(*rows, later, new, weights, forward=bool(later.all()))

    def describe(self, splits: list[Split], cases: Cases, enough: int) -> str:
        """One sentence on which split was used, and why."""
        if self.method == "time":
            how = "the last block" if len(splits) == 1 else f"each of the last {len(splits)} blocks"
            how = f"Forward in time, on {how} of {len(self.edges)}"
            if self.by_start:
                how += f", with each {self.whole or 'entity'} whole in the block where it began"
            if self.delay:
                how += f", after a gap of {describe_duration(self.delay)} for labels to arrive"
            why = "the model will score later rows"
            if self.later_share < 1:
                how += ", and on a fifth of the earlier rows"
                why = f"{1 - self.later_share:.0%} of the test rows are from the training period"
        else:
            how = "One stratified holdout of a fifth" if len(splits) == 1 else "Stratified folds"
            folds = self.folds or FOLDS
            if len(splits) > 1:
                repeats = -(-len(splits) // folds)
                how += f" ({folds}, repeated {repeats} times)" if repeats > 1 else f" ({folds})"
            if whole := "entity" if self.method == "entities" else self.whole:
                how += f", keeping each {whole} whole"
            why = "the rows have no time" if cases.times is None else "time is not used to split"
        if len(splits) > 1 and not (self.folds or self.repeats):
            why += f" and one holdout would have under {enough} cases of the rarer class"
        mix = f", with {self.new_share:.0%} new entities as in the test" if self.new_share else ""
        return f"{how}{mix}, because {why}."


def _matching(member: np.ndarray, wanted: float | None) -> np.ndarray:
    """Weights under which the members have the wanted share, where both kinds are present."""
    have = member.mean() if len(member) else 0
    if wanted is None or have in (0, 1):
        return np.ones(len(member))
    wanted = min(max(wanted, 0.001), 0.999)
    return np.where(member, wanted / have, (1 - wanted) / (1 - have))


def block_edges(
    times: np.ndarray, test_times: np.ndarray | None, folds: int | None
) -> tuple[int, ...]:
    """Cut the training period into blocks with equal numbers of rows, as long as the test's."""
    blocks, start, end = FOLDS, int(times.min()), int(times.max())
    if test_times is not None and len(test_times) and int(test_times.max()) > end:
        blocks = min(max(round((end - start) / (int(test_times.max()) - end)), 4), 10)
    blocks = max(blocks, (folds or 0) + 2)
    places = np.ceil(np.arange(1, blocks + 1) / blocks * len(times)).astype(int) - 1
    return tuple(np.unique(np.sort(times)[np.minimum(places, len(times) - 1)]).tolist())


def parse_method(text: str) -> Method:
    if text not in get_args(Method):
        raise InputError(f"--split {text}: choose from {', '.join(get_args(Method))}.")
    return text  # type: ignore[return-value]
