"""Each recipe's own commands, on a small simulated copy of its competition's files."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from logs import START, named, payments
from manual.pages import blocks, run
from sklearn.metrics import roc_auc_score

import eventsift
from eventsift.simulate import SIMULATORS

QUICK = ("--models", "lightgbm", "--threads", "1")


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulated(name, size):
    simulation = SIMULATORS[name](size, 0)
    simulation.write(".")
    return simulation.truth


def submission(title, *options):
    assert run(blocks("docs/recipes.md", title), (*QUICK, *options)) >= 2
    return pl.read_csv("submission.csv")


def test_baidu():
    truth = simulated("ad_clicks", 0.01)
    Path("test.csv").rename("test1.csv")
    found = submission("Baidu")
    assert found.columns == ["sid", "label"]
    assert (found["label"] == truth["label"]).mean() > 0.75


def test_bytedance():
    truth = simulated("social_accounts", 0.01)
    found = submission("ByteDance", "--folds", "2")
    assert found.columns == ["user_id", "label"]
    assert roc_auc_score(truth["label"], found["label"]) > 0.6


def test_facebook():
    truth = simulated("auction_bids", 0.01)
    found = submission("Facebook", "--folds", "2")
    assert found.columns == ["bidder_id", "prediction"]
    assert roc_auc_score(truth["outcome"], found["prediction"]) > 0.75


def test_outbrain():
    truth = simulated("ad_displays", 0.0003)
    found = submission("Outbrain")
    assert found.columns == ["display_id", "ad_id"]
    assert found["ad_id"].str.split(" ").list.len().sum() == truth.height
    parts = eventsift.load("model").summary["parts"]
    for part in ("same period", "later"):
        assert list(parts[part]["baselines"]) == ["ctr", "ctr_blend", "als"]
        assert parts[part]["estimate"] > parts[part]["chance"]


def test_ieee():
    rows = payments().select(
        TransactionID=2_987_000 + pl.int_range(pl.len()),
        isFraud="bad",
        TransactionDT=pl.col("time") - START,
        TransactionAmt="amount",
        card1="card",
        addr1="shop",
    )
    identity = rows.select("TransactionID", id_31=named("chrome ", 60 + np.arange(6000) // 900))
    rows.head(4500).write_csv("train_transaction.csv")
    rows.tail(1500).drop("isFraud").write_csv("test_transaction.csv")
    identity.head(4500).gather_every(2).write_csv("train_identity.csv")
    identity.tail(1500).gather_every(2).rename({"id_31": "id-31"}).write_csv("test_identity.csv")
    found = submission("IEEE-CIS")
    assert found.columns == ["TransactionID", "isFraud"]
    assert roc_auc_score(rows["isFraud"].tail(1500), found["isFraud"]) > 0.75
    assert "id_31" in Path("drift.html").read_text(encoding="utf-8")
