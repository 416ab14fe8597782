"""Checks of the labelled rows for flaws that would make the estimate mislead.

They run once, before any split, and can only take information away from a model.
"""
