"""From computed features to the rows of a response."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import ROW, UNIT
from eventsift.insight.reasons import Explainer
from eventsift.learners import Dataset
from eventsift.pipeline.batch import Batch
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.live.state import LiveState
from eventsift.serve.requests.cells import Cells
from eventsift.tables import LABEL

_LARGEST = np.finfo(np.float32).max


class Responses:
    def __init__(self, live: LiveState) -> None:
        self._live, self._ensemble = live, live.model.ensemble
        inputs = self._ensemble.recipe.inputs
        nothing = np.empty((0, len(live.scoring.inputs)), np.float32)
        self._blank = inputs.from_matrix(live.engine, nothing, None)
        self.last = live.model.task.decision_column
        self.keys = {k: f"{k}_key" if k in ("score", self.last) else k for k in live.layout.keys}

    def dataset(self, frame: RequestFrame) -> Dataset:
        live, inputs = self._live, self._ensemble.recipe.inputs
        matrix = frame.cells.take(live.scoring.inputs, 0).clip(-_LARGEST, _LARGEST)
        numbers, codes = matrix[: len(inputs.features)], matrix[len(inputs.features) :]
        return replace(
            self._blank,
            numbers=numbers.astype(np.float32).T,
            codes=codes.astype(np.int32).T,
            links=inputs.linked(live.engine, frame, self._ensemble.graph_nodes),
        )

    def columns(self, frame: RequestFrame, cells: Cells, reasons: int) -> dict[str, Any]:
        """Those of `predict`, then those of `explain` if there are to be reasons."""
        own, columns = self._live.layout.inputs["rows"], {}
        for key, name in self.keys.items():
            given = cells.given[cells.find(key)] if key in own else frame.texts[key]
            plain = {*map(type, given)} <= {str, int, type(None)}
            columns[name] = given if plain else cells.columns[cells.find(key)]
        scores = self._ensemble.scores(self.dataset(frame))
        threshold = self._ensemble.recipe.threshold
        last = self._live.model.task.decide(scores, threshold, frame.array(UNIT), frame.array(ROW))
        columns |= {"score": scores.tolist(), self.last: last.tolist()}
        if reasons:
            rows = frame.table.with_columns(pl.lit(None, pl.Float32).alias(LABEL))
            table = self._explainer.table(
                Batch(self._live.engine, rows, pl.DataFrame(), 1), reasons
            )
            columns |= table.drop("score", self.last).to_dict(as_series=False)
        return columns

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._live.model)
