"""Find what tells two tables apart, and repair it."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_columns, add_json, add_threads, option, show


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN")
    parser.add_argument("test", metavar="TEST")
    add_columns(parser)
    option(parser, "--test-join NAME=FILE", "rows of a side table for TEST", action="append")
    option(parser, "--time-format FORMAT", "such as %%d/%%m/%%Y, where dates are ambiguous")
    option(parser, "--models NAME", "the classifier: lightgbm (default), catboost or xgboost")
    option(parser, "--out FILE.html", "also write a page, with the ROC curve and the repairs")
    option(parser, "--repaired-train FILE", "write TRAIN after the repairs")
    option(parser, "--repaired-test FILE", "write TEST after the repairs")
    option(parser, "--seed N", "default: 0", type=int)
    add_json(parser)
    add_threads(parser)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.pipeline.comparison import as_text

    as_json = options.pop("json", False)
    show(eventsift.drift(**options), as_text, as_json)
