"""Nothing that was acknowledged is lost or doubled."""

import itertools
import random
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress

import httpx2
import polars as pl
import pytest
from serve.traffic import SECOND, model_of, one_by_one, scores, table, traffic

from eventsift import InputError
from eventsift.featurize.specs import make
from eventsift.serve import Scorer, StoreError, export
from eventsift.serve.storage import exporting, snapshots

BY = {"by": ("k",)}
SPECS = [make("count", **BY), make("mean", make("gap", **BY), **BY), make("label_rate", **BY)]
SPECS += [make("distinct", "v", **BY, over=50 * SECOND)]
TIMED = {"id": "id", "time": "t", "time_unit": "1s", "label_delay": "2s"}
TRAIN, TEST = traffic(0, 200), traffic(1, 90, 100, 200)


@pytest.fixture(scope="module")
def model():
    return model_of(table(TRAIN), SPECS, **TIMED)


def test_kill_9_under_concurrent_clients(launch, fitted, tmp_path):
    address, finishing = [None], threading.Event()
    acknowledged = {"score": [], "events": []}

    def client(number):
        # Events have no id, so only the idempotency key keeps a retry from counting again.
        route = ("score", "events")[number % 2]
        with httpx2.Client(trust_env=False) as http:
            for turn in itertools.takewhile(lambda _: not finishing.is_set(), itertools.count()):
                row = {"id": f"{number}-{turn}", "t": 100 + turn, "k": "a", "v": "b", "x": turn}
                key = {"Idempotency-Key": row["id"]} if route == "events" else {}
                for _ in range(3000):
                    with suppress(httpx2.TransportError):
                        answer = http.post(
                            f"{address[0]}/{route}", json={"rows": [row]}, headers=key
                        )
                        acknowledged[route].append(row if answer.status_code == 200 else None)
                        break
                    time.sleep(0.02)

    process, address[0] = launch()
    clients = [threading.Thread(target=client, args=(n,), daemon=True) for n in range(4)]
    for thread in clients:
        thread.start()
    for pause in (random.Random(seed).uniform(0.2, 0.6) for seed in range(3)):
        time.sleep(pause)
        process.kill()
        process.wait()
        process, address[0] = launch()
    finishing.set()
    for thread in clients:
        thread.join()
    process.kill()
    process.wait()

    files = export(fitted, tmp_path / "state", tmp_path / "out")
    for route, name in (("score", "rows"), ("events", "events")):
        assert len(acknowledged[route]) > 10
        assert sorted(pl.read_csv(files[name])["id"]) == sorted(
            r["id"] for r in acknowledged[route]
        )
    with Scorer(fitted, tmp_path / "state") as scorer:
        probe = [{"id": "probe", "t": 10**5, "k": "a", "v": "b", "x": 1}]
        rows, events = (table(acknowledged[route]) for route in ("score", "events"))
        expected = scorer.model.predict(table(probe), history=rows, events=events, allow_gap=True)
        assert scores(scorer.score(probe)) == scores(expected)
    counter = model_of(
        table([row | {"k": "c"} for row in TRAIN]),
        [make("count", **BY), make("count", **BY, source="rows")],
        **TIMED,
        entity="k",
        events=table(traffic(1, 50, keys="bc"), "y", "id"),
    )
    with Scorer(counter, tmp_path / "state") as scorer:
        scorer.score([probe[0] | {"id": "another"}])
        assert counter.ensemble.learners[0][0].numbers.tolist() == [[len(events), len(rows)]]


@contextmanager
def full_disk():
    """No file can be written beyond its first bytes."""
    resource = pytest.importorskip("resource")
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_changes_nothing(model, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "warn", (warnings := []).append)
    expected = scores(model.predict(table(TEST)))
    with Scorer(model, tmp_path) as scorer:
        found = scorer.score(TEST[:30])
        scorer.add_labels(TRAIN[:1])
        with full_disk():
            with pytest.raises(StoreError, match="nothing was recorded"):
                scorer.score(traffic(2, 40, 100, 150))
            with pytest.raises(StoreError):
                scorer.add_labels([row | {"y": 1} for row in TRAIN])
            assert scores(scorer.score(TEST[30:], record=False)) == expected[30:]
            scorer.snapshot()
        assert "Nothing is lost" in warnings[0]
        found += scorer.score(TEST[30:60])
        with full_disk():
            scorer.close()
    with Scorer(model, tmp_path) as scorer:
        assert scores(found + scorer.score(TEST[60:])) == expected


def test_a_restart_replays_only_what_follows_the_snapshot(model, tmp_path, monkeypatch):
    scorer = Scorer(model, tmp_path)
    found = one_by_one(scorer, TEST[:40])
    monkeypatch.setattr(snapshots, "_WORK_BETWEEN", 0)
    monkeypatch.setattr(snapshots, "_WORK_PER_SAVING", 0)
    scorer._snapshots.wait()
    found += scorer.score(TEST[40:50])
    monkeypatch.setattr(scorer._snapshots, "save", lambda *_: None)
    found += one_by_one(scorer, TEST[50:57])
    scorer.close()
    with Scorer(model, tmp_path) as scorer:
        assert scorer.replayed == 7
        found += scorer.score(TEST[57:70])
    file = tmp_path / snapshots.FILE
    file.write_bytes(file.read_bytes()[:-9] + b"scratched")
    with Scorer(model, tmp_path) as scorer:
        assert scorer.replayed == scorer.recorded
        assert scores(found + scorer.score(TEST[70:])) == scores(model.predict(table(TEST)))


def test_an_idempotency_key_outlives_a_restart(model, tmp_path):
    with Scorer(model, tmp_path) as scorer:
        first = scorer.score(TEST[5:7], idempotency_key="one")
        scorer.score(TEST[:5])
    with Scorer(model, tmp_path) as scorer:
        assert scorer.score(TEST[5:7], idempotency_key="one") == first
        assert scorer.recorded == 2
        with pytest.raises(InputError, match="used for other rows"):
            scorer.score(TEST[7:], idempotency_key="one")


def test_a_second_process_is_refused(launch, fitted, tmp_path):
    with Scorer(fitted, tmp_path / "state"):
        with pytest.raises(InputError, match="in use"):
            Scorer(fitted, tmp_path / "state")
        process, said = launch()
        assert process.wait() == 2
        assert "in use by another process" in said


def test_a_newer_format_and_a_folder_of_other_files_are_refused(model, tmp_path):
    Scorer(model, tmp_path / "state").close()
    with closing(sqlite3.connect(tmp_path / "state" / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="state format 99"):
        Scorer(model, tmp_path / "state")
    with pytest.raises(InputError, match="holds other files"):
        Scorer(model, tmp_path)


def test_a_model_fitted_on_the_export_takes_over(model, tmp_path):
    state = tmp_path / "state"
    with Scorer(model, state) as scorer:
        one_by_one(scorer, TEST[:40] + TEST[:5])
        scorer.add_labels([row | {"y": 1 - row["y"]} for row in TEST[:30]])
        scorer.add_labels(TEST[:30])
        recorded = pl.read_csv(export(model, state, tmp_path / "out")["rows"])
        one_by_one(scorer, TEST[40:60])
    assert recorded.to_dicts() == TEST[:30] + [row | {"y": None} for row in TEST[30:40]]

    specs = [make("spread", "x", by=("v",)), *SPECS]
    newer = model_of(pl.concat([table(TRAIN), recorded]), specs, **TIMED)
    expected = scores(newer.predict(table(TEST[60:]), history=table(TEST[40:60], "y")))
    with Scorer(newer, state) as scorer:
        found = scorer.score(TEST[60:70])
    with pytest.raises(InputError, match="Give a new --state"):
        Scorer(model_of(table(TRAIN, "id"), SPECS, time="t", time_unit="1s"), state)
    with Scorer(newer, state) as scorer:
        assert scorer.replayed == 0
        assert scores(found + scorer.score(TEST[70:])) == expected


@pytest.mark.parametrize("changed", ["rows' table", "log's table", "sets", "log's id", "delay"])
def test_a_snapshot_is_not_used_once_what_it_was_made_from_has_changed(changed, tmp_path):
    def fitted(change):
        def differs(name, usual, other):
            return other if change == name else usual

        tables = {
            "prices.csv:v": "v,price\nb,2\np,3\na," + differs("rows' table", "1", "9"),
            "sizes.csv:w": "w,size\nb,2\np,3\na," + differs("log's table", "1", "9"),
            "topics.csv:v": "v,topic\na,s\nb,s\np,s\n" + differs("sets", "a,t", "b,t"),
        }
        for name, text in tables.items():
            (tmp_path / name.split(":")[0]).write_text(text)
        log = table(traffic(3, 90), "y").rename({"v": "w", "id": "event"})
        specs = [make("mean", "size", **BY), make("mean", "x", **BY), make("label_rate", **BY)]
        specs += [make("sum", of, **BY, source="rows") for of in ("price", make("size", "topic"))]
        return model_of(
            table([row for row in TRAIN if row["k"]]),
            specs,
            **TIMED | {"label_delay": differs("delay", "2s", "90s")},
            **{"entity": "k", "event_id": "event"},
            events=log.with_columns(pl.col("x") + differs("log's id", 0, 1)),
            join=[f"{tmp_path}/{name}" for name in tables],
        )

    rows, before = [row for row in TEST if row["k"]], fitted(None)
    with Scorer(before, tmp_path / "state") as scorer:
        scorer.score(rows[:30])
    after = fitted(changed)
    expected = scores(after.predict(table(rows)))[30:]
    assert expected != scores(before.predict(table(rows)))[30:]
    with Scorer(after, tmp_path / "state") as scorer:
        assert scores(scorer.score(rows[30:])) == expected


def test_a_snapshot_is_not_used_with_another_journal(model, tmp_path):
    for name, rows in (("own", TEST[:30]), ("other", traffic(7, 30, 100, 120))):
        with Scorer(model, tmp_path / name) as scorer:
            scorer.score(rows)
    (tmp_path / "other" / snapshots.FILE).copy_into(tmp_path / "own")
    with Scorer(model, tmp_path / "own") as scorer:
        assert scores(scorer.score(TEST[30:])) == scores(model.predict(table(TEST)))[30:]


def shouting(rows):
    return [{name.upper(): value for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("at_once", [2, 2000])
def test_fields_may_be_spelled_otherwise_in_each_request(model, tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(exporting, "_AT_ONCE", at_once)
    state, respelled = tmp_path / "state", TEST[:5] + shouting(TEST[5:30]) + TEST[30:40]
    with Scorer(model, state) as scorer:
        one_by_one(scorer, respelled)
        for row in respelled[:20]:
            scorer.add_labels([row])
    recorded = pl.read_csv(export(model, state, tmp_path / "out")["rows"])
    assert recorded.to_dicts() == TEST[:20] + [row | {"y": None} for row in TEST[20:40]]

    newer = model_of(table(TRAIN), [make("spread", "x", by=("v",)), *SPECS], **TIMED)
    with Scorer(newer, state) as scorer:
        expected = newer.predict(table(TEST[40:]), history=recorded)
        assert scores(scorer.score(TEST[40:])) == scores(expected)
