"""A feature is a frozen value that names and describes itself."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cached_property
from itertools import cycle
from typing import Any, Literal

from eventsift.tables import LABEL, LOG, ROWS, format_duration

type Node = str | Spec  # A column's name, or another spec.
type Source = str  # A log's name, or one of `OWN_SOURCES`.
type Form = Literal["derive", "aggregate", "lookup", "composite"]
type Yield = Literal["number", "count", "key", "bag", "vector"]


OWN_SOURCES = (ROWS, "labels", "group")  # Those that the rows give.


class Measure(Enum):
    """What a scope can tell a reducer about the events that it sees, other than by a fold."""

    COUNT = auto()
    DISTINCT = auto()
    FIRST_TIME = auto()
    LAST_TIME = auto()
    NEXT_TIME = auto()
    ORDINAL = auto()
    VALUES = auto()  # All of the key's values at once, which only the whole log gives.


@dataclass(frozen=True)
class Kind:
    """One entry of the catalogue: what a spec's `kind` means."""

    form: Form
    run: Callable[..., Any]
    words: str  # A template over the inputs {0} and {1}, {values}, {by}, {when}, {over}, {arg}.
    takes: tuple[str, ...] = ()  # Per `of`: number, time, text, key, bag, vector or any.
    many: bool = False  # Takes any number of inputs.
    gives: Yield = "number"
    needs: tuple[str, ...] = ()  # Fields that a spec must set.
    forbids: tuple[str, ...] = ()
    arg: Literal["number", "text", "zone"] = "number"
    reads_labels: bool = False
    internal: bool = False  # Only composites may use it: alone it would break a rule.
    rewrite: Callable[[Spec], Spec | None] | None = None  # Into simpler specs, if need be.
    learn: Callable[..., Any] | None = None  # Builds a lookup's table.
    of_everyone: bool = False  # That table has an entry for every entity, so a sample will not do.
    parts: tuple[str, ...] = ()  # Templates for the columns of a vector.
    # Of an aggregate:
    measure: Measure | None = None  # What it asks of its scope,
    fold: Any = None  # or the running state that it reads. See `engine/folds.py`.
    fades: bool = False  # `over` is a half-life, and not a window.
    optional: bool = False  # Without an input, each event has the value 1.
    additive: bool = False  # It reads only counts and sums, so some events can be subtracted.
    if_no_events: float = math.nan  # Its value for a key that was never seen.
    keeps_type: bool = False  # It gives one of its input's values, be that a number or an id.
    # Of a derive:
    in_group: bool = False  # It compares the rows that share its last input.
    # Of a lookup:
    learns_from: tuple[int, ...] = ()  # The inputs that are read only while the table is learned.
    asked_by: bool = False  # A row finds its entry through `by`.
    factorised: bool = False  # Its table holds ALS factors, which a cluster can learn too.
    per_key: Callable[..., Any] | None = None  # Its value for each of the table's "keys", else 0.

    @property
    def reads_source(self) -> bool:
        return self.form == "aggregate" or self.asked_by


KINDS: dict[str, Kind] = {}


def kind[F: Callable[..., Any]](
    form: Form, words: str, *takes: str, **traits: Any
) -> Callable[[F], F]:
    """Enter a function in the catalogue under its own name."""

    def register(run: F) -> F:
        KINDS[run.__name__.rstrip("_")] = Kind(form, run, words, takes, **traits)
        return run

    return register


@dataclass(frozen=True)
class Spec:
    kind: str
    of: tuple[Node, ...] = ()
    by: tuple[Node, ...] = ()
    over: int | None = None  # Nanoseconds: a window, a half-life or a period.
    source: Source = LOG  # Where there is no log, the rows are their own.
    whole: bool = False  # Later events count too.
    on: tuple[Node, ...] = ()  # The key in the source, where it differs from `by`.
    per: tuple[Node, ...] = ()  # Count each value of these once, not each event.
    arg: str | int | float | None = None
    title: str | None = field(default=None, compare=False)  # The user's own name for it.

    def __hash__(self) -> int:
        return hash(self.formula)

    @property
    def name(self) -> str:
        return self.title or self.formula

    @cached_property
    def formula(self) -> str:
        """A short text that no other spec has, such as `distinct(ip by bidder over 1h)`."""
        parts = [_listed(self.of)] if self.of else []
        for word, nodes in (("by", self.by), ("on", self.on), ("per", self.per)):
            parts += [f"{word} {_listed(nodes)}"] if nodes else []
        parts += [f"over {format_duration(self.over)}"] if self.over else []
        parts += [f"in {self.source}"] if self.source != LOG else []
        parts += ["whole"] if self.whole else []
        parts += [f"with {self.arg!r}"] if self.arg is not None else []
        return f"{self.kind}({' '.join(parts)})"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.of, *self.by, *self.on, *self.per)

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def key(self) -> tuple[Node, ...]:
        """What the source's events are grouped by."""
        return self.on or self.by

    @cached_property
    def window(self) -> int | None:
        return None if self.traits.fades else self.over

    @cached_property
    def half_life(self) -> int | None:
        return self.over if self.traits.fades else None

    def in_the_past(self, timed: bool) -> bool:
        """Whether a row sees only earlier events. `timed` is whether both have a time."""
        return timed and not self.whole and self.source != "group"

    def in_time_order(self, timed: bool) -> bool:
        """Whether its events are read by time: those before each row, or the one after it."""
        return self.in_the_past(timed) or (timed and self.traits.measure is Measure.NEXT_TIME)

    @property
    def parses_text(self) -> bool:
        return self.traits.form == "derive" and self.traits.takes == ("text",)

    @property
    def scoring_inputs(self) -> tuple[Node, ...]:
        """The inputs that are still read once the tables of lookups are frozen."""
        traits = self.traits
        if traits.form != "lookup":
            return self.inputs
        read = (node for place, node in enumerate(self.of) if place not in traits.learns_from)
        return *read, *(self.by if traits.asked_by else ())

    @property
    def taken(self) -> list[tuple[Node, str]]:
        """Each of `of`, with what the kind takes it as."""
        return list(zip(self.of, cycle(self.traits.takes)))

    @cached_property
    def expansion(self) -> Spec | None:
        """The simpler specs that a composite stands for."""
        entry = self.traits
        rewrite = entry.run if entry.form == "composite" else entry.rewrite
        return rewrite(self) if rewrite else None

    @cached_property
    def reads_labels(self) -> bool:
        own = self.traits.reads_labels or self.source == "labels"
        return own or any(reads_labels(node) for node in self.inputs)


def make(kind: str, *of: Node, **rest: Any) -> Spec:
    """A spec with its inputs written out, as in `make("mean", "amount", by=("card",))`."""
    return Spec(kind, of, **rest)


def expanded(node: Node) -> Node:
    """What a composite stands for. Any other node stands for itself."""
    while isinstance(node, Spec) and node.expansion:
        node = node.expansion
    return node


def formula(node: Node) -> str:
    if isinstance(node, Spec):
        return node.formula
    return node if node.replace(".", "_").lstrip("@").isidentifier() else repr(node)


def _listed(nodes: Iterable[Node]) -> str:
    return ", ".join(map(formula, nodes))


def reads_labels(node: Node) -> bool:
    return node.reads_labels if isinstance(node, Spec) else node == LABEL


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node that these are made of, themselves included, each once."""
    seen: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Spec):
                waiting += [node.expansion] if node.expansion else node.inputs


def source_readers(nodes: Iterable[Node]) -> Iterator[Spec]:
    """The parts of these that read the events of their `source`."""
    for node in walk(nodes):
        if isinstance(node, Spec) and not node.expansion and node.traits.reads_source:
            yield node


def columns_of(nodes: Iterable[Node]) -> set[str]:
    return {node for node in walk(nodes) if isinstance(node, str)}


def in_order[N: Node](nodes: Iterable[N]) -> list[N]:
    """In one order, whatever the letter case of the headers."""
    return sorted(nodes, key=lambda node: (formula(node).casefold(), formula(node)))


def columns_in_turn(nodes: Iterable[Node]) -> list[str]:
    """The columns of the first node, then those that the second adds, and so on."""
    return list(dict.fromkeys(name for node in nodes for name in in_order(columns_of([node]))))


def to_json(node: Node) -> Any:
    """The form that spec files and model folders hold."""
    if isinstance(node, str):
        return node
    held: dict[str, Any] = {"name": node.title} if node.title else {}
    for part in fields(Spec):
        value = getattr(node, part.name)
        if part.name == "title" or value == part.default:
            continue
        if part.name == "over":
            value = format_duration(value)
        elif isinstance(value, tuple):
            value = [to_json(one) for one in value]
            value = value[0] if part.name == "of" and len(value) == 1 else value
        held[part.name] = value
    return held
