"""Kinds that are only a graph of simpler specs, and so need no kernel of their own."""

from dataclasses import replace

from eventsift.featurize.engine.scopes import WITH_ITSELF
from eventsift.featurize.specs import Node, Spec, kind, make
from eventsift.tables import LABEL, TIME

SMOOTHING = 10  # A key's rate starts as if it had this many labels at the overall rate.


def _same_scope(spec: Spec, kind: str, *of: Node, **changes: object) -> Spec:
    """Another aggregate over the same key, source and window."""
    blank = {"kind": kind, "of": of, "per": (), "arg": None, "title": None}
    return replace(spec, **(blank | changes))  # type: ignore[arg-type]


def _on_events(spec: Spec, kind: str, *of: Node, **changes: object) -> Spec:
    """The same, but asked of each of the source's own events."""
    return _same_scope(spec, kind, *of, **({"by": spec.key, "on": ()} | changes))


def _labels(spec: Spec, kind: str, of: Node, **changes: object) -> Spec:
    return _same_scope(spec, kind, of, source="labels", **changes)


def _trials(spec: Spec) -> Spec:
    """With `per` naming the group, a candidate among many counts for less than one of two."""
    if spec.per:
        return make("exposure", LABEL, make("count", by=spec.per, source="group"))
    return make("labelled", LABEL)


@kind("composite", "label rate {by} {when}", reads_labels=True)
def label_rate(spec: Spec) -> Spec:
    overall = {"by": (), "on": (), "over": None}
    prior = make(
        "ratio",
        _labels(spec, "sum", LABEL, **overall),
        _labels(spec, "sum", _trials(spec), **overall),
    )
    hits, trials = _labels(spec, "sum", LABEL), _labels(spec, "sum", _trials(spec))
    return make("smoothed", hits, trials, prior, arg=SMOOTHING if spec.arg is None else spec.arg)


@kind("composite", "known labels {by} {when}", reads_labels=True, gives="count")
def label_count(spec: Spec) -> Spec:
    return _labels(spec, "sum", make("labelled", LABEL))


@kind("composite", "known positives {by} {when}", reads_labels=True)
def positives(spec: Spec) -> Spec:
    return _labels(spec, "sum", LABEL)


@kind("composite", "latest known label {by}", reads_labels=True)
def last_label(spec: Spec) -> Spec:
    return _labels(spec, "last", LABEL)


@kind("composite", "time since the latest known positive {by} {when}", reads_labels=True)
def since_positive(spec: Spec) -> Spec:
    return make("minus", TIME, _labels(spec, "most", make("where", TIME, LABEL)))


@kind("composite", "time since the first known positive {by} {when}", reads_labels=True)
def since_first_positive(spec: Spec) -> Spec:
    return make("minus", TIME, _labels(spec, "least", make("where", TIME, LABEL)))


@kind("composite", "time since the latest known negative {by} {when}", reads_labels=True)
def since_negative(spec: Spec) -> Spec:
    negative = make("at_most", LABEL, arg=0)
    return make("minus", TIME, _labels(spec, "most", make("where", TIME, negative)))


@kind("composite", "confidence in the label rate {by}", "key", reads_labels=True)
def confidence(spec: Spec) -> Spec:
    """`of` is the item: views that are spread over many items say less about any one."""
    items = _same_scope(spec, "distinct", *spec.of, source="rows")
    return make("confidence_from", _same_scope(spec, "label_count"), items)


@kind("composite", "variety (entropy) of {values} {by} {when}", "key", forbids=("over",))
def entropy(spec: Spec) -> Spec:
    pair = spec.key + spec.of
    if spec.whole:
        sizes = _on_events(spec, "count", by=pair, arg=WITH_ITSELF)
        logs = _same_scope(spec, "sum", make("times_log", sizes), per=spec.of)
        total = _same_scope(spec, "sum", sizes, per=spec.of)
    else:
        earlier = _on_events(spec, "ordinal", by=pair)
        logs = _same_scope(spec, "sum", make("times_log_step", earlier))
        total = _same_scope(spec, "sum", make("above", earlier, arg=-1))
    return make("entropy_from", logs, total)


@kind("composite", "events in the busiest {over} {by}", needs=("over",))
def peak(spec: Spec) -> Spec:
    return _same_scope(spec, "most", _on_events(spec, "count", whole=False), over=None)


@kind("composite", "time from the first to the last event {by} {when}")
def span(spec: Spec) -> Spec:
    return make("minus", _same_scope(spec, "most", TIME), _same_scope(spec, "least", TIME))


@kind("composite", "{0} against the usual {by} {when}", "number")
def against_usual(spec: Spec) -> Spec:
    return make("ratio", spec.of[0], _same_scope(spec, "mean", *spec.of))


@kind("composite", "{0}, in standard deviations from the usual {by} {when}", "number")
def deviations(spec: Spec) -> Spec:
    apart = make("minus", spec.of[0], _same_scope(spec, "mean", *spec.of))
    return make("ratio", apart, _same_scope(spec, "spread", *spec.of))


@kind(
    "composite",
    "recent mean {0} {by}, fading by half every {over}",
    "number",
    needs=("over",),
    fades=True,
)
def decayed_mean(spec: Spec) -> Spec:
    weights = _same_scope(spec, "decayed", make("labelled", *spec.of))  # 1 where there is a value.
    return make("ratio", _same_scope(spec, "decayed", *spec.of), weights)


@kind("composite", "irregularity of {0} {by} {when}", "number")
def irregularity(spec: Spec) -> Spec:
    return make("ratio", _same_scope(spec, "spread", *spec.of), _same_scope(spec, "mean", *spec.of))


@kind("composite", "time since {0} was last above 0 {by}", "number")
def since(spec: Spec) -> Spec:
    return make("minus", TIME, _same_scope(spec, "most", make("where", TIME, *spec.of)))


@kind("composite", "trend of {0} {by} {when}", "number")
def trend(spec: Spec) -> Spec:
    """Its correlation with the time: 1 if it rises steadily, and -1 if it falls."""
    (value,) = spec.of
    time = make("where", TIME, make("above", make("absolute", value), arg=-1))

    def product(kind: str) -> Spec:
        return make("times", _same_scope(spec, kind, time), _same_scope(spec, kind, value))

    joint = _same_scope(spec, "mean", make("times", time, value))
    return make("ratio", make("minus", joint, product("mean")), product("spread"))


@kind("composite", "distance in {all} from the previous event {by}", "number", many=True)
def moved(spec: Spec) -> Spec:
    steps = (make("minus", value, _same_scope(spec, "last", value)) for value in spec.of)
    return make("magnitude", *steps)


@kind("composite", "closeness to the usual time of day {by} {when}", "time")
def usual_hour(spec: Spec) -> Spec:
    """1 at the key's usual time of day, and -1 twelve hours from it."""
    waves = [make("day_wave", *spec.of, arg=minutes) for minutes in (0, 360)]
    means = [_same_scope(spec, "mean", wave) for wave in waves]
    along = make("plus", *(make("times", *pair) for pair in zip(waves, means, strict=True)))
    return make("ratio", along, make("magnitude", *means), arg=0.01)


@kind("composite", "share of events {by} {when} that have this {0}", "key")
def share(spec: Spec) -> Spec:
    narrow = _same_scope(spec, "count", by=spec.by + spec.of, on=spec.on and spec.on + spec.of)
    return make("ratio", narrow, _same_scope(spec, "count"))


@kind("composite", "rarity of this {0} {by} before this {1}", "key", "key", forbids=("on",))
def surprise(spec: Spec) -> Spec:
    """How much commoner the value is among everyone than for this key, on a log scale.

    The second input is a session, whose own events do not make a value familiar.
    """
    value, session = spec.of

    def elsewhere(*key: Node) -> Spec:
        within = _same_scope(spec, "count", by=(*key, session))
        return make("minus", _same_scope(spec, "count", by=key), within)

    everyone = _same_scope(spec, "count", by=()), _same_scope(spec, "count", by=(value,))
    familiar = make("times", elsewhere(*spec.by, value), make("ratio", *everyone, arg=1))
    return make("minus", make("log", elsewhere(*spec.by)), make("log", familiar))


@kind("composite", "whether this is the first event {by} {when}")
def first_sighting(spec: Spec) -> Spec:
    return make("at_most", _same_scope(spec, "count"), arg=0)


@kind("composite", "whether {0} changed since the previous event {by}", "key")
def changed(spec: Spec) -> Spec:
    return make("differs", spec.of[0], _same_scope(spec, "last", *spec.of))


@kind("composite", "step from the previous {0} {by} to this one", "key", gives="key")
def transition(spec: Spec) -> Spec:
    return make("together", _same_scope(spec, "last", *spec.of), spec.of[0])


@kind("composite", "delay after another {0} {by}", "key")
def gap_to_other(spec: Spec) -> Spec:
    return make("where", _same_scope(spec, "gap"), _same_scope(spec, "changed", *spec.of))


@kind("composite", "rank in this group by {0}", "number", needs=("by",))
def rank(spec: Spec) -> Spec:
    return make("rank_within", spec.of[0], make("together", *spec.by))


@kind("composite", "lead over the group's mean in {0}", "number", needs=("by",))
def above_rivals(spec: Spec) -> Spec:
    return make("minus", spec.of[0], _same_scope(spec, "mean", *spec.of, source="group"))


@kind("composite", "gap to the group's highest {0}", "number", needs=("by",))
def behind_best(spec: Spec) -> Spec:
    return make("minus", spec.of[0], _same_scope(spec, "most", *spec.of, source="group"))
