import polars as pl
import pytest
from small_fits import COLUMN, MARKUP, displays, fitted, payments

import eventsift
from eventsift.cli.main import main


@pytest.fixture(scope="session")
def pages(tmp_path_factory):
    """Every kind of page, by name."""
    folder = tmp_path_factory.mktemp("pages")

    def written(name, *arguments):
        assert main([*map(str, arguments), "--out", str(folder / f"{name}.html")]) == 0
        return folder / f"{name}.html"

    found = {}
    for shape in ("rows", "entities", "ranking"):
        fitted(shape).save(folder / shape)
        found[shape] = folder / shape / "report.html"
    old, new, shown = (folder / f"{name}.csv" for name in ("old", "new", "shown"))
    payments().drop("id").write_csv(old)
    payments(300, 1).with_columns(pl.col(COLUMN).replace("food", MARKUP)).write_csv(new)
    displays(60, 1).write_csv(shown)
    eventsift.explain(fitted("rows"), new, entity="=1+7", out=folder / "row.html")
    return found | {
        "evaluation": written(
            "evaluation", "evaluate", folder / "rows", new, "--against", folder / "rows"
        ),
        "ranking evaluation": written("ranked", "evaluate", folder / "ranking", shown),
        "drift": written("drift", "drift", old, new, "--threads", 1),
        "entity": written("entity", "explain", folder / "entities", "--entity", MARKUP),
        "group": written("group", "explain", folder / "ranking", shown, "--entity", "1-3"),
        "row": folder / "row.html",
    }
