"""Measure eventsift on Spark, on simulated logs.

    python benchmarks/spark.py windows [--rows 500000]
    python benchmarks/spark.py large [--rows 10000000]

`windows` times 24 window features beside Spark's own window functions, Parquet to Parquet, and
compares every value. It exits 1 below --ratio or on any difference.
`large` fits and scores on a log of page views. It exits 1 unless the log's size in Arrow is
--ratio times the most that the executors and their Python workers held in memory together.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

import eventsift
from eventsift.spark.session import start

MONTH = 31 * 86_400
SECONDS = {"1m": 60, "1h": 3_600, "1d": 86_400}
VARIETY = [("bidder", "ip"), ("auction", "bidder"), ("ip", "bidder"), ("device", "country")]
VALUES = {"bidder": 6_614, "auction": 15_051, "device": 7_351, "country": 199, "ip": 2_300_000}
USERS, LABELLED, FILE_ROWS = 300_000, 30_000, 500_000
SMALL_JAVA = "-XX:+UseSerialGC -Xmn32m -Xms96m -XX:MinHeapFreeRatio=15"  # Grows only at need.


def executors() -> Iterator[psutil.Process]:
    """This run's executors and their Python workers."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any("ExecutorBackend" in word for word in process.cmdline()):
                yield from (process, *process.children(recursive=True))


class Watcher(threading.Thread):
    """What the executors use. Unlike the clock, their CPU time holds on a busy machine."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak: list[int] = []  # The resident bytes of each process, when their sum was largest.
        self.driver_peak = 0
        self._seconds: dict[int, float] = {}
        self.start()

    def run(self) -> None:
        while True:
            self.cpu_seconds()
            time.sleep(0.25)

    def cpu_seconds(self) -> float:
        held = []
        for process in set(executors()):
            with suppress(psutil.Error):
                self._seconds[process.pid] = sum(process.cpu_times()[:2])
                held.append(process.memory_info().rss)
        self.peak = max(self.peak, sorted(held), key=sum)
        with suppress(psutil.Error):
            driver = psutil.Process(), *psutil.Process().children()  # Python and Java.
            self.driver_peak = max(self.driver_peak, sum(p.memory_info().rss for p in driver))
        return sum(list(self._seconds.values()))


class Cost:
    seconds = cpu = shuffled = 0.0

    def per(self, rows: int) -> str:
        times = f"{self.seconds:.1f} s, {self.cpu:.0f} s of executor CPU"
        return f"{times}, {self.shuffled / rows:.0f} shuffle bytes a row"


@contextmanager
def measured(spark: SparkSession, watcher: Watcher) -> Iterator[Cost]:
    def shuffled() -> int:
        context = spark.sparkContext._jsc.sc()
        context.listenerBus().waitUntilEmpty()
        executors = context.statusStore().executorList(False)
        return sum(executors.apply(i).totalShuffleWrite() for i in range(executors.size()))

    cost, before, cpu, started = Cost(), shuffled(), watcher.cpu_seconds(), time.perf_counter()
    yield cost
    cost.seconds = time.perf_counter() - started
    cost.cpu, cost.shuffled = watcher.cpu_seconds() - cpu, shuffled() - before


def skewed(rng: np.random.Generator, values: int, rows: int) -> np.ndarray:
    return np.floor(values * rng.power(1 / 4, rows)).astype(np.int64)


def write_bids(folder: Path, rows: int) -> None:
    """Bids in no order, with ties. The busiest bidder has about a tenth of them."""
    rng = np.random.default_rng(0)
    bids = pl.DataFrame({name: skewed(rng, size, rows) for name, size in VALUES.items()})
    bids = bids.select(
        *(pl.format(f"{name[0]}{{}}", name).alias(name) for name in VALUES),
        time=pl.from_epoch(pl.lit(pl.Series(1_700_000_000 + rng.integers(MONTH, size=rows)))),
        row=pl.int_range(rows),
    )
    folder.mkdir()
    for number, part in enumerate(bids.iter_slices(-(-rows // 2))):
        part.write_parquet(folder / f"{number}.parquet")


def with_eventsift(spark: SparkSession, log: Path, out: Path) -> None:
    specs = []
    for key, of in VARIETY:
        for over in SECONDS:
            scope = {"by": [key], "over": over}
            specs.append({"name": f"count_{key}_{over}", "kind": "count", **scope})
            specs.append({"name": f"distinct_{key}_{over}", "kind": "distinct", "of": of, **scope})
    eventsift.features(log, spec=specs, time="time", out=out, spark=spark)


def with_window_functions(spark: SparkSession, log: Path, out: Path) -> None:
    """Spark has no distinct count over a window, so it takes the size of a set."""
    columns = []
    for key, of in VARIETY:
        for over, seconds in SECONDS.items():
            window = Window.partitionBy(key).orderBy("second").rangeBetween(-seconds, -1)
            columns.append(F.count("*").over(window).alias(f"count_{key}_{over}"))
            columns.append(F.size(F.collect_set(of).over(window)).alias(f"distinct_{key}_{over}"))
    second = F.unix_seconds(F.col("time").cast("timestamp"))
    bids = spark.read.parquet(str(log)).withColumn("second", second)
    bids.select("row", *columns).write.parquet(str(out))  # It is spared restoring the order.


def windows(args: argparse.Namespace, folder: Path) -> int:
    spark = start(args.master or "local-cluster[2,1,2048]", {"spark.sql.session.timeZone": "UTC"})
    write_bids(folder / "few", 2_000)
    write_bids(folder / "bids", rows := args.rows or 500_000)
    costs, watcher = [], Watcher()
    for run in (with_eventsift, with_window_functions):
        run(spark, folder / "few", folder / f"warm_{run.__name__}.parquet")
        with measured(spark, watcher) as cost:
            run(spark, folder / "bids", folder / f"{run.__name__}.parquet")
        costs.append(cost)
        print(f"{run.__name__}: {cost.per(rows)}", flush=True)
    ours = pl.read_parquet(folder / "with_eventsift.parquet/*.parquet")
    theirs = pl.read_parquet(folder / "with_window_functions.parquet/*.parquet").sort("row")
    wrong = [column.name for column in ours if not (column == theirs[column.name]).all()]
    ratio = costs[1].seconds / costs[0].seconds
    print(f"{ours.width} features, {ours.height:,} rows: {ratio:.1f}x; differ: {wrong or 'none'}")
    return int(bool(wrong) or ratio < args.ratio)


def write_views(folder: Path, rows: int) -> tuple[int, np.ndarray]:
    """Page views, a file at a time. Returns their size in memory, and which users are bots.

    User 0 has a tenth of the log. Bots lean, noisily, towards a few pages and shared addresses.
    Each referrer ends in a tracking token of its own, which no compression shrinks much.
    """
    rng = np.random.default_rng(0)
    is_bot = rng.random(USERS) < 0.1
    habits = np.where(is_bot, rng.beta(2, 8, (2, USERS)), rng.beta(1, 14, (2, USERS)))
    (folder / "views").mkdir()

    def texts(start: str, size: int, length: int) -> pl.Series:
        letters = rng.integers(ord("a"), ord("z") + 1, (size, length), np.uint8)
        return start + pl.Series(letters).cast(pl.List(pl.UInt8)).cast(pl.Binary).cast(pl.String)

    pages, agents, size = texts("https://news.test/", 50_000, 100), texts("Mozilla/", 300, 100), 0
    for number, first in enumerate(range(0, rows, FILE_ROWS)):
        count = min(FILE_ROWS, rows - first)
        users = np.where(rng.random(count) < 0.1, 0, rng.integers(USERS, size=count))
        farmed, proxied = rng.random((2, count)) < habits[:, users]
        page = np.where(farmed, rng.integers(100, 300, count), skewed(rng, len(pages), count))
        address = np.where(proxied, rng.integers(2_000, size=count), 2_000 + users)
        views = pl.DataFrame(
            {
                "user": "u" + pl.Series(users).cast(pl.String),
                "time": 1_700_000_000 + rng.integers(MONTH, size=count),
                "url": pages.gather(page),
                "referrer": texts("https://ads.test/click?token=", count, 720),
                "agent": agents.gather(users % len(agents)),
                "ip": "ip" + pl.Series(address).cast(pl.String),
            }
        )
        views.write_parquet(folder / "views" / f"{number:05}.parquet", row_group_size=25_000)
        size += views.estimated_size()
    return size, is_bot


def large(args: argparse.Namespace, folder: Path) -> int:
    rows = args.rows or 10_000_000
    size, is_bot = write_views(folder, rows)
    users = pl.DataFrame({"user": [f"u{user}" for user in range(USERS)], "bot": is_bot})
    users[:LABELLED].write_parquet(folder / "train.parquet")
    users[LABELLED:].drop("bot").write_parquet(folder / "test.parquet")
    settings = {
        "spark.executor.memory": "480m",
        "spark.executor.extraJavaOptions": SMALL_JAVA,
        "spark.memory.fraction": "0.3",
        "spark.reducer.maxSizeInFlight": "8m",
        "spark.sql.parquet.columnarReaderBatchSize": "1024",
        "spark.driver.memory": "2g",
        "spark.eventsift.pieceRows": "100000",
        "spark.eventsift.sampleRows": "150000",
    }
    spark, watcher = start(args.master or "local-cluster[2,1,512]", settings), Watcher()
    on_disk = sum(file.stat().st_size for file in (folder / "views").iterdir())
    print(f"{rows:,} views: {size / 1e9:.1f} GB in Arrow, {on_disk / 1e9:.1f} GB on disk")

    views, model, out = folder / "views", folder / "model", folder / "scores.csv"
    options = {"label": "bot", "entity": "user", "time": "time", "models": "lightgbm"}
    options["budget"] = args.budget
    # Whatever the search finds, every wide column is then read.
    options["features"] = [
        {"kind": "distinct", "of": name, "by": ["user"], "whole": True}
        for name in ("url", "referrer", "agent")
    ]
    with measured(spark, watcher) as cost:
        fitted = eventsift.fit(
            folder / "train.parquet", events=views, out=model, spark=spark, **options
        )
    summary = fitted.summary
    print(f"fit: {cost.per(rows)}; {len(summary['features'])} features; {summary['seconds']}")
    print(*(feature["spec"] for feature in summary["features"]), sep="\n", flush=True)
    with measured(spark, watcher) as cost:
        eventsift.predict(model, folder / "test.parquet", events=views, out=out, spark=spark)
    print(f"predict: {cost.per(rows)}", flush=True)
    auc = roc_auc_score(is_bot[LABELLED:], pl.read_csv(out)["score"])
    print(f"AUC {auc:.4f} on {USERS - LABELLED:,} users; forecast {summary['estimate']:.4f}")
    held, each = sum(watcher.peak), ", ".join(f"{one / 1e6:.0f}" for one in watcher.peak)
    print(f"The executors' processes held at most {held / 1e9:.2f} GB ({each} MB)")
    print(f"The log is {size / held:.1f} times that in memory, and {on_disk / held:.1f} on disk")
    print(f"The driver held at most {watcher.driver_peak / 1e9:.2f} GB")
    started = spark.sparkContext._jsc.sc().statusStore().executorList(False).size() - 1
    print(f"{started} executors were started in all")
    return int(size < args.ratio * held)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=["windows", "large"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--ratio", type=float, default=3)
    parser.add_argument("--budget", default="10s", help="for the search of `large`, on the driver")
    parser.add_argument("--master", help="a master that can read this machine's files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            return {"windows": windows, "large": large}[args.benchmark](args, Path(folder))
        finally:
            if spark := SparkSession.getActiveSession():
                spark.stop()


if __name__ == "__main__":
    sys.exit(main())
