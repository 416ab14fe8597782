"""Every choice made from data. `choose` makes them all, and `estimate` wraps it."""
