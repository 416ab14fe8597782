"""Derives on numbers and keys within one row. An empty input gives an empty result."""

import numpy as np
import polars as pl

from eventsift.featurize.engine.digests import EMPTY, combine
from eventsift.featurize.specs import Spec, kind

TWO = ("number", "number")


def _flag(holds: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known, holds, np.nan)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


@kind("derive", "{0} plus {1}", *TWO)
def plus(spec: Spec, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _finite(a + b)


@kind("derive", "{0} minus {1}", *TWO)
def minus(spec: Spec, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _finite(a - b)


@kind("derive", "{0} times {1}", *TWO)
def times(spec: Spec, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _finite(a * b)


@kind("derive", "{0} divided by {1}", *TWO)
def ratio(spec: Spec, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`arg` is added to the divisor, to steady ratios of small counts."""
    return _finite(a / (b + float(spec.arg or 0)))


@kind("derive", "{0} on a log scale", "number")
def log(spec: Spec, values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return np.negative(np.log1p(sizes, out=sizes), out=sizes, where=values < 0)


@kind("derive", "size of {0}", "number")
def absolute(spec: Spec, values: np.ndarray) -> np.ndarray:
    return np.abs(values)


@kind("derive", "magnitude of {all}", "number", many=True)
def magnitude(spec: Spec, *parts: np.ndarray) -> np.ndarray:
    return _finite(np.sqrt(sum(part * part for part in parts)))


@kind("derive", "{0} (unless 0)", "number")
def nonzero(spec: Spec, values: np.ndarray) -> np.ndarray:
    return np.where(values == 0, np.nan, values)


@kind("derive", "cents of {0}", "number")
def cents(spec: Spec, values: np.ndarray) -> np.ndarray:
    return np.round(np.abs(values) % 1 * 100, 2)


@kind("derive", "{0} rounded down to a multiple of {arg}", "number", needs=("arg",))
def coarse(spec: Spec, values: np.ndarray) -> np.ndarray:
    step = float(spec.arg or 1)
    return np.floor(values / step) * step


@kind("derive", "whether {0} is at most {arg}", "number", needs=("arg",))
def at_most(spec: Spec, values: np.ndarray) -> np.ndarray:
    return _flag(values <= float(spec.arg or 0), ~np.isnan(values))


@kind("derive", "whether {0} is above {arg}", "number", needs=("arg",))
def above(spec: Spec, values: np.ndarray) -> np.ndarray:
    return _flag(values > float(spec.arg or 0), ~np.isnan(values))


@kind("derive", "{0} (only {1})", *TWO)
def where(spec: Spec, values: np.ndarray, condition: np.ndarray) -> np.ndarray:
    return np.where(condition > 0, values, np.nan)


@kind("derive", "{0} (only {1})", "key", "number", gives="key")
def only(spec: Spec, digests: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """`where`, for a key."""
    return np.where(condition > 0, digests, EMPTY).astype(np.uint64)


@kind("derive", "whether {0} is empty", "key")
def empty(spec: Spec, digests: np.ndarray) -> np.ndarray:
    return (digests == EMPTY).astype(np.float64)


@kind("derive", "whether {0} differs from {1}", "key", "key")
def differs(spec: Spec, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _flag(a != b, (a != EMPTY) & (b != EMPTY))


@kind("derive", "combination of {all}", "key", many=True, gives="key")
def together(spec: Spec, *parts: np.ndarray) -> np.ndarray:
    """One key from several. Unlike in `by`, an empty part is a value like any other."""
    return combine([np.ones(len(parts[0]), np.uint64), *parts], strict=False)


@kind("derive", "rank of {0} in this group", "number", "key", in_group=True, internal=True)
def rank_within(spec: Spec, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    if len(values) <= 200:  # On so few, comparing all pairs is faster than calling Polars.
        rivals = groups[:, None] == groups
        ahead, level = rivals & (values > values[:, None]), rivals & (values == values[:, None])
        return _flag(ahead.sum(axis=1) + (level.sum(axis=1) + 1) / 2, ~np.isnan(values))
    rows = pl.DataFrame({"value": pl.Series(values, nan_to_null=True), "group": groups})
    ranks = rows.select(pl.col("value").rank(descending=True).over("group"))
    return ranks.to_series().to_numpy(writable=True)


@kind("derive", "part of {0}", "vector", needs=("arg",))
def part(spec: Spec, vectors: np.ndarray) -> np.ndarray:
    place = int(spec.arg or 0)
    return vectors[:, place] if place < vectors.shape[1] else np.full(len(vectors), np.nan)


@kind("derive", "{0} times its logarithm", "number", internal=True)
def times_log(spec: Spec, counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))


@kind("derive", "growth of {0} times its logarithm", "number", internal=True)
def times_log_step(spec: Spec, counts: np.ndarray) -> np.ndarray:
    return times_log(spec, counts + 1) - times_log(spec, counts)


@kind("derive", "entropy", *TWO, internal=True)
def entropy_from(spec: Spec, sum_of_logs: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.round(_finite(np.log(total) - sum_of_logs / total), 9) + 0.0


@kind("derive", "weight of evidence", *TWO, internal=True)
def exposure(spec: Spec, labels: np.ndarray, group_size: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(labels), np.nan, 1 / group_size)


@kind("derive", "whether there is a label", "number", internal=True)
def labelled(spec: Spec, labels: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(labels), np.nan, 1.0)


def rounded_prior(prior: np.ndarray) -> np.ndarray:
    """To a quarter of an octave: its fine digits would tell a tree the date, or the fold."""
    with np.errstate(divide="ignore"):
        return np.exp2(np.round(np.log2(prior) * 4) / 4)


@kind("derive", "smoothed rate", "number", "number", "number", internal=True)
def smoothed(spec: Spec, hits: np.ndarray, trials: np.ndarray, prior: np.ndarray) -> np.ndarray:
    strength = float(spec.arg or 0)
    return _finite((hits + strength * rounded_prior(prior)) / (trials + strength))


@kind("derive", "confidence", *TWO, internal=True)
def confidence_from(spec: Spec, views: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.minimum(np.log1p(views / np.maximum(items, 1)) / np.log1p(100_000), 1)


@kind("derive", "blend of label rates, weighted by confidence", "number", many=True, internal=True)
def weighted_mean(spec: Spec, *inputs: np.ndarray) -> np.ndarray:
    """Inputs come in pairs: a value, then its weight."""
    values, weights = np.array(inputs[::2]), np.nan_to_num(np.array(inputs[1::2])) + 1e-6
    weights[np.isnan(values)] = 0
    # Added in turn: NumPy's own sum would add a lone row's values in another order.
    return _finite(np.divide(sum(np.nan_to_num(values) * weights), sum(weights)))
