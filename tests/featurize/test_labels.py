"""Labels are read only once they are known, and never by their own row."""

import numpy as np
import pytest
from featurize.oracle import (
    LABEL_SUMS,
    TIMED_LABELS,
    assert_matches,
    in_window,
    of_labels,
    same_key,
)
from featurize.worlds import (
    FEW,
    SECOND,
    assert_same_bits,
    engine_of,
    frame_of,
    logs,
    random_log,
    values_of,
)
from hypothesis import given

from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import KINDS, Spec, make, walk

BY = {"by": ("k",)}
EDGES = (2 * SECOND, 6 * SECOND)
RELEASES = {
    "delay": (LabelAvailability(3 * SECOND, EDGES), lambda t: t + 3),
    "no delay": (LabelAvailability(0, EDGES), lambda t: t),
    "blocks": (LabelAvailability(edges=EDGES), lambda t: 2 if t <= 2 else max(t, 6)),
}


@pytest.mark.parametrize(("release", "known"), RELEASES.values(), ids=list(RELEASES))
@given(rows=logs)
@FEW
def test_labels_count_from_their_release(release, known, rows):
    labelled = [row | {"known": known(row["t"])} for row in rows if row["y"] is not None]

    def expect(spec, row):
        everyone = [other for other in labelled if other["known"] < row["t"]]
        seen = in_window(spec, row["t"], same_key(spec, row, everyone), "known")
        return of_labels(spec, row, seen, everyone)

    kinds = LABEL_SUMS + TIMED_LABELS
    specs = [make(kind, **BY, over=over) for kind in kinds for over in (None, 3 * SECOND)]
    assert_matches(engine_of(rows, release=release), specs, rows, expect)


@pytest.mark.parametrize("timed", [False, True])
@given(rows=logs)
@FEW
def test_labels_come_from_other_folds(timed, rows):
    engine = engine_of(rows, timed=timed)
    fold = dict(zip((row["id"] for row in rows), engine.folds(engine.rows), strict=True))

    def expect(spec, row):
        hidden = None if row["y"] is None else fold[row["id"]]
        everyone = [o for o in rows if o["y"] is not None and fold[o["id"]] != hidden]
        return of_labels(spec, row, same_key(spec, row, everyone), everyone)

    assert_matches(engine, [make(kind, **BY, whole=timed) for kind in LABEL_SUMS], rows, expect)
    new = [row | {"id": f"new {row['id']}", "y": None} for row in rows]
    specs = [make("label_rate", **BY, whole=timed)]
    assert_matches(engine, specs, new, expect, frame_of(new, timed=timed, held=False))


def label_specs(bags, *, in_the_past, whole=False):
    specs = [make(kind, **BY, whole=whole) for kind in LABEL_SUMS]
    specs += [make(kind, **BY) for kind in TIMED_LABELS if in_the_past]
    specs += [make("label_rate", **BY, per=("g",), whole=whole)]
    specs += [make("confidence", "v", **BY, whole=whole)]
    for bag in bags:
        specs += [make(kind, bag, whole=whole) for kind in ("value_rates", "linear_score")]
        specs += [make("value_rates", bag, **BY, whole=whole)]
    return specs


LINKS = [make("bag", "v", **BY), make("bag", "k", **BY, on=("v",))]
PROPAGATED = [make("propagated", links, **BY) for links in LINKS]


def test_every_label_kind_is_flipped_below():
    specs = label_specs(["v"], in_the_past=True) + PROPAGATED
    flipped = {spec.kind for spec in walk(specs) if isinstance(spec, Spec)}
    assert flipped >= {name for name, entry in KINDS.items() if entry.reads_labels}


def assert_blind_to_own_labels(rows, unit, specs, **options):
    before = values_of(engine_of(rows, unit=unit, **options), specs)
    assert not any(np.isinf(values).any() for values in before.values())
    moved = set()
    for chosen in [row for row in rows if row["y"] is not None][:6]:
        own = np.array([row[unit] == chosen[unit] for row in rows])
        flipped = [
            row | {"y": 1 - row["y"]} if mine and row["y"] is not None else row
            for row, mine in zip(rows, own, strict=True)
        ]
        after = values_of(engine_of(flipped, unit=unit, **options), specs)
        assert_same_bits({name: values[own] for name, values in after.items()}, before, own)
        moved |= {n for n in before if not np.array_equal(before[n], after[n], equal_nan=True)}
    assert {name.partition("(")[0] for name in moved} >= {"value_rates", "linear_score"}


@pytest.mark.parametrize("release", [r for r, _ in RELEASES.values()], ids=list(RELEASES))
@pytest.mark.parametrize("whole", [False, True])
def test_no_timed_row_reads_its_own_label(release, whole):
    specs = label_specs(["v", make("trigrams", "g")], in_the_past=not whole, whole=whole)
    assert_blind_to_own_labels(random_log(1, 80), "id", specs, release=release)


def test_no_candidate_reads_a_label_of_its_group():
    specs = label_specs(["v", make("trigrams", "g")], in_the_past=False)
    specs += [make(kind, specs[0], by=("g",)) for kind in ("rank", "above_rivals", "behind_best")]
    assert_blind_to_own_labels(random_log(2, 80), "g", specs, timed=False)


def test_no_entity_reads_its_own_label_through_its_counterparts():
    names = [f"e{number}" for number in range(30)]
    rows = [row | {"k": name} for row, name in zip(random_log(3, 30), names, strict=True)]
    log = random_log(4, 300, keys=names, values=names)
    specs = label_specs(LINKS, in_the_past=False) + PROPAGATED
    assert_blind_to_own_labels(rows, "k", specs, log=log, timed=False)


def test_a_candidate_among_many_counts_for_less_and_confidence_falls_with_variety():
    first = random_log(0, 1)[0] | {"k": "a"}
    shown = [(0, "g0", "p", 1.0), (0, "g0", "q", 0.0), (1, "g1", "p", 1.0), (2, "g2", "p", None)]
    rows = [first | {"t": t, "g": g, "v": v, "y": y} for t, g, v, y in shown]
    specs = [make("label_rate", **BY, per=("g",), arg=0), make("confidence", "v", **BY)]
    rates, confidences = values_of(engine_of(rows, release=LabelAvailability(0)), specs).values()
    assert rates[-1] == 2 / (1 / 2 + 1 / 2 + 1)
    assert confidences[-1] == pytest.approx(np.log1p(3 / 2) / np.log1p(100_000))
