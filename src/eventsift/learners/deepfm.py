"""DeepFM (Guo et al., 2017): a factorisation machine and a perceptron share the ids' vectors."""

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.layers import NUMBER_FIELDS, Deep, Fields, Wide, pair_products, ramps
from eventsift.learners.network import Net, Network, Options, Shape


class _Net(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.wide, self.fields = Wide(shape), Fields(shape, options.factors)
        self.deep = Deep(shape, options)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        fields = self.fields(steps, ids)
        deep = self.deep(steps, fields[:, :-NUMBER_FIELDS])
        return self.wide(steps, ids) + pair_products(fields) + deep


class DeepFM(Network):
    name = "deepfm"
    net_class = _Net
