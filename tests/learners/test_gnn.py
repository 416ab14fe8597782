from dataclasses import replace

import numpy as np
import pytest
from learners.planted import fitted, pairs_in_order, rows_with
from scipy import sparse

from eventsift.errors import InputError
from eventsift.learners import Dataset, Graph

pytest.importorskip("torch")


def accounts_judged_by(hops, count=900, links=3):
    """Accounts with no numbers of their own, whose label is set by the nodes `hops` away."""
    rng = np.random.default_rng(0)
    ends = np.repeat(np.arange(count), links), rng.integers(count, size=count * links)
    adjacency = sparse.csr_array((np.ones(count * links, np.float32), ends), (count, count))
    numbers = rng.normal(size=(count, 2)).astype(np.float32)
    reached = sparse.linalg.matrix_power(adjacency, hops) @ numbers[:, 0]
    return Dataset(
        np.zeros((count, 0), np.float32),
        np.zeros((count, 0), np.int32),
        (),
        labels=(reached > 0).astype(np.float32),
        links=adjacency,
        graph=Graph(adjacency, numbers),
    )


@pytest.mark.parametrize(("hops", "neighbours"), [(1, 24), (2, 24), (1, 2)])
def test_learns_a_signal_that_only_the_graph_holds(hops, neighbours):
    rows = accounts_judged_by(hops)
    train, valid, test = map(rows.take, np.split(np.arange(len(rows)), [500, 650]))
    assert pairs_in_order(fitted("gnn", train, valid, neighbours=neighbours), test) > 0.9


def test_fits_a_graph_without_edges():
    rows = rows_with(300, seed=0, in_ids=0)
    graph = replace(rows.graph, adjacency=sparse.csr_array(rows.graph.adjacency.shape))
    rows = replace(rows, graph=graph, links=sparse.csr_array(rows.links.shape))
    assert pairs_in_order(fitted("gnn", rows), rows) > 0.85


def test_rows_without_a_graph_are_told_how_to_get_one():
    with pytest.raises(InputError, match=r"needs a graph.*--entity"):
        fitted("gnn", replace(rows_with(50, seed=0), links=None, graph=None))
