"""Computes a model's features for a request, from the event store."""
