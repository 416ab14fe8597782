"""What is always true of a fitted model."""

import json
import shutil
import stat

import numpy as np
import polars as pl
import pytest
from logs import DAY, HOUR, START, named, payments, quick_fit, scores
from numpy.testing import assert_array_equal

import eventsift


def column(model, rows, name, **context):
    return model.features(rows, **context)[name].to_numpy()


def test_every_shape_learns_and_reloads_to_the_same_scores(task):
    result = eventsift.evaluate(task.model, task.test)
    assert result["interval"][0] > result["chance"] + 0.1
    assert_array_equal(scores(task.model, task.test), scores(task.fresh, task.test))


# No look-ahead.


@pytest.mark.parametrize("name", ["delayed", "timed", "ranking"])
def test_later_rows_never_change_an_earlier_score(name, request):
    task = request.getfixturevalue(name)
    early = task.test.filter(pl.col("time") <= pl.col("time").median())
    assert_array_equal(scores(task.model, early), scores(task.model, task.test)[: early.height])


def test_later_events_never_change_a_ranking(ranking):
    later = ranking.views.with_columns(time=ranking.test["time"].max())
    before = scores(ranking.model, ranking.test)
    assert_array_equal(scores(ranking.model, ranking.test, events=later), before)
    earlier = later.with_columns(time=ranking.test["time"].min() - 1)
    assert ranking.model.predict(ranking.test, events=earlier).height == len(before)


def test_a_row_sees_strictly_earlier_rows_only(timed):
    rows = pl.concat([timed.train, timed.test])
    expected = rows.select(pl.col("time").rank("min").over("card") - 1).to_series()
    assert_array_equal(column(timed.model, rows, "so_far"), expected)


def test_hindsight_is_needed_to_look_ahead():
    spec = [{"name": "all", "kind": "count", "by": ["card"], "whole": True}]
    rows = payments(300)
    with pytest.raises(eventsift.InputError, match="--hindsight"):
        quick_fit(rows, time="time", features=spec)
    found = eventsift.features(rows, spec=spec, time="time", hindsight=True)["all"]
    assert_array_equal(found, rows.select(pl.len().over("card")).to_series())


# No label reaches its own features.


def test_labels_of_the_scored_rows_are_never_read(task):
    flipped = task.test.with_columns(bad=1 - pl.col("bad"))
    assert_array_equal(scores(task.model, flipped), scores(task.model, task.test.drop("bad")))


def test_a_label_counts_from_its_time_plus_the_delay(delayed):
    rows = pl.concat([delayed.train, delayed.test])
    asked = delayed.test.tail(40)
    expected = [
        rows.filter(pl.col("shop") == shop, pl.col("time") + 2 * DAY < time)["bad"].sum()
        for shop, time in asked.select("shop", "time").rows()
    ]
    assert_array_equal(column(delayed.model, asked, "hits", history=delayed.test), expected)


def test_rows_younger_than_the_delay_are_not_trained_on(delayed):
    due = delayed.train.filter(pl.col("time") <= pl.col("time").max() - 2 * DAY)
    assert delayed.model.summary["data"]["labelled"] == due.height


def test_without_a_delay_later_labels_wait_for_the_next_fit(timed, caplog):
    given = scores(timed.model, timed.test, history=timed.test)
    assert_array_equal(given, scores(timed.model, timed.test))
    assert "wait for the next fit" in caplog.text


def test_a_training_row_without_a_time_counts_neither_itself_nor_its_label(untimed):
    sizes = untimed.train.select(pl.len().over("card").alias("card"), pl.len().over("shop"))
    assert_array_equal(column(untimed.model, untimed.train, "so_far"), sizes["card"] - 1)
    assert (column(untimed.model, untimed.train, "known") < sizes["len"].to_numpy()).all()


# Order and batching do not matter.


def test_shuffling_changes_no_score(task):
    order = np.random.default_rng(0).permutation(task.test.height)
    assert task.model.predict(task.test[order]).equals(task.model.predict(task.test)[order])


@pytest.mark.parametrize("name", ["delayed", "timed", "ranking"])
def test_pieces_with_history_give_the_same_scores(name, request):
    task = request.getfixturevalue(name)
    rows = task.test.drop("bad")
    cut = rows.height // 2 if name != "ranking" else (rows["display"] == "d1400").arg_true()[0]
    pieces = [
        scores(task.model, rows.head(cut)),
        scores(task.model, rows.slice(cut), history=rows.head(cut)),
    ]
    assert_array_equal(np.concatenate(pieces), scores(task.model, rows))


def test_resuming_and_replaying_agree(delayed):
    with_an_old_row = pl.concat([delayed.train.head(1), delayed.test])
    assert_array_equal(
        scores(delayed.model, with_an_old_row)[1:], scores(delayed.model, delayed.test)
    )


def test_scoring_in_pieces_changes_nothing(task, monkeypatch):
    whole = task.model.predict(task.test)
    monkeypatch.setattr("eventsift.pipeline.batch._PIECE_CELLS", 2000)
    assert task.model.predict(task.test).equals(whole)


@pytest.mark.parametrize("name", ["untimed", "entities"])
def test_without_a_time_a_row_scores_the_same_alone(name, request):
    task = request.getfixturevalue(name)
    assert_array_equal(scores(task.model, task.test.head(1)), scores(task.model, task.test)[:1])


# Nothing counts twice, and nothing is dropped.


def test_overlapping_history_counts_once(delayed):
    overlapping = pl.concat([delayed.train.tail(500), delayed.test, delayed.test.head(50)])
    assert_array_equal(
        scores(delayed.model, delayed.test, history=overlapping),
        scores(delayed.model, delayed.test, history=delayed.test),
    )


def test_the_same_key_with_other_values_is_a_new_row(timed):
    asked = timed.test.head(1)
    old = timed.train.filter(pl.col("card") == asked["card"][0]).head(1)
    before = column(timed.model, asked, "so_far")
    assert column(timed.model, asked, "so_far", history=old) == before
    changed = old.with_columns(pl.col("amount") + 1)
    assert column(timed.model, asked, "so_far", history=changed) == before + 1


def test_a_new_label_replaces_the_old_one(delayed):
    asked = delayed.test.head(1)
    old = delayed.train.filter(pl.col("shop") == asked["shop"][0], pl.col("bad") == 0).head(1)
    before = delayed.model.features(asked)
    after = delayed.model.features(asked, history=old.with_columns(bad=1))
    assert (after["hits"][0], after["known"][0]) == (before["hits"][0] + 1, before["known"][0])


def test_events_count_by_content_and_multiplicity(entities):
    asked = entities.test.head(1)
    own = entities.log.filter(pl.col("user") == asked["user"][0])
    assert column(entities.model, asked, "events", events=entities.log) == own.height
    thrice = pl.concat([own.head(1)] * 3)
    assert column(entities.model, asked, "events", events=thrice) == own.height + 2


def test_events_with_one_id_count_once():
    log = pl.DataFrame({"user": ["a", "a", "a"], "event": ["1", "1", "2"], "ip": ["x", "y", "x"]})
    spec = [{"name": "n", "kind": "count", "by": ["user"]}]
    rows = pl.DataFrame({"user": ["a", "b"]})
    found = eventsift.features(rows, spec=spec, entity="user", events=log, event_id="event")
    assert found["n"].to_list() == [2, 0]


# Ids are text.


def test_ids_stay_exactly_as_typed(tmp_path, timed):
    ids = ["007", "7", "12345678901234567890", "12345678901234567891"]
    timed.test.head(4).with_columns(payment=pl.Series(ids)).write_csv(tmp_path / "new.csv")
    timed.model.predict(tmp_path / "new.csv", out=tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv", infer_schema=False)["payment"].to_list() == ids


def test_an_unseen_id_is_never_another(timed):
    strangers = timed.test.head(300).with_columns(card=named("c0", np.arange(300)))
    assert not column(timed.model, strangers, "so_far").any()


def test_csv_and_parquet_give_the_same_scores(task, tmp_path):
    task.test.write_csv(tmp_path / "new.csv")
    assert_array_equal(scores(task.model, tmp_path / "new.csv"), scores(task.model, task.test))


def test_a_19_digit_clock_keeps_neighbouring_ticks_apart():
    rows = pl.DataFrame({"t": [str(1_700_000_000_000_000_000 + tick) for tick in (0, 1, 1, 2)]})
    found = eventsift.features(rows, spec=[{"name": "n", "kind": "count"}], time="t")
    assert found["n"].to_list() == [0, 1, 1, 3]


# Same input and seed, same model.


def test_the_same_seed_gives_the_same_model_on_any_number_of_threads():
    rows = payments(4000)
    first, second, other = (
        scores(quick_fit(rows, id="payment", time="time", models=None, **options), rows)
        for options in ({"threads": 1}, {"threads": 2}, {"seed": 1})
    )
    assert_array_equal(first, second)
    assert (first != other).any()


# A model is data.


def test_the_folder_holds_only_data_that_only_its_owner_can_read(task):
    for path in [task.folder, *task.folder.rglob("*")]:
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        assert path.is_dir() or path.suffix in {
            ".json",
            ".parquet",
            ".safetensors",
            ".txt",
            ".html",
        }


def test_columns_that_nothing_reads_are_not_stored(tmp_path):
    rows = payments(4000).with_columns(note=pl.lit("private words"), old=pl.lit("ignored words"))
    quick_fit(rows, id="payment", time="time", ignore="old", out=tmp_path / "model")
    stored = pl.read_parquet(tmp_path / "model" / "rows.parquet").columns
    assert "card" in stored
    assert not {"note", "old"} & set(stored)


def test_out_replaces_only_a_model_and_keeps_what_lies_beside_it(timed, untimed, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(eventsift.InputError, match="is not a model"):
        timed.model.save(tmp_path)
    timed.model.save(tmp_path / "model")
    (tmp_path / "model" / "scores.csv").write_text("mine")
    untimed.model.save(tmp_path / "model")
    assert (tmp_path / "model" / "scores.csv").read_text() == "mine"
    assert eventsift.load(tmp_path / "model").summary == untimed.model.summary


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_save_leaves_the_earlier_model_whole(
    timed, untimed, tmp_path, monkeypatch, failure
):
    def fail(*_):
        raise failure

    timed.model.save(tmp_path / "model")
    monkeypatch.setattr("eventsift.pipeline.folder.save_file", fail)
    with pytest.raises((KeyboardInterrupt, eventsift.InputError)):
        untimed.model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert eventsift.load(tmp_path / "model").summary == timed.model.summary


def test_any_damaged_file_is_a_clear_error(ranking, tmp_path):
    files = json.loads((ranking.folder / "model.json").read_text())["files"]
    for place, name in enumerate(["model.json", *files]):
        copy = shutil.copytree(ranking.folder, tmp_path / str(place))
        (copy / name).write_bytes((copy / name).read_bytes()[:-20])
        with pytest.raises(eventsift.InputError, match="damaged"):
            eventsift.load(copy)


def test_a_newer_format_is_refused(timed, tmp_path):
    copy = shutil.copytree(timed.folder, tmp_path / "model")
    index = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(index | {"eventsift_format": 99}))
    with pytest.raises(eventsift.InputError, match="Upgrade eventsift"):
        eventsift.load(copy)


def test_a_model_cannot_point_at_a_file_outside_its_folder(timed, tmp_path):
    copy = shutil.copytree(timed.folder, tmp_path / "model")
    (copy / "rows.parquet").rename(tmp_path / "elsewhere.parquet")
    (copy / "rows.parquet").symlink_to(tmp_path / "elsewhere.parquet")
    with pytest.raises(eventsift.InputError, match=r"rows\.parquet"):
        eventsift.load(copy)


def test_a_time_far_in_the_future_is_just_a_late_row(timed):
    far = timed.test.head(1).with_columns(time=pl.lit(START + 3000 * DAY + HOUR, pl.Int64))
    together = scores(timed.model, pl.concat([far, timed.test]))
    assert_array_equal(together[1:], scores(timed.model, timed.test))
