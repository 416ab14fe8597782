"""Parses the command line, and turns bad input into a message and exit status 2."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Sequence

from eventsift import cleanup
from eventsift.cli import demo, drift, evaluate, explain, features, fit, predict, rings, serve
from eventsift.errors import InputError

COMMANDS = (demo, fit, predict, explain, rings, evaluate, drift, features, serve)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eventsift",
        description="From a raw event log to a validated fraud, bot or click model in one step.",
        epilog="Start with `eventsift demo`. `eventsift COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in COMMANDS:
        about = (module.__doc__ or "").strip()
        # Options left out stay out, so that defaults live in one place: the Python API.
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=about,
            description=about,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        module.add_options(command)
        command.set_defaults(run=module.run)
    return parser


def _interrupt(*_: object) -> None:
    """Polars raises one of its own. A second would break into the tidying up."""
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    if options.pop("version"):
        from importlib.metadata import version

        print(version("eventsift"))
        return 0
    if "run" not in options:
        parser.print_help(sys.stderr)
        return 2
    # The libraries size their thread pools on import. Matrix products run inside our own threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # A spinning thread starves a working one.
    if options["run"] is serve.run:
        options.setdefault("threads", 1)
    if options.get("threads", 0) > 0:
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
            os.environ[name] = str(options["threads"])
    from tqdm import tqdm

    # Its default lock is a system semaphore, which the exit after Ctrl-C would leak.
    tqdm.set_lock(threading.RLock())
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, _interrupt)
    try:
        options.pop("run")(options)
    except InputError as error:
        print(f"eventsift: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr, flush=True)
        try:
            cleanup.run_now()
        finally:
            os._exit(130)  # A normal exit would first wait for busy threads.
    return 0
