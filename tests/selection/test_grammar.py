"""The search finds quantities that no family lists, and whatever it proposes can be used."""

import numpy as np
import polars as pl
import pytest
from featurize.grammar_walk import walked
from logs import DAY, START, formulas, named, quick_fit

from eventsift.featurize.spec_files import read_specs
from eventsift.featurize.specs import to_json
from eventsift.featurize.wording import describer_for

KIND, AMOUNT, TIME = pl.col("kind"), pl.col("amount"), pl.col("time")


def log_of(size, users):
    rng = np.random.default_rng(0)
    shop, units = rng.integers(0, 40, size), 1 + rng.geometric(0.1, size)
    price = rng.lognormal(2, 1, 40)[shop] * rng.lognormal(0, 0.3, size)
    return pl.DataFrame(
        {
            "time": START + np.sort(rng.choice(30 * DAY, size, replace=False)),
            "user": named("u", rng.integers(0, users, size)),
            "payee": named("u", rng.integers(0, users, size)),
            "shop": named("s", shop),
            "kind": rng.choice(["pay", "login", "refund", "reset"], size, p=[0.4, 0.3, 0.2, 0.1]),
            "units": units + 0.5,
            "amount": (units * price).round(2),
        }
    )


def labelled(table, value):
    """The top fifth is positive, and a twentieth of the labels are flipped."""
    flipped = pl.Series(np.random.default_rng(1).random(table.height) < 0.05)
    return table.with_columns(bad=(value > value.quantile(0.8)).fill_null(False) ^ flipped)


def test_a_filter_combines_with_time_since():
    reset = pl.when(KIND == "reset").then(TIME).forward_fill().shift().over("user")
    model = quick_fit(labelled(log_of(6000, 250), (reset - TIME).fill_null(-1e9)), time="time")
    assert model.summary["estimate"] > 0.85
    assert model.summary["features"][0]["description"] == (
        "Time since this user's last event where kind is 'reset'"
    )


def test_a_ratio_combines_with_a_comparison_without_a_time():
    price = (AMOUNT / pl.col("units")).log()
    rows = labelled(log_of(6000, 250), (price - price.mean().over("shop")).abs()).drop("time")
    model = quick_fit(rows)
    assert model.summary["estimate"] > 0.82
    assert "ratio(amount, units)) by shop" in formulas(model)[0]


def test_another_role_combines_with_a_filter():
    log = log_of(40_000, 1500)
    rows = log.group_by(user="payee").agg(value=AMOUNT.log().filter(KIND == "refund").mean())
    rows = labelled(rows.sort("user"), pl.col("value")).drop("value")
    rows = rows.with_columns(age=np.arange(rows.height) % 7 + 0.5, plan=pl.col("user").str.tail(1))
    model = quick_fit(rows, entity="user", events=log, folds=2)
    assert model.summary["estimate"] > 0.82
    assert "equals(kind with 'refund')) by user on payee" in formulas(model)[0]


@pytest.mark.parametrize("rate", [0.2, 0.05])
def test_noise_gives_it_nothing_to_keep(rate):
    rows = log_of(6000, 250).with_columns(bad=np.random.default_rng(2).random(6000) < rate)
    summary = quick_fit(rows, time="time").summary
    assert summary["features_tried"] > 500
    assert summary["families"].get("grammar", {"features": 0})["features"] <= 1
    assert len(summary["features"]) < 20
    assert summary["interval"][0] < 0.51


SHAPES = {
    "timed rows": lambda log: (log, {"time": "time"}),
    "rows": lambda log: (log.drop("time"), {}),
    "entities": lambda log: (log.select("user").unique(), {"events": log, "time": "time"}),
    "no time at all": lambda log: (log.select("user").unique(), {"events": log.drop("time")}),
    "timed entities": lambda log: (log.select("user", "time"), {"events": log, "time": "time"}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_query_computes_reads_as_words_and_fits_a_spec_file(shape):
    rows, given = SHAPES[shape](log_of(1500, 250))
    rows = rows.with_columns(bad=np.random.default_rng(0).random(rows.height) < 0.3)
    given |= {"entity": "user"} if "events" in given else {}
    context, specs = walked(rows, 60, label="bad", **given)
    assert len(specs) > 10
    written = list(map(to_json, specs))
    layout = context.layout
    assert read_specs(written, layout.clock, may_look_ahead=not layout.rows_time) == specs
    assert context.engine.matrix(specs, context.engine.rows).shape[1] == len(specs)
    sentences = [describer_for(layout).sentence(spec) for spec in specs]
    assert not [words for words in sentences if "where whether" in words or "@" in words]
