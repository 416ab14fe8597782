"""A factorisation machine (Rendle, 2010): each pair of fields adds a dot product."""

from typing import ClassVar

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.layers import Fields, Wide, pair_products, ramps
from eventsift.learners.network import Net, Network, Options, Shape


class _Net(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.wide, self.fields = Wide(shape), Fields(shape, options.factors)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        return self.wide(steps, ids) + pair_products(self.fields(steps, ids))


class FM(Network):
    name = "fm"
    net_class = _Net
    defaults: ClassVar = {"factors": 16}
