"""Given specs: the cluster against one machine."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from spark.logs import assert_same, skewed_log

import eventsift
from eventsift.cli.main import main
from eventsift.tables import write_table

pytestmark = pytest.mark.spark
NUMERIC = ("sum", "mean", "spread", "least", "most")


def specs_by(by, **scope):
    specs = [{"kind": "count"}, {"kind": "distinct", "of": "shop"}]
    specs += [{"kind": kind, "of": "amount"} for kind in NUMERIC]
    return [spec | {"by": by} | scope for spec in specs]


def test_every_reducer_over_the_past_and_the_whole_log(spark, tmp_path):
    specs = []
    for by in (["user"], ["side"], []):
        specs += [*specs_by(by), *specs_by(by, over="1h"), *specs_by(by, whole=True)]
        own = [{"kind": kind} for kind in ("gap", "age")]
        own += [{"kind": kind, "over": "30m"} for kind in ("decayed", "peak", "gap", "age")]
        own += [{"kind": "last", "of": of, "over": "2m"} for of in ("shop", "amount")]
        own += [{"kind": kind, "of": "shop"} for kind in ("last", "changed", "entropy")]
        own += [{"kind": "next_gap", "whole": True}, {"kind": "last", "of": "amount"}]
        own += [{"kind": "quantile", "of": "amount", "arg": 0.3, "whole": True}]
        own += [{"kind": "entropy", "of": "shop", "whole": True}]
        specs += [spec | {"by": by} for spec in own]
    bag = {"kind": "bag", "of": {"kind": "words", "of": "shop"}, "by": ["user"], "whole": True}
    specs += [{"kind": "size", "of": bag}, {"kind": "count", "by": ["side"], "on": ["user"]}]
    # Files of different sizes, which Spark would read largest first.
    log = skewed_log()
    for number, (start, size) in enumerate([(0, 300), (300, 3500), (3800, 1200)]):
        log.slice(start, size).write_parquet(tmp_path / f"part-{number}.parquet")
    options = {"spec": specs, "time": "t", "hindsight": True}
    got = eventsift.features(tmp_path, spark=spark, **options)
    assert_same(got, eventsift.features(log, **options))


@pytest.mark.parametrize("timing", [{}, {"time": "t", "label_delay": "2h"}, {"time": "t"}], ids=str)
def test_labels_are_released_and_folded_as_on_one_machine(spark, timing):
    log = skewed_log()
    log = log.with_columns(pl.when(pl.int_range(pl.len()) % 5 > 0).then("bad"))
    log = pl.concat([log, log.head(100)])  # These count once.
    kinds = ["label_rate", "label_count", "count", *["last_label", "since_positive"] * bool(timing)]
    specs = [{"kind": kind, "by": [key]} for kind in kinds for key in ("user", "shop")]
    specs += [{"kind": "label_rate", "by": ["user"], "over": "5h"}] * bool(timing)
    options = {"spec": specs, "label": "bad", "id": "id", **timing}
    got = eventsift.features(spark.createDataFrame(log.to_arrow()), **options)
    assert_same(got, eventsift.features(log, **options))


def test_a_list_of_tables_is_stacked_in_order(spark, tmp_path):
    log = skewed_log().head(900)
    log.head(300).write_parquet(tmp_path / "z.parquet")
    log[300:600, ::-1].write_csv(tmp_path / "a.csv")
    parts = [
        tmp_path / "z.parquet",
        tmp_path / "a.csv",
        spark.createDataFrame(log[600:].to_arrow()),
    ]
    options = {"spec": specs_by(["user"]), "time": "t"}
    assert_same(eventsift.features(parts, **options), eventsift.features(log, **options))


def test_formulas_are_escaped_and_read_back_as_on_one_machine(spark, tmp_path):
    texts = ["=1+2", "'=1+2", "'plain", "-5", "'-5", "@a", "+1"]
    log = pl.DataFrame({"t": range(21), "=a.b": texts * 3})
    write_table(log, tmp_path / "log.csv")
    options = {"spec": [{"kind": "count", "by": []}], "time": "t"}
    options["spec"] += [{"name": "=last", "kind": "last", "of": "=a.b", "by": []}]
    got = eventsift.features(tmp_path / "log.csv", spark=spark, out=tmp_path / "a.csv", **options)
    assert_same(got, eventsift.features(log, out=tmp_path / "b.csv", **options))
    assert (tmp_path / "a.csv").read_text().split() == (tmp_path / "b.csv").read_text().split()


def test_the_command_writes_one_csv_in_input_order(spark, tmp_path):
    log, spec = tmp_path / "log.csv", tmp_path / "spec.json"
    skewed_log(1500).write_csv(log, separator=";")
    spec.write_text(json.dumps(specs_by(["user"], over="1h")))
    command = ["features", str(log), "--time", "t", "--spec", str(spec), "--out"]
    assert main([*command, str(tmp_path / "a.csv"), "--spark", spark.conf.get("spark.master")]) == 0
    assert main([*command, str(tmp_path / "b.csv")]) == 0
    assert_frame_equal(pl.read_csv(tmp_path / "a.csv"), pl.read_csv(tmp_path / "b.csv"))
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "b.csv", log.name, spec.name}
