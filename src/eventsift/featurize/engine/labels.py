"""Which labels a row may read: earlier ones where there is a time, other folds' where not."""

from dataclasses import dataclass

import numpy as np

from eventsift.featurize.engine.digests import salted

FOLDS = 10


@dataclass(frozen=True)
class LabelAvailability:
    """When labels become known, and the moments at which learned tables take a snapshot."""

    delay: int | None = None
    edges: tuple[int, ...] = ()  # The last moment of each block of the training period.

    def times(self, happened: np.ndarray) -> np.ndarray:
        if self.delay is not None:
            return happened + self.delay
        if not self.edges:
            return happened
        edges = np.array(self.edges)
        return np.maximum(edges[np.minimum(self.block(happened), len(edges) - 1)], happened)

    def block(self, times: np.ndarray) -> np.ndarray:
        """How many blocks ended strictly before each time."""
        return np.searchsorted(np.array(self.edges, np.int64), times)


@dataclass(frozen=True, eq=False)
class Labels:
    """The visible labels. Compared by identity, so it can key what was computed from it."""

    values: np.ndarray  # Per row of the history; NaN where there is none or it is hidden.


def fold_of(units: np.ndarray) -> np.ndarray:
    return (salted(units, 3) % np.uint64(FOLDS)).astype(np.int64)
