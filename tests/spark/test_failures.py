"""What goes wrong gives a message or a retry, and never output that looks whole."""

import os
import signal
from pathlib import Path

import polars as pl
import pytest
from spark.logs import assert_same, skewed_log

import eventsift
from eventsift import InputError

pytestmark = pytest.mark.spark
COUNT = {"spec": [{"kind": "count", "by": ["user"], "over": "1h"}], "time": "t"}


def test_missing_java_is_named(session, monkeypatch, tmp_path):
    from eventsift.spark.session import start

    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(InputError, match="needs Java 17"):
        start("local[1]")


def test_a_package_that_the_executors_lack_is_named(spark):
    from eventsift.spark.session import check_executors, opened

    with opened(spark, (), ()), pytest.raises(InputError, match="Python lacks no_such_package"):
        check_executors(spark, ["numpy", "no_such_package"])


def test_a_bad_cell_on_an_executor_leaves_the_earlier_output(spark, tmp_path):
    log = skewed_log(30_000).with_columns(pl.col("t").cast(pl.String))
    log[29_999, "t"] = "soon"
    log.write_parquet(tmp_path / "log.parquet")
    out = tmp_path / "out.csv"
    out.write_text("earlier")
    spark.conf.set("spark.eventsift.pieceRows", 20_000)
    with pytest.raises(InputError, match=r"log\.parquet.*column 't' holds 'soon'"):
        eventsift.features(tmp_path / "log.parquet", spark=spark, out=out, **COUNT)
    assert out.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"log.parquet", "out.csv"}


def test_paths_are_checked_before_the_work(spark, tmp_path):
    (tmp_path / "theirs.parquet").mkdir()
    with pytest.raises(InputError, match="did not write"):
        eventsift.features(skewed_log(10), spark=spark, out=tmp_path / "theirs.parquet", **COUNT)
    with pytest.raises(InputError, match="does not exist"):
        eventsift.features(tmp_path / "absent.parquet", spark=spark, **COUNT)


def test_a_lost_executor_costs_a_retry(spark, tmp_path, monkeypatch):
    from eventsift.spark import specs

    as_column, mark = specs.as_column, tmp_path / "lost"

    def losing_once(node, value):
        """Ends this session's own executor in the last stage, with the shuffles that it holds."""
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            return as_column(node, value)
        daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
        executor = int(daemon.rpartition(")")[2].split()[1])
        assert "ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_text()
        os.kill(executor, signal.SIGKILL)
        os._exit(1)

    if not Path("/proc").is_dir():
        pytest.skip("Finding the executor's process needs /proc.")
    monkeypatch.setattr(specs, "as_column", losing_once)
    log = skewed_log(1500)
    assert_same(eventsift.features(log, spark=spark, **COUNT), eventsift.features(log, **COUNT))
    assert mark.exists()
