"""Live scores are those of `predict`, to the last bit of every feature."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl
import pytest
from featurize.oracle import LABEL_SUMS, TIMED_LABELS, any_scope, past_only
from serve.traffic import SECOND, model_of, one_by_one, scores, table, traffic

from eventsift.featurize.specs import make
from eventsift.serve import Scorer
from eventsift.serve.live import late_events
from eventsift.tables import TIME

BY = {"by": ("k",)}
SCOPES = [BY, BY | {"over": 70 * SECOND}, {"by": ("v",), "on": ("k",), "over": 3 * SECOND}, {}]
LABELS = [make(kind, **scope) for scope in SCOPES[:2] for kind in LABEL_SUMS + TIMED_LABELS]
WITHIN_ROW = [make("length", make("shape", "v")), make("contains", "k", "v"), make("minute", TIME)]
NESTED = [
    make("irregularity", make("gap", **BY), **BY),
    make("entropy", make("transition", "v", **BY), **BY),
    make("mean", make("distinct", "k", by=("v",), over=2 * SECOND), **BY, over=50 * SECOND),
    make("count", by=(make("last", "v", **BY),)),
    make("part", make("value_rates", make("last", "v", **BY)), arg=0),
]
PAST = [spec for scope in SCOPES for spec in any_scope(**scope) + past_only(**scope)] + NESTED
OF_OWN_VALUE = ("against_usual", "deviations", "share", "changed", "gap_to_other")
TIMED = {"id": "id", "time": "t", "time_unit": "1s"}
TRAIN, TEST = traffic(0, 400), traffic(1, 300, 99, 200)


@pytest.fixture(scope="module")
def model():
    return model_of(table(TRAIN), PAST + LABELS + WITHIN_ROW, **TIMED, label_delay="5s")


def test_row_by_row_with_restarts(model, tmp_path):
    found = []
    for start in range(0, 300, 100):
        with Scorer(model, tmp_path) as scorer:
            assert scorer.replayed == 0
            found += one_by_one(scorer, TEST[start : start + 100])
    assert found == model.predict(table(TEST)).to_dicts()


def test_shuffled_batches_with_trial_runs_and_retries(model, tmp_path):
    rng, found = np.random.default_rng(0), {}
    with Scorer(model, tmp_path) as scorer:
        for start in range(0, 300, 60):
            batch = list(rng.permutation(TEST[start : start + 60]))
            scorer.score(traffic(9, 50, 0, 200), record=False)
            answer = scorer.score(batch, record=False)
            assert scorer.score(batch) == answer == scorer.score(batch + batch[:3])[:60]
            found |= {row["id"]: row["score"] for row in answer}
    assert [found[row["id"]] for row in TEST] == scores(model.predict(table(TEST)))


def test_late_labels_count_from_their_row_plus_the_delay(model, tmp_path):
    sent, later = TEST[:200], TEST[200:]
    revised = [row | {"y": 1 - row["y"]} for row in TRAIN[::7] + sent[::5]]
    with Scorer(model, tmp_path) as scorer:
        scorer.score(sent)
        scorer.add_labels([{"id": row["id"], "y": row["y"]} for row in sent[::-1]])
        scorer.score(later, record=False)
    with Scorer(model, tmp_path) as scorer:
        assert scorer.add_labels(revised) == {"applied": len(revised), "waiting": 0}
        found = one_by_one(scorer, later)
    assert scores(found) == scores(model.predict(table(later), history=table(sent + revised)))


def test_without_a_delay_labels_wait_and_rows_of_the_fit_are_held(tmp_path):
    model = model_of(table(TRAIN), PAST + LABELS[:7], **TIMED, test=table(TEST, "y"))
    with Scorer(model, tmp_path) as scorer:
        assert scorer.add_labels(TEST[:9]) == {"applied": 0, "waiting": 9}
        assert scores(one_by_one(scorer, TEST[::-3])) == scores(model.predict(table(TEST[::-3])))


def test_late_rows_are_counted_as_if_they_had_come_in_time(tmp_path):
    model = model_of(table(TRAIN[::8]), PAST, **TIMED)
    late = list(np.random.default_rng(0).permutation(traffic(2, 200, 0, 200)))
    with Scorer(model, tmp_path) as scorer:
        for start in range(0, 200, 40):
            one_by_one(scorer, late[start : start + 40])
            expected = model.predict(table(TEST), history=table(late[: start + 40]))
            assert scores(scorer.score(TEST, record=False)) == scores(expected)
        assert scorer.counts["rows", "late"] > 150


def test_rows_dated_inside_the_history(tmp_path):
    rows, log = traffic(2, 80), list(np.random.default_rng(0).permutation(traffic(3, 60)))
    rows, train = ([row for row in own if row["k"]] for own in (rows, TRAIN[::4]))
    specs = [replace(spec, source="rows") for spec in NESTED[:4]]
    specs += [make("mean", make("gap", **BY), **BY), make("distinct", "v", **BY, source="rows")]
    events = table(traffic(4, 90), "y", "id")
    model = model_of(table(train), specs, **TIMED, entity="k", events=events)
    expected = scores(model.predict(table(rows), events=table(log)))
    with Scorer(model, tmp_path) as scorer:
        for event in log:
            scorer.add_events([event])
        assert scores(scorer.score(rows, record=False)) == expected
        assert scores(one_by_one(scorer, rows)) == expected


def test_a_very_late_row_leaves_counts_exact_beyond_those_revised(tmp_path, monkeypatch):
    monkeypatch.setattr(late_events, "MAX_REVISED", 12)
    specs = [make("distinct", "v", **BY), make("mean", make("gap", **BY), **BY)]
    specs += [make(kind, "x", **SCOPES[1]) for kind in ("distinct", "spread", "decayed", "last")]
    model, late = model_of(table(TRAIN), specs, **TIMED), traffic(2, 60, -20, 50, values="abz")
    with Scorer(model, tmp_path) as scorer:
        for row in late[::-1]:
            scorer.score([row, *TEST[:2]])
        expected = model.predict(table(TEST), history=table(late))
        assert scores(scorer.score(TEST)) == scores(expected)


def test_equal_rows_without_an_id_all_count_unless_the_model_holds_them(tmp_path):
    train, test = table(TRAIN, "id"), table(TRAIN[-3:] + [r for r in TEST[:60] for _ in "12"], "id")
    model = model_of(train, PAST, time="t", time_unit="733ms")
    with Scorer(model, tmp_path) as scorer:
        assert scores(one_by_one(scorer, test.to_dicts())) == scores(model.predict(test))


@pytest.mark.parametrize("keys", [{"id": "id"}, {"id": "id", "entity": "k"}], ids=["row", "entity"])
def test_counts_over_rows_without_a_time_are_frozen(keys, tmp_path):
    specs = any_scope(**BY) + any_scope(by=("v",), on=("k",))
    specs += [make(kind, by=by) for kind in LABEL_SUMS for by in (("v",), ("k", "v"))]
    train, test = ([r for r in rows if r["k"]] for rows in (TRAIN, traffic(1, 40, keys="abz")))
    train = [row | {"y": int(row["k"] == "a")} for row in train]
    model = model_of(table(train, "t"), specs, **keys)
    rows = train[:20] + test
    expected = scores(model.predict(table(rows)))
    with Scorer(model, tmp_path) as scorer:
        assert scores(one_by_one(scorer, rows)) == expected == scores(scorer.score(rows))


def test_ranking_with_a_log_and_side_tables(tmp_path):
    def shown(rows):
        return [
            {"g": row["id"], "item": item, "y": int(item == "a")}
            for row in rows
            for item in "abpq"[: 2 + row["t"] % 3]
        ]

    def displays(rows):
        return [{"g": row["id"], "t": row["t"], "k": row["k"] or "c"} for row in rows]

    def prices(rows):
        return table([{"item": r["v"], "at": r["t"], "price": r["x"]} for r in rows if r["v"]])

    def topics(text):
        return table([{"item": pair[0], "topic": pair[1]} for pair in text.split()])

    rate = make("label_rate", by=("item",), per=("g",))
    specs = [rate, *(make(kind, rate, by=("g",)) for kind in ("rank", "above_rivals"))]
    specs += ["price", make("rank", "price", by=("g",)), make("count", by=("g",), source="group")]
    specs += [make("confidence", "item", **BY), make("size", "topic"), *PAST[:21]]
    specs += [make("count", by=("k", "item"), on=("k", "v")), make("als", "item", **BY, on=("v",))]
    specs = [spec for spec in specs if getattr(spec, "kind", "") not in OF_OWN_VALUE]
    train, test, log = TRAIN[::4], TEST[3::6], traffic(3, 80, 100, 200)
    joins = [("shown", table(displays(train)), "g"), ("prices", prices(train), "item@at")]
    joins += [("topics", topics("a1 a2 b1 p3"), "item")]
    for name, frame, _ in joins:
        frame.write_csv(tmp_path / f"{name}.csv")
    model = model_of(
        table(shown(train)),
        specs,
        ids=("item",),
        **{"group": "g", "item": "item", "entity": "k", "time": "t", "time_unit": "1s"},
        events=table(traffic(4, 200), "y", "id"),
        join=[f"{tmp_path / name}.csv:{key}" for name, _, key in joins],
        label_delay="3s",
    )
    updates = {"prices": prices(traffic(5, 40, 90, 200)), "topics": topics("a1 q1 q2 q3")}
    expected = model.predict(
        table(shown(test)),
        history=table(shown(test)),
        events=table(log),
        join=[*updates.items(), ("shown", table(displays(test)))],
    )
    with Scorer(model, tmp_path / "state") as scorer:
        for name, rows in updates.items():
            scorer.update_table(name, rows)
        for _, tied in groupby(log, lambda row: row["t"]):
            scorer.add_events(list(tied))
    with Scorer(model, tmp_path / "state") as scorer:
        found = []
        for row in test:
            scorer.update_table("shown", displays([row]))
            found += scorer.score(shown([row]))
            scorer.add_labels(shown([row]))
    assert found == expected.to_dicts()


def profile(kind, *of, **rest):
    return make(kind, *of, **BY, whole=True, **rest)


@pytest.mark.parametrize("timed", [True, False], ids=["timed log", "untimed log"])
def test_entities_see_the_whole_log_in_any_order(timed, tmp_path):
    names = [f"e{number}" for number in range(40)]
    specs = [profile("count"), profile("entropy", "v"), profile("quantile", "x", arg=0.5)]
    specs += [profile("count", on=("v",)), profile("distinct", "k", on=("v",))]
    specs += [make("linear_score", profile("bag", "v")), make("label_rate", **BY)]
    inner = [make("distinct", "k", by=("v",), whole=True), make("count", by=("v",), whole=True)]
    inner += [make("count", by=("v", "k"), on=("k", "v"), whole=True)]
    inner += [make("mean", make("count", **BY, whole=True), by=("v",), whole=True)]
    if timed:
        gap = make("gap", **BY)
        inner += [make("gap_to_other", "k", by=("v",)), make("distinct", "k", by=("v",))]
        inner += [make("mean", gap, by=("v",)), make("count", by=(gap,), whole=True)]
        specs += [profile("peak", over=9 * SECOND), profile("entropy", gap)]
    specs += [profile("mean", one) for one in inner] + [profile("most", inner[0], per=("v",))]
    model = model_of(
        pl.DataFrame({"k": names[:30], "y": [0, 0, 1] * 10}),
        specs,
        ids=(),
        events=table(traffic(0, 500, keys=names, values=names[::3]), "y", *["t"][timed:]),
        **{"entity": "k", "event_id": "id"} | ({"time": "t", "time_unit": "1s"} if timed else {}),
    )
    new = traffic(1, 90, 0, 200, keys=[*names, "new"], values=[*names[::3], "other"])
    new = list(np.random.default_rng(0).permutation(new))
    asked = pl.DataFrame({"k": [*names[20:], "new", "never"]})
    for start in (0, 45):
        with Scorer(model, tmp_path) as scorer:
            for event in new[start : start + 20]:
                scorer.add_events([event])
            counts = scorer.add_events(new[: start + 45])
            assert (counts["new"], counts["held"]) == (25, start + 20)
            expected = scores(model.predict(asked, events=table(new[: start + 45])))
            assert scores(scorer.score(asked)) == expected
            assert scores(one_by_one(scorer, asked.to_dicts())) == expected


@pytest.mark.parametrize("timed", [True, False], ids=["timed groups", "untimed groups"])
def test_ranking_with_a_log_that_is_read_whole(timed, tmp_path):
    def shown(rows):
        return [
            {"g": row["id"], "k": row["k"] or "c", "v": item, "y": int(item == "a")}
            | ({"t": row["t"]} if timed else {})
            for row in rows
            for item in "abpq"[: 2 + row["t"] % 3]
        ]

    fame = make("log", make("count", by=("v",), whole=True))
    specs = [fame, make("rank", fame, by=("g",)), profile("mean", fame), make("als", "v", **BY)]
    specs += [make("label_rate", by=("v",), per=("g",)), make("count", **BY, source="rows")]
    specs += [make("mean", profile("count"), by=("v",), on=("v",), whole=True)]
    model = model_of(
        table(shown(TRAIN[::4])),
        specs,
        **{"group": "g", "item": "v", "entity": "k"} | ({"time": "t"} if timed else {}),
        events=table(traffic(4, 200), "y", "id", "t"),
    )
    test, log = TEST[3::20], table(traffic(5, 30), "y", "id", "t")
    with Scorer(model, tmp_path) as scorer:
        scorer.add_events(log)
        found = [one for row in test for one in scorer.score(shown([row]))]
    assert found == model.predict(table(shown(test)), events=log).to_dicts()
