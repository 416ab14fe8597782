"""One model gives the same features and scores on the cluster and on one machine."""

import re
from dataclasses import replace

import polars as pl
import pytest
from logs import accounts, displays
from manual.pages import blocks, run
from spark.logs import assert_same, skewed_log

import eventsift
from eventsift import InputError
from eventsift.pipeline.large import disk
from eventsift.simulate import ad_displays, social_accounts

pytestmark = pytest.mark.spark
QUICK = {"models": "lightgbm", "budget": 0.01, "threads": 1}


def written(simulation, folder, monkeypatch):
    simulation.write(folder, ".parquet")
    monkeypatch.chdir(folder)
    return simulation.options_for(".parquet") | QUICK


def of_user(kind, of, **rest):
    return {"kind": kind, "of": of, "by": ["user_id"], **rest}


def part(vector):
    return {"kind": "part", "of": vector, "arg": 0}


TARGETS = of_user("bag", "request_target", whole=True)
ACTIVITY = {"kind": "count", "by": ["user_id"], "whole": True}
NEIGHBOURS = {"kind": "linked_mean", "of": [TARGETS, ACTIVITY], "by": ["user_id"]}
CROWD = {"kind": "distinct", "of": "user_id", "by": ["request_ip"], "whole": True}
PROFILE = [
    NEIGHBOURS,
    part({"kind": "value_rates", "of": TARGETS}),
    part({"kind": "factors", "of": of_user("bag", "request_ip", whole=True)}),
    {"kind": "linear_score", "of": TARGETS},
    of_user("mean", CROWD, whole=True, per=["request_ip"]),
]
VIEWED = {"of": "ad.document_id", "by": ["uuid"], "on": ["document_id"]}
RANKING = [
    {"kind": "item_to_item", **VIEWED},
    {"kind": "cosine", "of": ["page_topics.topic_id", "ad_topics.topic_id"]},
    {"kind": "rank", "of": {"kind": "label_rate", "by": ["ad_id"]}, "by": ["display_id"]},
]


def test_rows_fitted_on_one_machine(spark):
    log = skewed_log().sort("t")
    train, since, new = log[:3000], log[2800:4000], log[3900:].sample(fraction=1, shuffle=True)
    given = [{"kind": "label_rate", "by": ["user"]}, {"kind": "gap", "by": ["side"]}]
    options = {"label": "bad", "id": "id", "time": "t", "label_delay": "1h", "features": given}
    model = eventsift.fit(train, **options | QUICK | {"models": "lightgbm,linear"})
    frames = [spark.createDataFrame(table.to_arrow()) for table in (new, since)]
    got = eventsift.predict(model, frames[0], history=frames[1])
    assert got.sparkSession is spark
    assert_same(got, model.predict(new, history=since))
    got = eventsift.features(frames[0], model=model, history=frames[1])
    assert_same(got, model.features(new, history=since))


def test_entities_fitted_on_one_machine(spark, tmp_path, monkeypatch):
    options = written(social_accounts(0.0005), tmp_path, monkeypatch)
    model = eventsift.fit("train.parquet", features=PROFILE, **options)
    spark.conf.set("spark.eventsift.pieceRows", 5000)
    # Training rows read other folds, and events that are held already count once.
    got = eventsift.features("train.parquet", model=model, events="requests.parquet", spark=spark)
    assert_same(got, model.features("train.parquet"))
    got = eventsift.predict(model, unlabelled=True, spark=spark).orderBy("user_id")
    assert_same(got, model.predict(unlabelled=True).sort("user_id"))


def test_ranking_fitted_on_one_machine(spark, tmp_path, monkeypatch):
    options = written(ad_displays(0.0001), tmp_path, monkeypatch)
    model = eventsift.fit("clicks_train.parquet", features=RANKING, **options)
    spark.conf.set("spark.eventsift.pieceRows", 20_000)
    shape = {"format": "lists", "top": 3}
    got = eventsift.predict(model, "clicks_test.parquet", spark=spark, out="lists.parquet", **shape)
    expected = model.predict("clicks_test.parquet", **shape)
    assert_same(got, expected)
    assert pl.read_parquet("lists.parquet/*.parquet").equals(expected)


def sample_on_both(spark, monkeypatch, rows):
    """Give the cluster and the disk the same limits, so that both search on such a sample."""
    spark.conf.set("spark.eventsift.pieceRows", 2000)
    spark.conf.set("spark.eventsift.sampleRows", rows)
    limits = replace(disk.LIMITS, searched=rows, sample=(rows, rows), in_memory=rows, partition=900)
    monkeypatch.setattr(disk, "LIMITS", limits)


def test_shuffled_rows_on_the_cluster_give_the_model_of_one_machine(spark, monkeypatch):
    """With weights, which XGBoost's ranker for Spark would ignore."""
    rows = displays(900)[0].with_columns(worth=1.0 + 9 * pl.col("user").str.ends_with("3"))
    sample_on_both(spark, monkeypatch, 1500)
    options = {"label": "bad", "group": "display", "item": "ad", "time": "time", "weight": "worth"}
    options |= QUICK | {"models": "xgboost", "params": ["xgboost.objective=rank:ndcg"]}
    options["features"] = [{"kind": "count", "by": ["user"]}]
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    on_spark = eventsift.fit(spark.createDataFrame(shuffled.to_arrow()), **options)
    on_disk = eventsift.fit(rows, **options)
    for name in ("split", "estimate", "data", "typical"):
        assert on_spark.summary[name] == on_disk.summary[name]
    # In the sample, a user has under half as many rows.
    typical = on_spark.summary["typical"]["count(by user)"]
    assert typical == pytest.approx(rows.height / 100 / 2, rel=0.25)
    assert on_spark.predict(rows.tail(200), history=rows).equals(on_disk.predict(rows.tail(200)))


def test_rows_fitted_on_the_cluster_keep_their_history_outside(spark, tmp_path, monkeypatch):
    log = skewed_log(8000).sort("t")
    train, new = tmp_path / "train.parquet", log[7020:]
    log[:7000].write_parquet(train)
    sample_on_both(spark, monkeypatch, 3000)
    given = [{"kind": "label_rate", "by": [key]} for key in ("user", "shop")]
    options = {"label": "bad", "id": "id", "time": "t", "features": given} | QUICK
    options["models"] = "xgboost"
    eventsift.fit(train, spark=spark, out=tmp_path / "model", **options)

    model = eventsift.load(tmp_path / "model")
    assert model.summary["data"]["labelled"] == 7000
    assert model.summary["spark"]["sample"] < 3500
    assert (tmp_path / "model" / "report.html").is_file()
    for where in ({}, {"spark": spark}):
        with pytest.raises(InputError, match=r"7,000 rows .* with --history"):
            eventsift.predict(model, new, **where)
    scores = model.predict(new, history=train)
    assert_same(eventsift.predict(model, new, history=train, spark=spark), scores)
    assert scores["score"].mean() == pytest.approx(new["bad"].mean(), abs=0.04)
    assert pl.select(pl.corr(scores["score"], new["bad"])).item() > 0.25
    # XGBoost's estimators hand the rows over through pandas, and draw other rows for each tree.
    one_machine = eventsift.fit(train, **options).predict(new)["score"]
    assert not one_machine.equals(scores["score"])
    assert pl.select(pl.corr(scores["score"], one_machine)).item() > 0.95
    assert scores["score"].mean() == pytest.approx(one_machine.mean(), abs=0.01)
    # Labels that the model was not fitted on wait for the next fit.
    assert model.predict(new, history=pl.concat([log[:7000], new])).equals(scores)


def test_entities_fitted_on_the_cluster_name_what_is_left_out(spark, tmp_path, monkeypatch):
    options = written(social_accounts(0.0005), tmp_path, monkeypatch)
    events = len(pl.read_parquet("requests.parquet"))
    spark.conf.set("spark.eventsift.pieceRows", 5000)
    spark.conf.set("spark.eventsift.sampleRows", events - 1)
    options["join"] = [f"{(tmp_path / 'profiles.parquet').as_uri()}:user_id"]
    model = eventsift.fit("train.parquet", features=PROFILE[:2], spark=spark, **options)
    assert any(name.startswith("linked_mean") for name in model.summary["left_out"])
    with pytest.raises(InputError, match="with --events"):
        model.predict("test.parquet")
    scores = model.predict("test.parquet", events="requests.parquet")
    got = eventsift.predict(model, "test.parquet", events="requests.parquet", spark=spark)
    assert_same(got, scores)


def test_ranking_fitted_on_the_cluster_factorises_every_user(spark, tmp_path, monkeypatch):
    options = written(ad_displays(0.0001), tmp_path, monkeypatch) | {"hindsight": True}
    spark.conf.set("spark.eventsift.pieceRows", 20_000)
    spark.conf.set("spark.eventsift.sampleRows", 20_000)
    model = eventsift.fit("clicks_train.parquet", spark=spark, **options)
    als = model.ensemble.recipe.baselines["als"]
    viewers = pl.read_parquet("page_views.parquet")["uuid"].n_unique()
    assert len(model.state.tables[als.expansion.formula]["users"]) == viewers
    named = {"history": "clicks_train.parquet", "events": "page_views.parquet"}
    assert model.features("clicks_test.parquet", **named)[als.name].is_not_null().mean() > 0.3
    got = eventsift.predict(model, "clicks_test.parquet", spark=spark, **named)
    assert_same(got, model.predict("clicks_test.parquet", **named))


def test_positives_only_take_their_unknowns_from_the_log(spark, tmp_path):
    labels, log = accounts(1500)
    known = labels.filter(pl.col("bad") == 1).sample(300, seed=0)
    log.write_parquet(events := tmp_path / "log.parquet")
    spark.conf.set("spark.eventsift.pieceRows", 5000)
    spark.conf.set("spark.eventsift.sampleRows", 2000)
    given = [{"kind": "distinct", "of": "ip", "by": ["user"], "whole": True}]
    options = {"label": "bad", "entity": "user", "time": "time", "features": given, "bags": 2}
    model = eventsift.fit(known, events=events, positives_only=True, spark=spark, **options | QUICK)
    assert (model.summary["data"]["labelled"], model.summary["data"]["positives"]) == (1500, 300)
    scores = model.predict(unlabelled=True, events=events).join(labels, on="user")
    assert scores.height == 1200
    assert scores.select(pl.corr("score", "bad")).item() > 0.25
    assert 0.1 < scores["flag"].mean() < 0.7  # The sample's threshold holds for everyone.


def test_the_manuals_examples_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, log = accounts(400)
    labels.rename({"bad": "bot"}).head(300).write_parquet("users.parquet")
    labels.drop("bad").tail(100).write_parquet("new_users.parquet")
    log.with_columns(day=pl.col("time") // 86_400).write_parquet("views", partition_by="day")
    spark.conf.set("spark.eventsift.pieceRows", 5000)

    def adapted(code):
        """A process has one session, and its Java stays in the folder where it started."""
        code = code.replace("local[8]", spark.conf.get("spark.master"))
        code = re.sub(
            r'"(\w*users.parquet|views)"', lambda name: repr(str(tmp_path / name[1])), code
        )
        return code.replace('time="time"', f'time="time", **{QUICK}')

    found = [(language, adapted(code)) for language, code in blocks("docs/spark.md", "# Spark")]
    assert run(found, ("--models", "lightgbm", "--budget", "1s")) == 3
    assert pl.read_csv("scores.csv").height == 100
