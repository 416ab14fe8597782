"""Puts the labels of earlier rows into the store, from those rows' records."""

import numpy as np

from eventsift.featurize.specs import Node, reads_labels
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.live.records import RecomputePlan, Records
from eventsift.tables import LABEL, ROWS


def _is_recorded(node: Node) -> bool:
    return node == LABEL or not reads_labels(node)


class LabelRecords(Records):
    """Each record starts with the row's label."""

    def __init__(self, engine: LiveEngine) -> None:
        plan = RecomputePlan(engine, ROWS, ("labels",), _is_recorded)
        plan.number(LABEL)
        plan.write_all()
        super().__init__(engine, plan, ())

    def relabel(self, engine: LiveEngine, places: np.ndarray, labels: np.ndarray) -> None:
        old = self[places]
        changed = old[:, 0].view(np.float64) != labels
        old, new = old[changed], old[changed]
        new[:, 0] = labels[changed].view(np.uint64)
        for records, adding in ((old[~np.isnan(old[:, 0].view(np.float64))], False), (new, True)):
            if len(records):
                self.recompute(engine, records, adding=adding)
        self.change(places[changed], new)
