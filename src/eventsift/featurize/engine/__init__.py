"""Computes specs: the same code in batch, from saved state, and on a partition of a log."""

from eventsift import compiling

compiling.prepare()  # Before any kernel is defined.
