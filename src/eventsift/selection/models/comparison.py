"""Compares learners and their blends on held-out rows."""

import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsift.learners import Dataset, Setup, search_space
from eventsift.parallel import parallel_map, threads_each
from eventsift.selection.models.baselines import BASELINES
from eventsift.selection.models.blending import BLENDS, Blend, clearly_best, cross_fitted, fit_blend
from eventsift.selection.models.ensemble import fit_learner, threads_between
from eventsift.selection.models.recipe import Member
from eventsift.selection.samples import Sample
from eventsift.selection.settings import Budget
from eventsift.validation.calibration import Calibration
from eventsift.validation.thresholds import choose_threshold

_TRAINING_ROWS = 5000  # On which the training score is measured.


@dataclass(frozen=True, eq=False)
class Entry:
    member: Member
    margins: np.ndarray  # Calibrated, for the sample's held-out rows.
    training: np.ndarray  # The same, for some rows that it was trained on.
    seconds: float


class ModelSelection:
    def __init__(self, sample: Sample, parts: list[tuple[Dataset, Dataset]]) -> None:
        self.sample, self.parts, self.settings = sample, parts, sample.study.settings
        self.task, train = sample.study.task, sample.splits[0][0].train
        chance = sample.cases.units[train] % np.uint64(len(train) // _TRAINING_ROWS + 1)
        self.training_places = np.flatnonzero(chance == 0)
        self.training_rows = train[self.training_places]

    def enter(self, members: list[Member]) -> list[Entry]:
        settings, between = self.settings, threads_between(members, self.settings)

        jobs = [(member, place) for member in members for place in range(len(self.parts))]
        threads = threads_each(settings.threads, min(between, len(jobs)))

        def fit(job: tuple[Member, int]) -> tuple[dict, np.ndarray, Any, float]:
            started, (member, place) = time.perf_counter(), job
            train, valid = self.parts[place]
            setup = Setup(settings.seed, threads, settings.device, member.params)
            learner = fit_learner(member, setup, settings, train, valid)
            own = None if place else learner.predict(train.take(self.training_places))
            return learner.tuned(), learner.predict(valid), own, time.perf_counter() - started

        results = iter(list(parallel_map(fit, jobs, between)))
        entries = []
        for member in members:
            tuned, held_out, own, seconds = zip(*(next(results) for _ in self.parts), strict=True)
            margins = np.concatenate(held_out) + self.sample.offset
            rows = self.sample.held_out
            fitted = self.task.calibration(
                self.sample.scored(rows, margins), self.sample.loss(rows)
            )
            size = round(statistics.mean(len(train) for train, _ in self.parts))
            member = replace(member, tuned=_typical(tuned), tuned_on=size, calibration=fitted)
            calibrated = (
                fitted.slope * m + fitted.intercept for m in (margins, own[0] + self.sample.offset)
            )
            entries.append(Entry(member, *calibrated, sum(seconds)))  # type: ignore[call-arg]
        return entries

    def tune(self, entry: Entry, budget: Budget) -> Entry:
        """Search the learner's parameters for as long as the budget lasts."""
        if budget.left < 3 * entry.seconds or entry.member.learner in BASELINES:
            return entry
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=self.settings.seed % 2**32, n_startup_trials=6)
        search, best, slowest = optuna.create_study(sampler=sampler), entry, 0.0
        loss = self.sample.loss(self.sample.held_out)
        while budget.left > 1.5 * slowest and len(search.trials) < 200:
            started, trial = time.monotonic(), search.ask()
            params = search_space(entry.member.learner, trial) | entry.member.params
            (rival,) = self.enter([replace(entry.member, params=params)])
            losses = [loss(one.margins - self.sample.offset) for one in (rival, best)]
            search.tell(trial, losses[0])
            best = rival if losses[0] < losses[1] else best
            slowest = max(slowest, time.monotonic() - started)
        return best

    def blend(self, entries: list[Entry], method: str | None) -> tuple[Blend, list[dict[str, Any]]]:
        """The blend to use, and the leaderboard's lines for all that were tried."""
        sample = self.sample
        # The sample's loss mixes the classes as they were drawn.
        margins = [entry.margins - sample.offset for entry in entries]
        tried = {m: cross_fitted(m, margins, sample) for m in BLENDS} if len(entries) > 1 else {}
        method = method or (clearly_best(sample, tried) if tried else "mean")
        blends = {m: fit_blend(m, margins, sample.loss(sample.held_out)) for m in {*tried, method}}
        seconds = sum(entry.seconds for entry in entries)
        training = [entry.training for entry in entries]
        lines = [
            self.line(f"blend: {m}", held_out + sample.offset, blends[m](training), seconds)
            | {"used": m == method}
            for m, held_out in tried.items()
        ]
        return blends[method], lines

    def line(
        self, name: str, held_out: np.ndarray, training: np.ndarray, seconds: float
    ) -> dict[str, Any]:
        metric = self.settings.metric
        scored = [
            self.sample.scored(rows, Calibration()(margins))
            for rows, margins in ((self.sample.held_out, held_out), (self.training_rows, training))
        ]
        if metric.kind in ("accuracy", "f1"):
            threshold = choose_threshold(scored[0], self.settings.decision)
            scored = [replace(one, flags=one.scores >= threshold) for one in scored]
        validation, trained = map(metric, scored)
        return {"name": name, "validation": validation, "training": trained, "seconds": seconds}


def _typical(tuned: tuple[dict[str, Any], ...]) -> dict[str, Any]:
    """One setting from those that the splits picked."""
    typical = {}
    for name in tuned[0]:
        values = [one[name] for one in tuned if name in one]
        if name == "rounds":
            typical[name] = round(statistics.mean(values))
        else:
            numeric = all(isinstance(value, int | float) for value in values)
            typical[name] = statistics.median_high(values) if numeric else values[0]
    return typical
