import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventsift.errors import InputError
from eventsift.tables import check_output, read_table, write_table
from eventsift.tables.files.atomic import check_writable, draft_of
from eventsift.tables.files.spreadsheets import escape_formulas, unescape_formulas

FORMULAS = ["=1+2", "+1", "-1+2", "@a", "\tx", " =1", "\uff1d1", "-5\n=1", "'=1", "''@a"]
HARMLESS = ["-12", "-1.5e-3", "-1,5", "+0.5", "007", "a=b", "'quoted'", "'-5", None]


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv", "\t")])
def test_text_stays_text_and_reads_back_as_it_was(tmp_path, name, separator):
    table = pl.DataFrame({"=id": FORMULAS + HARMLESS}).with_columns(number=-1.5)
    write_table(table.cast({"=id": pl.Categorical}), tmp_path / name)
    written = pl.read_csv(tmp_path / name, separator=separator)
    assert written["'=id"].to_list() == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert written["number"].dtype == pl.Float64
    assert read_table(tmp_path / name).frame["=id"].equals(table["=id"])


@given(st.lists(st.text("'=-+1. a\t", max_size=5), min_size=1))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_any_text_survives_escaping(texts):
    table = pl.DataFrame({"id": texts})
    assert unescape_formulas(escape_formulas(table)).equals(table)


def killed(target, moment):
    """Another process dies while it replaces a folder."""
    code = f"""if True:
        import os, pathlib
        from eventsift.tables.files.atomic import draft_of
        pathlib.Path.replace = lambda *_: os._exit(9)
        with draft_of({str(target)!r}) as draft:
            draft.mkdir()
            if {moment == "writing"}:
                os._exit(9)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9


@pytest.mark.parametrize("moment", ["writing", "between the renames"])
def test_the_next_write_tidies_up_after_a_killed_one(tmp_path, moment):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine").write_text("kept")
    killed(tmp_path / "model", moment)
    assert list(tmp_path.glob(".writing-*"))
    write_table(pl.DataFrame({"a": [1]}), tmp_path / "t.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "t.csv"]
    assert (tmp_path / "model" / "mine").read_text() == "kept"


def test_a_draft_that_is_still_being_written_is_left_alone(tmp_path):
    for name in (".writing-recent", ".writing-idle"):  # These writers take no lock.
        (tmp_path / name).mkdir()
    os.utime(tmp_path / ".writing-idle", (0, 0))
    with draft_of(tmp_path / "slow.txt") as draft:
        draft.write_text("whole")
        for path in (draft.parents[1], *draft.parents[1].rglob("*")):
            os.utime(path, (0, 0))
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "t.csv")
    assert {path.name for path in tmp_path.iterdir()} == {".writing-recent", "slow.txt", "t.csv"}


def test_files_are_synced_before_they_take_their_place(tmp_path, monkeypatch):
    target, synced = tmp_path / "model", {}
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: target.exists()})
    )
    with draft_of(target) as draft:
        draft.mkdir()
        (draft / "file").touch()
    expected = {target / "file": False, target: False, tmp_path: True}
    assert synced == {path.stat().st_ino: placed for path, placed in expected.items()}


@pytest.mark.parametrize("check", [check_output, check_writable])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("s3://bucket/t.csv", "is a URL"),
        (Path("gs://bucket/t.csv"), "is a URL"),
        ("x" * 300 + ".csv", "too long"),
        ("file/t.csv", "Cannot write"),
    ],
)
def test_a_place_that_cannot_be_written_is_refused(check, path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(InputError, match=message):
        check(path)
    assert list(Path().iterdir()) == [Path("file")]
