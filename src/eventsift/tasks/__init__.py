"""What differs between classification and ranking."""

from eventsift.tables import Layout
from eventsift.tasks.base import Task
from eventsift.tasks.classification import Classification
from eventsift.tasks.ranking import Ranking

__all__ = ["Classification", "Ranking", "Task", "task_of"]


def task_of(layout: Layout) -> Task:
    return Ranking(layout.graded) if layout.group else Classification()
