"""What a late label needs of its row: the time, the keys, and the label that it replaces."""

from collections.abc import Iterator

import numpy as np

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.specs import Node, expanded, reads_labels
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.plan import Plan
from eventsift.serve.live.records import UNKNOWN, Records
from eventsift.serve.requests.reading import TypedColumns
from eventsift.tables import LABEL, TIME


def _label_free(node: Node) -> Iterator[Node]:
    node = expanded(node)
    if not reads_labels(node):
        yield node
    elif not isinstance(node, str):
        for one in node.inputs:
            yield from _label_free(one)


class LabelRecords:
    """A line per row, as bits: its label, its keys, its numbers, then its time."""

    def __init__(self, engine: LiveEngine) -> None:
        streams = [stream for stream in engine.schema.streams.values() if stream.feed == "labels"]
        values = (node for stream in streams for node, _ in stream.values)
        self._keys = list(dict.fromkeys(stream.key for stream in streams))
        self._numbers = list(dict.fromkeys(one for node in values for one in _label_free(node)))
        self._plan = plan = Plan(engine, "rows", ("labels",))
        plan.given(("number", LABEL))
        for key in self._keys:
            plan.given_key(key)
        for node in self._numbers:
            plan.given(("number", node))
        plan.write_all()
        plan.finish()
        self.lines = Records(engine.store, len(self._keys) + len(self._numbers) + 2)

    def slots(self, plan: Plan) -> list[int]:
        """Have a plan for rows compute what `add` takes."""
        return [s.index for s in (*map(plan.key, self._keys), *map(plan.number, self._numbers))]

    def fill(self, engine: Engine) -> None:
        rows = engine.rows
        columns = [engine.numbers(LABEL, rows), *(engine.key(key, rows) for key in self._keys)]
        columns += [*(engine.numbers(node, rows) for node in self._numbers), rows.array(TIME)]
        self.lines.fill(columns)

    def add(self, frame: RequestFrame, slots: list[int]) -> None:
        columns = (
            np.full(len(frame), UNKNOWN),
            frame.bits[slots],
            frame.array(TIME).view(np.uint64),
        )
        self.lines.add(np.vstack(columns).T[frame.fresh])

    def release(self, engine: LiveEngine, places: np.ndarray, labels: np.ndarray) -> None:
        """Put labels in the streams, in place of the old ones."""
        old = self.lines[places]
        changed = old[:, 0].view(np.float64) != labels
        old, new = old[changed], old[changed]
        new[:, 0] = labels[changed].view(np.uint64)
        for lines, adding in ((old[~np.isnan(old[:, 0].view(np.float64))], False), (new, True)):
            if len(lines):
                frame = RequestFrame(
                    TypedColumns(len(lines), {TIME: lines[:, -1].copy().view(np.int64)}), "rows"
                )
                frame.fresh, frame.adding = frame.order, adding
                self._plan.run(engine, frame, lines[:, :-1].T)
        self.lines.change(places[changed], new)
