"""Reads specs from JSON, and refuses those that would look ahead or read their own label."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from eventsift.errors import InputError
from eventsift.featurize.specs import (
    KINDS,
    OWN_SOURCES,
    Node,
    Spec,
    columns_of,
    formula,
    source_readers,
    walk,
)
from eventsift.tables import LABEL, LOG, TIME, Clock, Log, parse_duration

type SpecSource = str | os.PathLike[str] | Sequence[dict[str, Any] | Spec]
FIELDS = ("name", "kind", "of", "by", "over", "source", "whole", "on", "per", "arg")
MAX_NESTING = 30


def from_json(held: Any, duration: Callable[[Any], int] = parse_duration, depth: int = 0) -> Node:
    if isinstance(held, str | Spec):
        return held
    if not isinstance(held, dict) or depth > MAX_NESTING:
        raise InputError(
            f"{str(held)[:80]} is not a column or a spec nested under {MAX_NESTING} deep."
        )
    if unknown := sorted(set(held) - set(FIELDS)):
        raise InputError(f"a spec has no field {unknown[0]!r}. It may have: {', '.join(FIELDS)}.")
    if held.get("kind") not in list(KINDS):
        near = get_close_matches(str(held.get("kind")), public_kinds(), cutoff=0.3)
        raise InputError(f"there is no kind {held.get('kind')!r}. Did you mean {', '.join(near)}?")
    if not isinstance(held.get("source", LOG), str):
        raise InputError(f"source {held['source']!r} must be a name, in quotes.")
    if held.get("whole") not in (True, False, None):
        raise InputError(f"whole {held['whole']!r} must be true or false, without quotes.")
    if not isinstance(held.get("arg"), str | int | float | None):
        raise InputError(f"arg {held['arg']!r} must be a number or a text.")

    def nodes(field: str) -> tuple[Node, ...]:
        given = held.get(field) or []
        listed = given if isinstance(given, list | tuple) else [given]
        return tuple(from_json(one, duration, depth + 1) for one in listed)

    over = held.get("over")
    return Spec(
        held["kind"],
        nodes("of"),
        nodes("by"),
        None if over is None else duration(over),
        held.get("source", LOG),
        bool(held.get("whole")),
        nodes("on"),
        nodes("per"),
        held.get("arg"),
        None if held.get("name") is None else str(held["name"]),
    )


def public_kinds() -> list[str]:
    return [name for name, entry in KINDS.items() if not entry.internal]


def load_specs(source: SpecSource) -> tuple[str, Sequence[Any]]:
    """Where the specs came from, and the specs as JSON."""
    if not isinstance(source, str | os.PathLike):
        return "the specs", source
    try:
        listed = json.loads(Path(source).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the spec file {source}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(listed, list) or not listed:
        raise InputError(f'{source} must hold a list, such as [{{"kind": "count", "by": ["ip"]}}].')
    return str(source), listed


def read_specs(
    source: SpecSource, clock: Clock | None, logs: Mapping[str, Log] = {}, *, may_look_ahead: bool
) -> list[Spec]:
    def duration(over: Any) -> int:
        if clock is None:
            raise InputError(f'"over": {over!r} needs a time column. Give one with --time.')
        if (length := clock.duration(over, '"over"')) <= 0:
            raise InputError(f'"over": {over!r} must be longer than nothing.')
        return length

    specs = _read(source, duration, may_look_ahead)
    for spec in specs:
        _check_sources(spec, logs or [LOG])
    return [_with_typed_keys(spec, logs) for spec in specs]


def _with_typed_keys(node: Spec, logs: Mapping[str, Log]) -> Spec:
    """`on` may call a log's key by its name in the file."""
    inputs: dict[str, Any] = {
        part: tuple(
            one if isinstance(one, str) else _with_typed_keys(one, logs)
            for one in getattr(node, part)
        )
        for part in ("of", "by", "on", "per")
    }
    if log := logs.get(node.source):
        inputs["on"] = tuple(log.key if one == log.key_in_file else one for one in inputs["on"])
    return replace(node, **inputs)


def _check_sources(spec: Spec, logs: Collection[str]) -> None:
    known = [*logs, *OWN_SOURCES]
    for part in source_readers([spec]):
        if part.source not in known:
            problem = f"source {part.source!r} is not"
            if part.source == LOG:
                problem = f'every log has a name, so {part.formula} needs a "source",'
            raise InputError(f"{spec.name}: {problem} one of {', '.join(known)}.")


def named_columns(source: SpecSource) -> set[str]:
    """The columns that the specs read, known before the clock that gives their windows a length."""
    lengths: dict[str, int] = {}  # Stand-ins, which keep specs apart that differ only in a window.
    specs = _read(source, lambda over: lengths.setdefault(str(over), len(lengths) + 1), True)
    return columns_of(specs) - {LABEL, TIME}


def _read(source: SpecSource, duration: Callable[[Any], int], may_look_ahead: bool) -> list[Spec]:
    origin, listed = load_specs(source)
    specs: list[Spec] = []
    for place, held in enumerate(listed, 1):
        try:
            spec = from_json(held, duration)
            if not isinstance(spec, Spec):
                raise InputError(f'{spec!r} is not a spec, such as {{"kind": "count"}}.')
            _check(spec, may_look_ahead)
            if spec.name in (other.name for other in specs):
                raise InputError(f"the name {spec.name!r} is taken by an earlier spec.")
        except InputError as error:
            raise InputError(f"{origin}, spec {place}: {error}") from None
        specs.append(spec)
    return specs


def _check_arg(spec: Spec) -> None:
    expected = spec.traits.arg
    if expected == "number" and isinstance(spec.arg, str):
        raise InputError(f'{spec.kind} takes a number in "arg", not {spec.arg!r}.')
    if expected == "zone" and spec.arg and spec.arg not in available_timezones():
        raise InputError(f"{spec.arg!r} is not a time zone, such as Europe/Paris.")
    vector = spec.traits.takes == ("vector",) and spec.of[0]
    if vector and not (isinstance(vector, Spec) and vector.traits.gives == "vector"):
        raise InputError(f"{formula(vector)} has no parts. Only kinds such as factors do.")


def _check(node: Node, may_look_ahead: bool) -> None:
    if isinstance(node, str):
        if node == LABEL:
            raise InputError("the label is read through label_rate and its like, never directly.")
        return
    entry = node.traits
    if entry.internal or node.source == "labels":
        raise InputError(f"{node.formula} is only a part of other kinds, such as label_rate.")
    varies = entry.many and node.of
    optional = entry.optional and not node.of
    if len(node.of) != len(entry.takes) and not varies and not optional:
        raise InputError(f'{node.kind} takes {len(entry.takes)} in "of", not {len(node.of)}.')
    for field in entry.needs:
        if getattr(node, field) in (None, ()) or getattr(node, field) is False:
            raise InputError(f'{node.kind} needs "{field}".')
    for field in entry.forbids:
        if getattr(node, field):
            raise InputError(f'{node.kind} cannot have "{field}".')
    _check_arg(node)
    if node.on and len(node.on) != len(node.by):
        raise InputError('"on" must name as many columns as "by".')
    if node.whole and not may_look_ahead:
        raise InputError(f"{node.name} looks at later events, which needs --hindsight.")
    for one in node.inputs:
        _check(one, may_look_ahead)
    # Aggregating another row's label feature would hand this row's label back to it.
    for spec in walk([node]):
        if isinstance(spec, Spec) and spec.traits.form != "derive" and not spec.expansion:
            nested = (one for one in spec.inputs if isinstance(one, Spec))
            if spec.source not in ("group", "labels") and any(s.reads_labels for s in nested):
                raise InputError(f"{spec.kind} cannot be taken of a feature that reads labels.")
