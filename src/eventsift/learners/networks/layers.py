"""The parts that the networks are put together from."""

import torch
from torch import Tensor, nn

from eventsift.learners.networks.training import Options, Shape

RAMPS = 8
NUMBER_FIELDS = 4


def ramps(numbers: Tensor) -> Tensor:
    """Piecewise-linear encoding of each number, so that one layer can fit any curve to it."""
    centres = torch.linspace(-2.45, 2.45, RAMPS).to(numbers)
    steps = (numbers[:, :, None] - centres).mul_(1.4).clamp_(-0.5, 0.5)
    # Measured from the median, most steps are zero, and the inputs are centred.
    return steps.add_(centres.sign() / 2).flatten(1)


def dense(inputs: int, outputs: int, spread: float | None = None) -> nn.Linear:
    """A linear layer that may have no inputs."""
    layer = nn.Linear(1, outputs)
    spread = max(inputs, 1) ** -0.5 if spread is None else spread
    layer.in_features, layer.weight = inputs, nn.Parameter(spread * torch.randn(outputs, inputs))
    nn.init.zeros_(layer.bias)
    return layer


def id_table(shape: Shape, width: int, spread: float = 0.03) -> nn.Embedding:
    return nn.Embedding.from_pretrained(spread * torch.randn(shape.ids, width), freeze=False)


def hidden(inputs: int, outputs: int, options: Options) -> nn.Sequential:
    return nn.Sequential(dense(inputs, outputs), nn.ReLU(), nn.Dropout(options.dropout))


class Wide(nn.Module):
    """A weight for each id, cross and step of a number."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.ids, self.steps = id_table(shape, 1, spread=0), dense(shape.numbers * RAMPS, 1, 0)

    def forward(self, steps: Tensor, ids: Tensor) -> Tensor:
        return self.ids(ids).sum(dim=(1, 2)) + self.steps(steps)[:, 0]


class Fields(nn.Module):
    """A vector for each id, and a few more for the numbers, which may be too many for one each."""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.ids, self.id_columns = id_table(shape, width), shape.id_columns
        self.steps = dense(shape.numbers * RAMPS, NUMBER_FIELDS * width, spread=0.01)

    def forward(self, steps: Tensor, ids: Tensor) -> Tensor:
        numbers = self.steps(steps).unflatten(1, (NUMBER_FIELDS, -1))
        return torch.cat([self.ids(ids[:, : self.id_columns]), numbers], dim=1)


def pair_products(fields: Tensor) -> Tensor:
    """The sum of the dot products of all pairs of fields."""
    return (fields.sum(dim=1).square().sum(dim=1) - fields.square().sum(dim=(1, 2))) / 2


class Deep(nn.Module):
    """Two hidden layers over the ids' vectors and the numbers' steps."""

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__()
        inputs = shape.id_columns * options.factors + shape.numbers * RAMPS
        self.layers = nn.Sequential(
            hidden(inputs, options.width, options),
            hidden(options.width, options.width, options),
            dense(options.width, 1, spread=0.01),
        )

    def forward(self, steps: Tensor, vectors: Tensor) -> Tensor:
        return self.layers(torch.cat([vectors.flatten(1), steps], dim=1))[:, 0]
