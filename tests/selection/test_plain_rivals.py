"""Where a search is most easily misled, a fit is not clearly worse than a plain model."""

import lightgbm
import numpy as np
import polars as pl
import pytest
from logs import DAY, START, named
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import eventsift

NEW = 6000


def table(rng, size, columns):
    x = rng.normal(size=(size + NEW, columns))
    rows = pl.DataFrame(x).with_columns(
        time=START + np.sort(rng.integers(0, 60 * DAY, len(x))),
        user=named("u", rng.integers(0, 200, len(x))),
    )
    return rows, x


def few_rows(rng):
    rows, x = table(rng, 200, 12)
    return rows, 0.45 * x[:, :8].sum(axis=1) - 1


def few_columns(rng):
    rows, x = table(rng, 1500, 2)
    return rows, 0.6 * x[:, 0] - 0.4 * x[:, 1] - 2


def drifting(rng):
    """One column fades, and the users' risk is drawn anew every few days."""
    rows, x = table(rng, 4000, 5)
    age = np.linspace(0, 2.5, len(x))
    risk = rng.normal(size=(200, 26))[rows["user"].str.slice(1).cast(int), (10 * age).astype(int)]
    return rows, 0.7 * x[:, 0] + 1.5 * np.maximum(1 - age, 0) * x[:, 1] + 0.7 * risk - 1.5


def compared(case, seed):
    """The AUC on later rows of a default fit, and of the better plain model."""
    rng = np.random.default_rng(seed)
    rows, margin = case(rng)
    bad, cut = rng.logistic(size=rows.height) < margin, rows.height - NEW
    model = eventsift.fit(
        rows[:cut].with_columns(bad=bad[:cut]), label="bad", time="time", threads=1
    )
    own = model.predict(rows[cut:])["score"]
    first = pl.col("column_0")
    plain = rows.with_columns(usual=(first.cum_sum() / first.cum_count()).over("user"))
    x = scale(plain.drop("time", "user").to_numpy())
    rivals = LogisticRegression(), lightgbm.LGBMClassifier(verbose=-1, n_jobs=1)
    theirs = [one.fit(x[:cut], bad[:cut]).predict_proba(x[cut:])[:, 1] for one in rivals]
    return roc_auc_score(bad[cut:], own), max(roc_auc_score(bad[cut:], one) for one in theirs)


@pytest.mark.parametrize("case", [few_rows, few_columns, drifting])
def test_a_fit_is_about_as_good_as_the_better_plain_model(case):
    own, plain = compared(case, seed=0)
    assert own > plain - 0.03
