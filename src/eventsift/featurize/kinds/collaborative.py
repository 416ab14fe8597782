"""Lookups that pair a user with an item, from snapshots of what users had viewed.

With a time, there is a snapshot at the end of each block of the training period, and a row reads
the last one before it. Without, there is one.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from eventsift.featurize.engine.bags import Bags, paired_dots, unchecked, with_data
from eventsift.featurize.engine.digests import find_sorted, pick
from eventsift.featurize.engine.evaluator import Engine, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Spec, kind, make
from eventsift.tables import TIME

FACTORS = 32
NEIGHBOURS = 200
MAX_DENSE_ITEMS = 3000  # The regression inverts a matrix of this size, on the commonest items.


def _timed(engine: Engine, spec: Spec, frame: Frame) -> bool:
    return spec.in_the_past(engine.timed(spec, frame))


def _store(blocks: list[sparse.csr_array], tokens: np.ndarray) -> Table:
    stack = sparse.vstack([sparse.csr_array((0, len(tokens))), *blocks], "csr", np.float32)
    stack.sort_indices()
    return {"tokens": tokens, "starts": stack.indptr, "columns": stack.indices, "data": stack.data}


def _stored(table: Table) -> sparse.csr_array:
    shape = len(table["starts"]) - 1, len(table["tokens"])
    return unchecked(table["data"], table["columns"], table["starts"], shape)


def _learn_snapshots(engine: Engine, spec: Spec) -> Table:
    source = engine.source(spec, engine.rows)
    users = engine.codes(spec.by, source)
    keys = np.sort(users.keys)
    owners = np.append(find_sorted(keys, users.keys), -1)[users.rows]
    values = engine.bags(spec.of[0], source)
    cuts = [owners]
    if _timed(engine, spec, engine.rows):
        cuts = [np.where(source.array(TIME) <= edge, owners, -1) for edge in engine.release.edges]
    snapshots = [values.pooled(cut, len(keys)).matrix for cut in cuts]
    return {"users": keys, **_store(snapshots, values.tokens)}


def _snapshot_of(engine: Engine, spec: Spec, frame: Frame) -> np.ndarray:
    if _timed(engine, spec, frame):
        return engine.release.block(frame.array(TIME)) - 1
    return np.zeros(len(frame), np.int64)


def _places(keys: np.ndarray, digests: np.ndarray, snapshots: np.ndarray) -> np.ndarray:
    """Rows of a table that holds every key once per snapshot."""
    places = find_sorted(keys, digests)
    return np.where((places >= 0) & (snapshots >= 0), snapshots * len(keys) + places, -1)


@kind(
    "lookup",
    "{0} viewed {by}",
    "bag",
    gives="bag",
    needs=("by",),
    learn=_learn_snapshots,
    learns_from=(0,),
    asked_by=True,
    of_everyone=True,
)
def viewed(engine: Engine, spec: Spec, frame: Frame, table: Table) -> Bags:
    owners = _places(table["users"], engine.key(spec.by, frame), _snapshot_of(engine, spec, frame))
    empty = table["starts"][owners + 1] == table["starts"][owners]
    return Bags(_stored(table), table["tokens"], np.where(empty, -1, owners))


def _history(spec: Spec) -> Spec:
    assert isinstance(spec.of[0], Spec)
    return spec.of[0]


def _snapshots(
    engine: Engine, spec: Spec
) -> Iterator[tuple[sparse.csr_array, np.ndarray, np.ndarray]]:
    """Each snapshot's counts, cut down to the users and items in it, and their places in the stack.

    Those who only come later must leave no trace, not even as an empty row or column.
    """
    table = engine.table(_history(spec))
    stacked, users = _stored(table), max(len(table["users"]), 1)
    for snapshot, start in enumerate(range(0, stacked.shape[0], users)):
        counts = stacked[start : start + users]
        active, seen = np.flatnonzero(np.diff(counts.indptr)), np.unique(counts.indices)
        if counts.nnz:
            yield counts[active][:, seen], start + active, snapshot * counts.shape[1] + seen


def _stack_sizes(engine: Engine, spec: Spec) -> tuple[int, int]:
    """The rows of a table that holds each user once per snapshot, and of one for the items."""
    table = engine.table(_history(spec))
    users = len(table["starts"]) - 1
    return users, users // max(len(table["users"]), 1) * len(table["tokens"])


def _pair_places(engine: Engine, spec: Spec, frame: Frame) -> tuple[Bags, np.ndarray]:
    history = engine.bags(_history(spec), frame)
    snapshots = _snapshot_of(engine, _history(spec), frame)
    return history, _places(history.tokens, engine.digests(spec.of[1], frame), snapshots)


def _learn_als(engine: Engine, spec: Spec) -> Table:
    from implicit.cpu.als import AlternatingLeastSquares

    size = int(spec.arg or FACTORS)
    users, items = (np.full((n, size), np.nan, np.float32) for n in _stack_sizes(engine, spec))
    for counts, active, seen in _snapshots(engine, spec):
        confidence = sparse.csr_matrix(with_data(counts, 1 + 4 * np.log1p(counts.data)))
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                size, regularization=30, iterations=10, num_threads=1, random_state=engine.seed
            )
            model.fit(confidence, show_progress=False)
        users[active], items[seen] = model.user_factors, model.item_factors
    return {"users": users, "items": items}


@kind("lookup", "ALS score of {1}", "bag", "key", learn=_learn_als, factorised=True, internal=True)
def als_pair(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    history, items = _pair_places(engine, spec, frame)
    known = np.flatnonzero((history.owners >= 0) & (items >= 0))
    scores = np.full(len(frame), np.nan)
    for rows in np.array_split(known, len(known) // 100_000 + 1):
        scores[rows] = (table["users"][history.owners[rows]] * table["items"][items[rows]]).sum(1)
    return scores


def _cosine_neighbours(seen: sparse.csr_array) -> sparse.csr_array:
    from implicit.nearest_neighbours import all_pairs_knn

    lengths = np.sqrt(np.bincount(seen.indices, minlength=seen.shape[1]))
    scaled = sparse.csr_matrix(with_data(seen, 1 / lengths[seen.indices]))
    return sparse.csr_array(all_pairs_knn(scaled, NEIGHBOURS, num_threads=1, show_progress=False))


def _regression_neighbours(seen: sparse.csr_array) -> sparse.csr_array:
    """Ridge regression of each item on all others, in closed form (Steck's EASE)."""
    viewers = np.bincount(seen.indices, minlength=seen.shape[1])
    top = np.sort(np.argsort(-viewers, kind="stable")[:MAX_DENSE_ITEMS])
    gram = (seen[:, top].T @ seen[:, top]).toarray()
    penalty = 10 + 5 * viewers[top].mean()
    inverse = np.linalg.inv(gram + penalty * np.eye(len(top)))
    weights = -inverse / np.diag(inverse)[:, None]
    np.fill_diagonal(weights, 0)
    weakest = -np.sort(-np.abs(weights), axis=1)[:, min(3 * NEIGHBOURS, len(top) - 1), None]
    rows, columns = np.nonzero(np.abs(weights) > weakest)
    cells = top[rows], top[columns]
    return sparse.csr_array((weights[rows, columns], cells), shape=(len(viewers), len(viewers)))


def _learn_neighbours(engine: Engine, spec: Spec) -> Table:
    find = _regression_neighbours if spec.arg == "regression" else _cosine_neighbours
    tokens = engine.table(_history(spec))["tokens"]
    known = np.zeros(_stack_sizes(engine, spec)[1], bool)
    stack = sparse.csr_array((len(known), len(tokens)))
    for counts, _, seen in _snapshots(engine, spec):
        near = find(with_data(counts, np.ones(counts.nnz))).tocoo()
        cells = seen[near.row], seen[near.col] % len(tokens)
        stack += sparse.csr_array((near.data, cells), shape=stack.shape)
        known[seen] = True
    return {"known": known, **_store([stack], tokens)}


@kind("lookup", "item-to-item score of {1}", "bag", "key", learn=_learn_neighbours, internal=True)
def item_pair(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    history, items = _pair_places(engine, spec, frame)
    # An item that is first viewed later must look like one never viewed, or it leaks the future.
    history, items = history.in_use(), np.where(pick(table["known"], items, False), items, -1)
    seen = with_data(history.matrix, np.ones(history.matrix.nnz))
    similar = Bags(_stored(table), table["tokens"], items).in_use()
    dots = paired_dots(seen, history.owners, similar.matrix, similar.owners)
    return dots if spec.arg == "regression" else dots / history.to_rows(np.diff(seen.indptr))


def _paired(spec: Spec, kind: str) -> Spec:
    """`of` is the candidate's item, `on` the log's if it has another name, and `by` the user."""
    history = make(
        "viewed", *(spec.on or spec.of), by=spec.by, source=spec.source, whole=spec.whole
    )
    return make(kind, history, spec.of[0], arg=spec.arg)


@kind("composite", "predicted taste (ALS) for this {0} {by}", "key", needs=("by",))
def als(spec: Spec) -> Spec:
    return _paired(spec, "als_pair")


@kind("composite", "likeness of this {0} to those viewed {by}", "key", needs=("by",), arg="text")
def item_to_item(spec: Spec) -> Spec:
    """Cosine between items' viewers, or a ridge regression with `"arg": "regression"`."""
    return _paired(spec, "item_pair")
