"""The catalogue: every kind of spec, with its words and its computation."""

from eventsift.featurize.kinds import (
    arithmetic,
    bag_labels,
    bag_pooling,
    calendar,
    collaborative,
    composites,
    neighbours,
    propagation,
    reducers,
    text,
)

__all__ = [
    "arithmetic",
    "bag_labels",
    "bag_pooling",
    "calendar",
    "collaborative",
    "composites",
    "neighbours",
    "propagation",
    "reducers",
    "text",
]
