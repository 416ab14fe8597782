"""The random draws that the generators share."""

import math
import string

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.errors import InputError

HOUR = 3_600
DAY = 24 * HOUR
HEX = "0123456789abcdef"


def scaled(full: int, size: float, least: int) -> int:
    """A count at `size` times the full shape, but never too small to learn from."""
    if not 0 < size < math.inf:
        raise InputError(f"The size is a share of the full shape, such as 0.1, not {size!r}.")
    return max(round(full * size), least)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def happens(rng: Generator, chances: np.ndarray) -> np.ndarray:
    return rng.random(len(chances)) < chances


def mixed(rng: Generator, chance: np.ndarray | float, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each value from `a` with the given chance, otherwise from `b`."""
    return np.where(rng.random(len(b)) < chance, a, b)


def popular(uniform: np.ndarray, count: int | np.ndarray, skew: float = 1.3) -> np.ndarray:
    """Turn uniform draws into codes below `count`, low codes being commonest by a power law."""
    head = np.maximum(0.001, 2 / count)
    first, last = head ** (1 - skew), (1 + head) ** (1 - skew)
    position = (first + uniform * (last - first)) ** (1 / (1 - skew)) - head
    return np.minimum((position * count).astype(np.int32), count - 1)


def habitual(rng: Generator, owners: np.ndarray, variety: np.ndarray) -> np.ndarray:
    """A uniform draw per event, out of the `variety[owner]` values that its owner returns to."""
    variety = np.ceil(variety).astype(np.int64).clip(1)
    first = variety.cumsum() - variety
    favourite = (variety[owners] * rng.random(len(owners)) ** 2).astype(np.int64)
    return rng.random(variety.sum())[first[owners] + favourite]


def waking_times(rng: Generator, days: np.ndarray) -> np.ndarray:
    """A second on each of the days, mostly in daylight and the evening."""
    return days * DAY + (rng.normal(15, 4.5, len(days)) % 24 * HOUR).astype(np.int64)


def places_in_runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end, each element's run and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def tokens(
    rng: Generator, count: int, length: int, alphabet: str = string.digits + string.ascii_lowercase
) -> pl.Series:
    """Random text, like the hashed ids of a public data set."""
    letters = np.frombuffer(alphabet.encode(), dtype=np.uint8)
    text = letters[rng.integers(len(letters), size=(count, length), dtype=np.uint8)]
    return pl.Series(text.view(f"S{length}").ravel()).cast(pl.String)


def ip_addresses(codes: np.ndarray) -> pl.Series:
    """A dotted address per code. Each run of 256 codes shares a /24 prefix."""
    # An odd multiplier scatters the prefixes without merging any.
    prefix = (pl.col("code").cast(pl.Int64) // 256 + 1) * 10_368_889 % 2**24
    dotted = pl.format(
        "{}.{}.{}.{}", prefix // 2**16, prefix // 256 % 256, prefix % 256, pl.col("code") % 256
    )
    return pl.DataFrame({"code": codes}).select(dotted).to_series()
