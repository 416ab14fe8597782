import math

import pytest

from eventsift.featurize.specs import make
from eventsift.featurize.wording import describe
from eventsift.insight.phrases import Phrase
from eventsift.tables import TIME, Clock, Column, Layout, Log

MINUTE = 60 * 10**9
OWN = {"by": ("bidder",), "whole": True}
GAP = make("gap", by=("bidder",))
BIDDERS = Layout({}, {"log": Log("bidder", "bidder", "bidder")}, {}, entity="bidder", clock=Clock())


@pytest.mark.parametrize(
    ("spec", "sentence"),
    [
        (make("count", by=("card",), over=60 * MINUTE), "Events for this card in the last hour"),
        (make("distinct", "ip", by=("card",)), "Different ip values for this card so far"),
        (
            make("mean", make("log", make("gap_to_other", "bidder", by=("auction",))), **OWN),
            "Usual delay after another bidder's event on the same auction, for this bidder",
        ),
        (make("peak", over=20 * MINUTE, **OWN), "Events in this bidder's busiest 20 minutes"),
        (make("hour", TIME), "Hour of day"),
        (make("ratio", "amount", make("plus", "a", "b")), "amount divided by (a plus b)"),
        (make("mean", "{0}", by=("{by}",)), "Mean {0} for this {by} so far"),
    ],
)
def test_a_spec_reads_as_a_sentence(spec, sentence):
    assert describe(spec) == sentence


@pytest.mark.parametrize(
    ("spec", "value", "typical", "reason"),
    [
        (
            make("peak", over=20 * MINUTE, **OWN),
            411,  # Before the event that ends the window.
            2,
            "412 events in its busiest 20 minutes (typical: 3)",
        ),
        (
            make("quantile", GAP, arg=0.5, **OWN),
            1.5,
            7200,
            "median time between events: 1.5 seconds (typical: 2 hours)",
        ),
        (
            make("mean", make("log", GAP), **OWN),
            4.1109,
            None,
            "usual time between events: 1 minute",
        ),
        (
            make("mean", make("equals", "country", arg="in"), **OWN),
            0.75,
            0.012,
            "share of events where country is 'in': 75% (typical: 1.2%)",
        ),
        (
            make("ratio", make("count", **OWN), make("span", **OWN)),
            0.5,
            None,
            "events per hour of activity: 1,800",
        ),
        (make("empty", "email"), 1, 0, "email is empty: yes (typical: no)"),
        (make("count", **OWN), 1, 4, "events: 1 (typical: 4)"),
        ("amount", None, 12.5, "amount: no value (typical: 12.5)"),
    ],
)
def test_a_reason_gives_its_value_in_its_unit(spec, value, typical, reason):
    assert Phrase.of(spec, BIDDERS).reason(value, typical) == reason


USUAL_GAP = make("mean", make("log", GAP), **OWN)
RATE = make("ratio", make("count", **OWN), make("span", **OWN))
LOG_MINUTE = math.log1p(60)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda spec: make("sharers_mean", "ip", spec, by=("bidder",)),
        lambda spec: make("linked_mean", "links", make("linked_mean", "links", spec)),
        lambda spec: make("mean", make("nonzero", spec), by=("ip",), whole=True),
        lambda spec: make("where", make("last", spec, by=("ip",)), "paid"),
    ],
)
@pytest.mark.parametrize(
    ("spec", "value", "said"),
    [
        (USUAL_GAP, LOG_MINUTE, "1 minute"),
        (make("most", make("log", USUAL_GAP), **OWN), math.log1p(LOG_MINUTE), "1 minute"),
        (make("log", GAP), LOG_MINUTE, "4.11"),
        (RATE, 0.5, "1,800"),
        (make("peak", over=MINUTE, **OWN), 4, "5"),
    ],
)
def test_an_average_of_a_feature_is_in_the_unit_of_that_feature(wrap, spec, value, said):
    own, wrapped = Phrase.of(spec, BIDDERS), Phrase.of(wrap(spec), BIDDERS)
    assert own.value(value) == wrapped.value(value) == said
    assert ("log scale" in wrapped.words) == (said == "4.11")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda spec: make("minus", spec, spec),
        lambda spec: make("above_rivals", spec, by=("list",)),
        lambda spec: make("spread", make("last", spec, by=("ip",)), by=("ip",)),
        lambda spec: make("sum", spec, by=("ip",)),
        lambda spec: make("times", "amount", spec),
    ],
)
@pytest.mark.parametrize(("spec", "scale"), [(USUAL_GAP, "(log scale)"), (RATE, "per second")])
def test_arithmetic_names_the_scale_that_it_works_on(wrap, spec, scale):
    phrase = Phrase.of(wrap(spec), BIDDERS)
    assert scale in phrase.words
    assert phrase.value(0.5) == "0.5"


def test_a_clock_without_a_unit_is_not_read_as_seconds():
    counter = Layout({}, {}, {}, rows_time="t", clock=Clock(tick=1000, known=False, dated=False))
    phrase = Phrase.of(make("count", by=("card",), over=500_000), counter)
    assert phrase.words == "events for this card in the last 500 ticks"


@pytest.mark.parametrize(
    ("node", "said"),
    [("joined", "1970-01-02 00:00"), (make("most", "joined", **OWN), "1970-01-02 00:00"),
     (TIME, "86,400"), (make("most", TIME, **OWN), "86,400")],
)  # fmt: skip
def test_each_time_is_worded_by_its_own_clock(node, said):
    columns = {"joined": Column("joined", "time", clock=Clock())}
    layout = Layout(columns, {}, {}, clock=Clock(dated=False))
    assert Phrase.of(node, layout).value(86_400.0) == said


def test_a_named_log_is_named_once_and_another_within_it_too():
    reset = make("gap", by=("user",), source="resets")
    soonest = make("least", reset, by=("user",), source="payouts", whole=True)
    assert describe(soonest) == "Shortest delay after an event in resets, for this user, in payouts"
    team = make("last", "team", by=("driver",), source="results")
    points = make("mean", "points", by=(team,), on=("team",), source="teams", whole=True)
    assert describe(points) == "Mean points for this driver's latest team in teams"
