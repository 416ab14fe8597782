"""Learning from rows without a label: pseudo-labels, and positives against the unknown."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from eventsift.featurize.engine.evaluator import Engine
from eventsift.learners import Dataset, Setup
from eventsift.learners.targets import labels_of, weights_of
from eventsift.learners.trees.lightgbm import LightGBM
from eventsift.selection.inputs import Inputs
from eventsift.selection.samples import Sample
from eventsift.tables import is_positive

_WEIGHT = 0.5  # Of all pseudo-labels together, against all real ones.
_PER_POSITIVE = 5


def with_pseudo_labels(train: Dataset, sample: Sample, inputs: Inputs, engine: Engine) -> Dataset:
    """Add the unlabelled rows that a model of the training rows is surest of, in each class."""
    study = sample.study
    if study.unlabelled is None:
        return train
    pool = inputs.dataset(engine, study.unlabelled, sample.graph(inputs)[0])
    teacher = LightGBM(Setup(study.settings.seed, params={"rounds": 60, "learning_rate": 0.1}))
    teacher.fit(train, None)
    order = np.argsort(teacher.predict(pool), kind="stable")
    # The surer half of each class, taking the classes to be mixed as among the labelled.
    rate = np.mean(study.cases.positive)
    negatives, positives = (int(len(order) * share / 2) for share in (1 - rate, rate))
    added = pool.take(np.concatenate([order[:negatives], order[len(order) - positives :]]))
    weight = min(_WEIGHT * len(train) / max(len(added), 1), _WEIGHT)
    labels = np.repeat([0, 1], [negatives, positives])
    return replace(
        train,
        numbers=np.vstack([train.numbers, added.numbers]),
        codes=np.vstack([train.codes, added.codes]),
        labels=np.concatenate([labels_of(train), labels]).astype(np.float32),
        weights=np.concatenate([weights_of(train), np.full(len(added), weight)]),
        links=None if train.links is None else sparse.vstack([train.links, added.links], "csr"),
    )


def against_some_unknown(train: Dataset, seed: int) -> Dataset:
    """All known positives and a few of the rest, so that a hidden positive is seldom a negative."""
    positive = is_positive(labels_of(train))
    share = _PER_POSITIVE * int(positive.sum()) / max(int((~positive).sum()), 1)
    drawn = np.random.default_rng(seed).random(len(train)) < min(share, 0.7)
    return train.take(np.flatnonzero(positive | drawn)) if (drawn & ~positive).any() else train
