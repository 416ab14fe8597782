"""The state in memory, and how each kind of request changes it."""
