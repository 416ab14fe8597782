"""A feature's value as people say it: durations, shares and counts, beside what is typical."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from eventsift.featurize.specs import KINDS, Node, Spec
from eventsift.featurize.wording import (
    describer_for,
    extra_keys,
    is_flag,
    is_hourly_rate,
    logged_input,
    same_unit_input,
)
from eventsift.tables import TIME, Clock, Layout

Unit = Literal["number", "count", "share", "seconds", "moment", "flag", "rate", "times", "weekday"]
_SECONDS = "gap age next_gap span gap_to_other since_positive since_first_positive since_negative"
_UNITS: dict[str, Unit] = {
    **dict.fromkeys(_SECONDS.split(), "seconds"),
    **dict.fromkeys(["label_rate", "share", "digits", "capitals", "signs"], "share"),
    **dict.fromkeys(["confidence", "propagated"], "share"),
    **dict.fromkeys(["peak", "positives"], "count"),
    "since": "seconds",
    "against_usual": "times",
    "weekday": "weekday",
}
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
    column = isinstance(node, str) and layout.column(node)
    return column.clock if column else layout.clock


def unit_of(node: Node, layout: Layout) -> Unit:
    if isinstance(node, str):
        column = layout.column(node)
        return "moment" if node == TIME or (column and column.role == "time") else "number"
    if is_flag(node):
        return "flag"
    if (node.kind == "label_rate" and node.per) or node.kind == "weighted_mean":
        return "times"  # When ranking, a rate is against that of a random pick.
    if node.kind in _UNITS or KINDS[node.kind].gives == "count":
        return _UNITS.get(node.kind, "count")
    if is_hourly_rate(node):
        return "rate"
    if (inner := logged_input(node) or same_unit_input(node)) is not None:
        unit = unit_of(inner, layout)
        if unit == "flag" and node.kind in ("mean", "linked_mean", "sharers_mean"):
            return "number" if logged_input(node) else "share"
        return unit if unit in ("seconds", "share", "moment", "times", "rate") else "number"
    # Any other kind works on its inputs as they were computed, logarithms and all.
    units = ["number" if _is_logged(one) else unit_of(one, layout) for one in node.of]
    match node, units:
        case Spec("sum"), ["flag"]:
            return "count"
        case Spec("part", (Spec("value_rates"),)), _:
            return "share"
        case Spec("minus"), ["moment", "moment"] | ["seconds", "seconds"]:
            return "seconds"
        case Spec("sum"), ["seconds"]:
            return "seconds"
        case Spec("above_rivals" | "behind_best"), ["share"]:
            return "share"
        case Spec("absolute"), ["seconds"]:
            return "seconds"
        case Spec("spread" | "moved" | "above_rivals" | "behind_best"), ["seconds" | "moment"]:
            return "seconds"
        case Spec("ratio", (Spec("most", (Spec("count"),)), Spec("count"))), _:
            return "share"
        case Spec("ratio", (Spec("count") as top, Spec("count") as whole)), _:
            part = extra_keys(top, whole.by) or (top.by == whole.by and top.over)
            return "share" if part else "number"
    return "number"


def _is_logged(node: Node) -> bool:
    if isinstance(node, str):
        return False
    inner = same_unit_input(node)
    return logged_input(node) is not None or (inner is not None and _is_logged(inner))


def _as_worded(node: Node, value: float) -> float:
    """The value of what the words name, where the feature holds a logarithm or leaves one out."""
    if isinstance(node, str):
        return value
    if node.kind == "peak":  # It counts the events before another, which was there too.
        return value + 1
    if (inner := logged_input(node)) is not None:
        return _as_worded(inner, math.copysign(math.expm1(min(abs(value), 700)), value))
    inner = same_unit_input(node)
    return value if inner is None else _as_worded(inner, value)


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
        describer = describer_for(layout)
        return cls(
            node, describer.words(node), describer.sentence(node), unit_of(node, layout), layout
        )

    def value(self, value: float | str | None) -> str:
        if isinstance(value, str):
            return value
        if value is None or math.isnan(value):
            return "no value"
        value, describer = _as_worded(self.node, value), describer_for(self.layout)
        match self.unit:
            case "flag":
                return "yes" if value else "no"
            case "share":
                return percent(value)
            case "seconds":
                return describer.duration(value * 1e9)
            case "moment":
                return moment(value, clock_of(self.node, self.layout))
            case "rate":
                return figure(value * (describer.tick / 1e9 if describer.tick else 3600))
            case "times":
                return f"{figure(value)} times"
            case "weekday":
                return _WEEKDAYS[int(value - 1) % 7]
        return figure(value)

    def reason(self, value: float | str | None, typical: float | str | None) -> str:
        said = self.value(value)
        usual = "" if typical is None else f" (typical: {self.value(typical)})"
        if self.unit == "count" and said not in ("1", "no value"):
            return f"{said} {self.words}{usual}"
        return f"{self.words.removeprefix('whether ')}: {said}{usual}"
