"""Score rows with a model."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_context, add_spark, add_threads, option


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("rows", metavar="ROWS", nargs="?")
    option(parser, "--unlabelled", "in place of ROWS: every row or entity that had no label")
    add_threads(parser)
    add_spark(parser)
    group = parser.add_argument_group("the output")
    option(group, "--out FILE", ".csv, .tsv or .parquet", required=True)
    option(group, "--columns A,B=C", "pick and rename, as in sid,label=flag")
    option(group, "--format HOW", "rows (default), or lists for one line per ranked group")
    option(group, "--top K", "keep each group's best K", type=int)
    add_context(parser)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.progress import say

    eventsift.predict(**options)
    say(f"Wrote {options['out']}.")
