"""Logs with their own names, keys and times, from the command line to the service."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from logs import DAY, START, formulas, payouts, quick_fit, scores
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from spark.conftest import session as session
from spark.conftest import spark as spark

import eventsift
from eventsift import InputError
from eventsift.cli.main import main
from eventsift.pipeline.large import disk
from eventsift.serve import Scorer, export
from eventsift.serve.http.app import create_app
from eventsift.tables import parse_logs

CUT = START + 50 * DAY
KEYS = {"logins": "", "payouts": "user=payee@paid_at", "complaints": "shop"}
OPTIONS = {"id": "review", "entity": "user", "time": "time", "folds": 2, "repeats": 1}
SHOP = {"kind": "last", "of": "shop", "by": "user", "source": "logins"}
SPECS = [
    {"name": "paid", "kind": "count", "by": "user", "on": "payee", "source": "payouts"},
    {"name": "trouble", "kind": "mean", "of": "status", "by": SHOP, "on": "shop"}
    | {"source": "complaints"},
]


def keyed(logs):
    return {name: (log, KEYS[name]) for name, log in logs.items()}


def before(table, cut=CUT):
    return table["paid_at" if "paid_at" in table else "time"] < cut


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder, (rows, logs) = tmp_path_factory.mktemp("logs"), payouts()
    old = {name: log.filter(before(log)) for name, log in logs.items()}
    new = {name: log.filter(~before(log)) for name, log in logs.items()}
    train, test = rows.filter(before(rows)), rows.filter(~before(rows))
    quick_fit(train, **OPTIONS, events=keyed(old), out=folder / "model")
    model = eventsift.load(folder / "model")
    expected = scores(model, test, events=new)
    return SimpleNamespace(**locals())


def test_the_search_reaches_a_log_through_another_and_compares_two(case):
    assert case.model.layout.logs["complaints"].through == "logins"
    best = case.model.summary["features"][:4]
    assert any("by last(shop by user in logins) on shop" in one["spec"] for one in best)
    assert any("in payouts" in one["spec"] and "in logins" in one["spec"] for one in best)
    said = " ".join(one["description"] for one in best)
    assert "this user's latest shop" in said
    assert all(f"in {name}" in said for name in KEYS)
    assert eventsift.evaluate(case.model, case.test, events=case.new)["metrics"]["auc"] > 0.8


def test_a_column_has_its_own_role_in_each_log(case):
    roles = {name: log.columns["status"].role for name, log in case.model.layout.logs.items()}
    assert roles == {"logins": "category", "payouts": "number", "complaints": "number"}


def test_specs_match_a_slow_computation_that_sees_only_the_past(case):
    rows, logs = case.rows.sample(60, seed=0), case.logs
    options = {"entity": "user", "time": "time", "events": keyed(logs)}
    found = eventsift.features(rows, spec=SPECS, **options)
    for row, (paid, trouble) in zip(rows.to_dicts(), found.rows(), strict=True):
        past = {name: log.filter(before(log, row["time"])) for name, log in logs.items()}
        shops = past["logins"].filter(user=row["user"]).sort("time")["shop"]
        own = past["complaints"].filter(pl.col("shop").is_in(shops.tail(1).implode()))
        assert paid == past["payouts"].filter(payee=row["user"]).height
        assert trouble == pytest.approx(own["status"].mean())


def test_events_that_are_held_or_given_twice_count_once(case):
    assert_array_equal(scores(case.model, case.test, events=case.logs), case.expected)
    halves = {name: [log[::2], log[1::2]] for name, log in case.new.items()}
    assert_array_equal(scores(case.model, case.test, events=halves), case.expected)


def test_the_commands_take_names_keys_and_times(case, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tables = {"train": case.train, "test": case.test} | case.old
    for stem, table in (tables | {f"new_{n}": log for n, log in case.new.items()}).items():
        table.write_csv(f"{stem}.csv")
    old = [f"--events={name}={name}.csv" for name in KEYS]
    new = [f"--events={name}=new_{name}.csv" for name in KEYS]
    model = str(case.folder / "model")
    assert not main(["predict", model, "test.csv", *new, "--out", "scores.parquet"])
    assert_array_equal(pl.read_parquet("scores.parquet")["score"], case.expected)
    page = ["explain", model, "test.csv", *new, "--entity", "u3", "--out", "one.html"]
    assert not main(page)
    assert "payouts.status" in (tmp_path / "one.html").read_text(encoding="utf-8")
    assert not main(["rings", model, "--out", "rings.csv"])
    capsys.readouterr()
    # The keys and times are those of the earlier model.
    assert not main(["fit", "train.csv", "--like", model, *old, "--json", "--out", "again"])
    again = {one["spec"] for one in json.loads(capsys.readouterr().out)["features"]}
    assert again and eventsift.load("again").layout.logs == case.model.layout.logs


def test_a_model_is_measured_against_one_with_fewer_logs(case):
    fewer = quick_fit(case.train, **OPTIONS, events={"logins": case.old["logins"]}, budget=0.01)
    result = eventsift.evaluate(case.model, case.test, events=case.new, against=fewer)
    alone = eventsift.evaluate(fewer, case.test, events=case.new["logins"])
    assert result["against"]["estimate"] == alone["estimate"] and result["against"]["better"]


def test_a_log_of_which_the_sample_holds_no_key_is_not_refused(case, monkeypatch):
    limits = {"searched": 500, "in_memory": 500, "sample": (2500, 2500)}
    monkeypatch.setattr(disk, "LIMITS", replace(disk.LIMITS, **limits))
    one_shop = pl.concat([case.old["complaints"].with_columns(shop=pl.lit("s1"))] * 200)
    events = keyed(case.old | {"complaints": one_shop})
    model = quick_fit(case.train, **OPTIONS, events=events, features=SPECS, budget=0.01)
    assert given_features(case, model, events=case.new)["trouble"].count()


def test_the_service_takes_late_events_and_keeps_them(case, tmp_path):
    rows, state = case.test.drop("bad").to_dicts(), tmp_path / "state"
    with TestClient(create_app(Scorer(case.model, state)), "http://localhost") as client:
        for name, log in case.new.items():
            for part in (log[::2], log[1::2]):
                answer = client.post(f"/events/{name}", json={"rows": part.to_dicts()})
                assert answer.json()["new"] == part.height
        for route in ("/events", "/events/tickets"):
            refusal = client.post(route, json={"rows": []})
            assert refusal.status_code == 404 and "logins, payouts" in refusal.text
    for replayed in (0, 6):
        with Scorer(case.model, state) as scorer:
            assert scorer.replayed == replayed
            found = [row["score"] for row in scorer.score(rows, record=False)]
        assert_array_equal(found, case.expected)
        (state / "snapshot.safetensors").unlink()
    files = export(case.model, state, tmp_path / "out")
    recorded = {name: files[f"events/{name}"] for name in KEYS}
    assert_array_equal(scores(case.model, case.test, events=recorded), case.expected)


def large_fit(case, **options):
    given = {"events": keyed(case.old), "features": SPECS, "budget": 0.01}
    return quick_fit(case.train, **OPTIONS, **given, **options)


def given_features(case, model, **options):
    found = eventsift.features(case.test, model=model, **options)
    return pl.DataFrame(found.toArrow() if "spark" in options else found).select("paid", "trouble")


def test_a_fit_on_disk_holds_every_log(case, monkeypatch, tmp_path):
    expected = given_features(case, large_fit(case), events=case.new)
    limits = {"searched": 500, "in_memory": 500, "partition": 2000, "sample": (2500, 2500)}
    monkeypatch.setattr(disk, "LIMITS", replace(disk.LIMITS, **limits))
    large_fit(case, out=tmp_path / "model")
    model = eventsift.load(tmp_path / "model")
    assert model.state.pieces.count > 1
    assert_frame_equal(given_features(case, model, events=case.new), expected, check_exact=True)


@pytest.mark.spark
def test_a_fit_on_spark_leaves_only_the_large_logs_outside(case, spark, tmp_path):
    expected = given_features(case, large_fit(case), events=case.new)
    spark.conf.set("spark.eventsift.sampleRows", 1500)
    large_fit(case, spark=spark, out=tmp_path / "model")
    model = eventsift.load(tmp_path / "model")
    assert set(model.state.outside.sizes) == {"logins", "payouts"}
    with pytest.raises(InputError, match="--events logins=FILE and --events payouts=FILE"):
        model.predict(case.test)
    events = case.logs | {"complaints": case.new["complaints"]}
    for where in ({}, {"spark": spark}):
        found = given_features(case, model, events=events, **where)
        assert_frame_equal(found, expected, check_exact=True)


def test_entities_are_described_by_all_their_logs_and_a_leak_costs_only_its_own_column():
    _, logs = payouts()
    users = logs["payouts"].group_by(user="payee").agg(pl.mean("status")).sort("user")
    noise = np.random.default_rng(0).normal(0, 0.1, users.height)
    rows = users.select("user", bad=(pl.col("status") + noise > 0.1).cast(pl.Int8))
    is_bad = pl.col("user").is_in(rows.filter(bad=1)["user"].implode())
    logs["logins"] = logs["logins"].with_columns(status=pl.when(is_bad).then(pl.lit("banned")))
    model = quick_fit(rows[10:], entity="user", time="time", events=keyed(logs), repeats=1)
    assert list(model.summary["left_out"]) == ["logins.status"]
    assert any("status by user in payouts" in formula for formula in formulas(model)[:3])
    assert sorted(model.predict(unlabelled=True)["user"]) == sorted(rows["user"][:10])


def test_a_log_needs_no_entity_and_may_hold_the_same_id_in_another_role():
    rows = pl.DataFrame({"user": ["a", "b"], "time": [9, 9]})
    log = pl.DataFrame({"user": ["a", "a", "a"], "payee": ["b", "b", "a"], "time": [1, 2, 9]})
    events = {"sent": (log, "user"), "received": (log, "user=payee")}
    specs = [
        {"kind": "count", "by": "user", "source": "sent"},
        {"kind": "count", "by": "user", "on": "payee", "source": "received"},
    ]
    found = eventsift.features(rows, spec=specs, time="time", events=events)
    assert found.rows() == [(2, 0), (0, 2)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.csv", ("log", "a.csv", None, None)),
        ("pay=a.csv:user=payee@at", ("pay", "a.csv", "user=payee", "at")),
        ("a.csv:user=payee", ("log", "a.csv", "user=payee", None)),
        ("pay=a.csv@@timestamp", ("pay", "a.csv", None, "@timestamp")),
        ("pay=hdfs://name:9000/logs:user", ("pay", "hdfs://name:9000/logs", "user", None)),
        ("day=1/*.csv", ("log", "day=1/*.csv", None, None)),
        ("pay=day=1/a@10:30.csv:user", ("pay", "day=1/a@10:30.csv", "user", None)),
    ],
)
def test_how_the_option_is_read(text, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1" / "a@10:30.csv").touch()
    ((name, log),) = parse_logs(text).items()
    assert (name, *log.sources, log.key, log.time) == expected


@pytest.mark.parametrize(
    ("events", "source", "message"),
    [
        ({"rows": ("logins", "")}, "rows", "meaning of its own"),
        ({"../x": ("logins", "")}, "rows", "starts with a letter"),
        ({"a": ("logins", ""), "A": ("logins", "")}, "a", "both a and A"),
        ({"a": ("payouts", "user=payee")}, "a", "would see its later events"),
        ({"a": ("complaints", "")}, "a", "no column 'user'.*FILE:KEY"),
        ({"a": ("complaints", "shop")}, "a", "nothing leads to the log 'a'"),
        ({"a": ("logins", "")}, "b", "source 'b' is not one of a, rows"),
        ({"a": ("logins", "")}, "log", 'needs a "source"'),
    ],
)
def test_what_cannot_be_meant_is_refused(events, source, message):
    rows, logs = payouts(50)
    given = {name: (logs[table], key) for name, (table, key) in events.items()}
    spec = [{"kind": "count", "by": "user", "source": source}]
    with pytest.raises(InputError, match=message):
        eventsift.features(rows, spec=spec, entity="user", time="time", events=given)


def test_scoring_refuses_a_log_that_the_model_does_not_have(case):
    log = case.new["logins"]
    for events, message in ((log, "several logs"), ({"tickets": log}, "no log named 'tickets'")):
        with pytest.raises(InputError, match=message):
            case.model.predict(case.test, events=events)
