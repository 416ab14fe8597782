"""The networks over a row's ids and numbers: factorisation machines, a perceptron, and both."""

from typing import ClassVar

from torch import Tensor

from eventsift.learners.base import Dataset
from eventsift.learners.networks.layers import (
    NUMBER_FIELDS,
    Deep,
    Fields,
    Wide,
    id_table,
    pair_products,
    ramps,
)
from eventsift.learners.networks.training import Net, Network, Options, Shape


class _FMNet(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.wide, self.fields = Wide(shape), Fields(shape, options.factors)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        return self.wide(steps, ids) + pair_products(self.fields(steps, ids))


class FM(Network):
    """A factorisation machine (Rendle, 2010): each pair of fields adds a dot product."""

    name = "fm"
    net_class = _FMNet
    defaults: ClassVar = {"factors": 16}


class _FFMNet(Net):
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
    """A field-aware factorisation machine (Juan et al., 2016): a vector per id and other field."""

    name = "ffm"
    net_class = _FFMNet
    defaults: ClassVar = {"factors": 4, "most_ids": 30_000}


class _MLPNet(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.ids, self.id_columns = id_table(shape, options.factors), shape.id_columns
        self.deep = Deep(shape, options)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        return self.deep(ramps(numbers), self.ids(ids[:, : self.id_columns]))


class MLP(Network):
    """A multilayer perceptron over embedded ids and scaled numbers."""

    name = "mlp"
    net_class = _MLPNet


class _WideDeepNet(Net):
    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        self.ids, self.id_columns = id_table(shape, options.factors), shape.id_columns
        self.wide, self.deep = Wide(shape), Deep(shape, options)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        steps = ramps(numbers)
        return self.wide(steps, ids) + self.deep(steps, self.ids(ids[:, : self.id_columns]))


class WideDeep(Network):
    """Wide & Deep (Cheng et al., 2016): crosses of ids memorise, and a perceptron generalises."""

    name = "wide_deep"
    net_class = _WideDeepNet
    defaults: ClassVar = {"crossed_columns": 8}


class _DeepFMNet(Net):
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
    """DeepFM (Guo et al., 2017): a factorisation machine and a perceptron share id vectors."""

    name = "deepfm"
    net_class = _DeepFMNet
