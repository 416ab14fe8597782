"""Rows drawn from a study, in the form that learners take. They still see every event."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from eventsift.featurize.engine.digests import uniform
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import ROW, UNIT
from eventsift.featurize.engine.labels import fold_of
from eventsift.featurize.families.graph import own_traits
from eventsift.featurize.specs import Node, reads_labels
from eventsift.learners import Dataset, Graph
from eventsift.learners.losses import Loss, loss_for
from eventsift.selection.inputs import Inputs
from eventsift.selection.study import Labelled, Study
from eventsift.tables import WEIGHT
from eventsift.tasks.base import SampleSize
from eventsift.validation.metrics import Scored
from eventsift.validation.splits import Split


class Sample:
    def __init__(self, study: Study, size: SampleSize, among: np.ndarray | None = None) -> None:
        """`among` are places in `study.rows`. Groups stay whole; the rarer class is spared."""
        self.study = study
        among = np.arange(len(study.rows)) if among is None else among
        cases = study.cases.take(among)
        positive = cases.positive.astype(np.intp)
        shares = study.task.shares_to_keep(np.bincount(positive, minlength=2), size)
        self.drawn = np.flatnonzero(uniform(cases.units, study.settings.seed) < shares[positive])
        self.rows, self.cases = study.rows[among[self.drawn]], cases.take(self.drawn)
        self.stands_for = 1 / shares[positive[self.drawn]]
        self.offset = float(np.log(shares[0] / shares[1]))  # Undoes the thinning, in log odds.

        history = study.context.engine.rows
        framed = study.labelled
        if len(framed.rows) > max(2 * len(self.rows), 30_000):
            framed = Labelled.of(history, self.rows, study.task)
        self.frame, self.places = framed.frame, np.searchsorted(framed.rows, self.rows)
        self.weights = history.array(WEIGHT)[self.rows] if WEIGHT in history.table else None
        self.groups = study.task.groups(history.array(UNIT)[self.rows])
        self._columns: dict[tuple[Node, object], np.ndarray] = {}
        self._graphs: dict[Inputs, tuple[np.ndarray, Graph]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def minority_count(self) -> int:
        return self.cases.minority_count()

    @cached_property
    def splits(self) -> list[tuple[Split, Engine]]:
        splits = self.study.plan.inner(self.cases, self.study.effort.holdout_cases)
        return [(split, self.study.engine_for(split, self.rows[split.valid])) for split in splits]

    @cached_property
    def held_out(self) -> np.ndarray:
        """The rows of all splits' validation parts, end to end."""
        return np.concatenate([split.valid for split, _ in self.splits] or [np.empty(0, np.intp)])

    def matrix(self, nodes: list[Node], engine: Engine) -> np.ndarray:
        keys = {node: (node, reads_labels(node) and engine.labels) for node in nodes}
        missing = [node for node, key in keys.items() if key not in self._columns]
        columns = engine.matrix(now := self.at_once(missing), self.frame).T
        by_block = self.by_block([node for node in missing if node not in now], engine)
        for node, column in [*zip(now, columns, strict=True), *by_block.items()]:
            self._columns[keys[node]] = column[self.places]
        matrix = np.empty((len(nodes), len(self)), np.float32)
        for place, node in enumerate(nodes):
            matrix[place] = self._columns[keys[node]]
        return matrix.T

    def at_once(self, nodes: list[Node]) -> list[Node]:
        """Those that one engine computes for all rows. The others need `by_block`."""
        return [n for n in nodes if not (self.study.reads_earlier_blocks and reads_labels(n))]

    def by_block(self, nodes: list[Node], engine: Engine) -> dict[Node, np.ndarray]:
        """Values for the frame, where each row reads only the labels of earlier blocks."""
        if not nodes:
            return {}
        assert self.cases.times is not None
        matrix = np.full((len(self.frame), len(nodes)), np.nan, np.float32)
        blocks, engines = self.study.plan.block(self.cases.times), self.study.by_block(engine)
        for block in np.unique(blocks[blocks > 0]):
            places = self.places[blocks == block]
            matrix[places] = engines[block].matrix(nodes, self.frame)[places]
        return dict(zip(nodes, matrix.T, strict=True))

    def graph(self, inputs: Inputs) -> tuple[np.ndarray | None, Graph | None]:
        if not inputs.links:
            return None, None
        if inputs not in self._graphs:
            context, entity = self.study.context, self.study.layout.entity or ""
            traits = own_traits(context, list(inputs.features))
            self._graphs[inputs] = inputs.graph(context.engine, entity, traits)
        return self._graphs[inputs]

    def dataset(self, inputs: Inputs, engine: Engine) -> Dataset:
        nodes, graph = self.graph(inputs)
        links = inputs.linked(engine, self.frame, nodes)
        matrix = self.matrix([*inputs.features, *inputs.codes], engine)
        rows = inputs.from_matrix(engine, matrix, None if links is None else links[self.places])
        return self._labelled(replace(rows, graph=graph))

    def _labelled(self, rows: Dataset) -> Dataset:
        labels = self.cases.labels.astype(np.float32)
        return replace(rows, labels=labels, weights=self.weights, groups=self.groups)

    def parts(self, inputs: Inputs) -> list[tuple[Dataset, Dataset]]:
        """The training and validation rows of each split."""
        datasets: dict[Engine, Dataset] = {}
        for _, engine in self.splits:
            datasets[engine] = datasets.get(engine) or self.dataset(inputs, engine)
        return [(datasets[e].take(s.train), datasets[e].take(s.valid)) for s, e in self.splits]

    def loss(self, rows: np.ndarray) -> Loss:
        """Of margins for these rows, with the classes mixed as in the sample."""
        bare = Dataset(np.empty((len(self), 0)), np.empty((len(self), 0)), ())
        return loss_for(self._labelled(bare).take(rows))

    def scored(self, rows: np.ndarray, scores: np.ndarray) -> Scored:
        """Scores for these rows, weighted to stand for all that were not drawn."""
        weights = self.stands_for if self.weights is None else self.stands_for * self.weights
        cases = self.cases.take(rows)
        return Scored(
            cases.labels,
            scores,
            weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            ties=self.frame.array(ROW)[self.places[rows]],
            clusters=cases.units if cases.entities is None else cases.entities,
        )

    def advantage(self, margins: np.ndarray, rival: np.ndarray) -> float:
        """By how many standard errors held-out margins beat a rival's."""
        rows = self.held_out
        folds = fold_of(self.cases.units[rows])
        parts = [(self.loss(rows[folds == k]), folds == k) for k in np.unique(folds)]
        gains = np.array([loss(rival[part]) - loss(margins[part]) for loss, part in parts])
        return float(gains.mean() * np.sqrt(max(len(gains) - 1, 0)) / (gains.std() + 1e-9))
