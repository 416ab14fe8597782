"""Wide & Deep (Cheng et al., 2016): crosses of ids memorise, and a perceptron generalises."""

from typing import ClassVar

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.layers import Deep, Wide, id_table, ramps
from eventsift.learners.network import Net, Network, Options, Shape


class _Net(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.ids, self.id_columns = id_table(shape, options.factors), shape.id_columns
        self.wide, self.deep = Wide(shape), Deep(shape, options)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        return self.wide(steps, ids) + self.deep(steps, self.ids(ids[:, : self.id_columns]))


class WideDeep(Network):
    name = "wide_deep"
    net_class = _Net
    defaults: ClassVar = {"crossed_columns": 8}
