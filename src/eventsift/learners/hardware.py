"""Threads and devices."""

import sys

from eventsift.errors import InputError
from eventsift.learners.base import Setup


def openmp_threads(setup: Setup) -> int:
    # On macOS PyTorch brings a second OpenMP runtime, and the two crash once either starts threads.
    return 1 if sys.platform == "darwin" and "torch" in sys.modules else setup.threads


def no_such_device(learner: str, device: str) -> InputError:
    return InputError(
        f"{learner} cannot use the device {device!r}: there is none, or the installed library "
        "was built without support for it. Use --device cpu."
    )
