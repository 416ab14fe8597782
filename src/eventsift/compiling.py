"""Numba compiles each kernel on first use, and keeps the result for later runs."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from numba.core import config, event

from eventsift import cleanup
from eventsift.progress import say


class _Note(event.Listener):
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("eventsift"):
            self.said = True
            say("Compiling kernels on their first use. Later runs skip this.")

    def on_end(self, ended: Any) -> None:
        pass


def prepare() -> None:
    event.register("numba:compile", _Note())
    # Numba keeps kernels beside the source, or else under the home folder. A locked-down
    # container may allow neither, and a shared folder would let others plant code.
    places = Path(__file__).parent, os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~")  # noqa: PTH111
    settings: Any = config
    if not settings.CACHE_DIR and not any(os.access(place, os.W_OK) for place in places):
        settings.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="eventsift-")
        cleanup.at_exit(partial(shutil.rmtree, settings.CACHE_DIR, ignore_errors=True))
