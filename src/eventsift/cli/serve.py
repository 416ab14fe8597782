"""Score live traffic over HTTP."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import option


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    option(parser, "--state DIR", "where requests are recorded; made if new", required=True)
    option(parser, "--port N", "default: 8000; 0 takes any free one", type=int)
    option(parser, "--host ADDRESS", "default: 127.0.0.1; any but loopback needs a token")
    option(parser, "--token TEXT", "default: $EVENTSIFT_TOKEN, which other users cannot see")
    option(parser, "--threads N", "default: 1", type=int)
    option(parser, "--export FOLDER", "do not serve, but write what was recorded, for the next fit")
    group = parser.add_argument_group("limits")
    option(group, "--max-rows N", "per request (default: 10000)", type=int)
    option(group, "--max-bytes N", "per request (default: 16 MiB)", type=int)
    option(
        group, "--max-leap 30d", "refuse times this far from all known (default: a year or more)"
    )
    group = parser.add_argument_group("for a model whose history was too large for its folder")
    option(group, "--history FILE", "the rows that it was fitted on", action="append")
    option(group, "--events FILE", "the log that it was fitted on", action="append")


def run(options: dict[str, Any]) -> None:
    from eventsift.progress import say
    from eventsift.serve import export, serve

    if "export" not in options:
        return serve(**options)
    files = export(options["model"], options["state"], options["export"])
    say(f"Wrote {', '.join(map(str, files.values()))}." if files else "Nothing is recorded yet.")
