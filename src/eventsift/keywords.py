"""Turns a class of options into the keywords of a function. The command does so for its flags."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from numbers import Integral
from typing import Any, Concatenate, Self

from eventsift.errors import InputError


@dataclass(frozen=True)
class About:
    """What is declared of an option, besides its name, its type and its default."""

    value: str  # How the help writes its value. Empty for a switch.
    help: str
    minimum: int | None = None
    choices: tuple[str, ...] = ()
    stacks: bool = False  # A table that may be given several times.
    required: bool = False  # On the command line, which cannot return a result.
    per_run: bool = False  # It names one run's files, day or machine, so `--like` leaves it behind.


def option(value: str, help: str, default: Any = None, **traits: Any) -> Any:
    """Declare an option. One whose default is `()` may be given several times."""
    return field(default=default, metadata={"about": About(value, help, **traits)})


def argument(value: str, help: str) -> dict[str, About]:
    """The metadata of a positional argument. Type checkers must see its `field(kw_only=False)`."""
    return {"about": About(value, help)}


def declared(options: Any) -> Iterator[tuple[Field[Any], About]]:
    return ((one, one.metadata["about"]) for one in fields(options) if one.metadata)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def help_of(one: Field[Any]) -> str:
    about: About = one.metadata["about"]
    choices = f": {', '.join(about.choices)}" if about.choices else ""
    has_default = isinstance(one.default, str) or type(one.default) is int
    return about.help + choices + (f" (default: {one.default})" if has_default else "")


def listed(value: Any) -> tuple[Any, ...]:
    """A lone value, such as one column or one `(table, key)` pair, stands for a list of one."""
    is_pair = isinstance(value, tuple) and any(not isinstance(v, str | tuple) for v in value)
    return (value,) if isinstance(value, str | os.PathLike) or is_pair else tuple(value or ())


@dataclass(frozen=True)
class Options:
    # Only what the caller set, which `--like` must tell from a default.
    given: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check what can be checked before any file is read. `None` stands for the default."""
        known, given = {one.name: (one, about) for one, about in declared(cls)}, {}
        for name, value in keywords.items():
            if name not in known:
                close = get_close_matches(name, known, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise InputError(f"There is no option {name!r}.{hint}")
            if value is not None:
                given[name] = _checked(*known[name], value)
        options = cls(**given)
        options.given.update(given)
        options.validate()
        return options

    def validate(self) -> None:
        """Refuse what the declarations alone do not rule out."""


def _checked(one: Field[Any], about: About, value: Any) -> Any:
    if about.minimum is not None:
        if not (isinstance(value, Integral) and about.minimum <= int(value) < 2**31):
            raise InputError(
                f"{flag(one.name)} is {value!r}. Give a whole number from {about.minimum}."
            )
        return int(value)
    several = one.default == () and not isinstance(value, Mapping)
    values = listed(value) if several else (value,)
    if several and "," in about.value:
        values = tuple(name.strip() for text in values for name in text.split(","))
    if about.choices and (unknown := [v for v in values if v not in about.choices]):
        raise InputError(f"{flag(one.name)} {unknown[0]}: choose from {', '.join(about.choices)}.")
    return values if several else value


class takes[**P, O]:
    """Gives `verb(first, options)` one typed and documented keyword for each of the options."""

    def __init__(self, options: Callable[P, O]) -> None:
        self.options: Any = options

    def __call__[A, R](self, verb: Callable[[A, O], R]) -> Callable[Concatenate[A, P], R]:
        own, options = inspect.signature(verb), self.options
        first = next(iter(own.parameters.values()))
        signature = own.replace(parameters=[first, *inspect.signature(options).parameters.values()])
        positional = [p for p in signature.parameters.values() if p.kind != p.KEYWORD_ONLY]
        # An unknown keyword gets past this, so that `Options.of` can suggest the right one.
        rest = inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)
        loose = inspect.Signature([*positional, rest])

        @wraps(verb)
        def with_keywords(*arguments: Any, **keywords: Any) -> R:
            bound = loose.bind(*arguments, **keywords).arguments
            subject, keywords = bound.pop(first.name), bound.pop(rest.name, {})
            return verb(subject, options.of(bound | keywords))

        lines = (f"    {one.name}: {help_of(one)}" for one, _ in declared(options))
        with_keywords.__doc__ = "\n".join([inspect.getdoc(verb) or "", "", "Options:", *lines])
        with_keywords.__annotations__ = {n: p.annotation for n, p in signature.parameters.items()}
        with_keywords.__annotations__["return"] = own.return_annotation
        with_keywords.__dict__["__signature__"] = signature
        return with_keywords
