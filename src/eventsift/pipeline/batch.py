"""Rows to score, with an engine that has seen everything they may see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import ROW, UNIT, Frame
from eventsift.progress import steps
from eventsift.tables import LABEL

_PIECE_CELLS = 150_000_000  # Rows times features that are held at once.


@dataclass(frozen=True, eq=False)
class Batch:
    engine: Engine
    rows: pl.DataFrame  # Typed. Any labels in it are for measuring: the engine never has them.
    keys: pl.DataFrame  # As the user typed them.
    width: int  # The number of features.

    def each(self, compute: Callable[[Frame], pl.DataFrame]) -> pl.DataFrame:
        """Compute on pieces of whole groups, and give the results in the order of the input."""
        count = self.rows.height * self.width // _PIECE_CELLS + 1
        if count == 1:
            own = self.engine.rows
            # Features of a frame on itself take a shorter way.
            same = (
                own.timed and len(own) == self.rows.height and own.table[ROW].equals(self.rows[ROW])
            )
            return compute(own if same and self.engine.memory else Frame(self.rows.drop(LABEL)))
        piece = self.rows[UNIT].to_numpy() % np.uint64(count)
        places = [np.flatnonzero(piece == number) for number in range(count)]
        parts = [compute(Frame(self.rows.drop(LABEL)[rows])) for rows in steps(places, "Scoring")]
        return in_input_order(parts, places)


def in_input_order(parts: list[pl.DataFrame], places: list[np.ndarray]) -> pl.DataFrame:
    origins = np.concatenate(places)
    order = np.empty_like(origins)
    order[origins] = np.arange(len(origins))
    return pl.concat(parts, rechunk=True)[order]
