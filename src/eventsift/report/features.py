"""The top features in words, each with how its values fall among positives and negatives."""

from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.specs import formula
from eventsift.insight.feature_values import FeatureValues, median_or_mode
from eventsift.insight.phrases import Phrase
from eventsift.pipeline.model import Model

_BINS = 8
_CHARTED = 12
_SHORT = {"millisecond": " ms", "second": " s", "minute": " min", "hour": " h", "day": " d"}
_SHORT["time"] = "\N{MULTIPLICATION SIGN}"


def feature_rows(model: Model, values: FeatureValues | None) -> list[dict[str, Any]]:
    nodes = {formula(node): node for node in model.ensemble.recipe.inputs.tree_columns}
    rows = []
    for place, feature in enumerate(model.summary["features"]):
        row = feature | {"sentence": feature["description"], "bins": [], "middles": None}
        if (node := nodes.get(feature["spec"])) is not None:
            phrase = Phrase.of(node, model.layout)
            row["sentence"] = phrase.sentence
            if values and place < _CHARTED:
                row |= _by_class(values.by_input[node], values.positive, phrase)
        rows.append(row)
    return rows


def _by_class(values: pl.Series, positive: np.ndarray, phrase: Phrase) -> dict[str, Any]:
    classes = values.filter(positive), values.filter(~positive)
    cut = _top_values if values.dtype == pl.String else _ranges
    bins = [*cut(values, positive, phrase), ("none", "no value", values.is_null().to_numpy())]
    shares = [
        {
            "name": name,
            "about": about,
            "positive": inside[positive].sum() / max(positive.sum(), 1),
            "negative": inside[~positive].sum() / max((~positive).sum(), 1),
        }
        for name, about, inside in bins
        if inside.any()
    ]
    middles = [phrase.value(median_or_mode(one)) for one in classes]
    return {"bins": shares, "middles": None if values.dtype == pl.String else middles}


def _top_values(
    values: pl.Series, positive: np.ndarray, phrase: Phrase
) -> list[tuple[str, str, np.ndarray]]:
    counts = values.drop_nulls().alias("value").value_counts()
    top = counts.sort("count", "value", descending=True)["value"].head(_BINS - 2).to_list()
    bins = [(value, value, (values == value).fill_null(False).to_numpy()) for value in top]
    return [*bins, ("other", "any other value", (~values.is_in(top)).fill_null(False).to_numpy())]


def _ranges(
    values: pl.Series, positive: np.ndarray, phrase: Phrase
) -> list[tuple[str, str, np.ndarray]]:
    numbers = values.to_numpy()
    known = ~np.isnan(numbers)
    edges = np.unique(numbers[known])
    if len(edges) > _BINS:  # Both classes have an equal say, however rare one is.
        weights = np.where(positive, (~positive).sum() + 1, positive.sum() + 1)[known]
        shares = np.arange(1, _BINS + 1) / _BINS
        edges = np.unique(
            np.quantile(numbers[known], shares, weights=weights, method="inverted_cdf")
        )
    places, bins = np.searchsorted(edges, numbers), []
    for place in range(len(edges)):
        inside = known & (places == place)
        low, high = (phrase.value(float(end(numbers[inside]))) for end in (np.min, np.max))
        name = _brief(high, phrase)
        bins.append(
            (name, high, inside) if low == high else (f"≤ {name}", f"{low} to {high}", inside)
        )
    return bins


def _brief(value: str, phrase: Phrase) -> str:
    """Short enough to stand under a bar."""
    if phrase.unit == "moment":
        return value.partition(" ")[0]
    amount, _, unit = value.partition(" ")
    return amount + _SHORT.get(unit.removesuffix("s"), f" {unit}").rstrip()
