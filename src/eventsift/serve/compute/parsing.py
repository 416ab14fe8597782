"""The step for derives on text. They are slow and texts repeat, so readings are remembered."""

from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.kinds.text import is_expression, read_together
from eventsift.featurize.specs import expanded
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.steps import Item, Step

_MAX_TEXTS, _MAX_CHARACTERS = 20_000, 4_000_000  # Remembered for each kind.
_FEW = 32


class _Readings:
    """One kind, for all the specs that have it."""

    def __init__(self, items: list[Item]) -> None:
        self.spec, self._items = items[0].subject, items
        self._outs = np.array([item.out for item in items])
        self._inputs = [list(map(expanded, item.subject.of)) for item in items]
        self._entry, self._single = self.spec.traits, len(self.spec.of) == 1
        self._known: dict[Any, Any] = {None: None}
        self._asked: list[Any] = []
        self._characters = 0

    def unknown(self, frame: RequestFrame) -> list[Any]:
        if len(self._known) > _MAX_TEXTS or self._characters > _MAX_CHARACTERS:
            self._known, self._characters = {None: None}, 0
        self._asked = []
        for nodes in self._inputs:
            texts = [frame.texts[node] for node in nodes]
            self._asked += texts[0] if self._single else zip(*texts, strict=True)
        return list(set(self._asked).difference(self._known))

    def read(self, texts: list[Any]) -> list[Any]:
        columns = [texts] if self._single else zip(*texts, strict=True)
        found = self._entry.run(self.spec, *(pl.Series(own, dtype=pl.String) for own in columns))
        return found.to_list() if self._single else found.tolist()

    def learn(self, texts: list[Any], readings: list[Any]) -> None:
        self._known.update(zip(texts, readings, strict=False))
        self._characters += sum(map(len, texts if self._single else map(str, texts)))

    def answer(self, frame: RequestFrame) -> None:
        found, size = list(map(self._known.__getitem__, self._asked)), len(frame)
        if self._entry.gives == "key":
            for at, item in enumerate(self._items):
                frame.texts[item.subject] = found[at * size : (at + 1) * size]
        else:
            frame.cells[self._outs] = np.array(found, np.float64).reshape(-1, size)


def parse(engine: LiveEngine, items: list[Item]) -> Step:
    alike: dict[object, list[Item]] = {}
    for item in items:
        alike.setdefault((item.subject.kind, item.subject.arg), []).append(item)
    kinds = list(map(_Readings, alike.values()))

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        few = []
        for readings in kinds:
            texts = readings.unknown(frame)
            if 0 < len(texts) <= _FEW and is_expression(readings.spec):
                few.append((readings, texts))
            elif texts:
                readings.learn(texts, readings.read(texts))
        found = read_together([(readings.spec, texts) for readings, texts in few]) if few else []
        for (readings, texts), own in zip(few, found, strict=True):
            readings.learn(texts, own)
        for readings in kinds:
            readings.answer(frame)

    return run
