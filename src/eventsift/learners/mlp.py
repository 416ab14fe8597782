"""A multilayer perceptron over embedded ids and scaled numbers."""

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.layers import Deep, id_table, ramps
from eventsift.learners.network import Net, Network, Options, Shape


class _Net(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.ids, self.id_columns = id_table(shape, options.factors), shape.id_columns
        self.deep = Deep(shape, options)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        return self.deep(ramps(numbers), self.ids(ids[:, : self.id_columns]))


class MLP(Network):
    name = "mlp"
    net_class = _Net
