"""States that earlier releases wrote still open whole. Never write these folders anew.

Each was recorded with the model of its name in `format-1`. The rows of `first.csv` were scored
under the idempotency key `first`. Labels followed for `rows`, and a side table and events for
`ranking`. The last request came after the snapshot. `scores.csv` holds later rows, with what
`predict` gave them when it was handed the same history.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from eventsift.serve import Scorer, export
from eventsift.serve.storage import journal, snapshots

STORED = Path(__file__).parent
FOLDERS = sorted(STORED.glob("state-*/*"))
each_state = pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: f"{f.parent.name}-{f.name}")


@pytest.fixture
def model(folder):
    return STORED / "format-1" / folder.name


@pytest.fixture
def state(folder, tmp_path):
    return shutil.copytree(folder / "state", tmp_path / "state")


@each_state
@pytest.mark.parametrize("snapshot", ["kept", "lost"])
def test_a_stored_state_gives_the_scores_that_it_gave(folder, model, state, snapshot):
    if snapshot == "lost":
        (state / snapshots.FILE).unlink()
    later = pl.read_csv(folder / "scores.csv")
    with Scorer(model, state) as scorer:
        recorded = scorer.recorded
        scorer.score(pl.read_csv(folder / "first.csv").to_dicts(), idempotency_key="first")
        assert scorer.recorded == recorded
        found = scorer.score(later.drop("score"))
    assert_allclose([row["score"] for row in found], later["score"], atol=1e-6)


@each_state
def test_a_stored_state_exports_what_it_was_sent(folder, model, state, tmp_path):
    files = export(model, state, tmp_path / "out")
    assert pl.read_csv(files["rows"]).drop("bad").equals(pl.read_csv(folder / "first.csv"))


def test_the_current_format_has_stored_states():
    assert any(folder.parent.name == f"state-{journal.FORMAT}" for folder in FOLDERS)
