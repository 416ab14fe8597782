import pytest

from eventsift.featurize.specs import make
from eventsift.insight.phrases import Phrase
from eventsift.tables import TIME, Clock, Column, Layout

MINUTE = 60 * 10**9
OWN = {"by": ("bidder",), "whole": True}
GAP = make("gap", by=("bidder",))
BIDDERS = Layout({}, {}, {}, entity="bidder", events_entity="bidder", clock=Clock())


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
    assert spec.describe() == sentence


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
