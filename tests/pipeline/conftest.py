from types import SimpleNamespace

import polars as pl
import pytest
from logs import DAY, START, accounts, displays, payments, quick_fit

import eventsift

COUNTS = [
    {"name": "so_far", "kind": "count", "by": ["card"]},
    {"name": "today", "kind": "count", "by": ["card"], "over": "1d"},
    {"name": "known", "kind": "label_count", "by": ["shop"]},
    {"name": "hits", "kind": "positives", "by": ["shop"]},
]


def reopened(model, factory):
    folder = factory.mktemp("model") / "model"
    model.save(folder)
    return {"model": eventsift.load(folder), "fresh": model, "folder": folder}


def fit_payments(factory, **options):
    rows, early = payments(), pl.col("time") < START + 32 * DAY
    train, test = rows.filter(early), rows.filter(~early)
    model = quick_fit(train, id="payment", time="time", features=COUNTS, folds=2, **options)
    return SimpleNamespace(train=train, test=test, **reopened(model, factory))


@pytest.fixture(scope="session")
def delayed(tmp_path_factory):
    return fit_payments(tmp_path_factory, label_delay="2d", models=None)


@pytest.fixture(scope="session")
def timed(tmp_path_factory):
    return fit_payments(tmp_path_factory)


@pytest.fixture(scope="session")
def untimed(tmp_path_factory):
    rows = payments().drop("time")
    model = quick_fit(rows.head(5000), id="payment", features=[COUNTS[0], *COUNTS[2:]])
    opened = reopened(model, tmp_path_factory)
    return SimpleNamespace(train=rows.head(5000), test=rows.tail(1000), **opened)


@pytest.fixture(scope="session")
def entities(tmp_path_factory):
    rows, log = accounts()
    own = [{"name": "events", "kind": "count", "by": ["user"], "whole": True}]
    model = quick_fit(rows.head(2400), entity="user", events=log, time="time", features=own)
    opened = reopened(model, tmp_path_factory)
    return SimpleNamespace(train=rows.head(2400), test=rows.tail(200), log=log, **opened)


@pytest.fixture(scope="session")
def ranking(tmp_path_factory):
    rows, ads, views = displays()
    early = pl.col("time") < START + DAY + 600 * 650
    train, test = rows.filter(early), rows.filter(~early)
    options = {"group": "display", "item": "ad", "entity": "user", "time": "time"}
    model = quick_fit(train, **options, events=views, join=[(ads, "ad")])
    opened = reopened(model, tmp_path_factory)
    return SimpleNamespace(train=train, test=test, options=options, views=views, **opened)


@pytest.fixture(params=["delayed", "timed", "untimed", "entities", "ranking"])
def task(request):
    return request.getfixturevalue(request.param)
