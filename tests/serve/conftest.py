import os
import re
import subprocess
import sys

import pytest
from serve.traffic import table, traffic

import eventsift


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A real model's folder. Its rows have a time, a log, a side table and a label delay."""
    folder = tmp_path_factory.mktemp("fitted")
    rows = [row | {"k": row["k"] or "c"} for row in traffic(0, 400)]
    # A fifth of the labels are flipped, or `x` would be left out as a leak.
    rows = [
        row | {"y": int((row["x"] in (3.0, 0.7)) != (at % 5 == 0))} for at, row in enumerate(rows)
    ]
    (folder / "kinds.csv").write_text("v,weight\na,1.5\nb,2.5\np,0.5\n")
    eventsift.fit(
        table(rows),
        **{"label": "y", "id": "id", "time": "t", "time_unit": "1s", "label_delay": "2s"},
        **{"entity": "k", "events": table(traffic(1, 200), "y", "id"), "role": ["k=id", "v=id"]},
        **{"join": [f"{folder / 'kinds.csv'}:v"], "models": "lightgbm", "folds": 2, "repeats": 1},
        threads=1,
        out=folder / "model",
    )
    return folder / "model"


@pytest.fixture
def launch(fitted, tmp_path):
    """Starts `eventsift serve` on a free port of loopback. Gives its process and its address."""
    started = []

    def start(*options):
        script = "import sys; from eventsift.cli.main import main; sys.exit(main())"
        command = [sys.executable, "-c", script, "serve", fitted, "--state", tmp_path / "state"]
        quiet = {name: value for name, value in os.environ.items() if name != "EVENTSIFT_TOKEN"}
        process = subprocess.Popen(
            [*command, "--port", "0", *options], stderr=subprocess.PIPE, text=True, env=quiet
        )
        started.append(process)
        said = ""
        for line in process.stderr:
            if found := re.search(r"Serving on (\S+),", line):
                return process, found[1]
            said += line
        return process, said

    yield start
    for process in started:
        process.kill()
        process.communicate()
