"""Scopes that give the reducers their measures from tracks, for many aggregates at once."""

from typing import Any

import numpy as np

from eventsift.featurize.engine import kernels
from eventsift.featurize.engine import track_kernels as loops
from eventsift.featurize.engine.digests import EMPTY, encode
from eventsift.featurize.engine.scopes import Past, Whole
from eventsift.featurize.engine.tracks import Tracks
from eventsift.featurize.specs import Spec
from eventsift.serve.catalogue import Measure


def job_of(spec: Spec, measure: Measure, key: int) -> tuple[int, ...]:
    return measure.track.number, key, measure.word, measure.number, spec.over or 0


class Tracked(Past):
    """The past of each row, for one job after another. It is its own sweep.

    Windows come from the jobs. `spec` is any one of them, and stands for all in its half-life.
    """

    name = ""

    def __init__(
        self,
        spec: Spec,
        tracks: Tracks,
        jobs: np.ndarray,
        cells: np.ndarray,
        times: np.ndarray,
        order: np.ndarray,
        *,
        of_digests: bool,
    ) -> None:
        self.spec, self._tracks, self._asked = spec, tracks, (jobs, cells, times, order)
        self._of_digests = of_digests

    @property
    def sweep(self) -> Any:  # type: ignore[override]
        return self

    @property
    def now(self) -> np.ndarray:
        jobs, _, times, _ = self._asked
        return times[None].repeat(len(jobs), axis=0).ravel()

    def lined(self) -> np.ndarray:
        return np.empty(0)

    def count(self) -> np.ndarray:
        return self._tracks.read(loops.COUNT, *self._asked)

    def summary(self) -> np.ndarray:
        return self._tracks.read(loops.SUMMARY, *self._asked)

    def distinct(self) -> np.ndarray:
        return self._tracks.read(loops.DISTINCT, *self._asked)

    def first_time(self, over: int | None) -> np.ndarray:
        return self._tracks.read(loops.FIRST_TIME, *self._asked).view(np.int64)

    def last_time(self, over: int | None) -> np.ndarray:
        jobs, *rest = self._asked
        if self.spec.kind == "decayed":  # Its `over` is no window.
            jobs = jobs * (1, 1, 1, 1, 0)
        return self._tracks.read(loops.LAST_TIME, jobs, *rest).view(np.int64)

    def last(self, *_: object) -> np.ndarray:
        latest = self._tracks.read(loops.LATEST, *self._asked)
        return latest.view(np.uint64) if self._of_digests else latest

    def decayed(self, *_: object) -> np.ndarray:
        return self._tracks.read(loops.DECAYED, *self._asked)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        if answers.dtype == np.uint64:
            return answers
        jobs, cells, _, _ = self._asked
        return np.where(cells.view(np.uint64).take(jobs[:, 1], axis=0).ravel(), answers, np.nan)


class Counted(Whole):
    """A count over the whole log that a track already has, for each row."""

    def __init__(self, sizes: np.ndarray, asked: np.ndarray) -> None:
        self._sizes, self._asked = sizes, asked

    def count(self) -> np.ndarray:
        return self._sizes

    distinct = count

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self._asked == EMPTY, np.nan, answers)


class Grouped(Whole):
    """Each row's group, for one aggregate after another."""

    def __init__(self, keys: np.ndarray, values: np.ndarray | None) -> None:
        self.codes, self._values = encode(keys), values

    def count(self) -> np.ndarray:
        return np.bincount(self.codes.rows[self.codes.rows >= 0], minlength=len(self.codes) + 1)

    def summary(self) -> np.ndarray:
        assert self._values is not None
        return kernels.summarise_keys(self.codes.rows, self._values, len(self.codes) + 1)

    def to_rows(self, answers: np.ndarray) -> np.ndarray:
        return np.where(self.codes.rows < 0, np.nan, answers.take(self.codes.rows))
