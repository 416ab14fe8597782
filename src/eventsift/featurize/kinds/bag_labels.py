"""Lookups on bags that learn from labels: rates of the values, and a linear score.

Each table comes in versions, and a row reads the one that holds only labels it may see: those of
earlier blocks where there is a time, and those of other folds where there is none.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from eventsift.featurize.engine.bags import single_precision, with_data
from eventsift.featurize.engine.digests import pick, salted
from eventsift.featurize.engine.evaluator import Engine, Table
from eventsift.featurize.engine.frames import ROW, Frame
from eventsift.featurize.engine.labels import FOLDS
from eventsift.featurize.kinds.arithmetic import rounded_prior
from eventsift.featurize.kinds.bag_pooling import learn_vocabulary, weighted
from eventsift.featurize.specs import Spec, kind
from eventsift.tables import LABEL, TIME, is_positive

MAX_ROWS = 100_000  # A linear score is fitted on a sample of this size.


@dataclass(frozen=True)
class Cohorts:
    engine: Engine
    timed: bool
    folds: int = FOLDS

    @classmethod
    def of(cls, engine: Engine, spec: Spec, folds: int = FOLDS) -> Cohorts:
        return cls(engine, engine.rows.timed and not spec.whole, folds)

    def sight(self) -> np.ndarray:
        """Versions x cohorts: whether the version reads the cohort's labels."""
        if self.timed:
            size = len(self.engine.release.edges) + 1
            return np.tri(size, k=-1, dtype=bool)
        return ~np.eye(self.folds + 1, self.folds, dtype=bool)

    def labelled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labelled rows of the history, their labels, and their cohorts."""
        engine, release = self.engine, self.engine.release
        labels = engine.numbers(LABEL, engine.rows)
        rows = np.flatnonzero(~np.isnan(labels))
        if self.timed:
            return rows, labels[rows], release.block(release.times(engine.rows.array(TIME)[rows]))
        return rows, labels[rows], engine.folds(engine.rows)[rows] % self.folds

    def versions(self, frame: Frame) -> np.ndarray:
        if self.timed:
            return self.engine.release.block(frame.array(TIME))
        own = self.engine.own_fold(frame)
        return np.where(own < FOLDS, own % self.folds, self.folds)


def _tally(
    holds: sparse.csr_array, tokens: np.ndarray, labels: np.ndarray, cohort: np.ndarray, size: int
) -> Table:
    """Per token and cohort: how many labelled rows hold the token, and the sum of their labels."""
    rows = np.arange(len(labels))
    # Complex numbers carry both sums through one product, and keep them in one layout.
    member = sparse.csr_array((1 + 1j * labels, (rows, cohort)), shape=(len(labels), size))
    sums = sparse.csr_array(with_data(holds, np.ones(holds.nnz)).T @ member)
    sums.sort_indices()
    used = np.flatnonzero(np.diff(sums.indptr))
    sums = sums[used]
    return {
        "tokens": tokens[used],
        "starts": sums.indptr.astype(np.int64),
        "cohorts": sums.indices.astype(np.int8),
        "trials": sums.data.real.astype(np.float32),
        "hits": sums.data.imag.astype(np.float32),
        "totals": np.stack([np.bincount(cohort, labels, size), np.bincount(cohort, None, size)]),
    }


def _learn_rates(engine: Engine, spec: Spec) -> Table:
    cohorts = Cohorts.of(engine, spec)
    rows, labels, cohort = cohorts.labelled()
    if spec.by:  # The values name entities, and each has a label of its own.
        digests = engine.key(spec.by, engine.rows)[rows]
        tokens, places = np.unique(digests, return_inverse=True)
        cells = np.arange(len(rows)), places
        holds = sparse.csr_array((np.ones(len(rows)), cells), shape=(len(rows), len(tokens)))
    else:
        bags = engine.bags(spec.of[0], engine.rows)
        held = bags.owners[rows] >= 0
        labels, cohort = labels[held], cohort[held]
        holds, tokens = bags.matrix[bags.owners[rows][held]], bags.tokens
    return _tally(holds, tokens, labels, cohort, cohorts.sight().shape[1])


@njit(cache=True, nogil=True)
def _pool_rates(
    bags: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    tally: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    versions: np.ndarray,
    sight: np.ndarray,
    priors: np.ndarray,
    strength: float,
) -> np.ndarray:
    owners, starts, places, weights = bags
    cohort_starts, cohorts, all_trials, all_hits = tally
    pooled = np.full((len(owners), 6), np.nan)
    for row in range(len(owners)):
        version = versions[row]
        prior = priors[version]
        if owners[row] < 0 or np.isnan(prior):
            continue
        weight = rates = tainted = known = hit_sum = trial_sum = 0.0
        highest, lowest = -np.inf, np.inf
        for cell in range(starts[owners[row]], starts[owners[row] + 1]):
            hits = trials = 0.0
            if places[cell] >= 0:
                for at in range(cohort_starts[places[cell]], cohort_starts[places[cell] + 1]):
                    if sight[version, cohorts[at]]:
                        hits += all_hits[at]
                        trials += all_trials[at]
            rate = (hits + strength * prior) / (trials + strength)
            weight += weights[cell]
            rates += weights[cell] * rate
            tainted += weights[cell] * (hits > 0)
            highest, lowest = max(highest, rate), min(lowest, rate)
            if trials > 0:  # Count each value once, so that a common one cannot dominate.
                known += 1
                hit_sum += hits / trials
            trial_sum += 1
        if weight > 0:
            pooled[row, 0], pooled[row, 1], pooled[row, 2] = rates / weight, highest, lowest
            pooled[row, 3], pooled[row, 4] = tainted / weight, known / trial_sum
            pooled[row, 5] = (hit_sum + 2 * prior) / (known + 2)
    return pooled


RATE_PARTS = (
    "mean label rate of {0}",
    "highest label rate among {0}",
    "lowest label rate among {0}",
    "share of {0} that a known positive also has",
    "share of {0} that a labelled row also has",
    "label rate of {0}, where known",
)


@kind(
    "lookup",
    "the {0}",
    "bag",
    gives="vector",
    reads_labels=True,
    learn=_learn_rates,
    parts=RATE_PARTS,
)
def value_rates(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    """The label rate of each value among others who hold it, pooled over the bag.

    With `by`, the values are entities of that column, and their own labels are read.
    """
    cohorts = Cohorts.of(engine, spec)
    sight, bags = cohorts.sight(), engine.bags(spec.of[0], frame).in_use()
    hits, trials = table["totals"] @ sight.T
    priors = rounded_prior(
        np.divide(hits, trials, out=np.full(len(hits), np.nan), where=trials > 0)
    )
    held, places = bags.matrix, bags.places_among(table["tokens"])
    layout = bags.owners.astype(np.int64), held.indptr.astype(np.int64), places, np.log1p(held.data)
    tally = table["starts"], table["cohorts"], table["trials"], table["hits"]
    return _pool_rates(layout, tally, cohorts.versions(frame), sight, priors, float(spec.arg or 3))


@njit(cache=True, nogil=True)
def _logistic(
    starts: np.ndarray,
    columns: np.ndarray,
    data: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    size: int,
    penalty: float,
) -> np.ndarray:
    """L2 logistic regression by dual coordinate ascent. The last weight is the intercept.

    A search fits up to a thousand of these. On four public tasks the learners' Newton solver took
    3 to 5 times the CPU time, which made whole fits up to 8% slower. scikit-learn was slower still.
    """
    weights, duals = np.zeros(size + 1), np.zeros(len(labels))
    if len(rows) == 0:
        return weights * np.nan
    rate = (labels[rows].sum() + 0.5) / (len(rows) + 1)
    weights[size] = np.log(rate / (1 - rate))
    for _ in range(8):
        for row in rows:
            margin = weights[size]
            for cell in range(starts[row], starts[row + 1]):
                margin += weights[columns[cell]] * data[cell]
            chance = 1 / (1 + np.exp(-margin))
            step = (labels[row] - chance - duals[row]) / (1 + 0.275 / penalty)
            duals[row] += step
            weights[size] += 0.1 * step / penalty
            for cell in range(starts[row], starts[row + 1]):
                weights[columns[cell]] += step * data[cell] / penalty
    return weights


def _learn_linear(engine: Engine, spec: Spec) -> Table:
    cohorts = Cohorts.of(engine, spec, folds=5)
    rows, labels, cohort = cohorts.labelled()
    table = learn_vocabulary(engine, spec)
    bags = weighted(engine, spec, engine.rows, table)
    order = np.argsort(salted(engine.rows.array(ROW)[rows], engine.seed), kind="stable")
    order = order[bags.owners[rows][order] >= 0][:MAX_ROWS]
    x = bags.matrix[bags.owners[rows[order]]]
    layout = x.indptr.astype(np.int64), x.indices.astype(np.int64), x.data
    hits, size = is_positive(labels[order]).astype(np.float64), len(table["tokens"])
    versions = [
        _logistic(*layout, hits, np.flatnonzero(seen[cohort[order]]), size, float(spec.arg or 0.3))
        for seen in cohorts.sight()
    ]
    return table | {"weights": np.stack(versions, axis=1).astype(np.float32)}


@kind("lookup", "risk learned from {values}", "bag", reads_labels=True, learn=_learn_linear)
def linear_score(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    bags = weighted(engine, spec, frame, table)
    # Without the intercept: it differs by version, and would tell a tree the fold.
    weights = table["weights"]
    scores = single_precision(bags.matrix) @ weights[:-1] + 0 * weights[-1]
    versions = Cohorts.of(engine, spec, folds=5).versions(frame)
    return pick(scores.astype(np.float64), bags.owners, np.nan)[np.arange(len(frame)), versions]
