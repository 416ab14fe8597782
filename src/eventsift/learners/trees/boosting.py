"""What the three boosting libraries have in common."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from eventsift.errors import InputError
from eventsift.learners.base import Dataset
from eventsift.learners.options import checked_number
from eventsift.learners.targets import minority_count

_MAX_ROUNDS = 3000
_FILE_OR_HOST = re.compile(r"file|_dir$|machines|snapshot|(in|out)put_(model|borders)")


@dataclass(frozen=True)
class Capacity:
    """The learning rate and tree size that suit the size of the data."""

    learning_rate: float
    leaves: int
    leaf_rows: int
    column_share: float

    @classmethod
    def of(cls, train: Dataset) -> Self:
        rare, columns = minority_count(train), train.numbers.shape[1] + len(train.native)
        return cls(
            learning_rate=_scaled(rare, (100, 3e3, 5e4), (0.04, 0.067, 0.13)),
            leaves=round(_scaled(rare, (30, 300, 3e3, 3e4, 3e5), (4, 10, 32, 64, 160))),
            leaf_rows=round(_scaled(len(train), (50, 300, 5e3, 1e5, 2e6), (2, 6, 20, 50, 150))),
            column_share=_scaled(max(columns, 1), (4, 15, 60, 300), (1.0, 0.6, 0.35, 0.2)),
        )


def _scaled(size: float, sizes: tuple[float, ...], values: tuple[float, ...]) -> float:
    return round(float(np.exp(np.interp(np.log(size), np.log(sizes), np.log(values)))), 3)


def pop_rounds(learner: str, params: dict[str, Any], stops_early: bool, default: int = 150) -> int:
    """Take `rounds` out of a library's parameters. With early stopping it is an upper limit."""
    rounds = params.pop("rounds", _MAX_ROUNDS if stops_early else default)
    return round(checked_number(learner, "rounds", rounds, minimum=1))


def patience(learner: str, learning_rate: Any) -> int:
    """How many rounds without progress end the training."""
    rate = checked_number(learner, "learning_rate", learning_rate, minimum=1e-6)
    return int(np.clip(2 / rate, 20, 200))


def check_objective(learner: str, objective: Any, allowed: tuple[str, ...]) -> None:
    """Other objectives would not give the log odds or the order that callers rely on."""
    if objective not in allowed:
        raise InputError(
            f"{learner} cannot use the objective {objective!r} for this task. "
            f"Choose from: {', '.join(allowed)}."
        )


def refuse_files(learner: str, params: dict[str, Any]) -> None:
    """`--like` reuses an untrusted model's parameters, so none may name a file or a host."""
    for name in filter(_FILE_OR_HOST.search, params):
        raise InputError(f"The {learner} parameter {name!r} names files or machines. Leave it out.")


def tree_matrix(rows: Dataset, code_columns: tuple[int, ...]) -> np.ndarray:
    """The numbers, then the given code columns."""
    if code_columns:
        return np.hstack([rows.numbers, rows.codes[:, code_columns]], dtype=np.float32)
    # The libraries refuse a table without columns.
    return rows.numbers if rows.numbers.shape[1] else np.zeros((len(rows), 1), np.float32)


def with_bias(contributions: np.ndarray, columns: int) -> np.ndarray:
    """Keep the first `columns` contributions, and sum the rest into a last column, the bias."""
    return np.column_stack([contributions[:, :columns], contributions[:, columns:].sum(axis=1)])


@contextmanager
def parameter_errors(
    learner: str, params: dict[str, Any], *errors: type[Exception]
) -> Iterator[None]:
    """Turn a library's refusal into an InputError, if the user's own choices can be the cause."""
    try:
        yield
    except errors as error:
        if not params or isinstance(error, InputError):
            raise
        reason = str(error).strip().split("\nStack trace")[0]
        raise InputError(f"{learner} cannot run with {params}: {reason}") from error
