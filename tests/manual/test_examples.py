import re
import runpy

import pytest
from logs import accounts, displays, payments
from manual.pages import ROOT, blocks, run


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, (labels, log), (shown, ads, views) = payments(4500), accounts(), displays()
    tables = {"payments": rows.head(4000), "new_payments": rows.tail(500)}
    tables |= {"accounts": labels.head(2400), "logins": log}
    tables |= {"shown": shown, "new_shown": shown.tail(50), "ads": ads, "views": views}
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


def test_the_generated_pages_are_current():
    for page, write in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        written = (ROOT / "docs" / page).read_text(encoding="utf-8")
        assert written == write(), "run python docs/generate.py"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
