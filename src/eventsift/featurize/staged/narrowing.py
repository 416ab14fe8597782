"""Shrinks a table that only features will read, by replacing its texts with digests."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.shape import Sort
from eventsift.featurize.specs import Node, Spec, walk
from eventsift.featurize.staged.values import Worker, column_for


def digested(events: pl.DataFrame, nodes: Iterable[Node], spared: Collection[str]) -> pl.DataFrame:
    """Replace each text with its digest and with whatever these nodes parse from it."""
    readers: dict[Node, list[Spec]] = defaultdict(list)  # Those for which a digest will not do.
    for spec in walk(nodes):
        if isinstance(spec, Spec) and not spec.expansion:
            for node, taken in spec.taken:
                if taken not in ("key", "bag", "any"):
                    readers[node].append(spec)
    frame = Frame(events)
    engine = Worker(frame)

    def stand_ins(text: Node) -> Iterator[pl.Series]:
        if not all(spec.parses_text for spec in readers[text]):
            yield engine.text(text, frame).alias(column_for(text))
            return
        yield engine.column(text, "key", frame).alias(column_for(text))
        for spec in readers[text]:
            if (gives := spec.traits.gives) == "key":
                yield from stand_ins(spec)
            else:
                sort: Sort = "bag" if gives == "bag" else "number"
                yield engine.column(spec, sort, frame).alias(column_for(spec))

    texts = [c.name for c in events if c.dtype == pl.String and c.name not in spared]
    kept = [column for column in events if column.name not in texts]
    return pl.DataFrame([*kept, *(column for text in texts for column in stand_ins(text))])
