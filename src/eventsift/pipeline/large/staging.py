"""A history and a layout, as the staged engine takes them."""

from eventsift.featurize.engine.evaluator import SetColumn, Table
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import Node, columns_of
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS, Shape
from eventsift.featurize.staged.values import Worker
from eventsift.pipeline.history import History
from eventsift.tables import Layout


def shape_of(layout: Layout, blank: History) -> Shape:
    blanks = {ROWS: blank.rows, ASKED: blank.rows}
    blanks |= {} if blank.events is None else {EVENTS: blank.events}
    sets = frozenset(c.name for c in (*layout.rows.values(), *layout.events.values()) if c.key)
    return Shape(blanks, sets, grouped=layout.group is not None)


def worker_for(
    blank: History, sets: dict[str, SetColumn], release: LabelAvailability, tables: dict[str, Table]
) -> Worker:
    """An engine without a history, for rows that bring their aggregates as columns."""
    events = None if blank.events is None else Frame(blank.events)
    return Worker(Frame(blank.rows), events, sets=sets, release=release, tables=tables)


def narrowed(history: History, layout: Layout, nodes: list[Node]) -> History:
    """Without the log's columns that a model keeps only to explain with."""
    read = columns_of(nodes) | set(filter(None, [layout.entity, layout.counterpart]))
    read |= {column.key for column in layout.events.values() if column.key and column.name in read}
    return History(history.rows, history.keeping(read).events)
