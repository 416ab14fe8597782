"""What every learner is given, and what it must do."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Graph:
    """The entities (and shared values) known at fit."""

    adjacency: sparse.csr_array  # nodes x nodes
    numbers: np.ndarray  # float32, nodes x label-free features; NaN where unknown


@dataclass(frozen=True)
class Dataset:
    """Rows as learners see them. Columns go by position, since libraries refuse some names."""

    numbers: np.ndarray  # float32, rows x features; NaN where unknown
    codes: np.ndarray  # int32, rows x id columns; 0 is empty or never seen
    sizes: tuple[int, ...]  # the codes of column j are below sizes[j]
    native: tuple[int, ...] = ()  # the code columns that trees may split on
    labels: np.ndarray | None = None  # float32: 0/1, or grades when ranking
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # int64, ranking only; a group's rows need not be adjacent
    links: sparse.csr_array | None = None  # rows x the graph's nodes
    graph: Graph | None = None  # given at fit only

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> Self:
        per_row = ("numbers", "codes", "labels", "weights", "groups", "links")
        held = {name: getattr(self, name) for name in per_row}
        return replace(self, **{name: v[rows] for name, v in held.items() if v is not None})


@dataclass(frozen=True)
class Setup:
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    params: dict[str, Any] = field(default_factory=dict)  # overrule the learner's defaults


class Learner(Protocol):
    def __init__(self, setup: Setup) -> None: ...

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        """Stop early and pick settings on `valid`; without it, follow `setup.params`."""

    def tuned(self) -> dict[str, Any]:
        """What `fit` picked on `valid`, as JSON-ready params. A length of training is `rounds`."""

    def predict(self, rows: Dataset) -> np.ndarray:
        """Log odds, or any order-giving score when ranking. No row affects another's score."""

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self: ...
