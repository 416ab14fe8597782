"""Aggregates: a reducer over a source, by a key, in a scope.

A reducer names what it reads, a `measure` or a `fold`, and turns that into its value. The drivers
know only measures, folds and traits, so a reducer declared here works in all of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import pick
from eventsift.featurize.engine.evaluator import SECOND
from eventsift.featurize.engine.folds import Event, is_known
from eventsift.featurize.engine.kernels import FOREVER, NEVER
from eventsift.featurize.engine.scopes import Scope
from eventsift.featurize.engine.summary import Summary
from eventsift.featurize.specs import Measure, Spec, kind, make


@kind("aggregate", "events {by} {when}", gives="count", measure=Measure.COUNT, if_no_events=0)
def count(scope: Scope) -> np.ndarray:
    return scope.to_rows(scope.count())


def _first_sightings(spec: Spec) -> Spec | None:
    """Over all history, a sum needs one number per key where a set would grow without end."""
    if spec.over or spec.whole or spec.source == "group":
        return None
    earlier = make("ordinal", by=spec.key + spec.of, source=spec.source)
    return replace(spec, kind="sum", of=(make("at_most", earlier, arg=0),), title=None)


@kind(
    "aggregate",
    "different {values} {by} {when}",
    "key",
    gives="count",
    measure=Measure.DISTINCT,
    if_no_events=0,
    rewrite=_first_sightings,
)
def distinct(scope: Scope) -> np.ndarray:
    return scope.to_rows(scope.distinct())


@kind("aggregate", "total {0} {by} {when}", "number", fold=Summary, additive=True, if_no_events=0)
def sum_(scope: Scope) -> np.ndarray:
    return scope.to_rows(scope.fold().total)


def _if_known(scope: Scope, summary: Summary, answers: np.ndarray) -> np.ndarray:
    return scope.to_rows(np.where(summary.known > 0, answers, np.nan))


@kind("aggregate", "mean {0} {by} {when}", "number", fold=Summary, additive=True)
def mean(scope: Scope) -> np.ndarray:
    summary = scope.fold()
    return _if_known(scope, summary, summary.total / np.maximum(summary.known, 1))


@kind("aggregate", "spread of {0} {by} {when}", "number", fold=Summary)
def spread(scope: Scope) -> np.ndarray:
    summary = scope.fold()
    variance = summary.squares / np.maximum(summary.known, 1)
    return _if_known(scope, summary, np.where(summary.least < summary.most, np.sqrt(variance), 0))


@kind("aggregate", "lowest {0} {by} {when}", "number", fold=Summary)
def least(scope: Scope) -> np.ndarray:
    summary = scope.fold()
    return _if_known(scope, summary, summary.least)


@kind("aggregate", "highest {0} {by} {when}", "number", fold=Summary)
def most(scope: Scope) -> np.ndarray:
    summary = scope.fold()
    return _if_known(scope, summary, summary.most)


def _seconds(later: np.ndarray, earlier: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known, (later - earlier) / SECOND, np.nan)


@kind("aggregate", "time since the previous event {by}", measure=Measure.LAST_TIME)
def gap(scope: Scope) -> np.ndarray:
    last = scope.last_time()
    return scope.to_rows(_seconds(scope.now(), last, last != NEVER))


@kind("aggregate", "time since the first event {by} {when}", measure=Measure.FIRST_TIME)
def age(scope: Scope) -> np.ndarray:
    first = scope.first_time()
    return scope.to_rows(_seconds(scope.now(), first, first != FOREVER))


@kind("aggregate", "time until the next event {by}", needs=("whole",), measure=Measure.NEXT_TIME)
def next_gap(scope: Scope) -> np.ndarray:
    after = scope.next_time()
    return scope.to_rows(_seconds(after, scope.now(), after != FOREVER))


class Latest(NamedTuple):
    """The latest value that is not empty. Of tied events, the greatest comes last."""

    value: float = np.nan

    def step(self, event: Event) -> Latest:
        return self.merge(Latest(event.value))

    def merge(self, later: Latest) -> Latest:
        return later if is_known(later.value) else self


@kind("aggregate", "previous {0} {by}", "any", fold=Latest, keeps_type=True)
def last(scope: Scope) -> np.ndarray:
    return scope.to_rows(scope.latest())


class Decayed(NamedTuple):
    """A fading sum, as it stood at its last event."""

    total: float = 0.0

    def step(self, event: Event) -> Decayed:
        total = self.total
        if total != 0 and event.elapsed > 0:
            total *= np.exp2(-event.elapsed / event.half_life)
        return Decayed(total + event.value if is_known(event.value) else total)


@kind(
    "aggregate",
    "recent {all} {by}, fading by half every {over}",
    "number",
    needs=("over",),
    fold=Decayed,
    fades=True,
    optional=True,
)
def decayed(scope: Scope) -> np.ndarray:
    total, last = scope.fold().total, scope.last_time()
    waited = np.where(last != NEVER, np.maximum(scope.now() - last, 0), 0)
    return scope.to_rows(total * np.exp2(-waited / scope.spec.half_life))


@kind(
    "aggregate",
    "number of events that arrived earlier {by}",
    measure=Measure.ORDINAL,
    internal=True,
)
def ordinal(scope: Scope) -> np.ndarray:
    """Tied events see each other here, so only sums over whole ties may use it."""
    return scope.ordinals()


@kind(
    "aggregate",
    "{arg} quantile of {0} {by} {when}",
    "number",
    needs=("arg",),
    measure=Measure.VALUES,
)
def quantile(scope: Scope) -> np.ndarray:
    sizes, values = scope.whole().sorted_values()
    share = min(max(float(scope.spec.arg or 0), 0), 1)
    places = np.cumsum(sizes) - sizes + np.floor(share * (sizes - 1)).astype(np.int64)
    return scope.to_rows(pick(values, np.where(sizes > 0, places, -1), np.nan))


@kind("aggregate", "{0} values {by}", "bag", gives="bag", measure=Measure.VALUES)
def bag(scope: Scope) -> Bags:
    whole = scope.whole()
    return whole.pooled().owned_by(whole.places())


@kind("aggregate", "text of {0}", "text", gives="key", measure=Measure.VALUES, internal=True)
def text_of(scope: Scope) -> pl.Series:
    """Turns a digest back into its text, when the key is the digest of that text."""
    whole = scope.whole()
    firsts = pick(whole.codes.first, whole.places(), -1)
    texts = whole.engine.text(whole.spec.of[0], whole.source)
    return texts.gather(pl.Series(firsts).replace(-1, None))
