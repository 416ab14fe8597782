"""The one training loop of all the PyTorch learners."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from eventsift.errors import InputError
from eventsift.learners.base import Dataset, Setup
from eventsift.learners.encoding.crosses import Crosses
from eventsift.learners.encoding.scaling import Scaler
from eventsift.learners.hardware import no_such_device, openmp_threads
from eventsift.learners.losses import loss_for
from eventsift.learners.options import option, read_options
from eventsift.learners.storage import load_state, save_state
from eventsift.learners.targets import (
    base_rate,
    group_numbers,
    informative,
    log_odds,
    sorted_into_groups,
    thinned,
)

_MAX_ROUNDS = 200
_DEFAULT_ROUNDS = 12
_PATIENCE = 4
_MAX_VALID_ROWS = 20_000
_BLOCK_ROWS = 2048
_MAX_GROUP_ROWS = 256


@dataclass(frozen=True)
class Options:
    rounds: int | None = option(None, minimum=1)  # a round is 10 to 50 batches
    batch_rows: int | None = option(None, minimum=2)
    learning_rate: float = option(3e-3, minimum=1e-6, maximum=1)
    weight_decay: float = option(0.1, minimum=0)
    width: int = option(128, minimum=1)
    dropout: float = option(0.15, minimum=0, maximum=0.95)
    factors: int = option(8, minimum=1)
    id_dropout: float = option(0.1, minimum=0, maximum=0.95)
    id_penalty: float = option(3.0, minimum=0)
    crossed_columns: int = option(0, minimum=0)
    most_ids: int = option(100_000, minimum=1)  # every step updates every id's weights
    neighbours: int = option(24, minimum=1)


class Shape(NamedTuple):
    """The sizes that the data gives a network."""

    numbers: int
    ids: int  # the known ids and crosses, then an unknown one for each term
    id_columns: int  # the first terms; the rest are crosses
    nodes: int = 0
    node_numbers: int = 0


class Net(nn.Module):
    """Scores rows whose numbers are scaled and whose codes are positions in one table of ids."""

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, rows: Dataset) -> Tensor:
        numbers = torch.as_tensor(rows.numbers).to(self.bias)
        ids = torch.as_tensor(rows.codes).to(self.bias.device, torch.int64)
        return self.bias + self.score(numbers, ids, rows)

    def score(self, numbers: Tensor, ids: Tensor, rows: Dataset) -> Tensor:
        raise NotImplementedError

    def precompute(self, train: Dataset) -> None:
        """Store whatever scoring will need from the training data, given the present weights."""


class Network:
    name: ClassVar[str]
    net_class: ClassVar[Callable[..., Net]]  # built from a Shape and Options
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def fit(self, train: Dataset, valid: Dataset | None) -> None:
        options = read_options(self.name, Options, self.defaults | self._setup.params)
        self._options, valid = options, informative(valid)
        self._scaler = Scaler.fit(train.numbers)
        self._crosses = Crosses.fit(train, options.crossed_columns, 2, options.most_ids)
        train, terms = self._encoded(train), self._crosses.terms
        self._shape = Shape(
            self._scaler.width,
            self._crosses.width + len(terms),
            int(np.sum(terms[:, 0] == terms[:, 1])),
            *(() if train.graph is None else train.graph.numbers.shape),
        )
        rng = np.random.default_rng(self._setup.seed)
        with self._torch(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._setup.seed)
            net = type(self).net_class(self._shape, options).to(self._device())
            nn.init.constant_(net.bias, float(log_odds(base_rate(train))))
            held_out = None if valid is None else self._encoded(_validation_sample(valid, rng))
            # In float64, rounding that depends on the batch's size is negligible.
            self._net = self._train(net, train, held_out, rng).double()

    def tuned(self) -> dict[str, Any]:
        return {"rounds": self._rounds}

    def predict(self, rows: Dataset) -> np.ndarray:
        with self._torch():
            return _scores(self._net, self._encoded(rows))

    def save(self, folder: Path) -> None:
        save_state(
            folder,
            {"options": asdict(self._options), "shape": self._shape, "rounds": self._rounds},
            scaler=self._scaler._asdict(),
            crosses=self._crosses._asdict(),
            net={name: v.float().cpu().numpy() for name, v in self._net.state_dict().items()},
        )

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        learner, (facts, parts) = cls(setup), load_state(folder)
        learner._options, learner._shape = Options(**facts["options"]), Shape(*facts["shape"])
        learner._scaler, learner._crosses = Scaler(**parts["scaler"]), Crosses(**parts["crosses"])
        learner._rounds = facts["rounds"]
        net = cls.net_class(learner._shape, learner._options)
        net.load_state_dict({name: torch.tensor(v) for name, v in parts["net"].items()})
        learner._net = net.to(learner._device()).double().eval()
        return learner

    def _device(self) -> str:
        device = self._setup.device
        if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
            raise no_such_device(self.name, device)
        return device

    @contextmanager
    def _torch(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(openmp_threads(self._setup))
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def _encoded(self, rows: Dataset) -> Dataset:
        ids = self._crosses(rows.codes)
        ids = self._masked(ids, ids == self._crosses.width)
        return replace(rows, numbers=np.ascontiguousarray(self._scaler(rows.numbers)), codes=ids)

    def _masked(self, ids: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Replace the hidden ids with their term's id for unknown values."""
        unknown = self._crosses.width + np.arange(ids.shape[1], dtype=np.int32)
        return np.ascontiguousarray(np.where(hidden, unknown, ids))

    def _train(
        self, net: Net, train: Dataset, valid: Dataset | None, rng: np.random.Generator
    ) -> Net:
        options = self._options
        batch_rows = options.batch_rows or int(np.clip(len(train) / 50, 32, 1024))
        steps = int(np.clip(len(train) / batch_rows, 10, 50))
        batches, optimiser = _batches(train, batch_rows, rng), _optimiser(net, options, len(train))
        # A moving average of the weights is less noisy than the latest weights.
        mean = best = deepcopy(net).eval().requires_grad_(False)
        self._rounds = options.rounds or (_DEFAULT_ROUNDS if valid is None else _MAX_ROUNDS)
        best_loss = np.inf
        for done in range(1, self._rounds + 1):
            for batch in islice(batches, steps):
                # Masking ids at random trains the embedding that unseen ids will get.
                hidden = rng.random(batch.codes.shape) < options.id_dropout
                scores = net(replace(batch, codes=self._masked(batch.codes, hidden)))
                derivatives = loss_for(batch).derivatives(scores.detach().cpu().numpy())
                optimiser.zero_grad()
                scores.backward(torch.as_tensor(derivatives.gradient / batch_rows).to(scores))
                optimiser.step()
                for kept, latest in zip(mean.parameters(), net.parameters(), strict=True):
                    kept.lerp_(latest.detach(), 1 / steps)
            if valid is not None:
                mean.precompute(train)
                trial_loss = loss_for(valid)(_scores(mean, valid))
                if trial_loss < best_loss * (1 - 1e-4):
                    best_loss, best, self._rounds = trial_loss, deepcopy(mean), done
                elif done >= self._rounds + _PATIENCE:
                    break
        if not all(weights.isfinite().all() for weights in best.parameters()):
            raise InputError(f"{self.name} diverged. Give it a lower learning_rate.")
        if valid is None:
            best.precompute(train)
        return best


def _optimiser(net: Net, options: Options, rows: int) -> torch.optim.Optimizer:
    tables = [part.weight for part in net.modules() if isinstance(part, nn.Embedding)]
    others = [weights for weights in net.parameters() if all(weights is not t for t in tables)]
    groups: list[dict[str, Any]] = [
        # A true L2 penalty, unlike decay, holds back the rare ids more than the common ones.
        {"params": tables, "weight_decay": options.id_penalty / rows, "eps": 1e-5},
        {"params": [weights for weights in others if weights.ndim < 2]},
        {
            "params": [weights for weights in others if weights.ndim >= 2],
            "weight_decay": options.weight_decay,
            "decoupled_weight_decay": True,
        },
    ]
    return torch.optim.Adam(groups, options.learning_rate, fused=True)


def _batches(train: Dataset, batch_rows: int, rng: np.random.Generator) -> Iterator[Dataset]:
    """Random batches without end. A group stays together, as its rows compete in the loss."""
    sizes = np.ones(len(train), np.int64)
    if train.groups is not None:
        train, sizes = sorted_into_groups(train, _MAX_GROUP_ROWS, int(rng.integers(2**31)))
    count = max(1, round(len(train) / batch_rows))
    while True:
        batch = np.repeat(rng.permutation(len(sizes)) % count, sizes)
        for rows in np.split(np.argsort(batch, kind="stable"), np.cumsum(np.bincount(batch))[:-1]):
            yield train.take(rows)


def _validation_sample(valid: Dataset, rng: np.random.Generator) -> Dataset:
    """Few enough validation rows to score after every round."""
    if valid.groups is not None:
        stride = max(1, len(valid) // _MAX_VALID_ROWS)
        return informative(valid.take(group_numbers(valid) % stride == 0)) or valid
    kept, weights = thinned(valid, _MAX_VALID_ROWS, rng)
    return replace(valid.take(kept), weights=weights)


@torch.no_grad()
def _scores(net: Net, rows: Dataset) -> np.ndarray:
    scores = np.empty(len(rows))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = np.arange(start, min(start + _BLOCK_ROWS, len(rows)))
        scores[block] = net(rows.take(block)).cpu().numpy()
    return scores
