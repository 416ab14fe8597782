"""With the limits set low, small tables take the ways that large ones do."""

import gc
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, displays, payments, quick_fit
from polars.testing import assert_frame_equal

import eventsift
from eventsift import InputError
from eventsift.pipeline.large import disk

QUICK = {"budget": 0.01, "threads": 2}
GIVEN = [
    {"name": "so_far", "kind": "count", "by": ["card"]},
    {"name": "known", "kind": "label_count", "by": ["shop"]},
]


def limit(monkeypatch, held=1000, partition=2500, searched=1000):
    sizes = {"searched": searched, "in_memory": held, "partition": partition}
    limits = replace(disk.LIMITS, sample=(3000, 12_000), bucket=2 * partition, **sizes)
    monkeypatch.setattr(disk, "LIMITS", limits)
    monkeypatch.setattr("eventsift.pipeline.large.sampling._ENOUGH_CASES", 50)


@pytest.fixture
def large(monkeypatch):
    limit(monkeypatch)
    monkeypatch.setattr("eventsift.pipeline.pieces.Pieces.history", never)


def never(pieces):
    raise AssertionError("The whole history was loaded.")


def held_whole(model):
    pieces = model.state.pieces
    return replace(model, state=replace(model.state, pieces=None, read_history=pieces.history))


def same(got, expected):
    assert_frame_equal(got, expected, check_exact=True)


def test_any_model_scores_the_same_in_pieces(task, monkeypatch):
    rows = pl.concat([task.train.tail(300), task.test]).sample(fraction=1, shuffle=True, seed=0)
    expected = task.model.predict(rows), task.model.features(rows)
    limit(monkeypatch, held=10, partition=1500)
    same(task.model.predict(rows), expected[0])
    same(task.model.features(rows), expected[1])


def test_slices_may_cut_through_groups_whose_times_differ(ranking, monkeypatch):
    rows = ranking.test.sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(pl.col("time") + 900 * (pl.int_range(pl.len()) % 3))
    expected = ranking.model.features(rows), eventsift.evaluate(ranking.model, rows)
    limit(monkeypatch, held=10, partition=500)
    same(ranking.model.features(rows), expected[0])
    assert eventsift.evaluate(ranking.model, rows) == expected[1]


def test_history_is_counted_over_every_row(large, monkeypatch, tmp_path):
    rows = payments(9000)
    train, test = rows.head(8000), rows.tail(900)
    overlapping = pl.concat([train, train.head(500)])
    options = {"id": "payment", "time": "time", "features": GIVEN, "label_delay": "1d"}
    quick_fit(overlapping, **options, **QUICK, test=test, out=tmp_path / "model")
    model = eventsift.load(tmp_path / "model")
    assert model.state.pieces.count > 1
    assert model.summary["data"]["history"] == 8900
    assert "drawn as" in model.summary["split"]

    since = rows[7900:8100]
    got = model.features(test, history=since)
    scores = model.predict(test, history=since)
    earlier = test.join(rows, on="card").filter(pl.col("time_right") < pl.col("time"))
    counts = test.join(earlier.group_by("payment").len(), on="payment", maintain_order="left")
    assert got["so_far"].to_list() == counts["len"].to_list()
    assert model.predict(test.clear()).is_empty()
    assert eventsift.evaluate(model, rows.tail(2000))["trained_on"] > 500
    monkeypatch.undo()
    same(held_whole(model).predict(test, history=since), scores)


def test_training_rows_see_all_of_the_history(large):
    """Typical values come from the rows that were trained on, and a sample would halve them."""
    rows = payments(12_000)
    model = quick_fit(rows, id="payment", time="time", features=GIVEN, **QUICK)
    assert model.summary["typical"]["count(by card)"] == pytest.approx(12_000 / 150 / 2, rel=0.1)


def test_a_history_that_fits_in_memory_is_only_searched_on_a_sample(monkeypatch):
    limit(monkeypatch, held=20_000)
    model = quick_fit(payments(12_000), id="payment", time="time", features=GIVEN, **QUICK)
    assert model.state.pieces is None and model.state.memory
    assert model.summary["data"]["labelled"] == 12_000
    assert model.summary["rows"] < 1500


@pytest.mark.parametrize("held", [1000, 10**6], ids=["on disk", "in memory"])
@pytest.mark.parametrize("shape", ["rows", "entities"])
def test_shuffled_rows_give_the_same_model(shape, held, monkeypatch):
    limit(monkeypatch, held)
    monkeypatch.setattr("eventsift.pipeline.large.reading._PROFILED_ROWS", 1500)
    rows, log = (payments(5000), None) if shape == "rows" else accounts()
    options = {"id": "payment", "features": GIVEN} if log is None else {"entity": "user"}

    def fitted(arranged):
        events = None if log is None else arranged(log)
        model = quick_fit(arranged(rows), events=events, time="time", **options, **QUICK)
        assert "drawn as" in model.summary["split"]
        return model

    first = fitted(lambda table: table)
    second = fitted(lambda table: table.sample(fraction=1, shuffle=True, seed=0))
    for name in ("split", "estimate", "threshold", "typical"):
        assert first.summary[name] == second.summary[name]
    same(first.predict(rows.tail(300)), second.predict(rows.tail(300)))


def test_ranking_leaves_out_what_needs_everyone(large, monkeypatch):
    rows, ads, views = displays(2500)
    train, test = rows.filter(early := pl.col("time") < START + DAY + 600_000), rows.filter(~early)
    options = {"group": "display", "item": "ad", "entity": "user", "time": "time"}
    options |= {"events": views, "join": [(ads, "ad")], **QUICK}
    model = quick_fit(train.sample(fraction=1, shuffle=True, seed=0), **options)
    assert list(model.summary["baselines"]) == ["ctr"]
    scores = model.predict(test, events=views.tail(100), format="lists")
    als = [{"kind": "als", "of": "ad", "by": ["user"]}]
    left_out = quick_fit(train, **options, features=als).summary["left_out"]
    assert [name[:4] for name, why in left_out.items() if "too large" in why] == ["als("]
    monkeypatch.undo()
    same(held_whole(model).predict(test, format="lists"), scores)


def test_entities_with_only_positives(large, monkeypatch):
    rows, log = accounts()
    log = log.with_row_index("event")
    known = rows.filter(pl.col("bad") == 1).sample(400, seed=0)
    own = [{"name": "events", "kind": "count", "by": ["user"], "whole": True}]
    options = {"entity": "user", "time": "time", "event_id": "event", "features": own}
    events = pl.concat([log, log.head(3000)])
    model = quick_fit(known, events=events, positives_only=True, bags=2, **options, **QUICK)
    assert model.summary["data"] == {
        "labelled": 2600,
        "positives": 400,
        "history": 2600,
        "events": log.height,
    }
    scores = model.predict(unlabelled=True)
    assert scores.height == 2200
    assert 0.1 < scores["flag"].mean() < 0.7  # The sample's threshold holds for everyone.
    monkeypatch.undo()
    same(held_whole(model).predict(scores.select("user")), scores)


def test_a_leak_does_not_keep_rows_from_being_known_again(large):
    rows = payments(8000).with_columns(refunded=pl.col("bad"))
    model = quick_fit(rows, id="payment", time="time", features=GIVEN, **QUICK)
    assert list(model.summary["left_out"]) == ["refunded"]
    asked = rows.tail(500).drop("refunded")
    same(model.features(asked, history=rows.drop("refunded")), model.features(asked))
    assert model.features(asked)["so_far"].max() < 8000 / 150 * 1.6


def test_nor_does_a_leak_in_the_log_keep_events_from_it(large):
    rows, log = accounts()
    log = log.join(rows, on="user").with_columns(banned=pl.when(pl.col("bad") == 1).then(7))
    own = [{"name": "events", "kind": "count", "by": ["user"], "whole": True}]
    model = quick_fit(rows, entity="user", events=log.drop("bad"), features=own, **QUICK)
    assert list(model.summary["left_out"]) == ["banned"]
    same(model.features(rows, events=log), model.features(rows))


def test_entities_that_only_the_log_names_are_scored_with_a_warning(large, caplog):
    rows, log = accounts(900)
    rows = rows.with_columns(age=pl.col("bad") + np.random.default_rng(0).normal(size=900))
    model = quick_fit(rows.head(700), entity="user", events=log, **QUICK)
    assert model.predict(unlabelled=True).height == 200
    assert "200 entities have no row with age" in caplog.text


def test_a_disk_without_room_is_named_before_the_work(large, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"GiB of working files.*TMPDIR"):
        quick_fit(payments(5000), time="time")


def test_a_bad_cell_is_named_by_its_row_in_the_file(large):
    rows = payments(8000).with_columns(time=pl.when(pl.col("payment") != "p7000").then("time"))
    with pytest.raises(InputError, match="row 7001"):
        quick_fit(rows, time="time", **QUICK)


def test_working_files_go_and_a_replaced_model_is_noticed(large, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    rows, folder = payments(5000), tmp_path / "model"
    options = {"time": "time", "features": GIVEN, "out": folder, **QUICK}
    scores = quick_fit(rows, **options).predict(rows.tail(50))
    model = eventsift.load(folder)
    model.save(folder)
    assert np.array_equal(model.predict(rows.tail(50))["score"], scores["score"])
    quick_fit(rows.head(4000), **options)
    with pytest.raises(InputError, match="Load it again"):
        model.predict(rows.tail(50))
    gc.collect()
    assert not list(scratch.iterdir())
