"""eventsift's features as a step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from eventsift.errors import InputError
from eventsift.featurize.specs import Spec
from eventsift.pipeline.fitting import fit_model
from eventsift.tables import Source, read_table

_LABEL = "eventsift_label"


class FeatureFinder(TransformerMixin, BaseEstimator):
    """Searches for features in `fit`, and computes them in `transform`.

    A training row's features never read its own label: they read other folds' labels, or earlier
    ones where rows have a time. So `fit_transform` is safe to train on.

    >>> finder = FeatureFinder(entity="bidder_id", events="bids.csv", time="time")
    >>> cross_val_score(make_pipeline(finder, HistGradientBoostingClassifier()), bidders, is_bot)

    `options` holds any other option of `eventsift.fit`.
    """

    def __init__(
        self,
        *,
        id: str | None = None,
        time: str | None = None,
        entity: str | None = None,
        events: Source | None = None,
        group: str | None = None,
        item: str | None = None,
        join: Any = (),
        seed: int = 0,
        threads: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.id = id
        self.time = time
        self.entity = entity
        self.events = events
        self.group = group
        self.item = item
        self.join = join
        self.seed = seed
        self.threads = threads
        self.options = options

    def fit(self, X: Any, y: Any = None) -> Self:
        rows, named = _as_frame(X), self.get_params(deep=False)
        options = named | {"models": "lightgbm", "repeats": 1, "folds": 2} | (self.options or {})
        del options["options"]
        if y is None or "label" in options:
            raise InputError("FeatureFinder takes the labels as y, and X must not hold them.")
        labels = np.asarray(y).ravel()
        if len(labels) != rows.height:
            raise InputError(f"X has {rows.height:,} rows and y has {len(labels):,} labels.")
        labelled = rows.with_columns(pl.Series(_LABEL, labels.tolist(), strict=False))
        self.model_ = fit_model(labelled, options | {"label": _LABEL})[0]
        self.feature_names_in_, self.n_features_in_ = np.array(rows.columns, object), rows.width
        return self

    def transform(self, X: Any) -> np.ndarray:
        """One row of numbers per row, with NaN where a feature has no value."""
        names = self.get_feature_names_out()
        table = self.model_.features(_as_frame(X), threads=self.threads)
        return pl.DataFrame([table[name].cast(pl.Float64) for name in names]).to_numpy(
            writable=True
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        nodes = self.model_.ensemble.recipe.inputs.features
        return np.array([node.name if isinstance(node, Spec) else node for node in nodes], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _as_frame(X: Any) -> pl.DataFrame:
    return read_table(
        pl.DataFrame(X, orient="row") if isinstance(X, np.ndarray) else X, name="X"
    ).frame
