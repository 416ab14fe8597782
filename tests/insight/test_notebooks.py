import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from small_fits import accounts, fitted

from eventsift import FeatureFinder, InputError

RATE = {"name": "rate", "kind": "label_rate", "by": ["card"], "arg": 1}


def test_a_model_gives_frames():
    model = fitted("rows")
    assert "lightgbm" in model.leaderboard["name"]
    assert model.importances["share"].sum() == pytest.approx(1)
    assert model.out_of_fold.columns == ["id", "label", "score", "weight", "flag", "time"]
    assert model.out_of_fold["time"].dtype == pl.Datetime


def test_a_model_shows_itself_without_running_users_text():
    shown = fitted("rows")._repr_html_()
    assert "95% interval" in shown and "<iframe" in shown
    assert "<img" not in shown and "<b id" not in shown


@pytest.mark.parametrize("timed", [False, True])
def test_a_training_row_does_not_read_its_own_label(timed):
    """The labels are noise, so a rate that predicts them can only have read them."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"card": [f"c{n}" for n in rng.integers(300, size=700)]})
    rows["ts" if timed else "amount"] = rng.permutation(700)
    labels = rng.integers(2, size=700)
    finder = FeatureFinder(time="ts" if timed else None, threads=1, options={"features": [RATE]})
    features = finder.set_output(transform="pandas").fit_transform(rows, labels)
    assert roc_auc_score(labels, features["rate"].fillna(0.5)) == pytest.approx(0.5, abs=0.1)
    pd.testing.assert_frame_equal(features, finder.transform(rows))


def test_it_cross_validates_in_a_pipeline():
    rows, log = accounts()
    unnamed = pl.col("account").rank("dense").mul(77).mod(307).cast(pl.String)  # Names would tell.
    rows, log = rows.with_columns(unnamed).drop_nulls(), log.with_columns(unnamed)
    finder = FeatureFinder(entity="account", events=log.select("account", "ip"), threads=1)
    pipeline = make_pipeline(finder, RandomForestClassifier(20, random_state=0))
    X, y = rows.drop("bot").to_pandas(), rows["bot"].to_numpy()
    assert cross_val_score(pipeline, X, y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.8


def test_labels_are_needed():
    with pytest.raises(InputError, match="labels as y"):
        FeatureFinder().fit(pd.DataFrame({"a": [1]}))
