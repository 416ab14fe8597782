"""Message passing over the entity graph, with sampled neighbours (after GraphSAGE).

A node's state comes from its own numbers and its neighbours'. A row is scored from its own numbers
and the mean state of the nodes that it links to. The states are stored at the end of training, so
scoring needs no graph.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from eventsift.errors import InputError
from eventsift.learners.base import Dataset, Graph
from eventsift.learners.encoding.scaling import Scaler
from eventsift.learners.networks.layers import RAMPS, dense, hidden, ramps
from eventsift.learners.networks.training import Net, Network, Options, Shape

_BLOCK_NODES = 50_000
_NO_GRAPH = (
    "The learner 'gnn' needs a graph, and these rows have no links. "
    "Give a log with --entity and --events, or choose another learner."
)


class _Net(Net):
    states: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        width, self.neighbours = options.width, options.neighbours
        self.node = hidden(shape.node_numbers * RAMPS, width, options)
        self.message = hidden(2 * width, width, options)
        self.own = hidden((shape.numbers + 1) * RAMPS, width, options)
        self.head = nn.Sequential(hidden(3 * width, width, options), dense(width, 1, spread=0.01))
        self.register_buffer("states", torch.zeros(shape.nodes, width))

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        assert rows.links is not None
        if self.training:
            assert rows.graph is not None
            nodes, shares = _shares(self._sample(rows.links))
            states = self._states(rows.graph, nodes)
        else:
            nodes, shares = _shares(rows.links)
            states = self.states[nodes]
        degree = torch.as_tensor(np.log1p(np.diff(rows.links.indptr)) / 1.5 - 2.5).to(numbers)
        own = self.own(ramps(torch.column_stack([numbers, degree])))
        around = _pool(shares, states)
        return self.head(torch.cat([own, around, own * around], dim=1))[:, 0]

    def precompute(self, train: Dataset) -> None:
        assert train.graph is not None
        for start in range(0, len(self.states), _BLOCK_NODES):
            nodes = np.arange(start, min(start + _BLOCK_NODES, len(self.states)))
            self.states[nodes] = self._states(train.graph, nodes)

    def _states(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        links = graph.adjacency[nodes]
        needed, shares = _shares(self._sample(links) if self.training else links, also=nodes)
        alone = self.node(ramps(torch.as_tensor(graph.numbers[needed]).to(self.bias)))
        own = alone.index_select(0, torch.as_tensor(needed.searchsorted(nodes)).to(alone.device))
        return own + self.message(torch.cat([own, _pool(shares, alone)], dim=1))

    def _sample(self, links: sparse.csr_array) -> sparse.csr_array:
        """Up to `neighbours` links of each row, evenly spaced from a random start."""
        degrees = np.diff(links.indptr)
        counts = np.minimum(degrees, self.neighbours)
        bounds, row = np.append(0, np.cumsum(counts)), np.repeat(np.arange(len(counts)), counts)
        place = np.arange(bounds[-1]) - bounds[row] + torch.rand(len(counts)).numpy()[row]
        picked = links.indptr[row] + (place * degrees[row] / counts[row]).astype(np.int64)
        return sparse.csr_array((links.data[picked], links.indices[picked], bounds), links.shape)


def _shares(
    links: sparse.csr_array, also: np.ndarray | None = None
) -> tuple[np.ndarray, sparse.csr_array]:
    """The nodes linked to, and the matrix that takes each row's weighted mean over them."""
    listed = links.indices if also is None else np.concatenate([links.indices, also])
    nodes, places = np.unique(listed, return_inverse=True)
    weights = np.abs(links.data).astype(np.float64)
    row = np.repeat(np.arange(links.shape[0]), np.diff(links.indptr))
    weights /= np.maximum(np.bincount(row, weights)[row], 1e-30)
    entries = (weights, places[: len(row)], links.indptr)
    return nodes, sparse.csr_array(entries, (links.shape[0], len(nodes)))


def _pool(shares: sparse.csr_array, states: Tensor) -> Tensor:
    """The product of the sparse matrix and the states."""
    nodes, bounds = (
        torch.as_tensor(v).long().to(states.device) for v in (shares.indices, shares.indptr)
    )
    weights = torch.as_tensor(shares.data).to(states)
    return nn.functional.embedding_bag(
        nodes, states, bounds[:-1], mode="sum", per_sample_weights=weights
    )


class GNN(Network):
    name = "gnn"
    net_class = _Net
    defaults: ClassVar = {"width": 64, "learning_rate": 5e-3, "batch_rows": 256}

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        if train.graph is None:
            raise InputError(_NO_GRAPH)
        adjacency = train.graph.adjacency
        numbers = np.column_stack([train.graph.numbers, np.diff(adjacency.indptr)])
        scaled = np.ascontiguousarray(Scaler.fit(numbers)(numbers))
        super().fit(replace(train, graph=Graph(adjacency, scaled)), valid)

    def _encoded(self, rows: Dataset) -> Dataset:
        if rows.links is None:
            raise InputError(_NO_GRAPH)
        return super()._encoded(rows)
