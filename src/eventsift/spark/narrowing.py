"""A model keeps some of the log's columns only to explain with. They need not be shuffled."""

from eventsift.featurize.specs import Node, columns_of
from eventsift.pipeline.history import History
from eventsift.tables import Layout


def narrowed(history: History, layout: Layout, nodes: list[Node]) -> History:
    read = columns_of(nodes) | set(filter(None, [layout.entity, layout.counterpart]))
    read |= {column.key for column in layout.events.values() if column.key and column.name in read}
    return History(history.rows, history.keeping(read).events)
