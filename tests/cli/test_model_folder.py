"""Damage to a model's folder, and places that cannot hold one."""

import json
import os
from pathlib import Path

import polars as pl
import pytest
from small_fits import FORMULA, fitted, payments

import eventsift
from eventsift.cli.main import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted("rows").save("model")
    payments(100, seed=1).write_csv("new.csv")


def test_a_changed_digit_in_the_index_is_damage_and_new_line_ends_are_not():
    index = Path("model/model.json")
    text = index.read_text()
    index.write_text(text, newline="\r\n")
    assert eventsift.load("model").summary == fitted("rows").summary
    index.write_text(json.dumps(json.loads(text) | {"offset": 0.123}))
    with pytest.raises(eventsift.InputError, match=r"model\.json has changed"):
        eventsift.load("model")


@pytest.mark.parametrize("damage", ["bytes", "link"])
def test_scoring_does_without_the_report(damage):
    report = Path("model/report.html")
    report.unlink()
    report.write_bytes(b"\xff\xfe\x80") if damage == "bytes" else report.symlink_to("../new.csv")
    assert main(["predict", "model", "new.csv", "--out", "scores.csv"]) == 0
    assert eventsift.load("model").report is None


@pytest.mark.parametrize("index", [None, "", '{"eventsift_format": 1, "fil', "[]"])
def test_a_damaged_model_is_replaced_and_the_users_files_stay(index):
    Path("model/model.json").unlink() if index is None else Path("model/model.json").write_text(
        index
    )
    Path("model/rows.csv").write_text("mine")
    Path("model/side-7.parquet").write_text("of the damaged model")
    fitted("rows").save("model")
    assert eventsift.load("model").summary == fitted("rows").summary
    assert Path("model/rows.csv").read_text() == "mine"
    assert not Path("model/side-7.parquet").exists()


def test_another_programs_model_is_not_replaced():
    Path("other").mkdir()
    Path("other/model.json").write_text('{"weights": []}')
    with pytest.raises(eventsift.InputError, match="is not a model"):
        fitted("rows").save("other")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit gone.csv --label fraud --out s3://bucket/model", "is a URL"),
        ("fit gone.csv --label fraud --out volume", "mount point"),
        ("fit gone.csv --label fraud --out new.csv/model", "Cannot write"),
        ("predict model gone.csv --out s3://bucket/scores.csv", "is a URL"),
        ("serve model --state s3://bucket/state", "is a URL"),
        ("demo --out s3://bucket/demo", "is a URL"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(command, message, capsys, monkeypatch):
    Path("volume").mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "volume")
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"model", "new.csv", "volume"}


def test_no_command_writes_a_formula_and_its_files_score_alike():
    payments(300).write_csv("old.csv")
    for command in (
        "predict model new.csv --out scores.csv",
        "features new.csv --model model --out features.csv",
        "drift old.csv new.csv --ignore id --ignore ts --repaired-test repaired.csv",
    ):
        assert main(command.split()) == 0
        written = pl.read_csv(command.split()[-1], infer_schema=False)
        assert written["id"].str.starts_with("'=").all()
        assert not any((column == FORMULA).any() for column in written)
    model = fitted("rows")
    assert model.predict("repaired.csv").equals(model.predict("new.csv"))
