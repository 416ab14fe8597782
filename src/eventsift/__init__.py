"""From a raw event log to a validated model in one step."""
