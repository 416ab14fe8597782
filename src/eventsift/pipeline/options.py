"""The options of `fit`, under the same names as on the command line."""

import json
import os
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Self

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.spec_files import SpecSource, read_specs
from eventsift.featurize.specs import Spec, walk
from eventsift.learners import LEARNERS, learner_class
from eventsift.selection.models.baselines import BASELINES
from eventsift.selection.models.blending import BLENDS
from eventsift.selection.models.candidates import DEFAULT_LEARNERS
from eventsift.selection.settings import Settings
from eventsift.tables import Layout, Source, TableOptions
from eventsift.tasks import task_of
from eventsift.validation.metrics import Metric
from eventsift.validation.thresholds import Decision

_LISTS = ("join", "ignore", "role", "test_join", "models", "skip_check")
CHECKS = ("leaks", "constant-labels", "copies", "late-labels")
_LEAST = {"folds": 2, "repeats": 1, "bags": 1, "threads": 1, "seed": 0}
_CHOICES = {"blend": BLENDS, "bagging": ("seeds", "folds"), "split": ("time", "folds", "entities")}
# These name one run's files, day or machine, so a model does not pass them on through --like.
_OF_ONE_RUN = {"events", "join", "test", "test_join", "features", "labels_as_of", "like"}
_OF_ONE_RUN |= {"budget", "threads", "device", "pseudo_labels"}


@dataclass(frozen=True)
class FitOptions(TableOptions):
    events: Source | None = None
    test: Source | None = None
    test_join: tuple[str | tuple[str, Source], ...] = ()
    label_delay: str | float | None = None
    labels_as_of: Any = None
    hindsight: bool = False
    timezone: str | None = None
    features: SpecSource | None = None
    like: Any = None  # A model, or its folder.
    metric: str | None = None
    split: str | None = None
    folds: int | None = None
    repeats: int | None = None
    skip_check: tuple[str, ...] = ()
    min_precision: float | None = None
    max_fpr: float | None = None
    flag_rate: float | None = None
    models: tuple[str, ...] = ()
    params: Mapping[str, Mapping[str, Any]] | Sequence[str] = ()
    blend: str | None = None
    bags: int | None = None
    bagging: str = "seeds"
    pseudo_labels: bool | None = None
    budget: str | float | None = None
    seed: int = 0
    threads: int | None = None
    device: str = "cpu"

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Check what can be checked before any file is read."""
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                close = get_close_matches(name, known, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise InputError(f"There is no option {name!r}.{hint}")
        given = {name: value for name, value in given.items() if value is not None}
        if isinstance(given.get("models"), str):
            given["models"] = [name.strip() for name in given["models"].split(",")]
        given |= {name: listed(given[name]) for name in _LISTS if name in given}
        options = cls(**given)
        options._check()
        return options

    def _check(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value < 2**31):
                raise InputError(f"--{name} is {value!r}. Give a whole number from {least}.")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(
                    f"--{name} {getattr(self, name)}: choose from {', '.join(choices)}."
                )
        for name in set(self.skip_check).difference(CHECKS):
            raise InputError(f"--skip-check {name}: choose from {', '.join(CHECKS)}.")
        for name in self.models:
            if name not in LEARNERS + BASELINES:
                names = ", ".join(LEARNERS + BASELINES)
                raise InputError(f"--models: there is no learner {name!r}. Choose from {names}.")
            if name in LEARNERS:
                learner_class(name)
        if self.timezone and self.timezone not in zoneinfo.available_timezones():
            raise InputError(f"--timezone {self.timezone} is not known. Try one like Europe/Paris.")
        if self.labels_as_of is not None and self.label_delay is None:
            raise InputError("--labels-as-of needs --label-delay, the time that a label takes.")
        if self.positives_only and self.group:
            raise InputError("--positives-only is for classification. Leave it or --group out.")
        if self.metric:
            Metric.parse(self.metric)

    @staticmethod
    def passed_on(stored: dict[str, Any]) -> dict[str, Any]:
        """A model's options, without any that would have `--like` open a file."""
        return {name: value for name, value in stored.items() if name not in _OF_ONE_RUN}

    def to_json(self) -> dict[str, Any]:
        kept = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _OF_ONE_RUN}
        return kept | {"params": self._params()}

    def settings(self, layout: Layout) -> Settings:
        task = task_of(layout)
        metric = task.metric(self.metric)
        goal = "accuracy" if metric.kind == "accuracy" else "f1"
        decision = Decision(goal, self.min_precision, self.max_fpr, self.flag_rate)
        if task.ranks and decision != Decision(goal):
            raise InputError(
                "A ranking has no flag, so it takes no threshold. Leave that option out."
            )
        given = []
        if self.features is not None:
            given = self.read_specs(self.features, layout)
        return Settings(
            metric,
            decision,
            tuple(given),
            tuple(dict.fromkeys(self.models)),
            self._params(),
            self.blend,
            self.bags,
            self.bagging,
            self.pseudo_labels,
            self.positives_only,
            self.seed,
            thread_count(self.threads),
            self.device,
        )

    def read_specs(self, source: SpecSource, layout: Layout) -> list[Spec]:
        may_look_ahead = self.hindsight or not layout.rows_time
        specs = read_specs(source, layout.clock, may_look_ahead=may_look_ahead)
        for spec in (node for node in walk(specs) if isinstance(node, Spec)):
            # By any other key, a row would read whatever happens to be scored beside it.
            ranks = spec.expansion and spec.expansion.traits.in_group
            if (spec.source == "group" or ranks) and layout.group not in spec.by:
                raise InputError(f'{spec.name} compares candidates, so "by" must name the --group.')
        return specs

    def _params(self) -> dict[str, dict[str, Any]]:
        params: dict[str, dict[str, Any]] = {}
        if isinstance(self.params, Mapping):
            params = {learner: dict(own) for learner, own in self.params.items()}
        for text in () if params else listed(self.params):
            name, equals, value = text.partition("=")
            learner, dot, name = name.partition(".")
            if not (equals and dot):
                raise InputError(
                    f"--params {text}: write LEARNER.NAME=VALUE, as in forest.trees=50."
                )
            try:
                parsed = json.loads(value)
            except ValueError:
                parsed = value
            if params.setdefault(learner, {}).setdefault(name, parsed) != parsed:
                raise InputError(f"--params gives {learner}.{name} two values. Leave one out.")
        if unused := sorted(set(params) - set(self.models or DEFAULT_LEARNERS)):
            raise InputError(
                f"--params names {unused[0]!r}, which is not in use. Add it to --models."
            )
        return params


def listed(value: Any) -> tuple[Any, ...]:
    """A lone value, such as one column or one `(table, key)` pair, stands for a list of one."""
    is_pair = isinstance(value, tuple) and any(not isinstance(v, str | tuple) for v in value)
    return (value,) if isinstance(value, str | os.PathLike) or is_pair else tuple(value or ())


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise InputError(f"--threads is {threads}. Give a whole number from 1.")
    return threads or pl.thread_pool_size()
