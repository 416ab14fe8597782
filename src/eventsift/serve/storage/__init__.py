"""The state folder: a journal of requests, snapshots, and the way back from both."""
