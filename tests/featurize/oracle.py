"""What each kind means, in the slowest and plainest way. None is an empty value."""

import math
import statistics
from collections import Counter

import numpy as np
from featurize.worlds import SECOND, engine_of, values_of

from eventsift.featurize.specs import KINDS, make

NUMERIC = ("sum", "mean", "spread", "least", "most", "against_usual", "deviations", "irregularity")
TIMED_LABELS = ("last_label", "since_positive", "since_first_positive", "since_negative")
LABEL_SUMS = ("label_rate", "label_count", "positives")
TWINS = {}


def twin(function):
    """Enter a reducer's twin, which takes the times and values of the events that have a value."""
    TWINS[function.__name__] = function
    return function


@twin
def last(times, values):
    return max(zip(times, values, strict=True))[1] if values else None


def assert_fold_matches_its_twin(kind, rows):
    windows = [4 * SECOND] if "over" in KINDS[kind].needs else [None, SECOND, 4 * SECOND]
    specs = [make(kind, "x", by=("k",), over=over) for over in windows]
    assert_matches(engine_of(rows), specs, rows, lambda spec, row: in_the_past(spec, row, rows))


def any_scope(**scope):
    """The kinds that work with a time and without."""
    specs = [make(kind, "x", **scope) for kind in NUMERIC]
    specs += [make(kind, **scope) for kind in ("count", "first_sighting")]
    specs += [make("distinct", "v", **scope), make("distinct", "x", **scope)]
    return specs + ([] if scope.get("over") else [make("entropy", "v", **scope)])


def past_only(**scope):
    specs = [make(kind, **scope) for kind in ("gap", "age", "span")]
    specs += [make("share", "v", **scope), make("last", "x", **scope)]
    specs += [make(kind, "x", **scope) for kind in ("changed", "gap_to_other", "since", "moved")]
    if scope.get("over"):
        specs += [make("decayed", **scope), make("decayed", "x", **scope), make("peak", **scope)]
    return specs


def divide(a, b):
    return None if a is None or not b else a / b


def same_key(spec, row, events):
    key = [row[column] for column in spec.by]
    return [event for event in events if [event[c] for c in spec.on or spec.by] == key]


def in_window(spec, now, events, time="t"):
    reach = spec.over / SECOND if spec.over else math.inf
    return [event for event in events if now - reach <= event[time] < now]


def reduce(spec, row, seen):
    """The spec's value for a row that sees these events."""
    column = spec.of[0] if spec.of else None
    own = row.get(column)
    values = [event[column] for event in seen if column and event[column] is not None]
    times = [event["t"] for event in seen]
    if spec.kind in TWINS:
        return TWINS[spec.kind]([e["t"] for e in seen if e[column] is not None], values)

    def other(kind):
        return reduce(make(kind, *spec.of), row, seen)

    def if_any(compute):
        return lambda: compute() if values else None

    def weight(event):
        amount = (event[column] or 0) if column else 1
        return amount * 0.5 ** ((row["t"] - event["t"]) * SECOND / spec.over)

    def busiest(event):
        return len(in_window(spec, event["t"], seen))

    def shares():
        return [count / len(values) for count in Counter(values).values()]

    return {
        "count": lambda: len(seen),
        "first_sighting": lambda: not seen,
        "distinct": lambda: len(set(values)),
        "sum": lambda: sum(values),
        "mean": if_any(lambda: statistics.mean(values)),
        "spread": if_any(lambda: statistics.pstdev(values)),
        "least": if_any(lambda: min(values)),
        "most": if_any(lambda: max(values)),
        "quantile": if_any(lambda: np.quantile(values, spec.arg, method="lower")),
        "entropy": if_any(lambda: -sum(share * math.log(share) for share in shares())),
        "against_usual": lambda: divide(own, other("mean")),
        "irregularity": lambda: divide(other("spread"), other("mean")),
        "deviations": if_any(
            lambda: None if own is None else divide(own - other("mean"), other("spread"))
        ),
        "share": lambda: None if own is None else divide(values.count(own), len(seen)),
        "changed": if_any(lambda: None if own is None else own != other("last")),
        "gap_to_other": lambda: other("gap") if other("changed") else None,
        "since": lambda: min(
            (row["t"] - e["t"] for e in seen if (e[column] or 0) > 0), default=None
        ),
        "moved": if_any(lambda: None if own is None else abs(own - other("last"))),
        "gap": lambda: row["t"] - max(times) if seen else None,
        "age": lambda: row["t"] - min(times) if seen else None,
        "span": lambda: max(times) - min(times) if seen else None,
        "next_gap": lambda: min((t - row["t"] for t in times if t > row["t"]), default=None),
        "decayed": lambda: sum(map(weight, seen)),
        "peak": lambda: max(map(busiest, seen), default=None),
    }[spec.kind]()


def in_the_past(spec, row, events):
    unbounded = make("count") if spec.kind in ("decayed", "peak") else spec
    return reduce(spec, row, in_window(unbounded, row["t"], same_key(spec, row, events)))


def of_labels(spec, row, seen, everyone):
    """`everyone` holds all the labels that the row may read, whatever their key and age."""
    labels = [other["y"] for other in seen]

    def since(label, choose):
        times = [other["t"] for other in seen if other["y"] == label]
        return row["t"] - choose(times) if times else None

    def rate():
        if not everyone:
            return None
        prior = statistics.mean(other["y"] for other in everyone)
        prior = prior and 2 ** (round(4 * math.log2(prior)) / 4)
        return (sum(labels) + 10 * prior) / (len(labels) + 10)

    return {
        "label_rate": rate,
        "label_count": lambda: len(labels),
        "positives": lambda: sum(labels),
        "last_label": lambda: max((o["known"], o["y"]) for o in seen)[1] if seen else None,
        "since_positive": lambda: since(1, max),
        "since_first_positive": lambda: since(1, min),
        "since_negative": lambda: since(0, max),
    }[spec.kind]()


def assert_matches(engine, specs, rows, expect, frame=None):
    got = values_of(engine, specs, frame)
    for spec in specs:
        keyless = [any(row[column] is None for column in spec.by) for row in rows]
        expected = [
            None if no else expect(spec, row) for row, no in zip(rows, keyless, strict=True)
        ]
        np.testing.assert_allclose(
            got[spec.name], np.array(expected, float), rtol=1e-8, atol=1e-8, err_msg=spec.name
        )
