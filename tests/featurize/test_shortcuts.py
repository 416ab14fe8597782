"""The quick ways for large inputs give what the plain ways do."""

from dataclasses import replace

import numpy as np
import polars as pl
from featurize.worlds import FEW
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eventsift.featurize.engine.bags import Bags
from eventsift.featurize.engine.digests import digest_strings, digest_text, find_sorted
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import HELD, Frame
from eventsift.featurize.engine.kernels import order_ties
from eventsift.featurize.engine.labelled_entities import LabelledEntities
from eventsift.featurize.specs import make
from eventsift.tables import TIME, Layout, Log

DIGESTS = st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 9) | st.just(2**64 - 1), max_size=60)


@FEW
@given(DIGESTS, DIGESTS)
def test_find_sorted_matches_a_scan(keys, others):
    keys = sorted(set(keys))
    expected = [keys.index(digest) if digest in keys else -1 for digest in keys + others]
    assert_array_equal(
        find_sorted(*(np.array(a, np.uint64) for a in (keys, keys + others))), expected
    )


@FEW
@given(
    st.lists(
        st.none() | st.text(st.characters(min_codepoint=2, codec="utf-8"), max_size=40), min_size=1
    )
)
def test_texts_digest_alike_however_they_lie_in_memory(texts):
    series = pl.Series(texts, dtype=pl.String)
    scattered = pl.concat([series.slice(1), series.reverse()], rechunk=False)
    assert_array_equal(digest_text(scattered), digest_strings(texts[1:] + texts[::-1]))


def test_labelled_entities_and_a_small_cache_change_no_value(monkeypatch):
    rng = np.random.default_rng(0)
    user, net, host = (pl.Series(rng.integers(0, n, 60_000)).cast(pl.String) for n in (900, 30, 50))
    log = pl.DataFrame(
        {"user": user, "ip": net + "." + host, TIME: rng.integers(0, 10**12, 60_000)}
    )
    rows = pl.DataFrame({"user": [str(n) for n in range(200)], HELD: True})
    own = {"by": ("user",), "whole": True}
    prefix = make("prefix", "ip", arg=1)
    specs = [
        make("entropy", prefix, **own),
        make("size", make("bag", prefix, **own)),
        make("mean", make("gap_to_other", "user", by=(prefix,)), **own),
        make("mean", make("distinct", "user", by=("ip",), whole=True), per=("ip",), **own),
        make("peak", over=10**10, **own),
    ]
    plain = Engine(Frame(rows), {"log": Frame(log.with_columns(net=net))})
    engine = replace(plain, rows=Frame(rows), logs={"log": Frame(log)})
    monkeypatch.setattr("eventsift.featurize.engine.caching.budget", lambda: 1e6)
    layout = Layout({}, {"log": Log("user", "user", "user")}, {}, entity="user")
    quick = LabelledEntities.of(engine, layout, engine.rows)
    assert len(quick.narrowed["log"].events) < len(log) / 3
    assert_array_equal(quick.matrix(specs, quick.rows), plain.matrix(specs, plain.rows))
    spelled_out = plain.matrix([make("entropy", "net", **own)], plain.rows)
    assert_array_equal(quick.matrix(specs[:1], quick.rows), spelled_out)


def test_a_bags_values_are_found_among_few_tokens_and_among_many():
    rng = np.random.default_rng(0)
    bags = Bags.collect(rng.integers(5, size=40), 5, rng.integers(1, 60, 40).astype(np.uint64))
    for size in (0, 1, 20, 5000):
        tokens = np.sort(rng.choice(max(2 * size, 60), size, replace=False)).astype(np.uint64)
        places = {token: place for place, token in enumerate(tokens.tolist())}
        expected = [places.get(token, -1) for token in bags.tokens[bags.matrix.indices].tolist()]
        assert bags.places_among(tokens).tolist() == expected


def test_long_and_short_ties_are_put_in_one_order():
    rng = np.random.default_rng(0)
    sizes = [3, 500, 1, 199, 200, 2]
    times = np.repeat(np.arange(len(sizes)), sizes)
    values = np.where(rng.random(len(times)) < 0.1, np.nan, rng.normal(size=len(times)))
    expected = values[np.lexsort((np.nan_to_num(values, nan=-np.inf), times))]
    order_ties(np.array([0, 504, len(times)], np.int32), times, values)
    assert_array_equal(values, expected)
