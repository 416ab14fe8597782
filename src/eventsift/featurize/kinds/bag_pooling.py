"""Label-free lookups and derives on bags: vocabularies, TF-IDF factors, similarity."""

import numpy as np
from scipy import sparse

from eventsift.featurize.engine.bags import (
    Bags,
    paired_dots,
    single_precision,
    unit_rows,
    with_data,
)
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.evaluator import Engine, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Spec, kind

MAX_TOKENS = 100_000
FACTORS = 16
MAX_CELLS = 3_000_000  # Factors are learned on a sample of bags with about this many values.


def _commonest(sizes: np.ndarray, at_least: float, most: int) -> np.ndarray:
    """Ascending places of the values kept. A value seen once can teach nothing."""
    kept = np.flatnonzero(sizes >= at_least)
    return np.sort(kept[np.argsort(-sizes[kept], kind="stable")[:most]])


def _learn_code(engine: Engine, spec: Spec) -> Table:
    codes = engine.codes(spec.of, engine.rows)
    order = np.argsort(codes.keys)
    sizes = np.bincount(codes.rows[codes.rows >= 0], minlength=len(codes))[order]
    return {"keys": codes.keys[order][_commonest(sizes, 2, MAX_TOKENS)]}


def _codes(table: Table) -> np.ndarray:
    return np.arange(1, len(table["keys"]) + 1)


@kind("lookup", "{0}", "key", learn=_learn_code, per_key=_codes, internal=True)
def code(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    """The value's place in a vocabulary. Empty, rare and unseen values are pooled as 0."""
    return find_sorted(table["keys"], engine.digests(spec.of[0], frame)) + 1


def learn_vocabulary(engine: Engine, spec: Spec) -> Table:
    def compute() -> Table:
        bags = engine.bags(spec.of[0], engine.rows)
        holders = np.bincount(bags.matrix.indices, minlength=len(bags.tokens))
        kept = _commonest(holders, 2, MAX_TOKENS)
        idf = 1 + np.log(bags.matrix.shape[0] / holders[kept])
        return {"tokens": bags.tokens[kept], "idf": idf}

    return engine.once(engine.rows, ("vocabulary", spec.of), spec.of, compute)


def weighted(engine: Engine, spec: Spec, frame: Frame, vocabulary: Table) -> Bags:
    """The bags in use, by TF-IDF. Every split of the labels asks for the same ones."""

    def compute() -> Bags:
        bags = engine.bags(spec.of[0], frame).in_use()
        return Bags(tf_idf(bags, vocabulary), vocabulary["tokens"], bags.owners)

    return engine.once(frame, ("weighted", spec.of), spec.of, compute)


def tf_idf(bags: Bags, vocabulary: Table) -> sparse.csr_array:
    counts = bags.over(vocabulary["tokens"])
    damped = np.log1p(np.abs(counts.data))
    return unit_rows(with_data(counts, damped * vocabulary["idf"][counts.indices]))


def _learn_factors(engine: Engine, spec: Spec) -> Table:
    from sklearn.utils.extmath import randomized_svd

    bags = engine.bags(spec.of[0], engine.rows)
    table = learn_vocabulary(engine, spec)
    matrix = tf_idf(bags, table)
    matrix = matrix[:: matrix.nnz // MAX_CELLS + 1].astype(np.float32)
    size = min(int(spec.arg or FACTORS), *matrix.shape)
    axes = np.zeros((size, matrix.shape[1]))
    if size:
        axes = randomized_svd(matrix, size, n_iter=3, random_state=engine.seed)[2]
    return table | {"axes": np.ascontiguousarray(axes.T, np.float32)}


@kind("lookup", "the {0}", "bag", gives="vector", learn=_learn_factors)
def factors(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    """Each value has an embedding; a bag is their TF-IDF-weighted sum."""
    bags = weighted(engine, spec, frame, table)
    return bags.to_rows(single_precision(bags.matrix) @ table["axes"])


@kind("derive", "number of different {values}", "bag")
def size(spec: Spec, bags: Bags) -> np.ndarray:
    return np.nan_to_num(bags.to_rows(np.diff(bags.matrix.indptr)))


@kind("derive", "similarity of {0} and {1}", "bag", "bag")
def cosine(spec: Spec, a: Bags, b: Bags) -> np.ndarray:
    a, b = a.in_use(), b.in_use()
    # Scaled before the columns are matched, since values on one side only still add length.
    right = Bags(unit_rows(b.matrix), b.tokens, b.owners).over(a.tokens)
    return paired_dots(unit_rows(a.matrix), a.owners, right, b.owners)
