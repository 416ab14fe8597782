"""The checks on the options of `fit` that need the learners or the tables, and what they select."""

import json
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.spec_files import SpecSource, read_specs
from eventsift.featurize.specs import Spec, walk
from eventsift.keywords import declared
from eventsift.learners import LEARNERS, learner_class
from eventsift.options import Fit
from eventsift.selection.models.baselines import BASELINES
from eventsift.selection.models.candidates import DEFAULT_LEARNERS
from eventsift.selection.settings import Settings
from eventsift.tables import Layout
from eventsift.tasks import task_of
from eventsift.validation.metrics import Metric
from eventsift.validation.thresholds import Decision

_PASSED_ON = [one.name for one, about in declared(Fit) if not about.per_run]


@dataclass(frozen=True, kw_only=True)
class FitOptions(Fit):
    def validate(self) -> None:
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
        return {name: value for name, value in stored.items() if name in _PASSED_ON}

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PASSED_ON} | {"params": self._params()}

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
        specs = read_specs(source, layout.clock, layout.logs, may_look_ahead=may_look_ahead)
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
        for text in () if isinstance(self.params, Mapping) else self.params:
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


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise InputError(f"--threads is {threads}. Give a whole number from 1.")
    return threads or pl.thread_pool_size()
