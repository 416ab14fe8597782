"""Smoothed label rates for keys, pairs and triples, with the evidence behind each."""

from collections.abc import Iterator
from itertools import combinations

from eventsift.featurize.families.context import Key, SearchContext, SearchState, in_turns
from eventsift.featurize.families.history import counts
from eventsift.featurize.specs import Node, Spec, make


def rate(context: SearchContext, key: Key, **rest: object) -> Spec:
    """When ranking, corrected for the size of each group."""
    group = context.layout.group
    return make("label_rate", by=key, per=(group,) if group else (), **rest)


def confidence(context: SearchContext, key: Key) -> Spec:
    assert context.layout.item
    return make("confidence", context.layout.item, by=key, whole=not context.timed)


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    return in_turns(*(_of_key(context, key) for key in state.keys))


def _of_key(context: SearchContext, key: Key) -> Iterator[Node]:
    yield rate(context, key)
    yield rate(context, key, arg=1)
    yield confidence(context, key) if context.layout.item else make("label_count", by=key)
    if not context.timed:
        return
    if context.hindsight:
        yield rate(context, key, whole=True, arg=1)
    yield make("last_label", by=key)
    yield make("since_positive", by=key)
    yield make("positives", by=key)
    if context.engine.release.delay is None:
        return  # Labels then come in blocks, so a window would only measure the block's age.
    windows = context.rows.long_windows(5)
    yield from (rate(context, key, over=window, arg=1) for window in windows)
    yield make("since_negative", by=key)
    for window in windows[::-2]:
        yield make("since_first_positive", by=key, over=window)
        yield make("positives", by=key, over=window)


def is_flat(context: SearchContext) -> bool:
    """Whether counts and rates of the table's own ids are all the history that there is."""
    return not (context.timed or context.events or context.layout.group)


def companions(context: SearchContext, keys: list[Key]) -> Iterator[Node]:
    """What says how far to trust a key's rate: its evidence, and how long its run has lasted.

    Alone these say little, so a screen passes them over. The end of a run also shows only once
    the history is longer than runs are, which is later than any validation split.
    """
    if not context.timed:
        parts = list(dict.fromkeys(part for key in keys for part in key))[:8]
        if is_flat(context):
            yield from (n for n in context.rows.numbers if n in [make("number", p) for p in parts])
            keys = [*((part,) for part in parts), *combinations(parts, 2)]
        yield from in_turns(*(counts(context, key) for key in keys))
        return
    for key in keys[:2]:
        yield make("label_count", by=key)
        yield make("since_first_positive", by=key)
        for window in context.rows.long_windows(1) if context.engine.release.delay else ():
            yield make("since_first_positive", by=key, over=window)
            yield rate(context, key, over=window, arg=1)
