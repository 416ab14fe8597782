"""How hard a fit tries, given how much data there is. Every such threshold is here."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from eventsift.tasks.base import SampleSize


@dataclass(frozen=True)
class Effort:
    # The search.
    rounds: int
    proposals: int  # From each family, in each round.
    queries: int  # From the grammar, in each round.
    picks: int  # Of those proposals, in each round.
    min_z: float  # How clearly a pick must beat luck.
    max_features: int
    companions: int  # Features that say how far to trust a label rate.
    screens_plain_columns: bool  # Else the search starts with all of them.
    prunes: bool  # Whether held-out rows can tell which features do no good.
    redundant_features: int  # Kept for the learners to average, where the best cannot be told.
    # The learners.
    tries_pseudo_labels: bool
    varies_trees: bool  # Whether other trees add enough to one booster to be worth their time.
    # The splits.
    repeats: int  # Of the folds behind the estimate.
    holdout_cases: int  # Of the rarer class, with which one holdout measures well enough.
    # The rows drawn for each stage.
    search_size: SampleSize
    selection_size: SampleSize
    training_size: SampleSize
    measuring_size: SampleSize

    @classmethod
    def of(cls, cases: int, events: int) -> Self:
        """From the independent cases of the rarer class, and the rows of the longest table."""
        return cls(
            rounds=2 if cases < 100 else 3,
            proposals=int(np.clip(110 * (2e5 / max(events, 1)) ** 0.35, 25, 140)),
            queries=min(150_000_000 // max(events, 1), 600) if events <= 3_000_000 else 0,
            picks=int(np.clip(cases / 10, 10, 40)),
            min_z=2.5 if cases < 1000 else 1.5,
            max_features=int(np.clip(cases / 3, 25, 130)),
            companions=min(cases // 10, 100),
            screens_plain_columns=cases < 100,
            prunes=cases >= 100,
            redundant_features=64 if cases < 500 else 0,
            tries_pseudo_labels=cases < 500,
            varies_trees=cases < 5000,
            repeats=2 if cases < 50 else 1,
            holdout_cases=200,
            search_size=SampleSize(60_000, 12, 10_000),
            selection_size=SampleSize(160_000, 30, 50_000),
            training_size=SampleSize(600_000, 30, 50_000),
            measuring_size=SampleSize(300_000, 100, 200_000),
        )
