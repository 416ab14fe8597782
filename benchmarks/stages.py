"""Time and peak memory per stage of `fit` and `predict`, on simulated logs and on odd shapes.

    python benchmarks/stages.py [--size 0.05] [--through command,python] [--keep DIR] [NAME ...]

A size of 1 is the full competition's. The odd shapes have 200,000 rows at any size.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import psutil
from shapes import SHAPES

from eventsift.simulate import SIMULATORS
from eventsift.validation.metrics import Metric, Scored

GENERATORS = SIMULATORS | SHAPES
COMMAND = str(Path(sys.executable).with_name("eventsift"))


def simulate(name: str, size: float, folder: Path) -> None:
    simulation = GENERATORS[name](size, 0)
    simulation.write(folder, ".parquet")
    simulation.truth.write_parquet(folder / "truth.parquet")
    files = {"train": f"{simulation.train}.parquet", "test": f"{simulation.test}.parquet"}
    task = files | {"options": simulation.options_for(".parquet")}
    (folder / "task.json").write_text(json.dumps(task))


def watch(arguments: list[str], folder: Path) -> list[tuple[float, int]]:
    """Run a process to its end. Returns moments, and its resident bytes at each."""
    with tempfile.TemporaryFile() as errors:
        process = psutil.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        samples = [(time.time(), 0)]
        while process.poll() is None:
            samples.append((time.time(), process.memory_info().rss))
            time.sleep(0.02)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(errors.read().decode()[-2000:])
    return samples


def calls(task: dict, through: str) -> list[list[str]]:
    """The fit, then the scoring."""
    if through == "python":
        fit = f"fit({task['train']!r}, out='model', **{task['options']!r})"
        predict = f"load('model').predict({task['test']!r}, out='scores.parquet')"
        return [[sys.executable, "-c", f"import eventsift; eventsift.{c}"] for c in (fit, predict)]
    options = [
        text
        for name, value in task["options"].items()
        for one in (value if isinstance(value, list) else [value])
        for text in (f"--{name.replace('_', '-')}", one)
    ]
    return [
        [COMMAND, "fit", task["train"], *options, "--out", "model"],
        [COMMAND, "predict", "model", task["test"], "--out", "scores.parquet"],
    ]


def held_out_score(folder: Path, task: dict, metric: Metric) -> float:
    truth, found = (pl.read_parquet(folder / f"{stem}.parquet") for stem in ("truth", "scores"))
    group = task["options"].get("group")
    return metric(
        Scored(
            truth[task["options"]["label"]].to_numpy(),
            found["score"].to_numpy(),
            groups=truth[group].rank("dense").to_numpy() if group else None,
            flags=None if group else found["flag"].to_numpy(),
        )
    )


def measure(name: str, folder: Path, through: str) -> None:
    task = json.loads((folder / "task.json").read_text())
    fitting, scoring = (watch(call, folder) for call in calls(task, through))
    summary = json.loads((folder / "model" / "model.json").read_text())["summary"]
    spans, start = {"import": (fitting[0][0], summary["fitted_at"])}, summary["fitted_at"]
    for stage, seconds in summary["seconds"].items():
        spans[stage], start = (start, start + seconds), start + seconds
    spans |= {"write": (start, fitting[-1][0]), "score": (scoring[0][0], scoring[-1][0])}
    spans["all"] = fitting[0][0], scoring[-1][0]
    result = held_out_score(folder, task, Metric.parse(summary["metric"]))
    print(
        f"\n{name}, through {through}: {summary['data']['history']:,} rows, "
        f"{summary['data']['events']:,} events, {len(summary['features'])} features; "
        f"{summary['metric']} {result:.4f} (forecast {summary['estimate']:.4f})"
    )
    for stage, (start, end) in spans.items():
        peak = max((size for at, size in fitting + scoring if start <= at <= end + 0.05), default=0)
        print(f"  {stage:10}{end - start:8.1f} s{peak / 2**30:7.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(GENERATORS))
    parser.add_argument("--size", type=float, default=0.05)
    parser.add_argument("--through", default="command,python")
    parser.add_argument("--keep", type=Path, help="keep the logs here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names or GENERATORS:
            folder = (arguments.keep or Path(scratch)) / f"{name}-{arguments.size:g}"
            if not (folder / "task.json").exists():
                with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # Its memory goes too.
                    apart.submit(simulate, name, arguments.size, folder).result()
            for through in arguments.through.split(","):
                measure(name, folder, through)


if __name__ == "__main__":
    main()
