"""The honest estimate: `choose` runs without some labels, and is then measured on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsift.progress import steps
from eventsift.selection.choose import choose
from eventsift.selection.drift import Repair
from eventsift.selection.models.ensemble import train
from eventsift.selection.models.recipe import Recipe
from eventsift.selection.samples import Sample
from eventsift.selection.settings import Budget
from eventsift.selection.study import Study
from eventsift.validation.intervals import interval
from eventsift.validation.metrics import Metric, Scored
from eventsift.validation.splits import Split

_MIN_ROWS = 50  # For a kind of row to be measured apart.
_MAX_ROWS_TO_CHOOSE_AGAIN = 300_000  # With more rows, those of one split are plenty to choose from.


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows scored by models that never saw their labels."""

    rows: np.ndarray  # In the history.
    scored: Scored
    later: np.ndarray
    new: np.ndarray
    baselines: dict[str, np.ndarray]

    def parts(self) -> dict[str, np.ndarray]:
        """The kinds of row that are worth telling apart."""
        pairs = (("same period", "later", self.later), ("known entities", "new entities", self.new))
        parts: dict[str, np.ndarray] = {}
        for first, second, is_second in pairs:
            if min(is_second.sum(), (~is_second).sum()) >= _MIN_ROWS:
                parts |= {first: ~is_second, second: is_second}
        return parts

    def measure(self, metric: Metric, seed: int, rows: np.ndarray | slice) -> dict[str, Any]:
        scored = self.scored.take(rows)
        baselines = {name: replace(scored, scores=s[rows]) for name, s in self.baselines.items()}
        return {
            "estimate": metric(scored),
            "interval": list(interval(metric, scored, seed)),
            "chance": metric.chance(scored),
            "rows": len(np.unique(self.rows[rows])),
            "baselines": {name: metric(one) for name, one in baselines.items()},
        }


def estimate(
    study: Study,
    splits: list[Split],
    repairs: list[Repair],
    budget: Budget,
    like: Recipe | None,
    *,
    search_anyway: bool = False,
) -> tuple[HeldOut, Recipe]:
    """The held-out scores, and the recipe for the final model.

    With `search_anyway`, only that model takes the features of `like`.
    """
    # After one holdout of a fifth, choosing again would double the time and change little.
    again = (
        len(splits) > 1 or len(splits[0].train) < 0.7 * len(study.rows) < _MAX_ROWS_TO_CHOOSE_AGAIN
    )
    again, results = again or search_anyway, []
    for place, split in enumerate(steps(splits, "Validating")):
        # The rest of the time is for the other splits, the last choice and the training.
        share = 0.7 / (len(splits) - place + 1) if again else 0.6
        visible = study.only(study.rows[split.train])
        recipe, sample = choose(
            visible, repairs, budget.part(share), None if search_anyway else like
        )
        results.append(_hold_out(study, split, recipe, sample))
    if again:
        recipe = choose(study, repairs, budget.part(0.7), like)[0]
    return _joined(results), recipe


def _hold_out(study: Study, split: Split, recipe: Recipe, trained_on: Sample) -> HeldOut:
    ensemble = train(recipe, trained_on, most_bags=None if study.settings.positives_only else 2)
    sample = Sample(study, study.effort.measuring_size, split.valid)
    in_time = study.hides_by_time(split)
    rows = sample.dataset(recipe.inputs, study.engine if in_time else trained_on.study.engine)
    scored = sample.scored(np.arange(len(sample)), ensemble.scores(rows))
    flags = study.task.flags(scored.scores, recipe.threshold)
    scored = replace(scored, flags=flags, weights=scored.row_weights * split.weights[sample.drawn])
    baselines = {}
    for name, node in recipe.baselines.items():
        values = rows.numbers[:, recipe.inputs.features.index(node)]
        known = values[~np.isnan(values)]
        baselines[name] = np.nan_to_num(values, nan=known.mean() if len(known) else 0)
    later, new = split.later[sample.drawn], split.new[sample.drawn]
    return HeldOut(sample.rows, scored, later, new, baselines)


def _joined(parts: list[HeldOut]) -> HeldOut:
    def join(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    scored = Scored(
        **{name: join([vars(p.scored)[name] for p in parts]) for name in vars(parts[0].scored)}
    )
    if scored.groups is not None:  # With repeats, a group is ranked once by each model.
        number = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
        scored = replace(scored, groups=scored.groups ^ number)
    rows, later, new = (join([vars(p)[name] for p in parts]) for name in ("rows", "later", "new"))
    baselines = {name: join([p.baselines[name] for p in parts]) for name in parts[0].baselines}
    return HeldOut(rows, scored, later, new, baselines)
