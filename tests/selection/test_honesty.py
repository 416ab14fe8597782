"""The estimate is untouched by any choice, and leaks are left out."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, formulas, named, payments, quick_fit
from numpy.testing import assert_array_equal

import eventsift
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, study_of
from eventsift.selection.estimate import estimate
from eventsift.selection.samples import Sample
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
    (split,) = study.splits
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
    inputs = estimate(study, study.splits, [], Budget(), None)[1].inputs
    assert any(getattr(node, "reads_labels", False) for node in inputs.features)
    row = len(study.rows) // 2
    before, after = (
        Sample(one, one.effort.training_size).dataset(inputs, one.engine).numbers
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


def noise(size, seed):
    rng = np.random.default_rng(seed)
    columns = {f"x{n}": rng.normal(size=size) for n in range(60)}
    ids = named(f"{seed}-", np.arange(size))
    return pl.DataFrame(columns | {"id": ids, "bad": rng.random(size) < 0.1})


def test_like_is_not_measured_on_rows_that_chose_its_features():
    rows, quick = noise(600, 0), {"folds": 2, "repeats": 1}
    earlier = quick_fit(rows, id="id", **quick)
    renamed = rows.with_columns("new " + pl.col("id"))
    again = eventsift.fit(renamed, like=earlier, threads=1)
    assert "a new search" in again.summary["split"]
    assert again.ensemble.recipe.inputs == earlier.ensemble.recipe.inputs
    assert "a new search" in eventsift.fit(rows, like=again, threads=1).summary["split"]
    more = eventsift.fit(pl.concat([rows, noise(900, 1)]), like=earlier, threads=1)
    assert more.out_of_fold["id"].str.starts_with("1-").all()
    assert more.summary["rows"] == 900


def test_like_measures_only_rows_after_those_that_chose_its_features():
    rows = payments(3000)
    earlier = quick_fit(rows[:2000], id="payment", time="time")
    second = eventsift.fit(rows[:2600], like=earlier, threads=1)
    third = eventsift.fit(rows, like=second, threads=1)
    last = rows["time"][1999] * 10**9
    assert second.summary["chosen_until"] == third.summary["chosen_until"] == last
    assert second.held_out["time"].min() > last


def test_like_does_not_pass_on_a_feature_that_has_become_a_leak():
    rows = with_leaks().select("payment", "strong", "amount", "bad")
    earlier = quick_fit(rows[:3000], id="payment")
    leaking = rows[3000:].with_columns(strong=pl.col("strong") * pl.col("bad"))
    model = eventsift.fit(leaking, like=earlier, threads=1)
    assert list(model.summary["left_out"]) == ["strong"]
    assert not any("strong" in spec for spec in formulas(model))


def test_a_nearly_perfect_estimate_names_the_columns_that_it_rests_on():
    rows = with_leaks().select("payment", "amount", "bad", x=pl.col("strong") + 0.8 * pl.col("bad"))
    (caution,) = quick_fit(rows, id="payment").summary["cautions"]
    assert "nearly perfect, and rests on x." in caution


@pytest.mark.parametrize("shape", ["untimed", "entities"])
def test_a_budget_spent_by_reading_still_gives_the_plain_columns(shape):
    rows, options = SHAPES[shape]
    model = quick_fit(rows.head(150), **options, budget=0.001, models=None)
    assert ("amount" if shape == "untimed" else "count(by user whole)") in formulas(model)
    assert "The --budget ran out, so the rest of the search" in str(model)
