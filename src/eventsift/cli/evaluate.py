"""Measure a model on labelled rows, alone or against another."""

from argparse import ArgumentParser
from typing import Any

from eventsift.cli.shared import add_context, add_json, add_threads, option, show


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("rows", metavar="ROWS")
    option(parser, "--against MODEL", "give the paired difference from this model")
    option(parser, "--metric NAME", "default: the one that the model was fitted for")
    option(parser, "--out FILE.html", "also write a page, with curves and a threshold control")
    add_json(parser)
    add_threads(parser)
    add_context(parser)


def run(options: dict[str, Any]) -> None:
    import eventsift
    from eventsift.pipeline.evaluation import as_text

    as_json = options.pop("json", False)
    show(eventsift.evaluate(**options), as_text, as_json)
