"""A field-aware factorisation machine (Juan et al., 2016): a vector per id and other field."""

from typing import ClassVar

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.layers import NUMBER_FIELDS, Fields, Wide, ramps
from eventsift.learners.network import Net, Network, Options, Shape


class _Net(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.count = shape.id_columns + NUMBER_FIELDS
        self.wide, self.fields = Wide(shape), Fields(shape, self.count * options.factors)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        towards = self.fields(steps, ids).unflatten(2, (self.count, -1))
        products = (towards * towards.transpose(1, 2)).sum(dim=3)
        return self.wide(steps, ids) + products.triu(1).sum(dim=(1, 2))


class FFM(Network):
    name = "ffm"
    net_class = _Net
    defaults: ClassVar = {"factors": 4, "most_ids": 30_000}
