"""Give the reasons behind each score."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_context, add_threads, option


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("rows", metavar="ROWS", nargs="?")
    option(parser, "--out FILE", ".csv, .tsv or .parquet; .html for one entity", required=True)
    option(parser, "--entity ID", "only this one; if the model has seen it, ROWS is not needed")
    option(parser, "--reasons N", "per row (default: 3, or 8 on a page)", type=int)
    option(parser, "--top N", "reasons only for the N highest scores, to save time", type=int)
    add_threads(parser)
    add_context(parser)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.progress import say

    eventsift.explain(**options)
    say(f"Wrote {options['out']}.")
