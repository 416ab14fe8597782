"""Features of tables that lie in pieces: events and questions meet by key, a stage at a time.

`on_disk` does this on one machine, and `eventsift.spark` on a cluster.
"""
