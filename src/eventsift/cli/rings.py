"""List groups of entities that act together."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_spelling, add_threads, option


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    option(parser, "--out FILE", ".csv, .tsv or .parquet, with one row per member", required=True)
    option(parser, "--events FILE", "events to add to the log", action="append")
    option(parser, "--entity COL", "who the members are (default: the model's --entity)")
    option(parser, "--max-crowd N", "a value with more holders is no link (default: 500)", type=int)
    add_threads(parser)
    add_spelling(parser)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.progress import say

    members = eventsift.rings(**options)
    found = f"{members['ring'].n_unique():,} rings with {members.height:,} members"
    say(f"Wrote {found} to {options['out']}.")
