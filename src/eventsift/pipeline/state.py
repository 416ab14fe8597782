"""What a model remembers of its data: the history, and what was computed from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from eventsift.featurize.engine.evaluator import Table
from eventsift.featurize.engine.labels import Release
from eventsift.featurize.engine.sweep import Memory
from eventsift.featurize.specs import Node
from eventsift.pipeline.history import History
from eventsift.selection.study import Study


@dataclass(frozen=True, eq=False)
class State:
    read_history: Callable[[], History]  # Scoring later rows does without it.
    blank: History  # Its columns, without rows.
    release: Release
    tables: dict[str, Table]  # Learned at fit, and frozen.
    memory: dict[str, Memory]  # The sweeps' state at `clock`.
    clock: int | None  # The history's last moment; None if the sweeps cannot be resumed.
    last_due: int | None  # With a label delay, younger rows were not trained on.

    @classmethod
    def of(cls, study: Study, history: History, nodes: list[Node], last_due: int | None) -> "State":
        engine = study.engine
        clock = None if study.ground.hindsight else history.latest()
        memory = {} if clock is None else engine.remember(nodes, clock)
        blank = History(
            history.rows.clear(), None if history.events is None else history.events.clear()
        )
        tables = engine.freeze(nodes)
        return cls(lambda: history, blank, engine.release, tables, memory, clock, last_due)

    @cached_property
    def history(self) -> History:
        return self.read_history()
