import json
import re
import subprocess
import sys
from html import escape

import polars as pl
import pytest
from small_fits import COLUMN, QUICK, fitted, payments

import eventsift
from eventsift.report.held_out import scored_of
from eventsift.report.pages import fit_page
from eventsift.report.verdict import headline
from eventsift.validation.metrics import Metric

SAYS = {
    "rows": [
        "Calibration",
        "AUC over time",
        "Label rate by category",
        escape(COLUMN),
        "classifier",
    ],
    "entities": ["Precision and recall", "What each family added", "The log", "only 58 positives"],
    "ranking": ["The ladder of baselines", "MAP@12 by group size"],
    "evaluation": ["ROC curve", "cannot be told apart"],
    "drift": ["The two tables differ", "The telling columns", "only one table has them: id"],
    "entity": ["is flagged", "Timeline", "bot4", "linked<b>3</b>"],
}


@pytest.mark.parametrize("name", SAYS)
def test_a_page_has_its_parts(pages, name):
    page = pages[name].read_text(encoding="utf-8")
    assert [words for words in SAYS[name] if words not in page] == []


def weighted():
    rows = payments().with_columns(value=pl.col("amount").round() + 1)
    options = {"id": "id", "time": "ts", "weight": "value", "flag_rate": 0.1, **QUICK}
    return eventsift.fit(rows, label="fraud", **options), rows


@pytest.mark.parametrize("shape", ["rows", "entities", "weighted"])
def test_the_threshold_has_one_set_of_figures(shape):
    model = weighted()[0] if shape == "weighted" else fitted(shape)
    slider = re.search(r"value=\"(\d+)\".*data-stops='(.*?)'", model.report)
    stops, metrics = json.loads(slider[2]), model.summary["metrics"]
    (threshold, caught, accused), (_, positives, negatives) = stops[int(slider[1])], stops[0]
    assert threshold == model.summary["threshold"]
    assert caught / positives == pytest.approx(metrics["recall"])
    assert (caught + accused) / (positives + negatives) == pytest.approx(metrics["flag_rate"])
    assert f"flags {metrics['flag_rate']:.1%}" in repr(model)
    held = model.out_of_fold
    assert held["flag"].dot(held["weight"]) / held["weight"].sum() == pytest.approx(
        metrics["flag_rate"]
    )


def test_a_share_of_weight_is_called_so(tmp_path):
    model, rows = weighted()
    assert "of the measured total weight (value)" in repr(model)
    assert "Flagged, by weight" in model.report
    assert "of the measured rows" in repr(fitted("rows"))
    assert "by weight" not in fitted("rows").report
    assert eventsift.evaluate(model, rows)["weight"] == "value"
    assert eventsift.evaluate(model, rows.drop("value"))["weight"] is None


def test_users_text_is_never_markup(pages):
    for path in pages.values():
        page = path.read_text(encoding="utf-8")
        assert "<img" not in page and "<b id=injected" not in page
        assert page.count("</script>") == 1 and len(page) < 500_000


@pytest.mark.parametrize("shape", ["rows", "entities", "ranking"])
def test_the_charts_are_of_the_scores_behind_the_estimate(shape):
    model = fitted(shape)
    measured = Metric.parse(model.summary["metric"])(scored_of(model))
    assert measured == pytest.approx(model.summary["estimate"], abs=0.01)


@pytest.mark.parametrize("shape", ["rows", "entities", "ranking"])
def test_a_report_can_be_made_without_the_study(shape):
    assert "What the model looks at" in fit_page(fitted(shape))


def test_columns_left_out_come_with_the_reason():
    rows = payments(400).drop("ts").with_columns(refunded=pl.col("fraud"))
    model = eventsift.fit(rows, label="fraud", id="id", ignore="card", **QUICK)
    assert "refunded was left out" in model.report
    assert "<b>card</b>: --ignore names it" in model.report


def test_the_verdict_does_not_praise_luck():
    result = {"metric": "auc", "estimate": 0.55, "interval": [0.48, 0.62], "chance": 0.5}
    assert "not clearly better than chance" in headline(result)["text"]


def test_rows_of_one_class_still_get_a_page(tmp_path):
    eventsift.evaluate(
        fitted("rows"), payments(50, 1).with_columns(fraud=0), out=tmp_path / "e.html"
    )
    assert "only one class" in (tmp_path / "e.html").read_text(encoding="utf-8")


def test_a_page_is_refused_another_ending_before_any_work(tmp_path):
    with pytest.raises(eventsift.InputError, match=r"ends in \.html"):
        eventsift.drift("missing.csv", "missing.csv", out=tmp_path / "drift.csv")


def test_scoring_does_not_load_what_only_pages_need():
    code = "import sys, eventsift.api; assert not {'jinja2', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
