"""Lookups on the graph of entities: tables frozen at fit, pooled over a row's current links.

A table has one entry per entity or shared value, so a hub costs no more than its own links.
"""

import numpy as np
from scipy import sparse

from eventsift.errors import InputError
from eventsift.featurize.engine.bags import row_sums, with_data
from eventsift.featurize.engine.digests import pick
from eventsift.featurize.engine.evaluator import Engine, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Spec, kind


def _everyone(engine: Engine, spec: Spec) -> tuple[Frame, np.ndarray]:
    if engine.entities is None or spec.reads_labels:
        raise InputError(
            f"{spec.name}: neighbours need entities without a time of their own, and a feature "
            "that reads no label, since a label would come back to its owner."
        )
    return engine.entities, engine.numbers(spec.of[1], engine.entities)


def _learn_own_values(engine: Engine, spec: Spec) -> Table:
    everyone, values = _everyone(engine, spec)
    keys, order = engine.in_key_order(spec.by, everyone)
    return {"keys": keys, "values": values.astype(np.float32)[order]}


@kind(
    "lookup",
    "{1}, averaged over {0}",
    "bag",
    "number",
    needs=("by",),
    learn=_learn_own_values,
    learns_from=(1,),
    of_everyone=True,
)
def linked_mean(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    """The bag's values are entities of the column `by`."""
    bags = engine.bags(spec.of[0], frame).in_use()
    links = engine.once(frame, ("links", spec.of[0]), spec.of, lambda: bags.over(table["keys"]))
    return bags.to_rows(_means(links, table["values"][links.indices]))


def _means(links: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return row_sums(links, np.nan_to_num(values)) / row_sums(links, ~np.isnan(values))


def _learn_holders(engine: Engine, spec: Spec) -> Table:
    everyone, values = _everyone(engine, spec)
    bags = engine.bags(spec.of[0], everyone)
    counted = (bags.owners >= 0) & ~np.isnan(values)
    held = bags.matrix[bags.owners[counted]]
    holders = with_data(held, np.ones(held.nnz)).T
    sizes, sums = holders @ np.ones(counted.sum()), holders @ values[counted]
    shared = sizes > 1  # A value with one holder would only echo that holder.
    means = sums[shared] / sizes[shared]
    return {"keys": bags.tokens[shared], "values": means.astype(np.float32)}


@kind(
    "lookup",
    "{1}, averaged over those who share {0}",
    "bag",
    "number",
    learn=_learn_holders,
    learns_from=(1,),
    of_everyone=True,
)
def sharers_mean(engine: Engine, spec: Spec, frame: Frame, table: Table) -> np.ndarray:
    bags = engine.bags(spec.of[0], frame).in_use()
    values = pick(table["values"], bags.places_among(table["keys"]), np.nan)
    return bags.to_rows(_means(bags.matrix, values))
