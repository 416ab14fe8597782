"""A history that does not fit the rows: a foreign log, a gap, or another model's shorter one."""

import logging
from functools import cache

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, named, payments, quick_fit
from small_fits import QUICK

import eventsift
from eventsift import InputError
from eventsift.cli.main import main

BUSY = [{"name": "busy", "kind": "count", "by": ["card"], "over": "3d"}]
ROWS = {"id": "payment", "time": "time", **QUICK}
ENTITIES = {"entity": "user", "time": "time", **QUICK}


@cache
def bursts():
    """Sixty days of payments, which are bad if their card has been busy in the last three."""
    rng = np.random.default_rng(0)
    times = START + np.sort(rng.integers(60 * DAY, size=4500))
    card = (times - START) // (4 * DAY) * 7 + rng.zipf(1.3, len(times)) % 50
    rows = pl.DataFrame({"payment": named("p", range(len(times))), "time": times})
    rows = rows.with_columns(card=named("c", card % 50), note=rng.integers(3, size=len(times)))
    busy = eventsift.features(rows, spec=BUSY, time="time")["busy"].to_numpy()
    return rows.with_columns(bad=(rng.random(len(times)) < np.where(busy > 12, 0.7, 0.05)) * 1)


def days(first, last):
    return bursts().filter(pl.col("time").is_between(START + first * DAY, START + last * DAY - 1))


@cache
def fitted_until(day, **options):
    return quick_fit(days(0, day), features=BUSY, **ROWS, **options)


def test_rows_after_a_gap_are_refused_until_it_is_filled_or_allowed(tmp_path, capsys):
    fitted_until(25).save(tmp_path / "model")
    tables = {"late": days(50, 52), "between": days(25, 50), "early": days(25, 30)}
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    for verb in ("predict --out {0}/out.csv", "explain --out {0}/out.csv", "evaluate"):
        command = f"{verb} {{0}}/model {{0}}/late.csv "
        for options in ("", "--history {0}/early.csv"):
            assert main((command + options).format(tmp_path).split()) == 2
            message = capsys.readouterr().err.splitlines()[-1]
            assert "--history" in message and "--allow-gap" in message
        for options in ("--history {0}/between.csv", "--allow-gap"):
            assert main((command + options).format(tmp_path).split()) == 0
            assert "emptied" not in capsys.readouterr().err


def test_a_stray_row_neither_hides_a_gap_nor_makes_one():
    far = days(59, 60).head(1).with_columns(pl.col("time") + 9000 * DAY)
    with pytest.raises(InputError, match="--allow-gap"):
        fitted_until(25).predict(pl.concat([days(25, 26).head(1), days(50, 52), far]))
    fitted_until(25).predict(pl.concat([days(25, 27), far]))


def test_a_gap_that_matters_little_or_was_seen_at_fit_stops_nothing():
    fitted_until(25).predict(days(25.1, 27))
    fitted_until(25).predict(days(30, 60))  # Its first days are a small part of it.
    quick_fit(days(0, 25), features=BUSY, test=days(50, 52), **ROWS).predict(days(50, 52))
    rows = payments(2500).with_columns(bad=(pl.col("shop") < "s3") ^ (pl.col("amount") > 200))
    late = rows.tail(100).with_columns(pl.col("time") + 90 * DAY)
    quick_fit(rows, features=BUSY, **ROWS).predict(late)


def test_a_gap_in_the_log_names_events():
    def log(first, last):
        return days(first, last).select("card", "time")

    rows = days(0, 25).drop("note")
    model = quick_fit(rows, entity="card", events=log(0, 25), features=BUSY, **ROWS)
    with pytest.raises(InputError, match="--events"):
        model.predict(days(25, 35))
    model.predict(days(25, 35), events=log(25, 35))


@pytest.mark.parametrize("options", [{}, {"ignore": "note"}], ids=str)
def test_compared_models_see_the_same_history(options):
    old, new, rows = fitted_until(25), fitted_until(50, **options), days(50, 52)
    alone = eventsift.evaluate(old, rows, history=days(25, 50))["estimate"]
    assert alone > eventsift.evaluate(old, rows, allow_gap=True)["estimate"] + 0.02
    assert eventsift.evaluate(new, rows, against=old)["against"]["estimate"] == alone
    assert eventsift.evaluate(old, rows, against=new)["estimate"] == alone
    overlap = eventsift.evaluate(new, rows, against=old, history=days(48, 50))
    assert overlap["against"]["estimate"] == alone


def test_a_comparison_asks_for_history_that_neither_model_kept():
    old, new = fitted_until(25), quick_fit(days(0, 50), ignore="card", **ROWS)
    with pytest.raises(InputError, match=r"'card'.*--history"):
        eventsift.evaluate(new, days(50, 52), against=old)
    eventsift.evaluate(new, days(50, 52), against=old, history=days(25, 50))


@cache
def of_accounts(known):
    """A model whose log holds only the first accounts."""
    rows, log = accounts(700)
    own = log.filter(pl.col("user").is_in(rows["user"].head(known).implode()))
    return quick_fit(rows.head(500), events=own, **ENTITIES)


def test_compared_models_see_the_same_log():
    rows, log = accounts(700)
    alone = eventsift.evaluate(of_accounts(500), rows.tail(200), events=log)["estimate"]
    both = eventsift.evaluate(of_accounts(700), rows.tail(200), against=of_accounts(500))
    assert both["against"]["estimate"] == alone > 0.6


def test_a_log_that_names_none_of_the_entities_is_refused(caplog):
    rows, log = accounts(700)
    foreign = log.with_columns(user="0" + pl.col("user"))
    with pytest.raises(InputError, match=r"user 'u0'.*user '0u0'"):
        quick_fit(rows, events=foreign, **ENTITIES)
    with pytest.raises(InputError, match="names none"):
        spec = [{"kind": "count", "by": ["user"], "whole": True}]
        eventsift.features(rows, spec=spec, entity="user", events=foreign)
    with pytest.raises(InputError, match=r"user 'u500'.*user '0u0'"):
        of_accounts(500).predict(rows.tail(200), events=foreign)
    with caplog.at_level(logging.WARNING, "eventsift"):  # These have events, in the model's log.
        of_accounts(500).predict(rows.head(200), events=foreign)
    assert "names none" in caplog.text


def test_a_poor_match_is_reported_with_its_share(caplog):
    model = of_accounts(150)
    assert model.summary["log_match"] == 0.3
    assert "Only 30.0%" in caplog.text and "Only 30.0%" in model.report
    assert "Only" not in of_accounts(500).report.partition("Watch out")[2][:200]


def test_an_entity_is_explained_from_its_row_or_not_at_all(caplog):
    rows, log = accounts(700)
    age = np.random.default_rng(0).normal(40 - 10 * rows["bad"].to_numpy(), 8)
    rows = rows.with_columns(age=age)
    model = quick_fit(rows.head(500), events=log, **ENTITIES)
    with pytest.raises(InputError, match=r"depends on age.*its row"):
        eventsift.explain(model, entity="u600")
    for name, given in (("u7", None), ("u600", rows)):
        expected = model.predict(rows).filter(user=name)["score"]
        assert eventsift.explain(model, given, entity=name)["score"].equals(expected)
    model.predict(unlabelled=True)
    assert "200 entities have no row with age" in caplog.text
    joined = quick_fit(
        rows.head(500).drop("age"), events=log, join=(rows.drop("bad"), "user"), **ENTITIES
    )
    expected = joined.predict(rows).filter(user="u600")["score"]
    assert eventsift.explain(joined, entity="u600")["score"].equals(expected)
