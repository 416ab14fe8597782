"""Options that several commands take."""

import json
from argparse import Action, ArgumentError, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from typing import Any, Protocol


class Options(Protocol):
    """A parser, or one of its groups."""

    def add_argument(self, *names: str, **traits: Any) -> Any: ...


class _Once(Action):
    """Refuses a second value, where argparse would silently drop the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, value) != value:
            raise ArgumentError(self, "it takes one value, and was given two. Leave one out.")
        setattr(namespace, self.dest, value)


class Switch(BooleanOptionalAction):
    """`--name` or `--no-name`, but not both."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, value, flag)
        if earlier not in (None, getattr(namespace, self.dest)):
            raise ArgumentError(self, "it was given both ways. Leave one out.")


def option(options: Options, usage: str, about: str, **traits: Any) -> None:
    """Add an option written as `--name VALUE`, or as `--name` for a switch."""
    name, _, value = usage.partition(" ")
    shape: dict[str, Any] = (
        {"metavar": value, "action": _Once} if value else {"action": "store_true"}
    )
    options.add_argument(name, help=about, **shape | traits)


def add_time(options: Options) -> None:
    option(options, "--time COL", "when it happened; IN_ROWS=IN_LOG if the names differ")
    option(options, "--time-unit 1s", "one tick of a time that is a plain counter")
    option(options, "--time-format FORMAT", "such as %%d/%%m/%%Y, where dates are ambiguous")


def add_log(options: Options) -> None:
    option(options, "--entity COL", "who acted; IN_ROWS=IN_LOG if the names differ")
    option(options, "--events LOG", "the log of what each entity did", action="append")
    option(options, "--event-id COL", "identifies an event")
    option(options, "--counterpart COL", "the log's column that names another entity")


def add_columns(options: Options) -> None:
    option(
        options,
        "--join [NAME=]FILE:KEY",
        "a side table; KEY may be LEFT=RIGHT or KEY@TIME",
        action="append",
    )
    option(options, "--ignore COL", "leave a column out", action="append")
    option(options, "--role COL=ROLE", "id, category, number, time or text", action="append")
    option(options, "--encoding NAME", "of text files (default: utf-8)")


def add_context(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what has happened since the fit")
    option(group, "--history FILE", "rows, labelled or not", action="append")
    option(group, "--events FILE", "events to add to the log", action="append")
    option(group, "--join NAME=FILE", "rows to add to a side table, or replace", action="append")
    option(group, "--allow-gap", "go on though a gap in the history has emptied windows")
    add_spelling(parser)


def add_spelling(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for files that are written otherwise than at fit")
    option(group, "--encoding NAME", "of text files (default: that of the fit)")
    option(group, "--time-format FORMAT", "such as %%d/%%m/%%Y, where dates are ambiguous")


def add_threads(options: Options) -> None:
    option(options, "--threads N", "default: all cores", type=int)


def add_spark(options: Options) -> None:
    option(options, "--spark MASTER", "run on Spark, as in local[8] or yarn")


def add_json(options: Options) -> None:
    option(options, "--json", "print one JSON object and nothing else on stdout")


def show(result: dict[str, Any], as_text: Callable[[dict[str, Any]], str], as_json: bool) -> None:
    print(json.dumps(result) if as_json else as_text(result))
