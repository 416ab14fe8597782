"""Learned tables: frozen they give the same values, and snapshots never hold the future."""

import numpy as np
import pytest
from featurize.worlds import (
    SECOND,
    assert_same_bits,
    engine_of,
    frame_of,
    random_log,
    saved_and_loaded,
    values_of,
)

from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import KINDS, Spec, make, walk

BY = {"by": ("k",)}
USERS, ITEMS = ([f"{letter}{number}" for number in range(20)] for letter in "ui")
RELEASE = LabelAvailability(edges=(-9 * SECOND, 2 * SECOND, 6 * SECOND))
PAIRED = [
    make("als", "v", **BY, arg=4),
    make("item_to_item", "v", **BY),
    make("item_to_item", "v", **BY, arg="regression"),
    make("cosine", make("viewed", "v", **BY), "v"),
]
WORDS, LINKS = make("trigrams", "g"), make("bag", "v", **BY)
TIMED = [
    *PAIRED,
    make("code", "v"),
    *(make(k, WORDS) for k in ("factors", "value_rates", "linear_score")),
]
UNTIMED = [
    *TIMED,
    make("linked_mean", LINKS, make("count", **BY), **BY),
    make("sharers_mean", LINKS, make("count", **BY)),
    make("value_rates", LINKS, **BY),
    make("propagated", LINKS, **BY),
    make("part", make("factors", LINKS), arg=1),
]
both = pytest.mark.parametrize(
    ("timed", "specs"), [(True, TIMED), (False, UNTIMED)], ids=["timed", "not"]
)


def world(seed, size):
    return random_log(seed, size, keys=USERS, values=USERS[:5] + ITEMS)


def test_every_lookup_is_tried():
    tried = {spec.kind for spec in walk(UNTIMED) if isinstance(spec, Spec)}
    assert tried >= {name for name, entry in KINDS.items() if entry.form == "lookup"}


@both
def test_frozen_tables_give_the_same_values_a_few_rows_at_a_time(timed, specs):
    rows, log = world(0, 60), world(1, 300)
    engine = engine_of(rows, log, timed=timed, release=RELEASE)
    expected, tables = values_of(engine, specs), saved_and_loaded(engine.freeze(specs))
    assert all(np.nanstd(values) > 0 for values in expected.values())
    frozen = engine_of(rows, log, timed=timed, release=RELEASE, tables=tables)
    for piece in (slice(None), slice(7, 8), slice(20, 25), slice(0)):
        got = values_of(frozen, specs, frame_of(rows[piece], timed=timed))
        assert_same_bits(got, expected, piece)


@both
@pytest.mark.parametrize(("rows", "events"), [(0, 0), (0, 9), (9, 0), (1, 1)])
@pytest.mark.parametrize("release", [RELEASE, LabelAvailability()], ids=["blocks", "none"])
def test_tables_can_be_learned_from_next_to_nothing(timed, specs, rows, events, release):
    engine = engine_of(world(0, rows), world(1, events), timed=timed, release=release)
    got = values_of(engine, specs, frame_of(world(2, 5), timed=timed, held=False))
    assert {len(values) for values in got.values()} == {5}


@pytest.mark.parametrize("edge", [2, 6])
def test_pair_scores_never_see_the_future(edge):
    strangers = {"keys": [*USERS, "late user"], "values": [*ITEMS, "late item", "later item"]}
    rows = [row for row in random_log(0, 300, **strangers) if row["t"] <= edge + 4]
    past = [event for event in world(1, 300) if event["t"] <= edge]
    future = [event for event in random_log(2, 300, **strangers) if event["t"] > edge]
    expected = values_of(engine_of(rows, past, release=RELEASE), PAIRED)
    assert all(np.nanstd(values) > 0 for values in expected.values())
    assert_same_bits(values_of(engine_of(rows, past + future, release=RELEASE), PAIRED), expected)


def test_neighbours_are_averaged():
    first = random_log(0, 1)[0]
    rows = [first | {"k": k, "x": x} for k, x in (("a", 1.0), ("b", 2.0), ("c", 6.0))]
    log = [first | {"k": k, "v": v} for k, v in ("ab", "ac", "ac", "bc")]
    specs = [make("linked_mean", LINKS, "x", **BY), make("sharers_mean", LINKS, "x")]
    linked, sharers = values_of(engine_of(rows, log, timed=False), specs).values()
    np.testing.assert_array_equal(linked, [4, 6, np.nan])
    np.testing.assert_array_equal(sharers, [1.5, 1.5, np.nan])
