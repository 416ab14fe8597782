"""How good some scores are: curves, the threshold control, and the metric by size and by time."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.wording import Describer
from eventsift.insight.phrases import moment, percent
from eventsift.report.charts import Axis, Chart, Line
from eventsift.tables import Clock
from eventsift.validation.curves import ScoreLevels, weighted_mean
from eventsift.validation.metrics import Metric, Scored

_STOPS = 300
_BINS = 10
_CASES_PER_PERIOD = 25
_WIDE = 500
_DIAGONAL = Line("chance", [0, 1], [0, 1], "chance")


def _shares(title: str) -> Axis:
    return Axis(title, spell=percent)


def roc_chart(fpr: Any, tpr: Any, x: str, y: str, **rest: Any) -> Chart:
    return Chart("ROC curve", _shares(x), _shares(y), [_DIAGONAL, Line("model", fpr, tpr)], **rest)


def classification(scored: Scored, threshold: float, calibrated: bool) -> dict[str, Any]:
    # Each fold chose its own threshold, without the rows that it is measured on. A row that its
    # fold flagged otherwise moves to that side of the model's, so that all figures agree.
    assert scored.flags is not None
    scores, below = scored.scores.astype(np.float64), np.nextafter(threshold, -np.inf)
    aligned = np.where(scored.flags, np.maximum(scores, threshold), np.minimum(scores, below))
    levels = ScoreLevels(scored.labels, aligned)
    curve = levels.curve(scored.row_weights)
    if not curve.has_both_classes:
        return {"charts": [], "control": None}
    tpr, fpr = curve.positives / curve.positives[-1], curve.negatives / curve.negatives[-1]
    chosen = int(np.count_nonzero(levels.scores >= threshold))
    # Even steps along the curve leave most stops among the high scores, where teams work.
    even = np.searchsorted(3 * tpr + fpr, np.linspace(0, 4, _STOPS)).clip(max=len(tpr) - 1)
    stops = np.unique([0, *even, chosen, len(tpr) - 1])
    cuts = np.append(np.nan, levels.scores)
    cuts[chosen] = threshold
    base = curve.precision[-1]
    roc = roc_chart(
        fpr[stops],
        tpr[stops],
        "negatives wrongly accused",
        "positives caught",
        note="Nearer the top left is better. The dashed line is chance.",
        marker="roc",
    )
    precision = Chart(
        "Precision and recall",
        _shares("positives caught (recall)"),
        _shares("flags that are right (precision)"),
        [
            Line("chance", [0, 1], [base, base], "chance"),
            Line("model", tpr[stops[1:]], curve.precision[stops[1:]]),
        ],
        note="Catching more costs precision. The dot is the threshold.",
        marker="precision",
    )
    control = {
        "stops": [
            [None if np.isnan(cuts[s]) else cuts[s], curve.positives[s], curve.negatives[s]]
            for s in stops[::-1]
        ],
        "start": int(np.count_nonzero(stops > chosen)),
    }
    return {"charts": [roc, precision, *[_calibration(scored)] * calibrated], "control": control}


def _calibration(scored: Scored) -> Chart:
    weights, scores = scored.row_weights, scored.scores
    order = np.argsort(scores, kind="stable")
    # Bins of equal expected positives, since bins of equal rows would all lie near 0.
    mass = np.cumsum((weights * np.minimum(scores, 0.5))[order])
    count = int(np.clip(np.count_nonzero(scored.labels) // 10, 3, _BINS))
    edges = scores[order][np.searchsorted(mass, mass[-1] * np.arange(1, count) / count)]
    bins = np.searchsorted(edges, scores)
    totals = np.bincount(bins, weights)
    said, seen = (
        np.bincount(bins, weights * of)[totals > 0] / totals[totals > 0]
        for of in (scores, scored.positive)
    )
    top = [0, max(said.max(), seen.max())]
    x, y = Axis.around("score", top, percent), Axis.around("share that is positive", top, percent)
    lines = [
        Line("ideal", [0, x.high], [0, y.high], "chance"),
        Line("model", said, seen, dots=True),
    ]
    return Chart("Calibration", x, y, lines, "On the dashed line, a score is a true probability.")


def _spelled(value: float) -> str:
    return f"{value:.3g}"


def by_group_size(scored: Scored, metric: Metric) -> Chart:
    assert scored.groups is not None
    sizes = pl.DataFrame({"g": scored.groups}).select(pl.len().over("g")).to_series().to_numpy()
    # Sizes that few groups have are pooled, or their noise would be all that shows.
    edges = np.unique(np.quantile(sizes, np.linspace(0, 1, 13)[1:], method="higher"))
    bins = np.searchsorted(edges, sizes)
    parts = [scored.take(np.flatnonzero(bins == place)) for place in range(len(edges))]
    own, chance = [metric(p) for p in parts], [metric.chance(p) for p in parts]
    places, names = range(len(edges)), [f"{size:,}" for size in edges]
    exact = len(edges) == len(np.unique(sizes))
    title = "candidates in the group" + ("" if exact else ", at most")
    return Chart(
        f"{metric.name.upper()} by group size",
        Axis(title, -0.3, len(edges) - 0.7, lambda place: names[int(place)], places),
        Axis.around(metric.name.upper(), own + chance, _spelled),
        [Line("random order", places, chance, "chance"), Line("model", places, own, dots=True)],
        "A larger group is harder to rank, by chance too.",
        width=_WIDE,
    )


def over_time(
    scored: Scored, metric: Metric, times: np.ndarray, clock: Clock | None, title: str
) -> list[Chart]:
    """`times` are seconds. Each period has about as many rows as the next."""
    dated = np.flatnonzero(~np.isnan(times))
    scored, times = scored.take(dated), times[dated]
    if not len(times) or not np.ptp(times):
        return []
    cases = min(np.count_nonzero(scored.labels), np.count_nonzero(scored.labels == 0))
    count = int(np.clip(cases // _CASES_PER_PERIOD, 3, _BINS))
    periods = np.searchsorted(np.quantile(times, np.arange(1, count) / count), times)
    rows = [np.flatnonzero(periods == period) for period in np.unique(periods)]
    parts, middles = [scored.take(r) for r in rows], [float(np.median(times[r])) for r in rows]
    x = time_axis(
        title, times.min(), min(times.max(), 1.1 * middles[-1] - 0.1 * times.min()), clock
    )
    own, chance = [metric(p) for p in parts], [metric.chance(p) for p in parts]
    lines = [Line("chance", middles, chance, "chance"), Line("model", middles, own, dots=True)]
    y = Axis.around(metric.name.upper(), own + chance, _spelled)
    note = "A steady fall means that the model ages, and needs fitting often."
    first = Chart(f"{metric.name.upper()} over time", x, y, lines, note, width=_WIDE)
    if scored.groups is not None:
        return [first]
    said = [weighted_mean(p.scores, p.row_weights) for p in parts]
    seen = [weighted_mean(p.positive, p.row_weights) for p in parts]
    second = replace(
        first,
        title="Mean score and label rate",
        y=Axis.around("share that is positive", [0, *said, *seen], percent),
        lines=[
            Line("label rate", middles, seen, "positive", dots=True),
            Line("mean score", middles, said, dots=True),
        ],
        note="The two should move together.",
    )
    return [first, second]


def time_axis(title: str, first: float, last: float, clock: Clock | None) -> Axis:
    span = last - first
    pattern = "%Y-%m-%d" if span > 6 * 86_400 else "%b %d %H:%M" if span > 600 else "%H:%M:%S"
    marks = (first + span * np.array([0.1, 0.5, 0.9])).tolist()
    if clock and not clock.dated:  # A counter's own value means nothing to a reader.
        describer = Describer(tick=None if clock.known else clock.tick)
        title = f"{title}, from the start"
        return Axis(title, first, last, lambda t: describer.duration((t - first) * 1e9), marks)
    return Axis(f"{title} (UTC)", first, last, lambda t: moment(t, clock, pattern), marks)
