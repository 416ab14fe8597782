"""Every aggregate and composite against brute force."""

import numpy as np
import pytest
from featurize.oracle import (
    any_scope,
    assert_fold_matches_its_twin,
    assert_matches,
    in_the_past,
    past_only,
    reduce,
    same_key,
)
from featurize.worlds import FEW, SECOND, engine_of, frame_of, logs, random_log, values_of
from hypothesis import given

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import digest_text
from eventsift.featurize.engine.sweep import Timeline
from eventsift.featurize.specs import KINDS, make
from eventsift.tables import TIME

KEYS = [{"by": ("k",)}, {"by": ("k", "v")}, {"by": ()}, {"by": ("k",), "on": ("v",)}]
every_key = pytest.mark.parametrize("key", KEYS, ids=["one", "pair", "none", "crossed"])


def past_specs(key):
    scopes = [key | {"over": over} for over in (None, SECOND, 4 * SECOND)]
    return [spec for scope in scopes for spec in any_scope(**scope) + past_only(**scope)]


def whole_specs(**scope):
    return [*any_scope(**scope), *(make("quantile", "x", arg=q, **scope) for q in (0, 0.5, 1))]


def over_all(events):
    return lambda spec, row: reduce(spec, row, same_key(spec, row, events))


@every_key
@given(rows=logs)
@FEW
def test_rows_read_their_own_past(key, rows):
    assert_matches(engine_of(rows), past_specs(key), rows, lambda s, r: in_the_past(s, r, rows))


@pytest.mark.parametrize("kind", [name for name, traits in KINDS.items() if traits.fold])
def test_every_fold_has_a_twin_and_matches_it(kind):
    assert_fold_matches_its_twin(kind, random_log(0, 60))


@every_key
@given(rows=logs, log=logs)
@FEW
def test_rows_read_the_past_of_a_log(key, rows, log):
    assert_matches(engine_of(rows, log), past_specs(key), rows, lambda s, r: in_the_past(s, r, log))


@given(rows=logs, log=logs)
@FEW
def test_a_sample_of_rows_still_sees_every_row(rows, log):
    engine, specs = engine_of(rows, log), past_specs({"by": ("k",), "source": "rows"})
    sample = engine.rows.take(np.arange(0, len(rows), 3))
    assert_matches(engine, specs, rows[::3], lambda s, r: in_the_past(s, r, rows), sample)


@every_key
@pytest.mark.parametrize("whole", [False, True])
@given(rows=logs, log=logs)
@FEW
def test_entities_without_a_time_read_the_whole_log(key, whole, rows, log):
    specs = whole_specs(**key, whole=whole)
    specs += [make("span", **key, whole=whole), make("peak", **key, whole=whole, over=2 * SECOND)]
    assert_matches(engine_of(rows, log, timed=False), specs, rows, over_all(log))


@every_key
@given(rows=logs)
@FEW
def test_hindsight_reads_later_events_too(key, rows):
    specs = [*whole_specs(**key, whole=True), make("next_gap", **key, whole=True)]
    assert_matches(engine_of(rows), specs, rows, over_all(rows))


@every_key
@pytest.mark.parametrize("whole", [False, True])
@given(rows=logs, new=logs)
@FEW
def test_a_row_without_a_time_does_not_count_itself(key, whole, rows, new):
    def expect(spec, row):
        counts = spec.kind in ("count", "first_sighting")
        return over_all([other for other in rows if not (counts and other is row)])(spec, row)

    engine, specs = engine_of(rows, timed=False), whole_specs(**key, whole=whole)
    assert_matches(engine, specs, rows, expect)
    assert_matches(engine, specs, new, expect, frame_of(new, timed=False, held=False))


@pytest.mark.parametrize("timed", [False, True])
@given(rows=logs, history=logs)
@FEW
def test_a_group_reads_only_its_own_candidates(timed, rows, history):
    def against_rivals(spec, row):
        if (own := row["x"]) is None:
            return None
        rivals = [other["x"] for other in same_key(spec, row, rows) if other["x"] is not None]
        return {
            "rank": sum(x > own for x in rivals) + (rivals.count(own) + 1) / 2,
            "above_rivals": own - np.mean(rivals),
            "behind_best": own - max(rivals),
        }[spec.kind]

    engine, frame = engine_of(history, timed=timed), frame_of(rows, timed=timed)
    assert_matches(engine, whole_specs(by=("g",), source="group"), rows, over_all(rows), frame)
    rivalry = [make(kind, "x", by=("g",)) for kind in ("rank", "above_rivals", "behind_best")]
    assert_matches(engine, rivalry, rows, against_rivals, frame)


@given(rows=logs, log=logs)
@FEW
def test_per_counts_each_value_once(rows, log):
    def events_per_value(spec, row):
        values = [event["v"] for event in same_key(spec, row, log) if event["v"]]
        return len(values) / len(set(values)) if values else None

    spec = make("mean", make("count", by=("k", "v"), whole=True), by=("k",), per=("v",))
    assert_matches(engine_of(rows, log, timed=False), [spec], rows, events_per_value)


def test_a_transition_is_the_pair_of_the_last_value_and_this_one():
    first = random_log(0, 1)[0]
    engine = engine_of([first | {"t": t, "k": "a", "v": v} for t, v in enumerate("pqpqq")])
    specs = [make("transition", "v", by=("k",)), make("last", "v", by=("k",))]
    steps, previous = values_of(engine, specs).values()
    assert steps[1] == steps[3] and len(set(steps)) == 4
    assert previous.tolist() == [0, *digest_text(engine.rows.table["v"])[:-1]]


def test_a_huge_value_leaves_no_trace_in_later_windows():
    first = random_log(0, 1)[0]
    rows = [first | {"t": t, "x": x} for t, x in enumerate([1e18, 0.1, 0.1, 0.1])]
    specs = [make(kind, "x", over=2 * SECOND) for kind in ("sum", "spread")]
    assert [values[-1] for values in values_of(engine_of(rows), specs).values()] == [0.2, 0]


@pytest.mark.parametrize("scale", [1, SECOND, 2**55, 2**56 + 1])
def test_times_sort_stably_whatever_their_range(scale):
    times = np.random.default_rng(0).integers(-100, 100, 3000) * scale + (np.arange(3000) == 7)
    timeline = Timeline.of(times)
    assert timeline.order.tolist() == np.argsort(times, kind="stable").tolist()
    assert timeline.times.tolist() == sorted(times.tolist())


@pytest.mark.parametrize(
    ("spec", "timed", "message"),
    [
        (make("count", over=SECOND), False, "a window needs rows that have a time"),
        (make("gap"), False, "needs rows that have a time"),
        (make("quantile", "x", arg=0.5), True, "reads the whole log"),
        (make("count", per=("v",)), True, "'per' needs the whole log"),
        (make("count", by=("nope",)), True, "column 'nope'"),
        (make("length", "x"), True, "x is used as text"),
        (make("sum", make("words", "v")), True, "is used as a number"),
    ],
)
def test_a_spec_that_does_not_fit_the_rows_is_refused(spec, timed, message):
    with pytest.raises(InputError, match=message):
        values_of(engine_of(random_log(0, 5), timed=timed), [spec])


@given(rows=logs)
@FEW
def test_surprise_compares_a_keys_other_sessions_with_everyone(rows):
    def expect(spec, row):
        if row["v"] is None:
            return None
        past = [other for other in rows if other["t"] < row["t"]]
        own = [other["v"] for other in past if other["k"] == row["k"] and other["g"] != row["g"]]
        rarity = len(past) / (1 + sum(other["v"] == row["v"] for other in past))
        return np.log1p(len(own)) - np.log1p(own.count(row["v"]) * rarity)

    assert_matches(engine_of(rows), [make("surprise", "v", "g", by=("k",))], rows, expect)


@pytest.mark.parametrize("start", [0, 1_700_000_000])
@given(rows=logs)
@FEW
def test_a_trend_is_the_correlation_with_time(start, rows):
    rows = [row | {"t": start + 1000 * row["t"]} for row in rows]
    spec = make("trend", "x", by=("k",))
    for row, got in zip(rows, values_of(engine_of(rows), [spec])[spec.name], strict=True):
        seen = [e for e in same_key(spec, row, rows) if e["t"] < row["t"] and e["x"] is not None]
        times, values = ([event[name] for event in seen] for name in "tx")
        if row["k"] is None or min(len(set(times)), len(set(values))) < 2:
            assert np.isnan(got)
        else:
            assert got == pytest.approx(np.corrcoef(times, values)[0, 1], abs=1e-5)


@given(rows=logs)
@FEW
def test_the_usual_hour_wraps_around_midnight(rows):
    rows = [row | {"t": 7200 * row["t"] + 86_400 * place} for place, row in enumerate(rows)]

    def expect(spec, row):
        earlier = [event["t"] for event in same_key(spec, row, rows) if event["t"] < row["t"]]
        if not earlier:
            return None
        usual = np.mean(np.exp(2j * np.pi * (np.array(earlier) - row["t"]) / 86_400))
        return pytest.approx(usual.real / (abs(usual) + 0.01), abs=1e-6)

    spec = make("usual_hour", TIME, by=("k",))
    for row, got in zip(rows, values_of(engine_of(rows), [spec])[spec.name], strict=True):
        wanted = None if row["k"] is None else expect(spec, row)
        assert np.isnan(got) if wanted is None else got == wanted
