import numpy as np
import polars as pl
import pytest
from logs import named, quick_fit

import eventsift


def visits(start, versions, size=3000):
    rng = np.random.default_rng(start)
    family = pl.Series(rng.choice(["chrome ", "safari ", "edge "], size))
    return pl.DataFrame(
        {
            "serial": start + np.arange(size),
            "browser": family + named("", rng.choice(versions, size)) + ".0",
            "amount": rng.normal(size=size),
        }
    )


TRAIN, TEST = visits(0, [60, 61, 62]), visits(5000, [62, 63, 64])


@pytest.mark.parametrize("classifier", ["lightgbm", "catboost"])
def test_a_counter_is_dropped_and_then_versions_are_stripped(classifier, tmp_path):
    pytest.importorskip(classifier)
    out = tmp_path / "test.csv"
    result = eventsift.drift(TRAIN, TEST, models=classifier, repaired_test=out, threads=1)
    assert result["auc"] > 0.999
    assert result["columns"] == ["serial", "browser"]
    steps = [(repair["column"], repair["action"]) for repair in result["repairs"]]
    assert steps == [("serial", "drop"), ("browser", "strip digits")]
    assert result["repairs"][-1]["auc"] < 0.55
    assert result["evidence"][1]["test"][0].endswith(("63.0", "64.0"))
    repaired = pl.read_csv(out)
    assert repaired.columns == ["browser", "amount"]
    assert set(repaired["browser"]) == {"chrome", "safari", "edge"}


def test_a_change_in_fine_digits_is_coarsened_away():
    train = TRAIN.select(amount=(100 * pl.col("amount")).round(-0) // 50 * 50 + 0.5)
    result = eventsift.drift(train, train.with_columns(pl.col("amount") + 0.25), threads=1)
    assert [repair["action"] for repair in result["repairs"]] == ["coarsen"]


def test_two_random_halves_show_no_drift():
    rows = TRAIN.sample(fraction=1, shuffle=True, seed=0)
    result = eventsift.drift(rows.head(1500), rows.tail(1500), threads=1)
    assert result["auc"] < 0.56
    assert (result["drifts"], result["columns"], result["repairs"]) == (False, [], [])


def test_columns_on_one_side_are_named_and_skipped():
    result = eventsift.drift(TRAIN.with_columns(bad=1), TEST.drop("serial"), ignore="browser")
    assert result["skipped"] == ["serial", "bad"]
    assert not result["drifts"]


@pytest.mark.parametrize("useful", [False, True])
def test_fit_keeps_a_repair_only_if_the_label_is_predicted_no_worse(useful):
    rows, noise = visits(0, [60], 6000), pl.Series(np.random.default_rng(0).random(6000) < 0.2)
    rows = rows.with_columns(pl.col("serial") + 0.5)
    signal = pl.col("serial").is_between(1500, 4500) if useful else pl.col("amount") > 0
    summary = quick_fit(rows.with_columns(bad=signal ^ noise), test=visits(9000, [60])).summary
    assert summary["drift"]["repairs"][0]["action"] == "drop"
    refused = {"column": "serial", "action": "drop", "kept": False}
    assert (refused in summary["repairs"]) == useful
    assert ("serial" in [feature["spec"] for feature in summary["features"]]) == useful
