"""Aggregates: a reducer over a source, by a key, in a scope."""

from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import pick
from eventsift.featurize.engine.evaluator import SECOND
from eventsift.featurize.engine.kernels import KNOWN, LEAST, MOST, SQUARES, SUM
from eventsift.featurize.engine.scopes import OtherFolds, Past, Scope, Whole
from eventsift.featurize.engine.sweep import FOREVER, NEVER, Sweep, Timeline
from eventsift.featurize.specs import Spec, kind, make

Summarised = Past | Whole | OtherFolds


def _past(scope: Scope) -> Past:
    if not isinstance(scope, Past):
        raise InputError(f"{scope.spec.name} needs rows that have a time. Give one with --time.")
    return scope


def _whole(scope: Scope) -> Whole:
    if not isinstance(scope, Whole):
        raise InputError(
            f"{scope.spec.name} reads the whole log, so it is for entities without a time of "
            'their own, or needs "whole": true and --hindsight.'
        )
    return scope


def _if_known(scope: Summarised, summary: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return scope.to_rows(np.where(summary[:, KNOWN] > 0, answers, np.nan))


@kind("aggregate", "events {by} {when}", gives="count")
def count(scope: Past | Whole) -> np.ndarray:
    return scope.to_rows(scope.count())


def _first_sightings(spec: Spec) -> Spec | None:
    """Over all history, a sum needs one number per key where a set would grow without end."""
    if spec.over or spec.whole or spec.source == "group":
        return None
    earlier = make("ordinal", by=(spec.on or spec.by) + spec.of, source=spec.source)
    return replace(spec, kind="sum", of=(make("at_most", earlier, arg=0),), title=None)


@kind(
    "aggregate",
    "different {values} {by} {when}",
    "key",
    gives="count",
    rewrite=_first_sightings,
)
def distinct(scope: Past | Whole) -> np.ndarray:
    return scope.to_rows(scope.distinct())


@kind("aggregate", "total {0} {by} {when}", "number")
def sum_(scope: Summarised) -> np.ndarray:
    return scope.to_rows(scope.summary()[:, SUM])


@kind("aggregate", "mean {0} {by} {when}", "number")
def mean(scope: Summarised) -> np.ndarray:
    summary = scope.summary()
    return _if_known(scope, summary, summary[:, SUM] / np.maximum(summary[:, KNOWN], 1))


@kind("aggregate", "spread of {0} {by} {when}", "number")
def spread(scope: Summarised) -> np.ndarray:
    summary = scope.summary()
    variance = summary[:, SQUARES] / np.maximum(summary[:, KNOWN], 1)
    varies = summary[:, LEAST] < summary[:, MOST]
    return _if_known(scope, summary, np.where(varies, np.sqrt(variance), 0))


@kind("aggregate", "lowest {0} {by} {when}", "number")
def least(scope: Summarised) -> np.ndarray:
    summary = scope.summary()
    return _if_known(scope, summary, summary[:, LEAST])


@kind("aggregate", "highest {0} {by} {when}", "number")
def most(scope: Summarised) -> np.ndarray:
    summary = scope.summary()
    return _if_known(scope, summary, summary[:, MOST])


def _seconds(later: np.ndarray, earlier: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known, (later - earlier) / SECOND, np.nan)


@kind("aggregate", "time since the previous event {by}")
def gap(scope: Scope) -> np.ndarray:
    sweep = _past(scope).sweep
    last = sweep.last_time(scope.spec.over)
    return sweep.to_rows(_seconds(sweep.now, last, last != NEVER))


@kind("aggregate", "time since the first event {by} {when}")
def age(scope: Scope) -> np.ndarray:
    sweep = _past(scope).sweep
    first = sweep.first_time(scope.spec.over)
    return sweep.to_rows(_seconds(sweep.now, first, first != FOREVER))


@kind("aggregate", "time until the next event {by}", needs=("whole",))
def next_gap(scope: Scope) -> np.ndarray:
    if not (scope.frame.timed and scope.source.timed):
        _past(scope)
    sweep = Past(scope.engine, scope.spec, scope.frame).sweep
    after = sweep.next_time()
    return sweep.to_rows(_seconds(after, sweep.now, after != FOREVER))


@kind("aggregate", "previous {0} {by}", "any")
def last(scope: Scope) -> np.ndarray:
    past = _past(scope)
    return past.to_rows(past.sweep.last(past.name, past.lined(), past.spec.over))


@kind("aggregate", "recent {all} {by}, fading by half every {over}", "number", needs=("over",))
def decayed(scope: Scope) -> np.ndarray:
    past, half_life = _past(scope), scope.spec.over or 1
    sweep = past.sweep
    sums, last = sweep.decayed(past.name, past.lined(), half_life), sweep.last_time(None)
    waited = np.where(last != NEVER, np.maximum(sweep.now - last, 0), 0)
    return past.to_rows(sums * np.exp2(-waited / half_life))


@kind("aggregate", "number of events that arrived earlier {by}", internal=True)
def ordinal(scope: Past | Whole) -> np.ndarray:
    """Tied events see each other here, so only sums over whole ties may use it."""
    if isinstance(scope, Past):
        sweep = scope.sweep
    else:
        at_once = Timeline.of(np.zeros(len(scope.source), np.int64))
        sweep = Sweep(scope.codes, at_once, scope.codes.rows, at_once)
    return sweep.to_rows(sweep.ordinals())


@kind("aggregate", "{arg} quantile of {0} {by} {when}", "number", needs=("arg",))
def quantile(scope: Scope) -> np.ndarray:
    whole = _whole(scope)

    def in_order() -> tuple[np.ndarray, np.ndarray]:
        codes, values = whole.events()
        known = pl.DataFrame({"key": codes, "value": values}).filter(
            pl.col("key") >= 0, pl.col("value").is_not_nan()
        )
        lists = known.group_by("key").agg(pl.col("value").sort()).sort("key")
        sizes = np.bincount(known["key"].to_numpy(), minlength=len(whole.codes) + 1)
        return sizes, lists["value"].explode().drop_nulls().to_numpy()

    key = ("in order", whole.key, whole.spec.of, whole.spec.per)
    sizes, values = whole.engine.once(whole.source, key, whole.spec.inputs, in_order)
    share = min(max(float(whole.spec.arg or 0), 0), 1)
    places = np.cumsum(sizes) - sizes + np.floor(share * (sizes - 1)).astype(np.int64)
    return whole.to_rows(pick(values, np.where(sizes > 0, places, -1), np.nan))


@kind("aggregate", "{0} values {by}", "bag", gives="bag")
def bag(scope: Scope) -> Bags:
    whole = _whole(scope)

    def collect() -> Bags:
        return whole.engine.bags(whole.spec.of[0], whole.source).pooled(
            whole.codes.rows, len(whole.codes)
        )

    key = ("bag", whole.key, whole.spec.of)
    return whole.engine.once(whole.source, key, whole.spec.inputs, collect).owned_by(whole.places())
