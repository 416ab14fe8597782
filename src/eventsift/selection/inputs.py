"""What learners read of a row: features, raw ids and links."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from eventsift.featurize.engine.bags import with_data
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.spec_files import from_json
from eventsift.featurize.specs import Node, Spec, make, to_json
from eventsift.learners import Dataset, Graph


@dataclass(frozen=True)
class Inputs:
    features: tuple[Node, ...] = ()
    ids: tuple[Node, ...] = ()  # Embedded or one-hot encoded by the learners that can.
    native: tuple[Node, ...] = ()  # Those ids that trees split on too.
    links: tuple[Node, ...] = ()  # Bags that tie a row to a graph's nodes, if a learner asks.

    @property
    def codes(self) -> list[Spec]:
        return [make("code", key) for key in self.ids]

    @property
    def nodes(self) -> list[Node]:
        """Everything that scoring computes."""
        return [*self.features, *self.codes, *self.links]

    @property
    def tree_columns(self) -> list[Node]:
        """The inputs of a tree learner, in the order of its gains and contributions."""
        return [*self.features, *(make("code", key) for key in self.native)]

    def dataset(self, engine: Engine, frame: Frame, graph_nodes: np.ndarray | None) -> Dataset:
        matrix = engine.matrix([*self.features, *self.codes], frame)
        return self.from_matrix(engine, matrix, self.linked(engine, frame, graph_nodes))

    def from_matrix(
        self, engine: Engine, matrix: np.ndarray, links: sparse.csr_array | None
    ) -> Dataset:
        """`matrix` holds the features, then the codes."""
        numbers, codes = np.split(matrix, [len(self.features)], axis=1)
        sizes = tuple(len(engine.table(code)["keys"]) + 1 for code in self.codes)
        native = tuple(map(self.ids.index, self.native))
        return Dataset(numbers, codes.astype(np.int32), sizes, native, links=links)

    def linked(
        self, engine: Engine, frame: Frame, graph_nodes: np.ndarray | None
    ) -> sparse.csr_array | None:
        if graph_nodes is None:
            return None
        nothing = sparse.csr_array((1, len(graph_nodes)))
        links = sparse.csr_array((len(frame), len(graph_nodes)))
        for node in self.links:
            bags = engine.bags(node, frame)
            links += sparse.vstack([bags.over(graph_nodes), nothing], format="csr")[bags.owners]
        links.sort_indices()
        return with_data(links, np.ones(links.nnz, np.float32))

    def graph(self, engine: Engine, entity: str, traits: list[Node]) -> tuple[np.ndarray, Graph]:
        """The sorted digests of all entities and shared values, and the graph between them."""
        everyone = engine.entities
        assert everyone is not None
        own = engine.digests(entity, everyone)
        tokens = [engine.bags(node, everyone).tokens for node in self.links]
        nodes = np.unique(np.concatenate([own, *tokens]))
        places, links = np.searchsorted(nodes, own), self.linked(engine, everyone, nodes)
        assert links is not None
        edges = links.tocoo()
        half = sparse.csr_array((edges.data, (places[edges.row], edges.col)), (len(nodes),) * 2)
        numbers = np.full((len(nodes), len(traits)), np.nan, np.float32)
        numbers[places] = engine.matrix(traits, everyone)
        return nodes, Graph(half.maximum(half.T).tocsr(), numbers)

    def to_json(self) -> dict[str, Any]:
        return {name: list(map(to_json, nodes)) for name, nodes in vars(self).items()}

    @classmethod
    def from_json(cls, held: dict[str, Any]) -> Self:
        return cls(**{name: tuple(map(from_json, nodes)) for name, nodes in held.items()})
