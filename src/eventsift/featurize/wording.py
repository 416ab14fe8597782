"""Specs in an analyst's words. Each kind has a template; common nestings have a shorter name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from eventsift.featurize.specs import KINDS, OWN_SOURCES, Node, Spec
from eventsift.tables import LABEL, LOG, TIME, Layout, describe_duration

_ARITHMETIC = ("plus", "minus", "times", "ratio")
_TYPICAL_VALUES = ("mean", "most", "least", "quantile")
_STATISTICS = (*_TYPICAL_VALUES, "spread", "sum", "irregularity")
_UNITS_OF_TIME = {
    "minute": "minutes of the hour",
    "hour": "hours of the day",
    "weekday": "days of the week",
}


def describe(node: Node) -> str:
    return Describer().sentence(node)


def describer_for(layout: Layout) -> Describer:
    about_entities = layout.entity_logs and not layout.group
    return Describer(
        (layout.entity,) if about_entities and layout.entity else (),
        timed=layout.rows_time is not None,
        tick=layout.clock.tick if layout.clock and not layout.clock.known else None,
    )


def same_unit_input(spec: Spec) -> Node | None:
    """The input whose unit the spec has too, as a mean has the unit of what it averages."""
    if spec.kind in ("linked_mean", "sharers_mean"):
        return spec.of[-1]
    return (
        spec.of[0]
        if spec.kind in (*_TYPICAL_VALUES, "decayed_mean", "last", "where", "nonzero")
        else None
    )


def logged_input(spec: Spec) -> Node | None:
    """For a typical value of `log(x)`, the x. It is worded, and shown, as a typical x."""
    match spec:
        case Spec(kind, (Spec("log", (value,)),)) if kind in _TYPICAL_VALUES:
            return value
    return None


def is_hourly_rate(spec: Spec) -> bool:
    """It is computed per second, and shown per hour."""
    match spec:
        case Spec("ratio", (Spec("count" | "distinct"), Spec("span"))):
            return True
    return False


def is_flag(node: Node) -> bool:
    return isinstance(node, Spec) and KINDS[node.kind].words.startswith("whether ")


def extra_keys(spec: Spec, wider: Iterable[Node]) -> tuple[Node, ...]:
    """The keys that a spec adds to these, if it has them all."""
    return tuple(k for k in spec.by if k not in wider) if set(wider) <= set(spec.by) else ()


def _logs_of(node: Node) -> set[str]:
    """The sources of its outermost aggregates."""
    if isinstance(node, str):
        return set()
    if node.source != LOG or node.traits.reads_source:
        return {node.source}
    return set().union(*map(_logs_of, node.of))


@dataclass(frozen=True)
class Describer:
    subject: tuple[Node, ...] = ()  # The key that the reader has in mind, and so goes unsaid.
    timed: bool = True
    tick: int | None = None  # Nanoseconds standing in for one tick of a clock without a unit.
    nested: bool = False  # Whether the words are about each of the subject's events.
    raw: bool = False  # Whether the value is an operand, which is never converted for display.
    log: str = LOG  # The log that has been named already.

    def sentence(self, node: Node) -> str:
        words = self.words(node)
        column = node
        while isinstance(column, Spec) and column.of:
            column = column.of[0]
        # A column keeps its spelling, even at the start.
        starts_with_column = isinstance(column, str) and words.startswith(column)
        return words if starts_with_column else words[:1].upper() + words[1:]

    def words(self, node: Node) -> str:
        if isinstance(node, str):
            return {TIME: "time", LABEL: "label"}.get(node, node)
        if len(logs := _logs_of(node)) == 1 and (log := logs.pop()) not in (self.log, *OWN_SOURCES):
            return self._in_log(node, log)
        converts = same_unit_input(node) or is_hourly_rate(node) or node.kind == "rank"
        own = self if converts else replace(self, raw=True)
        idiom = own._of_events(node) or own._ratio(node) or own._plain(node)
        return " ".join((idiom or own._filled(node)).split()).replace(" ,", ",")

    def _in_log(self, spec: Spec, log: str) -> str:
        name = "the log" if log == LOG else log
        if self.nested and spec.kind == "gap":  # It is asked of another log's events.
            return f"delay after an event in {name}"
        words = replace(self, log=log).words(spec)
        return f"{words}{',' * (',' in words or ' in ' in words)} in {name}"

    def duration(self, nanoseconds: float) -> str:
        if self.tick:
            ticks = nanoseconds / self.tick
            return f"{ticks:,.0f} ticks" if abs(ticks) >= 100 else f"{ticks:.3g} ticks"
        return describe_duration(round(nanoseconds))

    def _length(self, spec: Spec) -> str:
        """As in `the last hour` and `the last 20 minutes`."""
        return self.duration(spec.over).removeprefix("1 ") if spec.over else ""

    def _filled(self, spec: Spec) -> str:
        entry = KINDS[spec.kind]
        inner = self if self._compares(spec) or not spec.by else self._inside(spec)
        inputs = [inner._operand(one, spec) for one in spec.of]
        return entry.words.format(
            *inputs,
            all=self._joined(spec.of) or "events",
            values=inner._values(spec.of[0]) if spec.of else "",
            by=self._by(spec),
            when=self._when(spec),
            over=self._length(spec),
            arg=spec.arg,
        )

    @staticmethod
    def _compares(spec: Spec) -> bool:
        """Whether the inputs are features of the row, and not of the events under its key."""
        return spec.kind in ("rank", "above_rivals", "behind_best", "linked_mean")

    def _inside(self, spec: Spec) -> Describer:
        return replace(self, subject=spec.by, nested=True)

    def _condition(self, flag: Node) -> str:
        return self.words(flag).removeprefix("whether ")

    def _operand(self, node: Node, of: Spec) -> str:
        words = self.words(node)
        compound = isinstance(node, Spec) and (node.kind in _ARITHMETIC or "," in words)
        compound = compound or (of.kind in _ARITHMETIC and len(words.split()) > 5)
        return (
            f"({words})" if compound and (of.kind in _ARITHMETIC or self._compares(of)) else words
        )

    def _joined(self, nodes: Iterable[Node]) -> str:
        return " and ".join(map(replace(self, nested=True).words, nodes))

    def _values(self, key: Node) -> str:
        """The plural of a key."""
        if isinstance(key, Spec):
            if key.kind == "period":
                return f"active {self.words(key)}s"
            if key.kind in _UNITS_OF_TIME and key.of == (TIME,):
                return _UNITS_OF_TIME[key.kind]
            if key.kind == "prefix":
                return f"{key.arg}-part {self.words(key.of[0])} prefixes"
            if key.kind == "only" and is_flag(key.of[1]):
                return f"{self._values(key.of[0])} (where {self._condition(key.of[1])})"
            if key.kind == "shape":
                return f"{self.words(key.of[0])} formats"
            if key.kind == "gap":
                return "lengths of pause"
            if key.kind == "transition":
                return f"steps from one {self.words(key.of[0])} to the next"
            if KINDS[key.kind].gives == "bag":
                return self.words(key)
            if len(self.words(key).split()) > 2:
                return f"values of the {self.words(key)}"
        return f"{self.words(key)} values"

    def _by(self, spec: Spec) -> str:
        if spec.source == "group":
            rest = spec.by[1:]
            return "in this group" + (f" with the same {self._joined(rest)}" if rest else "")
        if not spec.by:
            return "overall"
        own = spec.by == self.subject
        if isinstance(hop := spec.by[0], Spec) and hop.traits.keeps_type and spec.on:
            return f"for {self._its(hop, f'latest {self.words(hop.of[0])}')}"
        if spec.on and spec.on != spec.by and spec.kind not in ("als", "item_to_item"):
            if len(spec.by) > 1 or str(spec.by[0]).endswith(f".{spec.on[0]}"):  # The same thing.
                return f"in the log for this {self._joined(spec.by)}"
            named = "it" if own else f"this {self._joined(spec.by)}"
            return f"with {named} as {self._joined(spec.on)}"
        if own:
            return ""
        if self.subject and (rest := extra_keys(spec, self.subject)):
            counts = self.nested and spec.kind in ("count", "distinct", "entropy")
            return f"{'per' if counts else 'with the same'} {self._joined(rest)}"
        return f"for {'the same' if self.nested else 'this'} {self._joined(spec.by)}"

    def _when(self, spec: Spec) -> str:
        if spec.over:
            return f"in the last {self._length(spec)}"
        unsaid = spec.whole or self.nested or not self.timed or spec.source == "group"
        unsaid = unsaid or spec.kind.startswith(("age", "since_", "first_sighting"))
        return "" if unsaid else "so far"

    def _its(self, spec: Spec, noun: str) -> str:
        if spec.by == self.subject:
            return f"its {noun}"
        if spec.on and isinstance(hop := spec.by[0], Spec) and hop.traits.keeps_type:
            return f"{self._its(hop, f'latest {self.words(hop.of[0])}')}'s {noun}"
        return f"this {self._joined(spec.by)}'s {noun}" if spec.by else f"the {noun}"

    def _plain(self, spec: Spec) -> str | None:
        own = spec.by == self.subject
        match spec:
            case Spec("hour" | "minute" | "weekday" | "day_of_month", (time,)) if time == TIME:
                return KINDS[spec.kind].words.removesuffix(" of {0}")
            case Spec("period", (time,)) if time == TIME:
                length = self._length(spec)
                plural = " " in length
                return length.removesuffix("s").replace(" ", "-") + " period" if plural else length
            case Spec("minus", (time, str(date))) if time == TIME:
                return f"time since {date}"
            case Spec("minus", (Spec("least", (time,)) as first, str(date))) if time == TIME:
                return f"time from {date} to {self._its(first, 'first event')}"
            case Spec("gap") if self.nested:
                return f"time between events {self._by(spec)}"
            case Spec("gap_to_other", (who,)):
                key = self._joined(spec.by)
                return f"delay after another {self.words(who)}'s event on the same {key}"
            case Spec("label_rate", per=(_,)):
                return f"label rate against chance {self._by(spec)} {self._when(spec)}"
            case Spec("decayed_mean", (flag,)) if is_flag(flag):
                where = self._inside(spec).words(flag).removeprefix("whether ")
                fading = f"fading by half every {self._length(spec)}"
                return f"recent share of events where {where} {self._by(spec)}, {fading}"
            case Spec("peak"):
                return f"events in {self._its(spec, 'busiest')} {self._length(spec)}"
            case Spec("count", source="group"):
                return f"candidates {self._by(spec)}"
            case Spec("count") if self.nested and not own and not extra_keys(spec, self.subject):
                return f"events by anyone on its {self._joined(spec.by)}"
            case Spec("distinct", of) if self.nested and of == self.subject:
                return f"{self._values(of[0])} sharing its {self._joined(spec.by)}"
            case Spec("distinct", (Spec("period") as period,)):
                return f"{self._values(period)} {self._by(spec)} {self._when(spec)}"
            case Spec("bag", (of,)):
                if spec.on:
                    return f"those {self._by(spec)}"
                return self._its(spec, self._inside(spec)._values(of))
            case Spec("where", (value, Spec("above", (Spec("count"),), arg=int(least)))):
                return f"{self.words(value)} with over {least} events"
            case Spec("above", (Spec("count", on=(_, _)),), arg=0):
                return "whether the counterpart answered in kind"
            case Spec("above", (Spec("last", (flag,)) as last,), arg=0) if is_flag(flag):
                previous = f"the previous event {self._by(last)}"
                return f"whether {previous} was one where {self._condition(flag)}"
            case Spec(
                "at_most", (Spec("count", over=None, whole=False) as count,), arg=int(before)
            ):
                place = f"among the first {before + 1} events" if before else "the first event"
                return f"whether this is {place} {self._by(count)}"
            case Spec("at_most", (Spec("minus", (Spec("count") as every, Spec("count") as past)),)):
                if every == replace(past, whole=True):
                    place = (
                        "the last event" if spec.arg == 1 else f"among the last {spec.arg} events"
                    )
                    return f"whether this is {place} {self._by(past)}"
            case Spec("where" | "only", (value, flag)) if is_flag(flag):
                return f"{self.words(value)} (where {self._condition(flag)})"
            case Spec("since", (flag,)) if is_flag(flag):
                event = f"last event where {self._inside(spec)._condition(flag)}"
                if spec.on:
                    return f"time since the {event}, {self._by(spec)}"
                return f"time since {self._its(spec, event)}"
            case Spec("absolute", (Spec("minus", (value, other)),)):
                return f"distance of {self.words(value)} from the {self.words(other)}"
            case Spec("log", (Spec("count") as count,)):
                return f"number of {self.words(count)} (log scale)"
            case Spec("linked_mean", (links, Spec("linked_mean", (same, trait)))) if links == same:
                return f"{self.words(trait)}, averaged two steps away through {self.words(links)}"
            case Spec("part", (Spec() as vector,)):
                return self._part(vector, int(spec.arg or 0))
        return None

    def _part(self, vector: Spec, place: int) -> str:
        parts = KINDS[vector.kind].parts
        held = self._values(vector.of[0]) if vector.of else self.words(vector)
        if place >= len(parts):
            return f"pattern {place + 1} in {held}"
        if vector.by:  # The values are entities, with labels of their own.
            own = parts[place].replace("that a known positive also has", "that are known positives")
            return own.replace("that a labelled row also has", "that are labelled").format(
                f"{held} (by their own labels)" if "rate" in own else held
            )
        return parts[place].format(held)

    def _ratio(self, spec: Spec) -> str | None:
        if is_hourly_rate(spec):
            period = "second" if self.raw else "hour"
            if self.tick:
                period = "unit of time" if self.raw else "tick"
            return f"{self.words(spec.of[0])} per {period} of activity"
        match spec:
            case Spec("ratio", (Spec("count") as top, Spec("distinct", (key,)) as bottom)):
                if top.by == bottom.by:
                    return f"events per {self._inside(top).words(key)} {self._by(top)}"
            case Spec("ratio", (Spec("distinct", (key,)) as top, Spec("count") as all_)):
                if top.by == all_.by and self.nested and (rest := extra_keys(top, self.subject)):
                    return f"different {self._values(key)} per event in each {self._joined(rest)}"
            case Spec("ratio", (Spec("most", (Spec("count"),), per=(key,)), Spec("count") as all_)):
                top_key = f"commonest {self._inside(all_).words(key)}"
                return f"share of events in {self._its(all_, top_key)}"
            case Spec("ratio", (Spec("count") as top, Spec("count") as all_)):
                if top.by == all_.by and top.over and all_.over:
                    return f"share of {self.words(all_)} that came {self._when(top)}"
                if top.over == all_.over and (rest := extra_keys(top, all_.by)):
                    among = f"events {self._by(all_)}" if all_.by else "all events"
                    return f"share of {among} that have this {self._joined(rest)}"
        return None

    def _of_events(self, spec: Spec) -> str | None:
        """A statistic of something that each event has."""
        if spec.kind not in _STATISTICS or not spec.of:
            return None
        inner, of = self._inside(spec), spec.of[0]
        scope = f"{self._by(spec)} {self._when(spec)}".strip()
        nested = isinstance(of, Spec) and any(isinstance(o, Spec) and o.by for o in (of, *of.of))
        scope = f", {scope}" if nested and self._by(spec) and not self.nested else f" {scope}"
        match spec.kind, of:
            case "least" | "most", str() if of == TIME:
                return f"time of the {'first' if spec.kind == 'least' else 'last'} event{scope}"
            case "mean", Spec("at_most", (Spec("distinct", by=(key,)),), arg=1):
                if not spec.per:
                    return f"share of events whose {inner.words(key)} no one else has{scope}"
                return f"share of {self._its(spec, inner._values(key))} that no one else has"
            case "mean", Spec("above", (Spec("count", on=(_, _)),), arg=0):
                return f"share of events whose counterpart answered in kind{scope}"
            case "mean" | "sum", Spec("above", (Spec("gap"),), arg=float(seconds)):
                pauses = f"pauses longer than {self.duration(seconds * 1e9)}{scope}"
                return f"share of {pauses}" if spec.kind == "mean" else pauses
            case "mean", Spec("where", (flag, among)) if is_flag(flag) and is_flag(among):
                chosen = f"among events where {inner._condition(among)}{scope}"
                return f"{chosen}, the share where {inner._condition(flag)}"
            case "mean" | "sum", Spec() if is_flag(of):
                among = inner._values(spec.per[0]) if spec.per else "events"
                chosen = f"{among} where {inner._condition(of)}{scope}"
                return f"share of {chosen}" if spec.kind == "mean" else chosen
        logged = isinstance(of, Spec) and of.kind == "log"
        logged = logged and spec.kind not in ("sum", "irregularity")
        of = of.of[0] if isinstance(of, Spec) and logged else of
        scope = f" (log scale){scope}" if logged and self.raw else scope
        counted = isinstance(of, Spec) and KINDS[of.kind].gives == "count"
        what = ("number of " if counted else "") + inner.words(of)
        if spec.kind == "quantile":
            share = float(spec.arg or 0)
            place = f"{share * 100:g}"
            name = f"{place}th percentile" if place.endswith(("0", "5")) else f"{place}% quantile"
            name = "median" if share == 0.5 else f"{name} of the"
            return f"{name} {what}{scope}"
        if spec.kind in ("least", "most") and what.startswith(("time ", "delay ")):
            return f"{'shortest' if spec.kind == 'least' else 'longest'} {what}{scope}"
        if logged and spec.kind in ("mean", "spread"):
            return f"{'usual' if spec.kind == 'mean' else 'variation in the'} {what}{scope}"
        return KINDS[spec.kind].words.format(what, by="\0", when="").replace(" \0", scope)
