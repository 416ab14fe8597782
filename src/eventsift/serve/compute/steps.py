"""The steps of a plan. Each function takes items that are alike, and returns what runs them."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from eventsift.featurize.engine.digests import combine, digest_numbers, digest_strings
from eventsift.featurize.engine.evaluator import in_seconds
from eventsift.featurize.engine.frames import HELD
from eventsift.featurize.engine.labels import FOLDS
from eventsift.featurize.engine.store import Queries, Stored
from eventsift.featurize.engine.sweep import NEVER
from eventsift.serve.compute.engine import LiveEngine
from eventsift.serve.compute.frames import RequestFrame
from eventsift.serve.compute.frozen import Lookups, Table, frozen_table, lookup_table, unseen_table
from eventsift.serve.compute.scopes import Grouped
from eventsift.serve.compute.streams import ARRIVALS
from eventsift.tables import TIME

type Step = Callable[[LiveEngine, RequestFrame], None]


class Item(NamedTuple):
    subject: Any
    out: int
    inputs: list[int]


def _outs(items: list[Item]) -> np.ndarray:
    return np.array([item.out for item in items])


def _inputs(items: list[Item]) -> list[np.ndarray]:
    """The slots of every item's first input, then those of the second, and so on."""
    return [np.array(slots) for slots in zip(*(item.inputs for item in items), strict=True)]


def _put(frame: RequestFrame, outs: np.ndarray, values: np.ndarray) -> None:
    (frame.bits if values.dtype == np.uint64 else frame.cells)[outs] = values.reshape(len(outs), -1)


def _per_item(digests: np.ndarray, frame: RequestFrame) -> np.ndarray:
    """Keys laid end to end, changed so that no two items share one."""
    items = np.arange(1, len(digests) // len(frame) + 1, dtype=np.uint64)
    return combine([digests, items.repeat(len(frame))])


def column(engine: LiveEngine, items: list[Item]) -> Step:
    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        for name, out, _ in items:
            held = frame.array(name)
            if held.dtype == np.int64:
                held = np.where(held == NEVER, np.nan, in_seconds(held))
            frame.cells[out] = held

    return run


def digest_of_column(engine: LiveEngine, items: list[Item]) -> Step:
    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        digests = frame.typed.text_digests
        for name, out, _ in items:
            frame.bits[out] = digests[name]

    return run


def digest_of_text(engine: LiveEngine, items: list[Item]) -> Step:
    outs = _outs(items)

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        texts = chain.from_iterable(frame.texts[item.subject] for item in items)
        _put(frame, outs, digest_strings(list(texts)))

    return run


def digest_of_number(engine: LiveEngine, items: list[Item]) -> Step:
    outs, (slots,) = _outs(items), _inputs(items)
    return lambda _, frame: _put(frame, outs, digest_numbers(frame.cells.take(slots, 0).ravel()))


def key(engine: LiveEngine, items: list[Item]) -> Step:
    outs, parts = _outs(items), _inputs(items)

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        if parts:
            _put(frame, outs, combine([frame.bits.take(slots, 0).ravel() for slots in parts]))
        else:
            frame.bits[outs] = 1

    return run


def derive(engine: LiveEngine, items: list[Item]) -> Step:
    spec, outs = items[0].subject, _outs(items)
    keyed = [taken == "key" for _, taken in spec.taken]
    compute, inputs = spec.traits.run, list(zip(_inputs(items), keyed, strict=True))

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        given = [(frame.bits if k else frame.cells).take(slots, 0).ravel() for slots, k in inputs]
        if spec.traits.in_group:
            given[-1] = _per_item(given[-1], frame)
        _put(frame, outs, compute(spec, *given))

    return run


def _lookups(tables: list[Table], items: list[Item]) -> Lookups:
    return Lookups(tables, [item.out for item in items], [item.inputs[0] for item in items])


def lookup(engine: LiveEngine, items: list[Item]) -> Step:
    lookups = _lookups([lookup_table(engine, item.subject) for item in items], items)
    return lambda _, frame: lookups.fill(frame.cells)


def unseen(engine: LiveEngine, items: list[Item]) -> Step:
    lookups = _lookups([unseen_table(item.subject) for item in items], items)
    return lambda _, frame: lookups.fill(frame.cells)


def frozen(engine: LiveEngine, items: list[Item]) -> Step:
    """Aggregates over rows without a time. A row of the fit leaves out itself, or its fold."""
    outs, of_labels = _outs(items), items[0].subject.source == "labels"
    tables = [
        _lookups([frozen_table(engine, item.subject, held=held) for item in items], items)
        for held in ((False,) if of_labels else (False, True))
    ]
    exactly = by_engine(engine, items)

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        if of_labels and (engine.own_fold(frame) < FOLDS).any():
            return exactly(engine, frame)
        tables[0].fill(frame.cells)
        if not of_labels and (held := frame.array(HELD)).any():
            not_held = frame.cells[outs]
            tables[1].fill(frame.cells)
            frame.cells[outs] = np.where(held, frame.cells[outs], not_held)

    return run


def in_groups(engine: LiveEngine, items: list[Item]) -> Step:
    outs, (keys, *values) = _outs(items), _inputs(items)
    spec = items[0].subject

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        numbers = frame.cells.take(values[0], 0).ravel() if values else None
        scope = Grouped(spec, _per_item(frame.bits.take(keys, 0).ravel(), frame), numbers)
        _put(frame, outs, spec.traits.run(scope))

    return run


def in_the_past(engine: LiveEngine, items: list[Item]) -> Step:
    spec, outs, schema = items[0].subject, _outs(items), engine.schema
    jobs = np.array([schema.job(engine.store, one, inputs[0]) for one, _, inputs in items])
    reduce = spec.traits.run

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        queries = Queries(jobs, frame.cells, frame.array(TIME), frame.order)
        _put(frame, outs, reduce(Stored(spec, engine.store, queries)))

    return run


def write(engine: LiveEngine, items: list[Item]) -> Step:
    feed, outs = items[0].subject.feed, _outs(items)
    jobs = np.zeros((len(items), 2 + max(len(item.inputs) for item in items)), np.int64)
    for job, (stream, out, inputs) in zip(jobs, items, strict=True):
        job[: 2 + len(inputs)] = stream.number, out, *inputs

    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        frame.cells[outs] = np.nan
        times = frame.places if feed.startswith(ARRIVALS) else frame.array(TIME)
        times = engine.release.times(times) if feed == "labels" else times
        engine.store.write(jobs, frame.cells, times, frame.fresh, adding=frame.adding)

    return run


def by_engine(engine: LiveEngine, items: list[Item]) -> Step:
    def run(engine: LiveEngine, frame: RequestFrame) -> None:
        for spec, out, _ in items:
            value = engine.plain(spec, frame, numeric=False)
            (frame.bits if value.dtype == np.uint64 else frame.cells)[out] = value

    return run
