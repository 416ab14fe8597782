"""The options of fit, predict and evaluate do what they say."""

import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, displays, formulas, payments, quick_fit, scores
from numpy.testing import assert_array_equal

import eventsift
from eventsift.selection.effort import Effort
from eventsift.tasks.base import SampleSize

ROWS = payments().drop("time", "card")


def test_pandas_and_arrow_frames_score_like_polars(timed):
    expected = timed.model.predict(timed.test)
    assert timed.model.predict(timed.test.to_pandas()).equals(expected)
    assert timed.model.predict(timed.test.to_arrow()).equals(expected)


def test_columns_picks_and_renames(timed):
    full = timed.model.predict(timed.test)
    assert full.columns == ["payment", "score", "flag"]
    picked = timed.model.predict(timed.test, columns="payment,label=flag")
    assert picked.equals(full.select("payment", label="flag"))


def test_a_column_that_has_gone_empty_is_warned_of(timed, caplog):
    timed.model.predict(timed.test)
    assert "worse than forecast" not in caplog.text
    timed.model.predict(timed.test.with_columns(amount=None))
    assert "'amount' is empty in 100%" in caplog.text


def test_probabilities_are_calibrated_after_thinning(monkeypatch):
    thin = SampleSize(10**6, 1, 100)
    effort = replace(Effort.of(1000, 6000), selection_size=thin, training_size=thin)
    monkeypatch.setattr(Effort, "of", lambda *_: effort)
    rows = payments(30_000).drop("time", "card")
    rows = rows.filter((pl.col("bad") == 0) | (pl.int_range(pl.len()) % 6 == 0))
    train, test = rows.head(18_000), rows.slice(18_000)
    assert scores(quick_fit(train, id="payment"), test).mean() == pytest.approx(
        test["bad"].mean(), rel=0.15
    )


@pytest.mark.parametrize(
    ("option", "limit", "measure"),
    [("min_precision", 0.6, "precision"), ("max_fpr", 0.1, "fpr"), ("flag_rate", 0.1, "flag_rate")],
)
def test_the_threshold_meets_its_limit_on_new_rows(option, limit, measure):
    model = quick_fit(ROWS.head(4000), id="payment", **{option: limit})
    assert eventsift.evaluate(model, ROWS.tail(2000))["metrics"][measure] == pytest.approx(
        limit, abs=0.05
    )


def test_weights_count_in_training():
    rows = ROWS.with_columns(w=1 + 4 * pl.col("bad"))
    assert scores(quick_fit(rows, id="payment", weight="w"), ROWS).mean() > ROWS["bad"].mean() + 0.2


def test_an_empty_label_is_not_a_negative():
    rows = ROWS.with_columns(bad=pl.when(pl.int_range(pl.len()) < 4000).then("bad"))
    model = quick_fit(rows, id="payment", pseudo_labels=False)
    unlabelled = model.predict(unlabelled=True)
    assert unlabelled.equals(model.predict(rows.tail(2000)))
    assert unlabelled["score"].mean() == pytest.approx(ROWS["bad"].mean(), abs=0.03)


def test_unlabelled_entities_include_those_only_in_the_log(entities):
    assert entities.model.predict(unlabelled=True).equals(entities.model.predict(entities.test))


def test_pseudo_labels_can_be_forced_on_and_are_otherwise_judged():
    rows, log = accounts(1200)
    options = {"entity": "user", "events": log, "folds": 2}
    forced = quick_fit(rows.head(200), **options, pseudo_labels=True)
    without = quick_fit(rows.head(200), **options, pseudo_labels=False)
    assert (forced.summary["pseudo_labels"], without.summary["pseudo_labels"]) == (True, None)
    assert (scores(forced, rows) != scores(without, rows)).any()
    assert eventsift.evaluate(forced, rows.tail(1000))["estimate"] > 0.75
    assert quick_fit(rows.head(200), **options).summary["pseudo_labels"] in (True, False)


def test_a_list_of_bad_accounts_alone_finds_the_others():
    rows, log = accounts()
    known = rows.filter(pl.col("bad") == 1).sample(250, seed=0)
    with pytest.raises(eventsift.InputError, match="--positives-only"):
        quick_fit(known, entity="user", events=log)
    model = quick_fit(known, entity="user", events=log, positives_only=True, folds=2)
    found = model.predict(unlabelled=True).join(rows, on="user").sort("score", descending=True)
    assert found.height == rows.height - known.height
    assert found.head(300)["bad"].mean() > 0.75
    assert "not a probability" in repr(model)
    assert model.summary["known_in_top"][0]["of"] == 250


@pytest.mark.parametrize("blend", ["mean", "weighted", "vote", "stack"])
def test_each_blend_can_be_asked_for(blend):
    model = quick_fit(ROWS, id="payment", models="lightgbm,linear,forest", blend=blend)
    used = [entry["name"] for entry in model.summary["leaderboard"] if entry["used"]]
    assert f"blend: {blend}" in used
    assert model.summary["estimate"] > 0.65


@pytest.mark.parametrize("bagging", ["seeds", "folds"])
def test_bags_and_a_learners_own_parameters(bagging):
    params = ["lightgbm.rounds=3"]
    model = quick_fit(ROWS, id="payment", bags=4, bagging=bagging, params=params)
    assert [learner.tuned()["rounds"] for learner in model.ensemble.learners[0]] == [3] * 4


def test_a_budget_buys_a_wider_search_and_tuning(monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "monotonic", lambda: float(next(ticks)))
    rows = payments(4000).drop("time")
    usual, rich, poor = (quick_fit(rows, id="payment", budget=b) for b in (None, "2m", "1s"))
    assert poor.summary["features_tried"] <= usual.summary["features_tried"]
    assert "num_leaves" in rich.ensemble.recipe.members[0].params
    assert not usual.ensemble.recipe.members[0].params


def test_like_keeps_the_features_and_options_and_skips_the_search(timed):
    model = eventsift.fit(payments(seed=1), like=timed.folder, threads=1)
    assert set(formulas(model)) == set(formulas(timed.model))
    assert model.summary["features_tried"] == 0
    assert model.summary["estimate"] > 0.75
    with pytest.raises(eventsift.InputError, match="amount"):
        eventsift.fit(payments().drop("amount"), like=timed.model)


def test_the_gnn_trains_on_the_graph_of_shared_values(tmp_path):
    pytest.importorskip("torch")
    rows, log = accounts()
    quick_fit(rows.head(2400), entity="user", events=log, models="gnn", out=tmp_path / "model")
    assert eventsift.evaluate(tmp_path / "model", rows.tail(200))["estimate"] > 0.75


def test_evaluate_leaves_out_rows_that_were_trained_on(task, caplog):
    mixed = eventsift.evaluate(task.model, pl.concat([task.train.head(300), task.test]))
    assert mixed["rows"] == task.test.height
    assert mixed["trained_on"] == 300
    assert not eventsift.evaluate(task.model, task.train.head(300))["held_out"]
    assert "flatters" in caplog.text


def test_against_gives_the_paired_difference(timed):
    blind = quick_fit(timed.train.drop("amount"), id="payment", time="time")
    lead = eventsift.evaluate(timed.model, timed.test, against=blind)["against"]
    assert lead["better"]
    assert 0 < lead["interval"][0] < lead["difference"] < lead["interval"][1]
    assert eventsift.evaluate(blind, timed.test, against=blind)["against"]["better"] is None


def test_validation_copies_the_make_up_of_the_test_rows():
    rows = payments(9000)
    tested = (pl.col("time") > START + 35 * DAY) | (pl.int_range(pl.len()) % 5 == 0)
    strange = pl.when(pl.int_range(pl.len()) % 2 == 0).then("card").otherwise("payment")
    test = rows.filter(tested).with_columns(card=strange).drop("bad")
    model = quick_fit(rows.filter(~tested), id="payment", time="time", entity="card", test=test)
    assert set(model.summary["parts"]) == {"same period", "later", "known entities", "new entities"}
    assert "50% new entities" in model.summary["split"]
    assert model.summary["data"]["history"] == rows.height


def test_lists_give_each_groups_items_best_first(ranking):
    table = ranking.model.predict(ranking.test).sort("rank", maintain_order=True)
    best = table.group_by("display").agg(pl.col("ad").head(2).str.join(" "))
    lists = ranking.model.predict(ranking.test, format="lists", top=2)
    assert lists.sort("display").equals(best.sort("display"))
    assert_array_equal(lists["display"], ranking.test["display"].unique(maintain_order=True))


def test_the_ladder_of_baselines_is_always_shown(ranking):
    summary = ranking.model.summary
    assert list(summary["baselines"]) == ["ctr", "ctr_blend", "als"]
    assert summary["chance"] < min(summary["baselines"].values())
    assert summary["estimate"] > max(summary["baselines"].values())


@pytest.mark.parametrize("name", ["ctr", "ctr_blend", "als"])
def test_a_baseline_can_stand_alone(name, ranking, tmp_path):
    model = quick_fit(ranking.train, **ranking.options, events=ranking.views, models=name)
    assert model.summary["estimate"] == pytest.approx(model.summary["baselines"][name], abs=0.005)
    model.save(tmp_path / "model")
    strangers = ranking.test.with_columns(user=pl.lit("new"), ad="new" + pl.col("ad"))
    assert np.isfinite(scores(eventsift.load(tmp_path / "model"), strangers)).all()


def test_odd_groups_and_grades_rank():
    rows = displays(1200)[0].drop("time", "user")
    place = pl.int_range(pl.len())
    huge = pl.concat([rows] * 3).with_columns(display=pl.lit("huge"), note=place)
    alone = rows.head(50).with_columns(display="alone" + place.cast(pl.String), note=place)
    unclicked = rows.head(50).with_columns(display="none" + pl.col("display"), bad=0, note=place)
    rows = pl.concat(
        [rows.with_columns(note=place), huge, alone, unclicked], how="vertical_relaxed"
    )
    rows = rows.with_columns(pl.col("bad") * (1 + place % 3)).sample(
        fraction=1, shuffle=True, seed=0
    )
    assert huge.height > 10_000
    model = quick_fit(rows, group="display", item="ad")
    assert model.summary["metric"] == "ndcg@10"
    assert model.summary["estimate"] > model.summary["chance"]
    ranks = model.predict(rows).group_by("display").agg(pl.col("rank").n_unique() == pl.len())
    assert ranks["rank"].all()
