"""Every registered kind gives the same bits in batch, in small batches, live, on disk and on Spark.

The specs are built from the kinds' traits, so a new kind is covered by being registered.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import groupby, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from featurize import oracle
from featurize.grammar_walk import walked
from featurize.worlds import random_log
from manual.pages import blocks
from serve.traffic import ROLES, SECOND, model_of, table, traffic
from spark.conftest import session as session
from spark.conftest import spark as spark

import eventsift
from eventsift.errors import InputError
from eventsift.featurize.spec_files import read_specs
from eventsift.featurize.specs import KINDS, Spec, make, walk
from eventsift.pipeline.large import disk
from eventsift.pipeline.model import Model
from eventsift.serve import Scorer
from eventsift.serve.requests.cells import Cells
from eventsift.tables import TIME, Log

WORDS = make("trigrams", "v")
INPUTS = {
    "number": ["x"],
    "time": [TIME],
    "text": ["v"],
    "key": ["v"],
    "any": ["x", "v"],
    "bag": [WORDS],
    "vector": [make("factors", WORDS)],
}
LOGS = dict.fromkeys(["log", "games", "teams"], Log("k", "k", "k"))
NAMES = [f"user {number}" for number in range(12)]
BUSY = NAMES + NAMES[:1] * 20  # One key has most events, so it is streamed and has checkpoints.


def specs_of(name, scopes):
    """The kind on each sort of input that it takes, in each scope, as a number."""
    traits = KINDS[name]
    scopes = [{}] if traits.form == "derive" and not traits.needs else scopes
    inputs = [*product(*(INPUTS[taken] for taken in traits.takes)), *[()] * traits.optional]
    inputs = [2 * of for of in inputs] if traits.many else inputs
    for of, scope in product(inputs, scopes):
        if traits.form == "derive":
            scope = {"over": 7 * SECOND} if "over" in traits.needs else {}
        needs_arg = "arg" in traits.needs or traits.internal
        spec = make(name, *of, **scope, arg=0.5 if needs_arg else None)
        with suppress(InputError):  # This scope lacks what the kind needs.
            if not (traits.internal and traits.form == "derive"):
                read_specs([spec], None, LOGS, may_look_ahead=True)
            number = {"key": "code", "bag": "size", "vector": "part"}.get(traits.gives)
            yield make(number, spec, arg=0 if number == "part" else None) if number else spec


@dataclass
class World:
    model: Model
    asked: list[dict]
    logs: dict[str, list[dict]]  # The events that came since the fit.

    @property
    def context(self):
        return {"events": {n: table(log) for n, log in self.logs.items()}} if self.logs else {}

    def batch(self):
        """By sweeping the whole history."""
        return self.bits(self.model.features(table(self.asked), **self.context))

    def bits(self, features):
        names = [spec.name for spec in self.model.ensemble.recipe.inputs.features]
        return {name: features[name].cast(pl.Float64).to_numpy() + 0.0 for name in names}


def fitted(rows, kinds, scopes, others=(), **options):
    """A model with each of these specs that the batch engine accepts for such rows."""
    specs = dict.fromkeys(spec for name in kinds for spec in specs_of(name, scopes))
    plain = model_of(rows, [], ids=(), **options)
    engine, accepted = replace(plain.engine, tables=None), []
    if "entity" in options and not plain.layout.rows_time:
        engine = replace(engine, entities=engine.rows)
        # What needs a time is asked of each event, and rolled up.
        timed = (spec for spec in list(specs) if spec.traits.form == "aggregate")
        inner = (replace(spec, whole="whole" in spec.traits.needs) for spec in timed)
        specs |= dict.fromkeys(
            make("mean", replace(spec, by=spec.key, on=()), **route_of(spec), whole=True)
            for spec in inner
        )
    for spec in specs:
        parts = [node for node in walk([spec]) if isinstance(node, Spec)]
        if any(one.traits.in_group for one in parts) and spec.by != ("g",):
            continue  # Rivals are compared only within the groups of a ranking.
        if any(one.source == "group" and one.by != ("g",) for one in parts):
            continue
        if any(one.per for one in parts) and not spec.reads_labels:
            continue  # It would read any one event of each value.
        with suppress(InputError):
            engine.matrix([spec], engine.rows)
            accepted.append(spec)
    return model_of(rows, [*accepted, *others], ids=(), **options)


def route_of(spec):
    return {"by": spec.by, "on": spec.on, "source": spec.source}


def several_logs(seed, size, start, stop):
    """`teams` is reached through the team in the latest of the `games`."""
    games = traffic(seed, size, start, stop, keys=BUSY, values=NAMES)
    teams = traffic(seed + 1, size, start, stop, keys=BUSY, values="pq")
    return {
        "games": [{n: row[n] for n in "tkvx"} | {"team": row["v"]} for row in games],
        "teams": [{"club": r["k"], "at": r["t"], "v": r["v"], "x": r["x"]} for r in teams],
    }


def in_groups(rows):
    return [{**row, "g": f"g{at // 5}-{row['id'][:2]}", "t": 0} for at, row in enumerate(rows)]


@cache
def world(name, kinds=tuple(KINDS)):
    rows = traffic(0, 900, keys=BUSY, values=NAMES)
    later, by = traffic(1, 80, 100, 130, keys=[*BUSY, "new"], values=NAMES), {"by": ("k",)}
    clock = {"time": "t", "time_unit": "1s"}
    if name == "rows":
        scopes = [by, by | {"over": 40 * SECOND}, {"by": ("v",), "on": ("k",), "over": 3 * SECOND}]
        return World(
            fitted(table(rows), kinds, scopes, id="id", label_delay="5s", **clock), later, {}
        )
    if name == "grammar":
        options = {"id": "id", "label": "y", "role": ROLES} | clock
        specs = walked(table(rows), 25, **options)[1]
        return World(model_of(table(rows), specs, ids=(), **options), later, {})
    if name == "groups":  # They have no time, so counts over rows are frozen and labels folded.
        scopes = [by, by | {"per": ("g",)}, {"by": ("g",), "source": "group"}]
        model = fitted(table(in_groups(rows), "t"), kinds, scopes, group="g", item="id")
        return World(model, in_groups(rows[:30] + later), {})
    # Entities read their own columns, and their events in the whole log.
    keys = enumerate([*NAMES, *"abcdefgh"])
    entities = [rows[at] | {"k": key, "y": at % 2} for at, key in keys]
    if name in ("logs", "entities in logs"):
        logs, whole = several_logs(2, 700, 0, 100), {"whole": name != "logs"}
        events = {"games": table(logs["games"]), "teams": (table(logs["teams"]), "team=club@at")}
        games = by | whole | {"source": "games"}
        teams = {"by": (make("last", "team", **games),), "on": ("team",), "source": "teams"}
        scopes = [games, teams | whole, teams | whole | {"over": 9 * SECOND}]
        own = table(entities, "t", "id") if whole["whole"] else table(rows[::3]).drop_nulls("k")
        # Each game reads its team's log, whose events reach the service after all the games.
        form = make("mean", "x", by=("team",), source="teams")
        nested = [
            make("mean", inner, **games) for inner in (form, replace(form, kind="gap", of=()))
        ]
        model = fitted(own, kinds, scopes, nested, entity="k", events=events, **clock)
        asked = own.drop("y").to_dicts() if whole["whole"] else [r for r in later if r["k"]]
        return World(model, asked, several_logs(4, 60, 100, 130))
    scopes = [by | {"whole": True}, by | {"whole": True, "over": 9 * SECOND}]
    log = {"events": table(rows, "y"), "event_id": "id"}
    own, options = table(entities, "t", "id"), {"entity": "k"} | log | clock
    if name == "grammar of a log":
        specs = walked(own, 25, label="y", role=ROLES, **options)[1]
        model = model_of(own, specs, ids=(), **options)
    else:
        model = fitted(own, kinds, scopes, **options)
    return World(model, table(entities, "t", "id", "y").to_dicts(), {"log": later})


WORLDS = ["rows", "groups", "entities", "logs", "entities in logs", "grammar", "grammar of a log"]
each_world = pytest.mark.parametrize("name", WORLDS)


def assert_same_bits(found, expected):
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


def kinds_in(spec):
    found = {node.kind for node in walk([spec]) if isinstance(node, Spec)}
    return found.union(*(kinds_in(one) for one in spec.inputs if isinstance(one, Spec)))


def test_every_kind_is_tried():
    specs = [spec for name in WORLDS for spec in world(name).model.ensemble.recipe.inputs.features]
    # No model has `text_of`. Only `features --spec` on Spark adds it, and has its own test.
    assert set(KINDS) - set().union(*map(kinds_in, specs)) == {"text_of"}


def check_small_batches(own, monkeypatch):
    monkeypatch.setattr("eventsift.featurize.engine.resuming.MIN_EVENTS", 0)
    state = replace(own.model.state, clock=own.model.state.history.latest())
    resuming, expected = replace(own.model, state=state), own.batch()

    def check(last):
        rows = [row for row in own.asked if row["t"] <= last]
        found = own.bits(resuming.features(table(rows), **own.context))
        assert_same_bits(found, {name: values[: len(rows)] for name, values in expected.items()})

    check(110)  # The first batch resumes a sweep. The others share the stores.
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, (130, 104, 120, 130)))
    assert any(kept.get(("x", False), lambda: None) for kept in state.recalled.values())


def check_live(own, tmp_path):
    found = []
    with Scorer(own.model, tmp_path) as scorer:
        live = scorer.live
        for name, events in own.logs.items():
            for event in events:
                scorer.add_events(name, [event])
        for _, rows in groupby(own.asked, lambda row: row.get("g") or row.get("t", 0) // 3):
            with live.store.transaction():
                frame, change = live.take_rows(Cells.of(list(rows)), live=True)
            change.settle()
            found.append(frame.cells[live.scoring.inputs])
    expected = own.batch()
    assert_same_bits(dict(zip(expected, np.hstack(found) + 0.0, strict=True)), expected)


def check_on_disk(own, monkeypatch):
    expected = own.batch()
    monkeypatch.setattr(
        disk, "LIMITS", replace(disk.LIMITS, in_memory=1, partition=200, bucket=400)
    )
    assert_same_bits(own.batch(), expected)


@pytest.mark.parametrize("name", ["rows", "logs", "grammar"])
def test_small_batches(name, monkeypatch):
    check_small_batches(world(name), monkeypatch)


@each_world
def test_live(name, tmp_path):
    check_live(world(name), tmp_path)


@each_world
def test_on_disk(name, monkeypatch):
    check_on_disk(world(name), monkeypatch)


@pytest.mark.spark
@each_world
def test_on_spark(name, spark):
    own = world(name)
    found = eventsift.features(table(own.asked), model=own.model, spark=spark, **own.context)
    assert_same_bits(own.bits(pl.DataFrame(found.toArrow())), own.batch())


def test_the_reducer_in_the_manual_needs_only_its_declaration(monkeypatch, tmp_path):
    (_, declaration), (_, twin) = blocks("docs/architecture.md", "A new reducer")
    imports = "from eventsift.featurize.kinds.reducers import *\n"
    (tmp_path / "example_reducer.py").write_text(imports + declaration)
    monkeypatch.syspath_prepend(tmp_path)
    for registry in (KINDS, oracle.TWINS):
        monkeypatch.setitem(registry, "slope", None)  # So that it is removed afterwards.
    import_module("example_reducer")
    exec(twin, dict(vars(oracle)))

    oracle.assert_fold_matches_its_twin("slope", random_log(0, 60))
    own = world("rows", ("slope",))
    assert len(own.batch()) == 3
    check_small_batches(own, monkeypatch)
    check_live(own, tmp_path / "state")
    check_on_disk(own, monkeypatch)


@pytest.mark.parametrize(
    "folder", ["featurize/engine", "featurize/staged", "pipeline/large", "serve", "spark"]
)
def test_no_driver_tests_a_kind_by_name(folder):
    files = (Path(eventsift.__file__).parent / folder).rglob("*.py")
    code = "".join(file.read_text() for file in files)
    assert code and not re.findall(r"(?<!entry)\.kind (?:[=!]=|in|not in) .*", code)
