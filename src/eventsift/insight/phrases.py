"""A feature's value as people say it: durations, shares and counts, beside what is typical."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import numpy as np

from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.featurize.wording import Voice, is_flag, narrowing
from eventsift.tables import TIME, Clock, Layout

Unit = Literal["number", "count", "share", "seconds", "moment", "flag", "rate", "times", "weekday"]
_SECONDS = "gap age next_gap span gap_to_other since_positive since_first_positive since_negative"
_UNITS: dict[str, Unit] = {
    **dict.fromkeys(_SECONDS.split(), "seconds"),
    **dict.fromkeys(["label_rate", "share", "digits", "capitals", "signs"], "share"),
    **dict.fromkeys(["confidence", "propagated"], "share"),
    **dict.fromkeys(["peak", "positives"], "count"),
    "against_usual": "times",
    "weekday": "weekday",
}
_AS_ITS_INPUT = ("most", "least", "quantile", "last", "where", "nonzero", "mean")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def figure(value: float) -> str:
    """Three significant digits, and never an exponent for an everyday number."""
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def percent(share: float) -> str:
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}" if abs(share) >= 0.1 else f"{100 * share + 0.0:.2g}%"


def moment(seconds: float, clock: Clock | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    if clock and not clock.dated:
        return f"{seconds * 1e9 / clock.tick:,.0f}"
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).strftime(pattern)


def clock_of(node: Node, layout: Layout) -> Clock | None:
    """A column of dates keeps its own clock, even where --time is a plain counter."""
    while isinstance(node, Spec) and node.of:
        node = node.of[0]
    column = isinstance(node, str) and (layout.rows.get(node) or layout.events.get(node))
    return column.clock if column else layout.clock


def voice_of(layout: Layout) -> Voice:
    about_entities = layout.entity and layout.events_entity and not layout.group
    return Voice(
        (layout.entity,) if about_entities and layout.entity else (),
        timed=layout.rows_time is not None,
        tick=layout.clock.tick if layout.clock and not layout.clock.known else None,
    )


def unit_of(node: Node, layout: Layout) -> Unit:
    if isinstance(node, str):
        column = layout.rows.get(node) or layout.events.get(node)
        return "moment" if node == TIME or (column and column.role == "time") else "number"
    if is_flag(node):
        return "flag"
    if (node.kind == "label_rate" and node.per) or node.kind == "weighted_mean":
        return "times"  # When ranking, a rate is against that of a random pick.
    if node.kind in _UNITS or KINDS[node.kind].gives == "count":
        return _UNITS.get(node.kind, "count")
    units = [unit_of(one, layout) for one in node.of]
    match node, units:
        case Spec("mean"), ["flag"]:
            return "share"
        case Spec("sum"), ["flag"]:
            return "count"
        case Spec("part", (Spec("value_rates"),)), _:
            return "share"
        case (Spec("minus"), ["moment", "moment"] | ["seconds", "seconds"]) | (
            Spec("spread" | "sum"),
            ["seconds"],
        ) if not _logged(node.of[0]):
            return "seconds"
        case Spec("ratio", (Spec("count" | "distinct"), Spec("span"))), _:
            return "rate"
        case Spec("ratio", (Spec("most", (Spec("count"),)), Spec("count"))), _:
            return "share"
        case Spec("ratio", (Spec("count") as top, Spec("count") as whole)), _:
            part = narrowing(top, whole.by) or (top.by == whole.by and top.over)
            return "share" if part else "number"
        case Spec("above_rivals" | "behind_best" | "linked_mean" | "sharers_mean"), [*_, last]:
            return last if last in ("share", "seconds") and not _logged(node.of[-1]) else "number"
        case Spec(kind), [first, *_] if kind in _AS_ITS_INPUT:
            inner = node.of[0]
            first = (
                unit_of(inner.of[0], layout)
                if isinstance(inner, Spec) and _logged(inner)
                else first
            )
            return first if first in ("seconds", "share", "moment", "times") else "number"
    return "number"


def _logged(node: Node) -> bool:
    return isinstance(node, Spec) and node.kind == "log"


@dataclass(frozen=True)
class Phrase:
    """How to speak of one input of a model."""

    node: Node
    words: str
    sentence: str
    unit: Unit
    layout: Layout

    @classmethod
    def of(cls, node: Node, layout: Layout) -> Self:
        voice = voice_of(layout)
        return cls(node, voice.words(node), voice.sentence(node), unit_of(node, layout), layout)

    def value(self, value: float | str | None) -> str:
        if isinstance(value, str):
            return value
        if value is None or math.isnan(value):
            return "no value"
        value, voice = self._as_worded(value), voice_of(self.layout)
        match self.unit:
            case "flag":
                return "yes" if value else "no"
            case "share":
                return percent(value)
            case "seconds":
                return voice.duration(value * 1e9)
            case "moment":
                return moment(value, clock_of(self.node, self.layout))
            case "rate":
                return figure(value * (voice.tick / 1e9 if voice.tick else 3600))
            case "times":
                return f"{figure(value)} times"
            case "weekday":
                return _WEEKDAYS[int(value - 1) % 7]
        return figure(value)

    def _as_worded(self, value: float) -> float:
        match self.node:
            case Spec("peak"):  # It counts the events before another, which was there too.
                return value + 1
            case Spec("mean" | "most" | "least" | "quantile", (Spec("log"),)):
                return float(np.sign(value) * np.expm1(abs(value)))
        return value

    def reason(self, value: float | str | None, typical: float | str | None) -> str:
        said = self.value(value)
        usual = "" if typical is None else f" (typical: {self.value(typical)})"
        if self.unit == "count" and said not in ("1", "no value"):
            return f"{said} {self.words}{usual}"
        return f"{self.words.removeprefix('whether ')}: {said}{usual}"
