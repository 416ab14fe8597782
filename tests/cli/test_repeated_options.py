"""An option that is given twice is accumulated or refused, and never dropped."""

from pathlib import Path

import polars as pl
import pytest
from small_fits import accounts, fitted, payments

import eventsift
from eventsift.cli.main import main


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output(command):
    assert main(f"{command} --threads 1 --out out.csv".split()) == 0
    return Path("out.csv").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "predict model rows.csv",
        "explain model rows.csv",
        "features rows.csv --model model",
        "features rows.csv --spec spec.json --entity account --time ts",
        "rings model",
    ],
)
def test_repeated_events_are_one_log(command):
    fitted("entities").save("model")
    rows, log = accounts()
    rows.write_csv("rows.csv")
    Path("spec.json").write_text('[{"kind": "count", "by": ["account"], "whole": true}]')
    log = log.with_columns(pl.col("ts") + 10**6, device=pl.col("device").shift(300))
    log.write_csv("both.csv")
    log.head(-50).write_parquet("a.parquet")
    log.tail(50)[:, ::-1].write_csv("b.csv")
    whole = output(f"{command} --events both.csv")
    assert output(f"{command} --events a.parquet --events b.csv --events ./b.csv") == whole
    assert output(f"{command} --events b.csv") != whole


def test_repeated_history_is_one_table_though_one_file_has_no_labels():
    spec = [{"name": "seen", "kind": "label_count", "by": ["card"]}, {"kind": "count", "by": []}]
    rows = payments(1200)
    options = {"id": "id", "time": "ts", "label_delay": "10m", "features": spec, "folds": 2}
    model = eventsift.fit(rows.head(800), label="fraud", models="lightgbm", threads=1, **options)
    labelled, recent, new = rows[800:1000], rows[1000:1100].drop("fraud"), rows[1100:]
    whole = model.features(new, history=pl.concat([labelled, recent], how="diagonal"))
    assert model.features(new, history=[recent, labelled]).equals(whole)
    assert not model.features(new, history=recent).equals(whole)


def test_stacked_files_must_have_the_same_columns():
    rows, log = accounts()
    with pytest.raises(eventsift.InputError, match="part 2 of the log has no column 'ip'"):
        fitted("entities").predict(rows, events=[log, log.drop("ip")])


@pytest.mark.parametrize(
    "options",
    [
        "--label a --label b",
        "--features a.json --features b.json",
        "--seed 1 --seed 2",
        "--pseudo-labels --no-pseudo-labels",
    ],
)
def test_a_second_value_of_a_single_option_is_refused(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(f"fit rows.csv --out model {options}".split())
    assert "Leave one out" in capsys.readouterr().err


def test_two_values_for_one_parameter_are_refused():
    with pytest.raises(eventsift.InputError, match="two values"):
        eventsift.fit(payments(), label="fraud", params=["forest.trees=5", "forest.trees=9"])
