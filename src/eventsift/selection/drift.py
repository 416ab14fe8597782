"""Adversarial validation: what tells two tables apart, and what would make them alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.families.context import commonest
from eventsift.featurize.specs import Node, Spec, make
from eventsift.learners import Dataset, Setup, learner_class
from eventsift.selection.inputs import Inputs
from eventsift.tables import Column, sample_by_content
from eventsift.validation.metrics import Metric, Scored, roc_curve

_MIN_AUC_FALL = 0.005  # The fall in AUC for which a repair is kept.
_TRIES = 4  # Columns tried at each step.
_MIN_ROWS = 20
_PARAMS: dict[str, dict[str, Any]] = {"lightgbm": {"learning_rate": 0.2, "rounds": 80}}


@dataclass(frozen=True)
class Repair:
    column: str
    action: str
    auc: float  # After this repair and those before it.
    replacement: Spec | None  # None drops the column.


@dataclass(frozen=True)
class Drift:
    auc: float
    drifts: bool  # Whether the AUC is above what luck gives.
    roc: tuple[list[float], list[float]]
    evidence: list[dict[str, Any]] = field(default_factory=list)  # Per telling column.
    repairs: list[Repair] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "auc": self.auc,
            "drifts": self.drifts,
            "columns": [entry["column"] for entry in self.evidence],
            "repairs": [
                {"column": r.column, "action": r.action, "auc": r.auc} for r in self.repairs
            ],
            "evidence": self.evidence,
            "roc": {"fpr": self.roc[0], "tpr": self.roc[1]},
        }


@dataclass(frozen=True, eq=False)
class _Classification:
    scored: Scored
    auc: float
    shares: dict[str, float]  # Of each column in the classifier's scores, greatest first.


class Adversary:
    def __init__(
        self,
        tables: tuple[pl.DataFrame, pl.DataFrame],
        columns: list[Column],
        setup: Setup,
        max_rows: int,
        classifier: str = "lightgbm",
    ) -> None:
        self.columns = {column.name: column for column in columns if column.role != "set"}
        self.sizes = [min(table.height, max_rows) for table in tables]
        own = (pl.DataFrame([table[name] for name in self.columns]) for table in tables)
        drawn = [sample_by_content(table, max_rows, setup.seed) for table in own]
        self.frame = Frame(pl.concat(drawn, how="diagonal"))
        self.engine = Engine(self.frame, threads=setup.threads)
        self.side = np.repeat([0.0, 1.0], self.sizes).astype(np.float32)
        self.classifier, self.setup = classifier, setup

    def examine(self, max_repairs: int) -> Drift | None:
        """None if there is too little to compare."""
        if not self.columns or min(self.sizes) < _MIN_ROWS:
            return None
        inputs_of: dict[str, Node | None] = {name: name for name in self.columns}
        first = result = self._classify(inputs_of)
        if not self._drifts(first):
            return Drift(first.auc, False, roc_curve(first.scored))
        repairs: list[Repair] = []
        telling: dict[str, float] = {}
        while len(repairs) < max_repairs and self._drifts(result):
            # One column can hide all others, so those found after a repair are telling too.
            leader = next(iter(result.shares))
            telling.setdefault(leader, result.shares[leader])
            if not (step := self._repair(inputs_of, result)):
                break
            repair, after = step
            telling.setdefault(repair.column, result.shares[repair.column])
            inputs_of[repair.column], result = repair.replacement, after
            repairs.append(repair)
        rest = result.shares if self._drifts(result) else {}
        telling |= {n: s for n, s in rest.items() if s >= 0.03 and n not in telling}
        evidence = [self._evidence(name, share) for name, share in list(telling.items())[:12]]
        return Drift(first.auc, True, roc_curve(first.scored), evidence, repairs)

    def _drifts(self, result: _Classification) -> bool:
        sizes = np.maximum(np.bincount(result.scored.positive, minlength=2), 1)
        return bool(result.auc > 0.5 + max(0.03, 4 * np.sqrt((1 / sizes).sum() / 12)))

    def _classify(self, inputs_of: dict[str, Node | None]) -> _Classification:
        numbers: dict[Node, str] = {}
        keys: dict[Node, str] = {}
        for name, node in inputs_of.items():
            if node is None:
                continue
            is_text = isinstance(self.engine.value(node, self.frame), pl.Series)
            (keys if is_text else numbers)[node] = name
            if is_text and node == name and self.columns[name].numeric:
                numbers[make("number", name)] = name
        inputs = Inputs(tuple(numbers), tuple(keys), tuple(keys))
        bare = inputs.dataset(self.engine, self.frame, None)
        rows = Dataset(bare.numbers, bare.codes, bare.sizes, bare.native, self.side)
        chance = np.random.default_rng(self.setup.seed).random(len(rows))
        train, stop, test = (
            rows.take(np.flatnonzero((low <= chance) & (chance < high)))
            for low, high in ((0, 0.6), (0.6, 0.7), (0.7, 1))
        )
        params = _PARAMS.get(self.classifier, {"rounds": 150, "learning_rate": 0.2})
        setup = Setup(self.setup.seed, self.setup.threads, self.setup.device, params)
        learner: Any = learner_class(self.classifier)(setup)
        learner.fit(train, stop)
        assert test.labels is not None
        scored = Scored(test.labels, learner.predict(test))
        pulls = np.abs(
            learner.contributions(test.take(np.arange(len(test))[:: len(test) // 200 + 1]))
        )
        shares = dict.fromkeys([*numbers.values(), *keys.values()], 0.0)
        for name, pull in zip([*numbers.values(), *keys.values()], pulls.mean(0), strict=False):
            shares[name] += float(pull)
        total = sum(shares.values()) or 1
        ranked = {name: shares[name] / total for name in sorted(shares, key=lambda n: -shares[n])}
        return _Classification(scored, float(np.nan_to_num(Metric("auc")(scored), nan=0.5)), ranked)

    def _repair(
        self, inputs_of: dict[str, Node | None], result: _Classification
    ) -> tuple[Repair, _Classification] | None:
        suspects = [n for n, share in result.shares.items() if inputs_of[n] == n and share > 0.05]
        for name in suspects[:_TRIES]:
            for action, replacement in self._candidate_repairs(name):
                after = self._classify(inputs_of | {name: replacement})
                # A time or counter is dropped even if a second one keeps the AUC at 1.
                if replacement is None or after.auc <= result.auc - _MIN_AUC_FALL:
                    return Repair(name, action, after.auc, replacement), after
        return None

    def _candidate_repairs(self, name: str) -> Iterator[tuple[str, Spec | None]]:
        column = self.columns[name]
        if column.numeric or column.role in ("number", "time"):
            values = self.engine.numbers(name, self.frame)
            early, late = (v[~np.isnan(v)] for v in np.split(values, self.sizes[:1]))
            if min(len(early), len(late)) < _MIN_ROWS:
                return
            (low, high), spread = np.quantile(early, [0.02, 0.98]), np.nanstd(values)
            outside = np.mean((late < low) | (late > high))
            if outside > (0.2 if column.role == "time" else 0.8) and len(np.unique(values)) > 2:
                yield "drop", None
            elif spread > 0 and not column.numeric:  # Rounding would merge unrelated codes.
                step = float(10.0 ** np.floor(np.log10(spread)))
                yield "coarsen", make("coarse", name, arg=step)
            return
        distinct = len(self.engine.codes((name,), self.frame))
        options = {"strip digits": [make("without_digits", name)]}
        options["coarsen"] = [make("prefix", name, arg=2), make("first_word", name)]
        for action, specs in options.items():
            for spec in specs:
                if 0 < len(self.engine.codes((spec,), self.frame)) < distinct:
                    yield action, spec

    def _evidence(self, name: str, share: float) -> dict[str, Any]:
        column, values = self.columns[name], self.frame.table[name]
        sides = values.head(self.sizes[0]), values.tail(self.sizes[1])
        if column.role == "time" and column.clock and column.clock.dated:
            sides = sides[0].cast(pl.Datetime("ns")), sides[1].cast(pl.Datetime("ns"))
        elif column.numeric:
            sides = sides[0].cast(pl.Float64, strict=False), sides[1].cast(pl.Float64, strict=False)
        train, test = _examples(*sides), _examples(*sides[::-1])
        return {"column": name, "share": share, "train": train, "test": test}


def _examples(own: pl.Series, other: pl.Series) -> list[str]:
    """Values that are typical of one side: its range, or what it has more of than the other."""
    empty = own.null_count() / len(own)
    note = [f"empty in {empty:.0%}"] if empty > other.null_count() / len(other) + 0.05 else []
    if own.dtype != pl.String:
        known = own.drop_nulls().sort()
        picks = [known[int(q * len(known))] for q in (0.05, 0.5, 0.95) if len(known)]
        return note + [f"{v:.10g}" if isinstance(v, float) else str(v) for v in picks]
    excess = {
        v: int((own == v).sum()) / len(own) - int((other == v).sum()) / len(other)
        for v in commonest(own, 30)
    }
    return note + sorted((v for v in excess if excess[v] > 0), key=lambda v: -excess[v])[:3]
