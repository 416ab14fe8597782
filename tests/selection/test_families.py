"""Each test plants a signal that one family alone can see, under names that say nothing."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, formulas, named

import eventsift
from eventsift.selection.effort import Effort

SIZE = 5000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def without_the_grammar(monkeypatch):
    """It could find a signal that a family has lost."""
    usual = Effort.of
    monkeypatch.setattr(Effort, "of", lambda *sizes: replace(usual(*sizes), queries=0))


def assert_found(rng, table, signal, family, part, least=0.8, **options):
    """Default fit finds the signal, although a tenth of the labels are flipped."""
    rows = pl.DataFrame(table).with_columns(y=pl.Series(signal ^ (rng.random(len(signal)) < 0.1)))
    model = eventsift.fit(rows, label="y", threads=1, **options)
    assert model.summary["estimate"] > least
    assert model.summary["families"][family]["share"] > 0.1
    assert any(part in formula for formula in formulas(model)), formulas(model)


def times(rng, size=SIZE, days=30):
    return START + np.sort(rng.integers(0, days * DAY, size))


def test_versions_in_dirty_text(rng):
    major, minor = rng.integers(10, 40, SIZE), rng.integers(10, 50, SIZE)
    text = pl.Series(rng.choice(["v", "Build_"], SIZE)[major % 2]) + named("", major)
    table = {"q": text + named(".", minor)}
    assert_found(rng, table, major * 100 + minor > 2430, "within a row", "version(q)")


def test_one_columns_text_inside_another(rng):
    names, others = (named("n", rng.integers(10**5, 10**6, SIZE)) for _ in range(2))
    own = rng.random(SIZE) < 0.5
    table = {"q": names, "r": "page/" + names.zip_with(pl.Series(own), others)}
    assert_found(rng, table, own, "within a row", "contains(r, q)")


def test_cents(rng):
    round_ = rng.random(SIZE) < 0.5
    amounts = rng.integers(5, 90_000, SIZE) + np.where(round_, 0, rng.integers(1, 100, SIZE) / 100)
    assert_found(rng, {"q": amounts}, round_, "within a row", "cents(q)")


def test_the_hour_in_the_users_time_zone(rng):
    t = times(rng)
    night = (t + 19_800) // 3600 % 24 < 10
    options = {"time": "t", "timezone": "Asia/Kolkata"}
    assert_found(rng, {"t": t}, night, "within a row", "Asia/Kolkata", **options)


def test_a_difference_between_two_numbers(rng):
    a, apart = rng.normal(0, 1000, SIZE), rng.normal(size=SIZE)
    assert_found(rng, {"q": a, "r": a + apart}, apart > 0, "arithmetic", "minus(")


def test_a_value_against_its_keys_usual(rng):
    key, high = rng.integers(0, 100, SIZE), rng.random(SIZE) < 0.5
    amounts = np.exp(rng.normal(0, 5, 100))[key] * np.where(high, 1.02, 1) + 0.001
    table = {"t": times(rng), "q": named("k", key), "r": amounts}
    assert_found(rng, table, high, "history", " by q", time="t")


def test_bursts_of_a_key(rng):
    rows = pl.DataFrame({"t": times(rng), "q": named("k", rng.integers(0, 100, SIZE))})
    soon = rows.select(pl.col("t").diff().over("q").fill_null(DAY) < 0.4 * DAY)["t"].to_numpy()
    assert_found(rng, rows, soon, "history", "gap(by q)", time="t")


def test_the_next_gap_needs_hindsight(rng):
    rows = pl.DataFrame({"t": times(rng), "q": named("k", rng.integers(0, 100, SIZE))})
    soon = rows.select(pl.col("t").diff(-1).over("q").fill_null(-DAY) > -0.4 * DAY)["t"].to_numpy()
    assert_found(rng, rows, soon, "history", "next_gap(", time="t", hindsight=True)
    assert eventsift.fit(rows.with_columns(y=soon), label="y", time="t").summary["estimate"] < 0.6


def test_a_client_hidden_behind_a_card_and_a_count_of_days(rng):
    client, t = rng.integers(0, 500, SIZE), times(rng, days=100)
    began = START // DAY - rng.integers(0, 300, 500)
    table = {"t": t, "q": named("k", client % 10), "r": t // DAY - began[client]}
    bad = (rng.random(500) < 0.5)[client]
    assert_found(rng, table, bad, "hidden identities", "start_day(", time="t")


def test_the_label_rate_of_a_pair(rng):
    a, step = rng.integers(0, 100, SIZE), rng.integers(0, 4, SIZE)
    b = (a + step) % 100
    table = {"t": times(rng), "q": named("a", a), "r": named("b", b)}
    assert_found(rng, table, step % 2 == 0, "label rates", "label_rate(by ", time="t")


def entity_log(rng, events=12, size=2400):
    who = np.repeat(np.arange(size), events)
    return {"e": named("u", np.arange(size))}, rng.random(size) < 0.5, who


def test_the_regularity_of_an_entitys_gaps(rng):
    table, bad, who = entity_log(rng)
    gaps = np.where(bad[who], rng.uniform(0.8, 1.2, len(who)), rng.exponential(1, len(who)))
    gaps = gaps.reshape(len(bad), -1) * np.exp(rng.normal(6, 1, (len(bad), 1)))
    t = START + (gaps.cumsum(axis=1) + rng.integers(0, 9 * DAY, (len(bad), 1))).astype(int)
    log = pl.DataFrame({"e": named("u", who), "t": t.ravel()})
    assert_found(rng, table, bad, "entity profiles", "gap(by e)", entity="e", events=log, time="t")


def test_words_in_an_entitys_texts(rng):
    table, bad, who = entity_log(rng)
    loaded = np.where(rng.random(len(who)) < 0.4, 100 * bad[who], 200) + rng.integers(
        100, 200, len(who)
    )
    text = named("x", rng.integers(10**5, 10**6, len(who))) + " of " + named("w", loaded)
    log = pl.DataFrame({"e": named("u", who), "q": text})
    assert_found(rng, table, bad, "bags and sequences", "words(q)", entity="e", events=log)


def test_the_order_of_an_entitys_events(rng):
    table, bad, who = entity_log(rng)
    place = np.arange(len(who)) % 12
    action = (np.where(bad[who], place, -place) + rng.integers(0, 3, len(bad))[who]) % 3
    log = pl.DataFrame({"e": named("u", who), "t": START + place, "q": named("a", action)})
    options = {"entity": "e", "events": log, "time": "t"}
    assert_found(rng, table, bad, "bags and sequences", "transition(q", **options)


def test_the_mean_of_the_neighbours_profiles(rng):
    table, _, who = entity_log(rng, events=3)
    other, trait = rng.integers(0, 2400, len(who)), rng.normal(size=2400)
    log = pl.DataFrame({"e": named("u", who), "q": named("u", other)})
    profiles = pl.DataFrame(table | {"r": trait})
    options = {"entity": "e", "events": log, "counterpart": "q", "join": [(profiles, "e")]}
    assert_found(rng, table, np.bincount(who, trait[other]) > 0, "graph", "linked_mean(", **options)


def test_labels_spread_over_several_hops():
    """Accounts lie on rings, each of one class. Few have a labelled account within two hops."""
    rng = np.random.default_rng(0)
    account = np.arange(24_000)
    bad = (rng.random(200) < 0.5)[account // 120]
    names = named("u", rng.permutation(account))
    following = account[:, None] // 120 * 120 + (account[:, None] + [1, 2]) % 120
    log = pl.DataFrame(
        {"e": names.gather(np.repeat(account, 2)), "q": names.gather(following.ravel())}
    )
    rows = pl.DataFrame({"e": names, "y": bad}).sample(2400, seed=0)
    model = eventsift.fit(rows, label="y", entity="e", events=log, counterpart="q", threads=1)
    assert model.summary["estimate"] > 0.95
    assert any("propagated(" in formula for formula in formulas(model))


def ranked(rng, table, appeal, **options):
    rows = pl.DataFrame(table | {"a": appeal + 0.1 * rng.gumbel(size=len(appeal))})
    rows = rows.with_columns(y=pl.col("a") == pl.col("a").max().over("g")).drop("a")
    return eventsift.fit(rows, label="y", group="g", item="i", threads=1, **options)


def test_the_likeness_of_two_pages_topics(rng):
    page, item = np.repeat(rng.integers(0, 3000, 1500), 4), rng.integers(0, 3000, 6000)
    topic = rng.integers(0, 6, (3000, 2)) + np.array([0, 6])
    topics = pl.DataFrame(
        {"d": named("d", np.repeat(np.arange(3000), 2)), "k": named("k", topic.ravel()), "w": 0.5}
    )
    table = {"g": np.arange(6000) // 4, "i": named("d", item), "p": named("d", page)}
    joins = [(topics, "here=p=d"), (topics, "there=i=d")]
    model = ranked(rng, table, (topic[page] == topic[item]).sum(axis=1), join=joins)
    assert model.summary["estimate"] > model.summary["chance"] + 0.15
    assert "cosine(" in formulas(model)[0]


@pytest.mark.parametrize("hindsight", [False, True])
def test_a_view_after_the_display_gives_the_click_away_only_in_hindsight(rng, hindsight):
    t, clicked = (
        np.repeat(times(rng, 1500), 4),
        np.arange(6000) % 4 == np.repeat(rng.integers(0, 4, 1500), 4),
    )
    user, item = named("u", np.arange(6000) // 4), named("a", rng.integers(0, 500, 6000))
    views = pl.DataFrame({"u": user, "i": item, "t": t + 5}).filter(clicked)
    table = {"g": np.arange(6000) // 4, "i": item, "u": user, "t": t}
    options = {"entity": "u", "events": views, "time": "t", "hindsight": hindsight}
    summary = ranked(rng, table, 10.0 * clicked, **options).summary
    assert summary["estimate"] == pytest.approx(1 if hindsight else summary["chance"], abs=0.05)


def test_a_session_that_is_unlike_its_accounts_others(rng):
    account, taken = rng.integers(0, 30, 1500), rng.random(1500) < 0.2
    session = np.repeat(np.arange(1500), 6)
    typist = np.where(taken, rng.integers(0, 30, 1500), account)[session]
    log = {
        "e": named("e", session),
        "t": START + np.arange(9000),
        "q": named("q", account[session]),
    }
    log["r"] = named("r", (4 * typist + rng.integers(0, 8, 9000)) % 120)
    options = {"entity": "e", "events": pl.DataFrame(log), "time": "t", "models": "lightgbm"}
    table = {"e": named("e", np.arange(1500))}
    assert_found(rng, table, taken, "entity profiles", "surprise(r, e by q)", 0.75, **options)
