"""Neither the order of the rows, nor how they are cut, nor the threads change a bit."""

import numpy as np
import pytest
from featurize.oracle import LABEL_SUMS, TIMED_LABELS, any_scope, past_only
from featurize.worlds import (
    FEW,
    SECOND,
    assert_same_bits,
    engine_of,
    logs,
    random_log,
    saved_and_loaded,
    values_of,
)
from hypothesis import given
from hypothesis import strategies as st

from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import make

BY = {"by": ("k",)}
SCOPES = [
    BY,
    BY | {"over": 3 * SECOND},
    {"by": ("v",)},
    {"by": ("v",), "on": ("k",), "over": SECOND},
]
PAST = [
    *(spec for scope in SCOPES for spec in any_scope(**scope) + past_only(**scope)),
    *(make(kind, **scope) for scope in SCOPES[:3] for kind in LABEL_SUMS + TIMED_LABELS),
    make("confidence", "v", **BY),
    make("last", "v", **BY),
    make("irregularity", make("gap", **BY), **BY),
    make("entropy", make("transition", "v", **BY), **BY),
    make("mean", make("distinct", "k", by=("v",), over=2 * SECOND), **BY, over=5 * SECOND),
    make("count", by=(make("last", "v", **BY),)),
]
UNTIMED = [
    *any_scope(**BY),
    *any_scope(**BY, whole=True),
    *(make(kind, **BY) for kind in LABEL_SUMS),
    make("label_rate", **BY, per=("g",)),
    make("value_rates", make("bag", "v", **BY)),
    make("linear_score", make("bag", "v", **BY)),
]
RELEASE = LabelAvailability(delay=2 * SECOND)


@pytest.mark.parametrize(("timed", "specs"), [(True, PAST), (False, UNTIMED)], ids=["timed", "not"])
@given(rows=logs, log=st.none() | logs)
@FEW
def test_shuffling_changes_no_bit(timed, specs, rows, log):
    expected = values_of(engine_of(rows, log, timed=timed, release=RELEASE), specs)
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = engine_of([rows[i] for i in order], log and log[::-1], timed=timed, release=RELEASE)
    assert_same_bits(values_of(shuffled, specs), expected, order)


def by_time(rows):
    return sorted(rows, key=lambda row: row["t"])


@pytest.mark.parametrize(
    "release", [RELEASE, LabelAvailability(edges=(2 * SECOND, 6 * SECOND))], ids=["delay", "blocks"]
)
@given(
    rows=logs.map(by_time),
    log=st.none() | logs,
    cuts=st.lists(st.integers(0, 30), min_size=1, max_size=3).map(sorted),
)
@FEW
def test_any_cut_with_a_save_and_a_load_changes_no_bit(release, rows, log, cuts):
    expected = values_of(engine_of(rows, log, release=release), PAST)
    memory, clock = {}, -100
    for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
        piece, before = rows[start:stop], clock
        clock = piece[-1]["t"] if piece else clock
        events = log and [event for event in log if before < event["t"] <= clock]
        engine = engine_of(piece, events, release=release, memory=memory)
        assert_same_bits(values_of(engine, PAST), expected, slice(start, stop))
        memory = saved_and_loaded(engine.remember(PAST, clock * SECOND))


@pytest.mark.parametrize(
    "release",
    [RELEASE, LabelAvailability(edges=(20 * SECOND, 40 * SECOND))],
    ids=["delay", "blocks"],
)
@pytest.mark.parametrize("seed", range(4))
def test_small_batches_through_the_store_change_no_bit(release, seed, monkeypatch):
    monkeypatch.setattr("eventsift.featurize.engine.resuming.MIN_EVENTS", 0)
    long = BY | {"over": 17 * SECOND}
    specs = [*PAST, *any_scope(**long), *past_only(**long), make("label_rate", **long)]
    specs += [make("distinct", "v", **long, source="labels")]
    rows = by_time(random_log(seed, 500, seconds=44 + 2 * seed))
    old = [row for row in rows if row["t"] <= 40]
    memory = engine_of(old, release=release).remember(specs, 40 * SECOND + 1)
    recalled = {}
    for start in (42, 41, 43 + 2 * seed, 42):  # The first is swept. The rest share the stores.
        new = [row | {"k": row["k"] or "new"} for row in rows if row["t"] >= start]
        expected = values_of(engine_of(old + new, release=release), specs)
        engine = engine_of(new, release=release, memory=memory, recalled=recalled)
        assert_same_bits(values_of(engine, specs), expected, slice(len(old), None))
    assert any(cache.get(("x", False), lambda: None) for cache in recalled.values())


def test_threads_and_a_full_cache_change_no_bit(monkeypatch):
    rows = random_log(0, 2500, seconds=500)
    expected = values_of(engine_of(rows, release=RELEASE), PAST)
    monkeypatch.setattr("eventsift.featurize.engine.caching.budget", lambda: 0)
    monkeypatch.setattr("eventsift.featurize.engine.caching._SMALL", 1)
    assert_same_bits(values_of(engine_of(rows, release=RELEASE, threads=4), PAST), expected)
