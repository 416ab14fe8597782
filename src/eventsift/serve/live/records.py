"""What each recorded row or event wrote to the store was computed from, so that it can be redone.

A late label or a late event changes values that are already in the store. The request that brought
them is gone by then, so each row keeps a record of the inputs that cannot change.
"""

from collections.abc import Callable, Sequence

import numpy as np

from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.specs import Node, expanded
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.plan import Plan, Slot
from eventsift.serve.compute.streams import Stream, column_of
from eventsift.serve.requests.reading import TypedColumns
from eventsift.tables import TIME

UNKNOWN = np.array(np.nan).view(np.uint64)


class RecomputePlan(Plan):
    """A plan that does not compute the nodes that are `recorded`, but is given them."""

    def __init__(
        self,
        engine: LiveEngine,
        where: str,
        feeds: tuple[str, ...],
        recorded: Callable[[Node], bool],
    ) -> None:
        super().__init__(engine, where, feeds)
        self._recorded = recorded
        self.inputs: list[tuple[Node, bool]] = []  # Each with whether it is a digest.

    def _input(self, node: Node, keyed: bool) -> Slot | None:
        if not self._recorded(node := expanded(node)):
            return None
        name = "digest" if keyed else "number", node
        if name not in self._slots:
            self.inputs.append((node, keyed))
            self.given(name)
        return self._slots[name]

    def number(self, node: Node) -> Slot:
        return self._input(node, False) or super().number(node)

    def digest(self, node: Node) -> Slot:
        return self._input(node, True) or super().digest(node)


class Records:
    """A record of 64-bit words per row: the plan's inputs, what it wrote to `streams`, its time.

    Changes are rolled back with the store's.
    """

    def __init__(self, engine: LiveEngine, plan: RecomputePlan, streams: Sequence[Stream]) -> None:
        self._store, self.streams = engine.store, streams
        self.outputs = self._written(plan)
        self.plan, self.inputs = plan.finish(), plan.inputs
        self._records = np.empty((0, len(self.inputs) + len(self.outputs) + 1), np.uint64)
        self._size = 0

    def _written(self, plan: Plan) -> list[int]:
        return [slot.index for stream in self.streams for slot in plan.stored(stream)]

    def slots(self, plan: Plan) -> list[int]:
        """Have a request's plan compute what `add` takes."""
        return [plan.value(*one).index for one in self.inputs] + self._written(plan)

    def fill(self, engine: Engine) -> None:
        """Start from the history, as the batch engine computes it."""
        source = engine.logs.get(self.plan.where, engine.rows)
        columns = [column_of(engine, source, *one) for one in self.inputs]
        for stream in self.streams:
            columns.append(engine.key(stream.key, source))
            columns += [column_of(engine, source, *value) for value in stream.values]
        columns.append(source.array(TIME))
        self.restore(np.column_stack([column.view(np.uint64) for column in columns]))

    def add(self, frame: RequestFrame, slots: list[int]) -> None:
        new = np.vstack([frame.bits[slots], frame.array(TIME).view(np.uint64)]).T[frame.fresh]
        start, stop = self._size, self._size + len(new)
        if stop > len(self._records):
            records = np.empty((2 * stop, self._records.shape[1]), np.uint64)
            records[:start] = self._records[:start]
            self._records = records
        self._records[start:stop], self._size = new, stop
        self._store.on_rollback(lambda: setattr(self, "_size", start))

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return self._records[places]

    def change(self, places: np.ndarray, new: np.ndarray) -> None:
        old, self._records[places] = self._records[places], new
        self._store.on_rollback(lambda: self._records.__setitem__(places, old))

    def recompute(
        self, engine: LiveEngine, records: np.ndarray, *, adding: bool = True
    ) -> RequestFrame:
        """Run the plan on these records. What it writes is added to the store, or removed."""
        times = {TIME: records[:, -1].copy().view(np.int64)}
        frame = RequestFrame(TypedColumns(len(records), times), self.plan.where)
        frame.fresh, frame.adding = frame.order, adding
        self.plan.run(engine, frame, records[:, : len(self.inputs)].T)
        return frame

    def saved(self) -> np.ndarray:
        return self._records[: self._size].copy()

    def restore(self, records: np.ndarray) -> None:
        self._records, self._size = records, len(records)
