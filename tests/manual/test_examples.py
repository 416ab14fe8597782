import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from logs import accounts, displays, payments, payouts
from manual.pages import ROOT, blocks, run

from eventsift.simulate import SIMULATORS, Simulation

QUICK = ("--models", "lightgbm", "--folds", "2", "--threads", "1")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, (labels, log), (shown, ads, views) = payments(4500), accounts(), displays()
    tables = {"payments": rows.head(4000), "new_payments": rows.tail(500)}
    tables |= {"accounts": labels.head(2400), "logins": log}
    tables |= {"shown": shown, "new_shown": shown.tail(50), "ads": ads, "views": views}
    reviews, logs = payouts(700)
    tables |= {"reviews": reviews.head(600), "new_reviews": reviews.tail(100)}
    tables |= {"visits": logs["logins"], "payouts": logs["payouts"], "new_payouts": logs["payouts"]}
    tables["complaints"] = logs["complaints"]
    for stem, table in tables.items():
        table.write_csv(f"{stem}.csv")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("shapes", "features", "validation", "learners")),
    ],
)
def test_the_examples_run(page, files):
    assert run(blocks(page), ("--threads", "1")) > 0


def test_the_examples_of_serving_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, done = payments(410), []
    rows.head(400).write_csv("payments.csv")
    rows.tail(10).write_csv("new_payments.csv")
    run(blocks("README.md"), QUICK)
    sent = rows.tail(10).to_dicts()
    queue = [SimpleNamespace(rows=sent, id="m1", acknowledge=lambda: done.append("m1"))]
    assert run(blocks("docs/serving.md"), QUICK, queue=queue) == 8
    assert done == ["m1"]
    assert pl.read_parquet("model2/rows.parquet").height == 411


def test_the_examples_of_explaining_run(tmp_path, monkeypatch):
    """The demo is given a far smaller log of the same layout, with a bidder named ID."""
    monkeypatch.chdir(tmp_path)
    names = {"user": "bidder_id", "bad": "outcome"}
    bidders, bids = (
        table.with_columns(pl.col("user").replace("u0", "ID")).rename(names, strict=False)
        for table in accounts(200)
    )
    tables = {"train": bidders.head(160), "test": bidders.tail(40).drop("outcome"), "bids": bids}
    options = {"label": "outcome", "entity": "bidder_id", "events": "bids.csv", "time": "time"}
    small = Simulation(tables, bidders.tail(40), options | {"models": "lightgbm"})
    monkeypatch.setitem(SIMULATORS, "auction_bids", lambda *_: small)
    assert run(blocks("docs/explaining.md")) == 6
    assert pl.read_csv("why.csv")["reason_1"].count() == 40
    assert "ID" in Path("one.html").read_text(encoding="utf-8")
    assert pl.read_csv("rings.csv").columns[:2] == ["ring", "bidder_id"]


def test_the_generated_pages_are_current():
    for page, write in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        written = (ROOT / "docs" / page).read_text(encoding="utf-8")
        assert written == write(), "run python docs/generate.py"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
