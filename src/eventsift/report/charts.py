"""The geometry of charts. The templates draw them, and escape every label."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from eventsift.insight.phrases import figure

type Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Axis:
    title: str
    low: float = 0
    high: float = 1
    spell: Callable[[float], str] = figure
    marks: Sequence[float] | None = None

    @classmethod
    def around(cls, title: str, values: Numbers, spell: Callable[[float], str] = figure) -> Axis:
        """Round ends that hold all the values."""
        known = np.asarray(values, float)
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0, 1)
        rough = (high - low or abs(high) or 1) / 4
        power = 10.0 ** math.floor(math.log10(rough))
        step = power * next(size for size in (1, 2, 5, 10) if size * power >= rough)
        first = math.floor(low / step + 1e-9)
        marks = [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        return cls(title, marks[0], marks[-1], spell, marks)

    def share(self, values: Numbers) -> np.ndarray:
        return (np.asarray(values, float) - self.low) / (self.high - self.low or 1)

    def ticks(self) -> list[tuple[float, str]]:
        marks = np.linspace(self.low, self.high, 5) if self.marks is None else self.marks
        return list(zip(self.share(marks).tolist(), map(self.spell, marks), strict=True))


@dataclass(frozen=True)
class Line:
    name: str
    x: Numbers
    y: Numbers
    look: str = "model"  # A class of the style sheet: model, positive or chance.
    dots: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    note: str = ""
    marker: str = ""  # Names the dot that follows the threshold control.
    width: int = 330
    height: int = 260
    left: int = 52
    top: int = 10

    @property
    def right(self) -> int:
        return self.width - 20

    @property
    def bottom(self) -> int:
        return self.height - 42

    def across(self, share: float) -> float:
        return round(self.left + share * (self.right - self.left), 1)

    def up(self, share: float) -> float:
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def points(self, line: Line) -> list[tuple[float, float]]:
        pairs = zip(self.x.share(line.x).tolist(), self.y.share(line.y).tolist(), strict=True)
        return [(self.across(x), self.up(y)) for x, y in pairs if math.isfinite(x + y)]
