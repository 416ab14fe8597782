"""Compute given features, or a model's, and nothing else."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_columns, add_log, add_spark, add_threads, add_time, option


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("rows", metavar="ROWS")
    option(parser, "--out FILE", ".csv, .tsv or .parquet", required=True)
    option(parser, "--spec FILE", "a JSON list of specs")
    option(parser, "--model MODEL", "in place of --spec; takes --history, --events and --join")
    option(parser, "--history FILE", "with --model: rows since the fit", action="append")
    add_threads(parser)
    add_spark(parser)
    group = parser.add_argument_group("with --spec")
    add_time(group)
    add_log(group)
    add_columns(group)
    option(group, "--group COL", "for specs that compare candidates")
    option(group, "--item COL", "the candidate")
    option(group, "--label COL", "for specs that read labels")
    option(group, "--positive VALUE", "the positive class, where it is not obvious")
    option(group, "--label-delay 7d", "how long after an event its label is known")
    option(group, "--hindsight", "allow specs that look at later events")


def run(options: dict[str, Any]) -> None:
    import eventsift

    eventsift.features(**options)
