"""Checks users' parameters against the options that a learner declares as a dataclass."""

import math
from dataclasses import field, fields
from numbers import Real
from typing import Any, get_args

from eventsift.errors import InputError


def option(default: float | None, minimum: float, maximum: float = math.inf) -> Any:
    """A number within a range. A default of None leaves the choice to the data."""
    return field(default=default, metadata={"minimum": minimum, "maximum": maximum})


def read_options[Options](learner: str, kind: type[Options], params: dict[str, Any]) -> Options:
    declared = {spec.name: spec for spec in fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in params.items():
        if name not in declared:
            raise unknown_parameter(learner, name, f"Choose from: {', '.join(declared)}.")
        spec = declared[name]
        number = checked_number(learner, name, value, **spec.metadata)
        # A median over folds can fall between two integers.
        values[name] = round(number) if int in (spec.type, *get_args(spec.type)) else number
    return kind(**values)


def checked_number(
    learner: str, name: str, value: Any, minimum: float, maximum: float = math.inf
) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and minimum <= value <= maximum):
        span = (
            f"at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
        )
        raise InputError(f"The {learner} parameter {name!r} must be a number {span}: {value!r}.")
    return float(value)


def unknown_parameter(learner: str, name: str, advice: str) -> InputError:
    return InputError(f"{learner} has no parameter {name!r}. {advice}")
