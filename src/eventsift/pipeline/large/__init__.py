"""Data too large to search whole, or to hold whole, on one machine."""
