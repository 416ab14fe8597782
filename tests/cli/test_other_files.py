"""A model reads files that are written otherwise than its own, and only those that are named."""

import json
from pathlib import Path

import polars as pl
import pytest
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
    index["options"] |= dict.fromkeys(("test", "join", "features"), "unnamed.csv")
    Path("model/model.json").write_text(json.dumps(index))
    rows, log = accounts()
    model = eventsift.fit(rows, events=log, like="model", threads=1)
    assert "test" not in model.options
