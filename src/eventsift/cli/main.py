"""Parses the command line, and turns bad input into a message and exit status 2."""

import os
import signal
import sys
import threading
from collections.abc import Sequence

from eventsift import cleanup
from eventsift.cli.commands import COMMANDS
from eventsift.cli.parser import build_parser
from eventsift.errors import InputError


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
    if (command := COMMANDS.get(options.pop("command"))) is None:
        parser.print_help(sys.stderr)
        return 2
    # The libraries size their thread pools on import. Matrix products run inside our own threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # A spinning thread starves a working one.
    threads = options.get("threads", getattr(command.options, "threads", None))
    if threads and threads > 0:
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
            os.environ[name] = str(threads)
    from tqdm import tqdm

    from eventsift.progress import say

    # Its default lock is a system semaphore, which the exit after Ctrl-C would leak.
    tqdm.set_lock(threading.RLock())
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, _interrupt)
    try:
        if note := command.run(options):
            say(note)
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
