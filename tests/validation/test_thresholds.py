import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventsift.errors import InputError
from eventsift.validation.metrics import Scored
from eventsift.validation.thresholds import Decision, choose_threshold


def worth(scored, threshold, decision):
    """What the decision wants most of, or -1 if its limit is broken."""
    weights, positive, flags = scored.weights, scored.labels > 0, scored.scores >= threshold
    hits, flagged = weights[flags & positive].sum(), weights[flags].sum()
    if decision.min_precision:
        return hits if hits >= decision.min_precision * flagged else -1
    if decision.max_fpr:
        return hits if flagged - hits <= decision.max_fpr * weights[~positive].sum() else -1
    if decision.flag_rate:
        return flagged if flagged <= decision.flag_rate * weights.sum() else -1
    if decision.goal == "accuracy":
        return weights[flags == positive].sum()
    return 2 * hits / max(flagged + weights[positive].sum(), 1)


@pytest.mark.parametrize(
    "decision",
    [
        Decision("f1"),
        Decision("accuracy"),
        Decision(min_precision=0.75),
        Decision(max_fpr=0.25),
        Decision(flag_rate=0.5),
    ],
)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 6), st.integers(1, 3)), min_size=1, max_size=20
    )
)
@settings(derandomize=True, deadline=None, max_examples=50)
def test_no_other_threshold_does_better(decision, rows):
    scored = Scored(*map(np.array, zip(*rows, strict=True)))
    best = max(worth(scored, threshold, decision) for threshold in range(8))
    assert worth(scored, choose_threshold(scored, decision), decision) == best


def test_threshold_lies_between_neighbouring_scores():
    scored = Scored(np.array([0, 0, 1]), np.array([0.1, 0.25, 0.75]))
    assert choose_threshold(scored, Decision()) == 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adjacent_floats_are_told_apart(dtype):
    scores = np.array([0.5, np.nextafter(dtype(0.5), dtype(1))], dtype=dtype)
    threshold = choose_threshold(Scored(np.array([0, 1]), scores), Decision())
    assert (scores >= threshold).tolist() == [False, True]


def test_an_unreachable_precision_flags_no_probability():
    scored = Scored(np.array([1, 0]), np.array([0.2, 0.4]))
    assert 1 < choose_threshold(scored, Decision(min_precision=0.9)) < np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "auc"}, "f1 or accuracy"),
        ({"max_fpr": 5}, "--max-fpr must be a share"),
        ({"flag_rate": float("nan")}, "--flag-rate must be a share"),
        ({"min_precision": 0.9, "flag_rate": 0.1}, "only one"),
    ],
)
def test_a_bad_decision_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Decision(**options)
