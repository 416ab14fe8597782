"""Cleanup for any exit, including the immediate one after Ctrl-C, which skips `atexit`."""

import atexit
from collections.abc import Callable
from contextlib import ExitStack

_actions = ExitStack()


def at_exit(action: Callable[[], object]) -> None:
    atexit.register(action)
    _actions.callback(action)


def run_now() -> None:
    """Run every action, latest first. Call it before `os._exit`."""
    _actions.close()
