"""The flags and the help, made from the declarations in `eventsift.options`."""

import inspect
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, BooleanOptionalAction
from dataclasses import MISSING, Field
from typing import Any, get_args

from eventsift.cli.commands import COMMANDS, Command
from eventsift.keywords import About, declared, flag, help_of


class _Once(Action):
    """Refuses a second value, where argparse would silently drop the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        if getattr(namespace, self.dest, value) != value:
            raise ArgumentError(self, "it takes one value, and was given two. Leave one out.")
        setattr(namespace, self.dest, value)


class _Switch(BooleanOptionalAction):
    """`--name` or `--no-name`, but not both."""

    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, value, name)
        if earlier not in (None, getattr(namespace, self.dest)):
            raise ArgumentError(self, "it was given both ways. Leave one out.")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="eventsift",
        description="From a raw event log to a validated fraud, bot or click model in one step.",
        epilog="Start with `eventsift demo`. `eventsift COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, command in COMMANDS.items():
        about = command.options.__doc__
        own = commands.add_parser(
            name,
            usage=f"{usage(name)} [options]",
            help=about,
            description=about,
            argument_default=SUPPRESS,  # Options left out stay out, and so take their defaults.
            allow_abbrev=False,
        )
        _add_options(own, command)
    return parser


def usage(name: str) -> str:
    """The command with its arguments, and with the options that it cannot do without."""
    command = COMMANDS[name]
    words = ["eventsift", name, *([command.first.upper()] if command.first else [])]
    for one, about in declared(command.options):
        if not one.kw_only:
            words.append(about.value if one.default is MISSING else f"[{about.value}]")
        elif about.required:
            words.append(f"{flag(one.name)} {about.value}")
    return " ".join(words)


def sections(command: Command) -> dict[str, list[Field[Any]]]:
    """The fields under the docstring of the class that declares them. The verb's own have none."""
    found: dict[str, list[Field[Any]]] = {"": []}
    by_name = {one.name: one for one, _ in declared(command.options)}
    for group in command.options.__mro__:
        title = "" if group is command.options else group.__doc__ or ""
        for name in inspect.get_annotations(group):
            if name in by_name:
                found.setdefault(title, []).append(by_name.pop(name))
    return found


def repeats(one: Field[Any]) -> bool:
    return one.metadata["about"].stacks or one.default == ()


def _add_options(parser: ArgumentParser, command: Command) -> None:
    if command.first:
        parser.add_argument(command.first, metavar=command.first.upper())
    for title, fields in sections(command).items():
        group = parser.add_argument_group(title) if title else parser
        for one in fields:
            name = flag(one.name) if one.kw_only else one.name
            group.add_argument(name, help=help_of(one).replace("%", "%%"), **_traits(one))
    for name, value, about in command.extras:
        traits: Any = {"metavar": value, "action": _Once} if value else {"action": "store_true"}
        parser.add_argument(flag(name), help=about, **traits)


def _traits(one: Field[Any]) -> dict[str, Any]:
    about: About = one.metadata["about"]
    if not one.kw_only:
        return {"metavar": about.value, "nargs": None if one.default is MISSING else "?"}
    if not about.value:
        return {"action": _Switch if one.default is None else "store_true"}
    types = get_args(one.type) or (one.type,)
    return {
        "metavar": about.value,
        "type": next((kind for kind in (str, int, float) if kind in types), str),
        "action": "append" if repeats(one) else _Once,
        "required": about.required,
    }
