"""A recipe's learners, trained."""

from dataclasses import dataclass, replace

import numpy as np

from eventsift.featurize.engine.digests import salted
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.learners import Dataset, Learner, Setup
from eventsift.parallel import parallel_map, threads_each
from eventsift.selection.models.blending import weighted_sum
from eventsift.selection.models.pseudo_labels import against_some_unknown, with_pseudo_labels
from eventsift.selection.models.recipe import BOOSTERS, Member, Recipe
from eventsift.selection.samples import Sample
from eventsift.selection.settings import Settings

# PyTorch's seed and threads belong to the whole process, so networks train one at a time.
_SHARE_A_PROCESS = ("lightgbm", "forest", "linear", "xgboost")


@dataclass(frozen=True, eq=False)
class Ensemble:
    recipe: Recipe
    learners: list[list[Learner]]  # Per member, one for each bag.
    offset: float  # Log odds that undo the thinning of the training rows.
    graph_nodes: np.ndarray | None = None

    def dataset(self, engine: Engine, frame: Frame) -> Dataset:
        return self.recipe.inputs.dataset(engine, frame, self.graph_nodes)

    def scores(self, rows: Dataset) -> np.ndarray:
        """Probabilities, or an order when ranking."""
        scores = self.learned_scores(rows)
        if not (weight := self.recipe.known_label_weight):
            return scores
        known = rows.numbers[:, -1].astype(np.float64)
        return np.where(np.isnan(known), scores, weight * known + (1 - weight) * scores)

    def learned_scores(self, rows: Dataset) -> np.ndarray:
        """As for an id whose label is not known."""
        if self.recipe.known_label_weight:
            rows = _blanked(rows, [-1])
        margins = []
        for member, bags in zip(self.recipe.members, self.learners, strict=True):
            mean = weighted_sum([1 / len(bags)] * len(bags), [one.predict(rows) for one in bags])
            margins.append(member.calibration.slope * (mean + self.offset))
            margins[-1] += member.calibration.intercept
        blended, calibration = self.recipe.blend(margins), self.recipe.calibration
        return calibration(blended) if calibration else blended


def _blanked(rows: Dataset, columns: list[int]) -> Dataset:
    numbers = rows.numbers.copy()
    numbers[:, columns] = 0
    return replace(rows, numbers=numbers)


def fit_learner(
    member: Member, setup: Setup, settings: Settings, train: Dataset, valid: Dataset | None
) -> Learner:
    learner = member.kind(setup)
    if member.blind_to:  # Trees never split on a blank column, so scoring need not blank it.
        train = _blanked(train, member.blind_to)
    learner.fit(
        against_some_unknown(train, setup.seed) if settings.positives_only else train, valid
    )
    return learner


def threads_between(members: list[Member], settings: Settings) -> int:
    """How many threads may be shared out among learners that train at once."""
    shareable = all(member.learner in _SHARE_A_PROCESS for member in members)
    return settings.threads if shareable else 1


def train(recipe: Recipe, sample: Sample, *, most_bags: int | None = None) -> Ensemble:
    study, settings = sample.study, sample.study.settings
    rows = sample.dataset(recipe.inputs, study.engine)
    if recipe.pseudo_labels:
        rows = with_pseudo_labels(rows, sample, recipe.inputs, study.engine)
    # On many rows the booster takes longest by far, and makes good use of every thread.
    between = threads_between(list(recipe.members), settings) if len(rows) < 200_000 else 1
    counts = [min(_bags(member, sample), most_bags or 1000) for member in recipe.members]
    jobs = [(m, bag, n) for m, n in zip(recipe.members, counts, strict=True) for bag in range(n)]
    threads = threads_each(settings.threads, min(between, len(jobs)))

    def fit(job: tuple[Member, int, int]) -> Learner:
        member, bag, bags = job
        part = rows
        if settings.bagging == "folds" and bags > 1:
            folds = salted(sample.cases.units, settings.seed + 7) % np.uint64(bags)
            part = rows.take(np.setdiff1d(np.arange(len(rows)), np.flatnonzero(folds == bag)))
        params = member.params | member.tuned
        if member.learner in BOOSTERS and member.tuned_on and "rounds" not in member.params:
            # More rows bear more trees than early stopping saw use for.
            params["rounds"] = round(params["rounds"] * min(len(part) / member.tuned_on, 3) ** 0.5)
        setup = Setup(settings.seed + bag, threads, settings.device, params)
        return fit_learner(member, setup, settings, part, None)

    trained = iter(list(parallel_map(fit, jobs, between)))
    learners = [[next(trained) for _ in range(count)] for count in counts]
    # With positives only, bags mix the classes alike, however the sample was thinned.
    offset = recipe.offset if settings.positives_only else sample.offset
    return Ensemble(recipe, learners, offset, sample.graph(recipe.inputs)[0])


def _bags(member: Member, sample: Sample) -> int:
    settings = sample.study.settings
    if settings.bags or settings.positives_only or settings.bagging == "folds":
        return settings.bags or (10 if settings.positives_only else 5)
    # A booster varies with its seed, most of all on few rows, where repeats are cheap.
    return int(np.clip(120_000 // len(sample), 1, 3)) if member.learner in BOOSTERS else 1
