"""Models that earlier releases wrote still open and score alike. Never write these folders anew.

Each was fitted on simulated data from `logs.py`, and holds what it scored then in `scores.csv`.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import eventsift
from eventsift.pipeline.large import disk

FOLDERS = sorted(Path(__file__).parent.glob("format-*/*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: f"{f.parent.name}-{f.name}")
def test_a_stored_model_gives_the_scores_that_it_gave(folder):
    scores = eventsift.load(folder).predict(folder / "new.csv")["score"]
    assert_allclose(scores, pl.read_csv(folder / "scores.csv")["score"], atol=1e-6)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: f"{f.parent.name}-{f.name}")
def test_a_stored_memory_gives_the_same_scores_through_the_event_store(folder, monkeypatch):
    monkeypatch.setattr("eventsift.featurize.engine.resuming.MIN_EVENTS", -1)
    model = eventsift.load(folder)
    swept, stored = (model.predict(folder / "new.csv")["score"] for _ in range(2))
    assert stored.equals(swept)


def test_the_current_format_has_stored_models():
    from eventsift.pipeline.folder import FORMAT

    assert any(folder.parent.name == f"format-{FORMAT}" for folder in FOLDERS)


@pytest.mark.parametrize("in_memory", [10**6, 10], ids=["in memory", "on disk"])
def test_a_model_whose_history_stayed_outside_gives_the_scores_that_it_gave(in_memory, monkeypatch):
    monkeypatch.setattr(disk, "LIMITS", replace(disk.LIMITS, in_memory=in_memory, partition=400))
    folder = Path(__file__).parent / "outside-1"  # Fitted on Spark.
    scores = eventsift.load(folder).predict(folder / "new.csv", history=folder / "history.parquet")
    assert_allclose(scores["score"], pl.read_csv(folder / "scores.csv")["score"], atol=1e-6)
