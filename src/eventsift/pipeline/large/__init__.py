"""Fitting and scoring data that is too large to search whole, or to hold in memory.

All of it is written against the protocol in `backend`, which `disk` implements for one machine
and `eventsift.spark` for a cluster.
"""
