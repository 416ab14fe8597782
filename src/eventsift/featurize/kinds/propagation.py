"""Labels spread along the links between entities, further than any one neighbour knows."""

import numpy as np

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import with_data
from eventsift.featurize.engine.digests import find_sorted, pick
from eventsift.featurize.engine.evaluator import Engine, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.kinds.bag_labels import Cohorts
from eventsift.featurize.specs import Spec, kind
from eventsift.tables import is_positive

HOPS = 6
_FOLDS = 5


def _learn(engine: Engine, spec: Spec) -> Table:
    """Per entity and version: the label rate at the end of random walks that start there."""
    if (everyone := engine.entities) is None:
        raise InputError(f"{spec.name} needs entities without a time of their own, and a log.")
    keys, order = engine.in_key_order(spec.by, everyone)
    bags = engine.bags(spec.of[0], everyone)
    linked = np.flatnonzero(bags.owners[order] >= 0)
    links = bags.over(keys)[bags.owners[order][linked]]
    degrees = np.diff(links.indptr)
    step = with_data(links, np.repeat(1 / np.maximum(degrees, 1), degrees).astype(np.float32))

    cohorts = Cohorts(engine, timed=False, folds=_FOLDS)
    rows, labels, cohort = cohorts.labelled()
    places = find_sorted(keys, engine.key(spec.by, engine.rows)[rows])
    seen = cohorts.sight()[:, cohort].T
    known = np.hstack([seen * is_positive(labels)[:, None], seen]).astype(np.float32)
    reached = np.zeros((len(keys), known.shape[1]), np.float32)
    for _ in range(HOPS):
        reached[linked] = 0.8 * (step @ reached)
        reached[places] = np.where(np.hstack([seen, seen]), known, reached[places])
    kept = reached[:, -1] > 0
    return {"keys": keys[kept], "reached": reached[kept]}


@kind(
    "lookup",
    "label rate within several hops of {0}",
    "bag",
    needs=("by",),
    reads_labels=True,
    learn=_learn,
    of_everyone=True,
)
def propagated(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    """The bag's values are entities of the column `by`. No walk ends in the row's own fold."""
    bags = engine.bags(spec.of[0], frame).in_use()
    links = bags.over(table["keys"])
    sums = with_data(links, np.ones(links.nnz, np.float32)) @ table["reached"]
    sums, rows = pick(sums, bags.owners, np.nan), np.arange(len(frame))
    versions = Cohorts(engine, timed=False, folds=_FOLDS).versions(frame)
    with np.errstate(invalid="ignore"):
        return (sums[rows, versions] / sums[rows, versions + _FOLDS + 1]).astype(np.float64)
