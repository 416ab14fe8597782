import json
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from logs import accounts, payments

from eventsift.cli.main import main

FIT = "fit rows.csv --label bad --out model"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = payments(4000)
    rows.write_csv("rows.csv")
    rows.with_columns(bad=0).write_csv("one_class.csv")
    rows.clear().write_csv("empty.csv")
    rows.with_columns(
        pl.col("time").cast(pl.String).replace(str(rows["time"][0]), "soon")
    ).write_csv("no_time.csv")
    labels, log = accounts(100)
    pl.concat([labels, labels.head(1).with_columns(bad=1 - pl.col("bad"))]).write_csv("torn.csv")
    log.write_csv("log.csv")


def python(code, *arguments, **how):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, **how)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fit gone.csv --label bad --out model", ["gone.csv", "does not exist"]),
        ("fit rows.csv --label bda --out model", ["rows.csv", "'bda'", "'bad'"]),
        ("fit rows.csv --out model", ["--label"]),
        ("fit one_class.csv --label bad --out model", ["one_class.csv", "'0'", "--positives-only"]),
        ("fit empty.csv --label bad --out model", ["empty.csv"]),
        (
            "fit no_time.csv --label bad --time time --out model",
            ["no_time.csv", "'soon'", "--time-format"],
        ),
        (
            "fit torn.csv --label bad --entity user --events log.csv --out model",
            ["torn.csv", "'u0'", "both ways"],
        ),
        ("fit rows.csv --label bad --out log.csv", ["log.csv", "not a model"]),
        (f"{FIT} --models lgbm", ["'lgbm'", "lightgbm"]),
        (f"{FIT} --models ctr", ["--group"]),
        (f"{FIT} --metric map@12", ["--group"]),
        (f"{FIT} --label-delay 7d", ["--time"]),
        (f"{FIT} --time time --label-delay 90d", ["--label-delay", "shorter"]),
        (f"{FIT} --time time --label-delay 1d --labels-as-of never", ["--labels-as-of", "never"]),
        (f"{FIT} --timezone Mars", ["Mars"]),
        (f"{FIT} --budget soon", ["--budget"]),
        (f"{FIT} --folds 1", ["--folds"]),
        (f"{FIT} --params leaves=3", ["LEARNER.NAME=VALUE"]),
        (f"{FIT} --flag-rate 5", ["--flag-rate", "0.05"]),
        ("predict nowhere rows.csv --out scores.csv", ["nowhere", "eventsift fit"]),
        ("features rows.csv --out features.csv", ["--spec", "--model"]),
        ("demo --out .", ["other files"]),
    ],
)
def test_bad_input_gets_status_2_a_way_out_and_no_output(command, words, capsys):
    before = sorted(Path().iterdir())
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert all(word in printed.err.splitlines()[-1] for word in words), printed.err
    assert not printed.out
    assert sorted(Path().iterdir()) == before


def test_json_is_all_that_stdout_holds(capsys):
    assert main(f"{FIT} --id payment --time time --models lightgbm --json".split()) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["metric"] == "auc"
    assert summary["interval"][0] < summary["estimate"] < summary["interval"][1]
    for command, key in (
        ("evaluate model rows.csv", "estimate"),
        ("drift rows.csv rows.csv", "auc"),
    ):
        assert main([*command.split(), "--json"]) == 0
        assert 0 < json.loads(capsys.readouterr().out)[key] <= 1


def test_help_loads_no_heavy_library():
    code = "import sys, eventsift.cli.main as m; m.build_parser(); print(*sys.modules)"
    loaded = python(code, stdout=subprocess.PIPE).communicate()[0].split()
    assert "eventsift.options" in loaded
    assert not {"polars", "numpy", "numba"} & set(loaded)


def test_ctrl_c_stops_a_fit_and_leaves_nothing():
    before = sorted(Path().iterdir())
    # A test runner in the background may have been told to ignore the signal.
    code = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); "
    code += "from eventsift.cli.main import main; main()"
    fitting = python(code, *f"{FIT} --time time --budget 10m".split(), stderr=subprocess.PIPE)
    next(line for line in fitting.stderr if line.startswith("Split:"))
    fitting.send_signal(signal.SIGINT)
    assert "Traceback" not in fitting.communicate(timeout=120)[1]
    assert fitting.returncode == 130
    assert sorted(Path().iterdir()) == before


def test_the_demo_fits_scores_and_says_where_the_results_are(capsys):
    assert main(["demo", "--threads", "1"]) == 0
    assert "eventsift-demo" in capsys.readouterr().out
    assert pl.read_csv("eventsift-demo/scores.csv").columns == ["bidder_id", "score", "flag"]
    assert Path("eventsift-demo/model/report.html").exists()
