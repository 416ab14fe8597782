"""The estimate is untouched by any choice, and leaks are left out."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, formulas, named, payments, quick_fit
from numpy.testing import assert_array_equal

from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, study_of
from eventsift.selection.estimate import estimate
from eventsift.selection.samples import FOR_TRAINING, Sample
from eventsift.selection.settings import Budget

ACCOUNTS, LOG = accounts()
SHAPES = {
    "timed": (payments(), {"id": "payment", "time": "time"}),
    "untimed": (payments().drop("time"), {"id": "payment"}),
    "entities": (ACCOUNTS, {"entity": "user", "events": LOG, "time": "time"}),
}


def study_for(shape):
    rows, given = SHAPES[shape]
    options = FitOptions.of({"label": "bad", "threads": 1, "models": "lightgbm,linear"} | given)
    tables = Tables.read(rows, options)
    return study_of(tables, tables.history(positives_only=False), options)


def flipped(study, rows):
    labels = study.labels.copy()
    labels[rows] = 1 - labels[rows]
    return replace(study, labels=labels)


@pytest.mark.parametrize("shape", SHAPES)
def test_flipping_held_out_labels_changes_no_choice_and_no_score(shape):
    study = study_for(shape)
    (split,) = study.plan.outer(study.cases)
    results = [
        estimate(one, [split], [], Budget(), None)
        for one in (study, flipped(study, study.rows[split.valid]))
    ]
    assert results[0][1] == results[1][1]
    assert_array_equal(results[0][0].scored.scores, results[1][0].scored.scores)
    assert (results[0][0].scored.labels != results[1][0].scored.labels).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_flipping_a_rows_own_label_changes_none_of_its_features(shape):
    study = study_for(shape)
    inputs = estimate(study, study.plan.outer(study.cases), [], Budget(), None)[1].inputs
    assert any(getattr(node, "reads_labels", False) for node in inputs.features)
    row = len(study.rows) // 2
    before, after = (
        Sample(one, FOR_TRAINING).dataset(inputs, one.engine).numbers
        for one in (study, flipped(study, study.rows[row]))
    )
    assert_array_equal(before[row], after[row])
    assert not np.array_equal(before, after, equal_nan=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_random_labels_get_chance(shape):
    rows, options = SHAPES[shape]
    rows = rows.head(1500).with_columns(pl.col("bad").shuffle(1))
    summary = quick_fit(rows, **options, folds=3).summary
    assert summary["estimate"] == pytest.approx(0.5, abs=0.05)
    assert summary["interval"][0] < 0.51


def with_leaks():
    rows, rng = payments().drop("time"), np.random.default_rng(0)
    noise, bad = pl.Series(rng.normal(size=rows.height)), pl.col("bad") == 1
    return rows.with_columns(
        refunded_at=pl.when(bad, noise > 0).then(noise),
        verdict=pl.when(bad).then(pl.lit("blocked")).otherwise(pl.lit("fine")),
        loss=noise + 20 * pl.col("bad"),
        strong=noise + 2.5 * pl.col("bad"),
    )


def test_leaks_are_named_and_left_out_while_a_strong_column_stays():
    rows = with_leaks()
    model = quick_fit(rows, id="payment")
    assert set(model.summary["left_out"]) == {"refunded_at", "verdict", "loss"}
    assert model.summary["left_out"]["refunded_at"] == "it is filled only for positives"
    assert "strong" in formulas(model)
    without = rows.drop("refunded_at", "verdict", "loss")
    assert model.predict(without).equals(model.predict(rows))


def test_a_role_brings_a_leak_back():
    model = quick_fit(with_leaks(), id="payment", role="loss=number")
    assert "loss" not in model.summary["left_out"]
    assert model.summary["estimate"] > 0.999


def test_a_row_number_that_follows_the_label_is_left_out():
    order = pl.col("bad") + pl.Series(np.random.default_rng(0).normal(0, 0.4, 6000))
    rows = payments().drop("time", "payment").sort(order).with_row_index("line")
    summary = quick_fit(rows).summary
    assert list(summary["left_out"]) == ["line"]
    assert "order of the rows" in summary["cautions"][0]


def test_a_log_column_filled_only_for_bad_accounts_is_left_out():
    log = LOG.join(ACCOUNTS, on="user").with_columns(why=pl.when(pl.col("bad") == 1).then("ip"))
    model = quick_fit(ACCOUNTS, entity="user", events=log.drop("bad"))
    assert list(model.summary["left_out"]) == ["why"]


def test_accounts_that_fell_silent_are_pointed_out():
    assert not quick_fit(ACCOUNTS, entity="user", events=LOG, time="time").summary["cautions"]
    active = (pl.col("bad") == 0) | (pl.col("time") < START + 2 * DAY)
    log = LOG.join(ACCOUNTS, on="user").filter(active).drop("bad")
    (caution,) = quick_fit(ACCOUNTS, entity="user", events=log, time="time").summary["cautions"]
    assert "cut-off time" in caution


def test_renaming_and_reordering_columns_matters_no_more_than_a_seed():
    rows = payments(8000).with_columns(extra=named("e", np.arange(8000) % 11))
    usual = [
        quick_fit(rows, id="payment", time="time", seed=s).summary["estimate"] for s in range(3)
    ]
    names = {name: f'{place} [odd], "name": é*' for place, name in enumerate(rows.columns)}
    odd = pl.DataFrame([rows[name].alias(names[name]) for name in reversed(rows.columns)])
    options = {"label": names["bad"], "id": names["payment"], "time": names["time"]}
    model = quick_fit(odd, **options)
    assert model.summary["estimate"] == pytest.approx(usual[0], abs=max(np.ptp(usual), 0.005))
    assert model.predict(odd).height == rows.height


@pytest.mark.parametrize("positives_only", [False, True])
def test_a_leak_in_a_table_of_entities_is_left_out(positives_only):
    rows = ACCOUNTS.with_columns(note=pl.when(pl.col("bad") == 1).then("user")).head(2400)
    rows = rows.filter(pl.col("bad") == 1) if positives_only else rows
    model = quick_fit(
        rows, entity="user", events=LOG, positives_only=positives_only, test=rows.head(9)
    )
    assert list(model.summary["left_out"]) == ["note"]
    assert model.predict(unlabelled=True).height >= 200
