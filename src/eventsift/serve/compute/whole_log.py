"""The whole log, for models that describe an entity by all of its events."""

import io

import numpy as np
import polars as pl


class WholeLog:
    def __init__(self, fitted: pl.DataFrame) -> None:
        self._parts = [fitted.rechunk()]

    def __len__(self) -> int:
        return sum(part.height for part in self._parts)

    @property
    def columns(self) -> list[str]:
        return self._parts[0].columns

    def add(self, events: pl.DataFrame) -> None:
        """Each part is kept over twice as long as the next, so there are few, and few copies."""
        parts = self._parts
        while len(parts) > 1 and parts[-1].height <= 2 * events.height:
            events = pl.concat([parts.pop(), events], rechunk=True)
        parts.append(events)

    def take(self, places: np.ndarray) -> pl.DataFrame:
        """The events at these ascending places."""
        found, start = [], 0
        for part in self._parts:
            first, stop = places.searchsorted([start, start + part.height])
            found += [part[places[first:stop] - start]] if first < stop else []
            start += part.height
        return pl.concat(found or [self._parts[0].clear()], rechunk=True)

    def saved(self) -> np.ndarray:
        stream = io.BytesIO()
        pl.concat([self._parts[0].clear(), *self._parts[1:]]).write_parquet(
            stream, compression="lz4"
        )
        return np.frombuffer(stream.getvalue(), np.uint8)

    def restore(self, saved: np.ndarray) -> None:
        self._parts[1:] = [pl.read_parquet(io.BytesIO(saved.tobytes())).rechunk()]
