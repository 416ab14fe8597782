"""Speed targets that are ratios, measured side by side on simulated data.

python benchmarks/ratios.py [--keep DIR]
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl
from shapes import payments
from stages import COMMAND, calls, simulate

import eventsift

# Long windows on a key with 50 values, so that 100 rows ask about nearly every event.
BUSY = [
    {"kind": "count", "by": ["shop"], "over": "7d"},
    {"kind": "mean", "of": "amount", "by": ["shop"], "over": "7d"},
    {"kind": "distinct", "of": "card", "by": ["shop"], "over": "7d"},
    {"kind": "label_rate", "by": ["shop"], "over": "7d"},
]


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median, after one run that warms the caches."""
    moments = []
    for _ in range(repeats + 2):
        moments.append(time.perf_counter())
        if len(moments) <= repeats + 1:
            work()
    return statistics.median(b - a for a, b in pairwise(moments[1:]))


def command(*arguments: str, folder: Path | None = None) -> Callable[[], object]:
    return partial(subprocess.run, arguments, cwd=folder, check=True, capture_output=True)


def help_against_polars() -> None:
    ours = seconds(command(COMMAND, "--help"), 9)
    theirs = seconds(command(sys.executable, "-c", "import polars"), 9)
    print(f"--help {ours:.3f} s, import polars {theirs:.3f} s: {ours / theirs:.2f} (at most 1)")


def scoring_against_history(folder: Path, title: str, **first: object) -> None:
    """One set of features and learners, on a short and on a long history."""
    taken, like = {}, None
    for size in (70_000, 7_000_000):
        rows = payments(size + 100, 0)
        options = {"label": "label", "id": "id", "time": "time"} | (
            {"like": like} if like else first
        )
        like = eventsift.fit(rows.head(size), **options, out=folder / "model")
        later = rows.tail(100).with_columns(pl.col("time") + 3600)
        taken[size] = seconds(partial(eventsift.load(folder / "model").predict, later), 9)
    short, long = taken.values()
    print(
        f"100 rows, {title}: 70,000 events {short * 1000:.0f} ms, 7M {long * 1000:.0f} ms: "
        f"{long / short:.2f} (at most 2)"
    )


def entity_profile(folder: Path) -> None:
    """The default model's features for every bidder, from the command's start to its end."""
    if not (folder / "task.json").exists():
        simulate("auction_bids", 1, folder)
    task = json.loads((folder / "task.json").read_text())
    if not (folder / "model").exists():
        command(*calls(task, "command")[0], folder=folder)()
    everyone = pl.concat(
        [pl.read_parquet(folder / task[part]) for part in ("train", "test")], how="diagonal"
    )
    everyone.write_parquet(folder / "everyone.parquet")
    arguments = ["features", "everyone.parquet", "--model", "model", "--out", "profile.parquet"]
    taken = seconds(command(COMMAND, *arguments, folder=folder), 1)
    width = len(pl.read_parquet_schema(folder / "profile.parquet")) - 1
    print(f"{width} features of {everyone.height:,} bidders from 7.6M bids: {taken:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, help="the folder that stages.py kept")
    arguments = parser.parse_args()
    logging.getLogger("eventsift").setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        help_against_polars()
        entity_profile((arguments.keep or Path(scratch)) / "auction_bids-1")
        scoring_against_history(Path(scratch), "default model")
        scoring_against_history(Path(scratch), "busy windows", features=BUSY, label_delay="3d")


if __name__ == "__main__":
    main()
