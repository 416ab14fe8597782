import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from small_fits import QUICK, accounts, displays, fitted, payments

import eventsift
from eventsift.cli.main import main
from eventsift.featurize.engine.frames import Frame
from eventsift.insight.feature_values import typical_values
from eventsift.insight.reasons import Explainer
from eventsift.options import ScoringOptions
from eventsift.pipeline.scoring import prepare

NEW = {"rows": payments(200, 1), "entities": accounts()[0], "ranking": displays(30, 1)}


@pytest.mark.parametrize("shape", NEW)
def test_explain_starts_with_what_predict_gives(shape):
    predicted, explained = (
        fitted(shape).predict(NEW[shape]),
        eventsift.explain(fitted(shape), NEW[shape]),
    )
    assert_frame_equal(explained.select(predicted.columns), predicted)
    assert explained["reason_1"].null_count() == 0


def test_the_planted_cause_is_the_first_reason():
    rows = NEW["rows"]
    explained = eventsift.explain(fitted("rows"), rows).with_columns(rows["amount"])
    large = explained.filter(pl.col("amount") > 70, pl.col("flag") == 1)
    assert large["reason_1"].str.contains("amount").mean() > 0.7
    assert (large["effect_1"] > 0).all()


def test_top_gives_reasons_to_the_highest_scores_only():
    whole, few = (eventsift.explain(fitted("rows"), NEW["rows"], top=top) for top in (None, 5))
    highest = pl.col("score") >= whole["score"].sort()[-5]
    assert_frame_equal(few.drop_nulls("reason_1"), whole.filter(highest))
    assert few["score"].equals(whole["score"])


def test_effects_add_up_to_the_log_odds():
    model = fitted("rows")
    batch = prepare(model, NEW["rows"], ScoringOptions())
    rows = model.ensemble.dataset(batch.engine, Frame(batch.rows))
    scores = model.ensemble.scores(rows)
    rest = np.log(scores / (1 - scores)) - Explainer(model).effects(rows).sum(axis=1)
    assert np.ptp(rest) < 1e-4


def test_coverage_is_the_boosters_share_of_the_blend():
    assert eventsift.explain(fitted("entities"), entity="bot0")["coverage"].to_list() == [0.5]
    assert "50%" in Explainer(fitted("entities")).basis()


def test_a_model_without_a_booster_has_reasons_too():
    model = eventsift.fit(
        payments(400).drop("ts", "card"), label="fraud", id="id", **QUICK | {"models": "linear"}
    )
    assert eventsift.explain(model, NEW["rows"])["reason_1"].str.contains("amount").any()
    assert "no booster" in Explainer(model).basis()


def test_typical_values_come_from_the_history_if_the_fit_noted_none():
    model = fitted("entities")
    summary = {name: value for name, value in model.summary.items() if name != "typical"}
    assert typical_values(replace(model, summary=summary)) == pytest.approx(
        model.summary["typical"]
    )


def test_only_files_for_spreadsheets_disarm_formulas(tmp_path):
    fitted("rows").save(tmp_path / "model")
    NEW["rows"].write_csv(tmp_path / "new.csv")
    for verb, name in (("explain", "why.csv"), ("explain", "why.parquet"), ("predict", "p.csv")):
        arguments = [tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / name]
        assert main([verb, *map(str, arguments)]) == 0
    assert pl.read_csv(tmp_path / "why.csv")["id"][0] == "'=1+0"
    assert pl.read_parquet(tmp_path / "why.parquet")["id"][0] == "=1+0"
    assert pl.read_csv(tmp_path / "p.csv")["id"][0] == "'=1+0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entity": "nobody"}, "has not seen it"),
        ({"rows": NEW["entities"], "entity": "nobody"}, "no row has that account"),
        ({"rows": NEW["entities"], "out": "page.html"}, "Say which with --entity"),
        ({"entity": "bot0", "reasons": 0}, "--reasons is 0"),
        ({}, "Name the rows"),
    ],
)
def test_bad_input_says_the_way_out(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(eventsift.InputError, match=re.escape(message)):
        eventsift.explain(fitted("entities"), **options)
