"""Computes specs: the same code in batch, from saved state, and on a partition of a log."""
