"""A model reads files that are written otherwise than its own, and only those that are named."""

import json
from pathlib import Path

import polars as pl
import pytest
from logs import payments, quick_fit
from small_fits import accounts, fitted

import eventsift
from eventsift.cli.main import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted("entities").save("model")
    rows, log = accounts()
    rows.drop_nulls().tail(250).write_csv("rows.csv")
    log = log.tail(200).with_columns(device=pl.lit("tél"))
    log.with_columns(ts=pl.lit("2023-12-11")).write_csv("clean.csv")
    text = log.with_columns(ts=pl.lit("11/12/2023")).write_csv()
    Path("other.csv").write_text(text, encoding="cp1252")


@pytest.mark.parametrize(
    "command",
    [
        "predict model rows.csv --out out.csv",
        "explain model rows.csv --out out.csv",
        "features rows.csv --model model --out out.csv",
        "rings model --out out.csv",
        "evaluate model rows.csv --against model --json",
    ],
)
def test_the_way_out_that_a_message_names_works(command, capsys):
    def run(options):
        Path("out.csv").write_text("")
        status = main(f"{command} --threads 1 --events {options}".split())
        printed = capsys.readouterr()
        return printed.err if status else (printed.out, Path("out.csv").read_bytes())

    assert "--encoding" in run("other.csv")
    assert "is not known" in run("other.csv --encoding base64")
    assert "--time-format" in run("other.csv --encoding cp1252")
    assert run("other.csv --encoding cp1252 --time-format %d/%m/%Y") == run("clean.csv")


def test_like_opens_no_file_that_only_the_model_names():
    index = json.loads(Path("model/model.json").read_text())
    del index["checksum"]
    index["options"] |= dict.fromkeys(("test", "join", "features"), "unnamed.csv")
    Path("model/model.json").write_text(json.dumps(index))
    rows, log = accounts()
    model = eventsift.fit(rows, events=log, like="model", threads=1)
    assert "test" not in model.options


def test_the_letter_case_of_headers_changes_no_model():
    rows = payments().rename({"amount": "a_mount", "card": "a_card", "shop": "ashop"})
    shouted = rows.rename(str.upper)
    lower = quick_fit(rows, id="payment", time="time", folds=2).predict(rows)
    upper = quick_fit(shouted, id="payment", time="time", folds=2).predict(shouted)
    assert lower["score"].equals(upper["score"])


def test_drift_ignores_the_order_of_columns():
    train, test = payments(2000).drop("payment"), payments(2000, seed=1).drop("payment")
    test = test.with_columns(pl.col("amount") * 3)
    assert eventsift.drift(train, test) == eventsift.drift(train[:, ::-1], test)


@pytest.mark.parametrize("max_rows", [500, 40_000])
def test_drift_ignores_the_order_of_rows(max_rows, monkeypatch):
    monkeypatch.setattr("eventsift.pipeline.table_drift._MAX_ROWS", max_rows)
    train, test = payments(2000).drop("payment"), payments(2000, seed=1).drop("payment")
    tables = train, test.with_columns(pl.col("amount") * 3)
    shuffled = (table.sample(fraction=1, shuffle=True, seed=1) for table in tables)
    assert eventsift.drift(*tables, threads=1) == eventsift.drift(*shuffled, threads=1)


def test_a_file_with_only_a_header_has_no_features(tmp_path):
    (file := tmp_path / "rows.csv").write_text("time,card\n")
    spec = [{"name": "n", "kind": "count", "by": ["card"], "over": "1h"}]
    assert eventsift.features(file, spec=spec, time="time").shape == (0, 1)


@pytest.mark.parametrize("part", ["options", "summary"])
def test_an_emptied_index_is_damage(part, tmp_path):
    fitted("rows").save(tmp_path / "model")
    index = tmp_path / "model" / "model.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {part: {}, "checksum": None}))
    with pytest.raises(eventsift.InputError, match="damaged"):
        eventsift.load(tmp_path / "model")
