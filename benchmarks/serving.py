"""Latency, throughput and memory of `eventsift serve`, over loopback on simulated data.

    python benchmarks/serving.py [--keep FOLDER]

Each figure is measured beside its baseline in the same run. With --keep, fitted models stay in
the folder and are used again.
"""

import argparse
import contextlib
import http.client
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

for variable in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import numpy as np  # noqa: E402
import polars as pl  # noqa: E402

import eventsift  # noqa: E402
from eventsift.featurize.engine.frames import Frame  # noqa: E402
from eventsift.options import ScoringOptions  # noqa: E402
from eventsift.pipeline.scoring import prepare  # noqa: E402
from eventsift.serve import Scorer  # noqa: E402
from eventsift.serve.requests.cells import Cells  # noqa: E402
from eventsift.serve.storage.journal import FILE, Journal  # noqa: E402
from eventsift.simulate import SIMULATORS  # noqa: E402

SINGLES, WARMING, BATCH, BUSY = 500, 100, 1000, 500_000
DAY = 86_400_000  # The simulated clocks tick in milliseconds.


def fitted(name, size, folder):
    simulation, folder = SIMULATORS[name](size, 0), folder / name
    if not (folder / "model").exists():
        simulation.write(folder)
        with contextlib.chdir(folder):
            options = simulation.options | {"test": None, "folds": 2, "repeats": 1}
            eventsift.fit(f"{simulation.train}.csv", **options, out="model")
    return folder / "model", simulation.tables


@contextlib.contextmanager
def service(model, state):
    """Gives a function that makes a request, and returns the milliseconds that it took."""
    script = "import sys; from eventsift.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "serve", model, "--state", state, "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "EVENTSIFT_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(line for line in process.stderr if "Serving on" in line)
            link = http.client.HTTPConnection("127.0.0.1", int(re.search(r":(\d+),", line)[1]))

            def call(route, rows=None):
                body = rows and json.dumps({"rows": rows}).encode()
                began = time.perf_counter()
                link.request("POST" if rows else "GET", route, body)
                answer = link.getresponse()
                text = answer.read()
                assert answer.status == 200, text
                return 1000 * (time.perf_counter() - began)

            yield call
        finally:
            process.kill()


def milliseconds(act, *arguments, **options):
    began = time.perf_counter()
    act(*arguments, **options)
    return 1000 * (time.perf_counter() - began)


def show(name, figure, target=""):
    print(f"  {name:<58}{figure:>22}  {target}", flush=True)


def percentiles(times):
    return " / ".join(f"{value:.2f}" for value in np.percentile(times, [50, 95, 99]))


def singles(call, model, requests, scratch, **context):
    """Each request is timed in turn with its baselines, so that all meet the same machine."""
    batch = prepare(
        model, pl.DataFrame([row for rows in requests for row in rows]), ScoringOptions.of(context)
    )
    inputs = model.ensemble.dataset(batch.engine, Frame(batch.rows))
    journal, times, start = Journal(scratch / "commits"), [], 0
    for rows in requests:
        own, start = inputs.take(np.arange(start, start + len(rows))), start + len(rows)
        whole, empty = call("/score", rows), call("/health")
        commit = milliseconds(journal.append, "rows", 1, json.dumps(rows), None, None)
        times.append((whole, empty, commit, milliseconds(model.ensemble.scores, own)))
    journal.close()
    whole, *parts = np.median(times[WARMING:], axis=0)
    show("one /score: p50 / p95 / p99, ms", percentiles(np.array(times)[WARMING:, 0]))
    show("empty endpoint / one commit / learners, ms", " / ".join(f"{t:.2f}" for t in parts))
    show("one /score above those three, ms", f"{whole - sum(parts):.2f}", "at most 3")


def batches(call, folder, requests, scratch, **context):
    rows = pl.DataFrame([row for rows in requests for row in rows])
    rows.write_csv(scratch / "rows.csv")
    model, pieces = eventsift.load(folder, threads=1), [[]]
    runs = (scratch / "rows.csv",), {"out": scratch / "scores.csv", "threads": 1, **context}
    model.predict(*runs[0], **runs[1])
    by_file = 1000 * rows.height / milliseconds(model.predict, *runs[0], **runs[1])
    for own in requests:
        pieces += [[]] * (len(pieces[-1]) + len(own) > BATCH)
        pieces[-1] += own
    live = 1000 * rows.height / sum(call("/score", piece) for piece in pieces)
    show("rows a second: batches of 1,000 / predict", f"{live:,.0f} / {by_file:,.0f}")
    show("batches against predict", f"{live / by_file:.2f}", "at least 0.5")


def take_in(scorer, rows, *, events=False):
    """Give the state a long past without scoring it. Returns the bytes that the state grew by."""

    def size():
        log = scorer.live.whole_logs.get("log")
        arrays = [array for name, array in scorer.live.saved().items() if name != "log"]
        events = 0 if log is None else log.take(np.arange(len(log))).estimated_size()
        return events + sum(array.nbytes for array in arrays)

    before = size()
    for piece in rows.iter_slices(50_000):
        with scorer.live.store.transaction():
            cells, live = Cells.of(piece), scorer.live
            if events:
                live.take_events("log", cells, live=False).settle()
            else:
                live.take_rows(cells, live=False)[1].settle()
    return size() - before


def busy_against_new(call, requests):
    times = np.array([[call("/score", rows) for rows in pair] for pair in requests])
    busy, new = np.median(times[WARMING // 2 :], axis=0)
    show("keys with 500,000 past events against new ones", f"{busy / new:.2f}", "at most 2")


def clicks(size, days):
    rows = SIMULATORS["ad_clicks"](size, 0).tables["train"].drop("label")
    moved = pl.col("timestamp").cast(pl.Float64) + days * DAY
    return rows.with_columns(moved, sid=pl.format(f"{days}-{{}}", "sid")).sort("timestamp")


def of_rows(folder, scratch):
    path, _ = fitted("ad_clicks", 0.02, folder)
    model = eventsift.load(path, threads=1)
    print(f"Rows: {len(model.ensemble.recipe.inputs.nodes)} inputs")
    requests = [[row] for row in clicks(0.06, 8).to_dicts()]
    with service(path, scratch / "state") as call:
        singles(call, model, requests[: SINGLES + WARMING], scratch)
        batches(call, path, requests[SINGLES + WARMING :], scratch)
    Journal(scratch / "state").close()  # This moves the write-ahead log into the file.
    on_disk = (scratch / "state" / FILE).stat().st_size / len(requests)

    usual = clicks(0.2, 16)
    last = usual.tail(1).drop("sid", "timestamp")
    start, steps = usual["timestamp"].max(), pl.int_range(BUSY, eager=True)
    busy = pl.DataFrame({"sid": steps, "timestamp": start + steps * 10.0}).join(last, how="cross")
    with Scorer(model, scratch / "busy") as scorer:
        in_memory = take_in(scorer, usual) / usual.height
        take_in(scorer, busy)
        scorer.score(busy.tail(1))
    show("MB per million rows: in memory / in the journal", f"{in_memory:,.0f} / {on_disk:,.0f}")
    ids = [c.name for c in model.layout.rows.values() if c.role == "id"]
    row, pairs = busy.row(-1, named=True), []
    for turn in range(1, 300):
        own = row | {"sid": f"busy {turn}", "timestamp": row["timestamp"] + 10 * turn}
        pairs.append(([own], [own | dict.fromkeys([*ids, "sid"], str(10**8 + turn))]))
    with service(path, scratch / "busy") as call:
        busy_against_new(call, pairs)


def of_groups(folder, scratch):
    path, tables = fitted("ad_displays", 0.0002, folder)
    model = eventsift.load(path, threads=1)
    print(f"Ranking: {len(model.ensemble.recipe.inputs.nodes)} inputs")

    def again(table, turn):
        return table.with_columns(pl.format(f"{turn}-{{}}", "display_id").alias("display_id"))

    def later(turn):
        moved = pl.col("timestamp").cast(pl.Int64) + 16 * turn * DAY
        return again(tables["events"], turn).with_columns(moved)

    displays = pl.concat([later(1), later(2)])
    shown = pl.concat(again(tables["clicks_train"], turn).drop("clicked") for turn in (1, 2))
    shown = shown.join(displays.select("display_id", "timestamp"), on="display_id")
    shown = shown.sort("timestamp", "display_id").drop("timestamp")
    requests = [group.to_dicts() for group in shown.partition_by("display_id")]
    context = {"join": [("events", displays)]}
    with service(path, scratch / "state") as call:
        call("/tables/events", displays.to_dicts())
        singles(call, model, requests[: SINGLES + WARMING], scratch, **context)
        batches(call, path, requests[SINGLES + WARMING :], scratch, **context)

        view, start = tables["page_views"].row(-1, named=True), displays["timestamp"].max()
        for first in range(start, start + BUSY, 10_000):
            call("/events", [view | {"timestamp": at} for at in range(first, first + 10_000)])
        pairs, display = [], displays.row(0, named=True) | {"timestamp": start + BUSY}
        for turn in range(200):
            users = {f"busy {turn}": view["uuid"], f"new {turn}": f"user {turn}"}
            new = [display | {"display_id": name, "uuid": user} for name, user in users.items()]
            call("/tables/events", new)
            pairs.append([[row | {"display_id": name} for row in requests[0]] for name in users])
        busy_against_new(call, pairs)


def of_entities(folder, scratch):
    path, tables = fitted("auction_bids", 0.02, folder)
    model = eventsift.load(path, threads=1)
    print(f"Entities: {len(model.ensemble.recipe.inputs.nodes)} inputs")
    bidders = {row["bidder_id"]: row for row in tables["test"].to_dicts()}
    bids = tables["bids"].filter(pl.col("bidder_id").is_in(list(bidders))).sample(200, seed=0)
    bids = bids.with_columns(
        bid_id=pl.format("new {}", "bid_id"), time=tables["bids"]["time"].max()
    )
    with service(path, scratch / "state") as call:
        times = [
            (call("/events", [bid]), call("/score", [bidders[bid["bidder_id"]]]))
            for bid in bids.to_dicts()
        ]
    event, score = np.array(times)[20:].T
    asked = pl.DataFrame([bidders[bids["bidder_id"][0]]])
    again = min(milliseconds(model.predict, asked, events=bids[:1], threads=1) for _ in range(3))
    show("one /events: p50 / p95 / p99, ms", percentiles(event))
    show("/score of its entity: p50 / p95 / p99, ms", percentiles(score))
    show("an event against scoring its entity", f"{np.median(event / score):.2f}", "at most 1")
    show("both against predict --events", f"{np.median(event + score) / again:.2f}", "at most 1")

    log = tables["bids"].with_columns(bid_id=pl.format("more {}", "bid_id")).sort("time")
    log = log.with_columns(pl.col("time") + log["time"].max() - log["time"].min())
    with Scorer(model, scratch / "more") as scorer:
        in_memory = take_in(scorer, log[20_000:], events=True) / (log.height - 20_000)
    with Scorer(model, scratch / "journal") as scorer:
        for piece in log[:20_000].iter_slices(BATCH):
            scorer.add_events(piece)
    on_disk = (scratch / "journal" / FILE).stat().st_size / 20_000
    show("MB per million events: in memory / in the journal", f"{in_memory:,.0f} / {on_disk:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    keep = parser.parse_args().keep
    logging.getLogger("eventsift").setLevel(logging.ERROR)
    for measure in (of_rows, of_groups, of_entities):
        with tempfile.TemporaryDirectory() as scratch:
            measure((keep or Path(scratch)).resolve(), Path(scratch))


if __name__ == "__main__":
    main()
