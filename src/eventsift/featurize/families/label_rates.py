"""Smoothed label rates for keys, pairs and triples, with the evidence behind each."""

from collections.abc import Iterator
from itertools import combinations

from eventsift.featurize.families.ground import Focus, Ground, Key, in_turns
from eventsift.featurize.families.history import counts
from eventsift.featurize.specs import Node, Spec, make


def rate(ground: Ground, key: Key, **rest: object) -> Spec:
    """When ranking, corrected for the size of each group."""
    group = ground.layout.group
    return make("label_rate", by=key, per=(group,) if group else (), **rest)


def confidence(ground: Ground, key: Key) -> Spec:
    assert ground.layout.item
    return make("confidence", ground.layout.item, by=key, whole=not ground.timed)


def propose(ground: Ground, focus: Focus) -> Iterator[Node]:
    return in_turns(*(_of_key(ground, key) for key in focus.keys))


def _of_key(ground: Ground, key: Key) -> Iterator[Node]:
    yield rate(ground, key)
    yield rate(ground, key, arg=1)
    yield confidence(ground, key) if ground.layout.item else make("label_count", by=key)
    if not ground.timed:
        return
    if ground.hindsight:
        yield rate(ground, key, whole=True, arg=1)
    yield make("last_label", by=key)
    yield make("since_positive", by=key)
    yield make("positives", by=key)
    if ground.engine.release.delay is None:
        return  # Labels then come in blocks, so a window would only measure the block's age.
    windows = ground.rows.long_windows(5)
    yield from (rate(ground, key, over=window, arg=1) for window in windows)
    yield make("since_negative", by=key)
    for window in windows[::-2]:
        yield make("since_first_positive", by=key, over=window)
        yield make("positives", by=key, over=window)


def is_flat(ground: Ground) -> bool:
    """Whether counts and rates of the table's own ids are all the history that there is."""
    return not (ground.timed or ground.events or ground.layout.group)


def companions(ground: Ground, keys: list[Key]) -> Iterator[Node]:
    """What says how far to trust a key's rate: its evidence, and how long its run has lasted.

    Alone these say little, so a screen passes them over. The end of a run also shows only once
    the history is longer than runs are, which is later than any validation split.
    """
    if not ground.timed:
        parts = list(dict.fromkeys(part for key in keys for part in key))[:8]
        if is_flat(ground):
            yield from (n for n in ground.rows.numbers if n in [make("number", p) for p in parts])
            keys = [*((part,) for part in parts), *combinations(parts, 2)]
        yield from in_turns(*(counts(ground, key) for key in keys))
        return
    for key in keys[:2]:
        yield make("label_count", by=key)
        yield make("since_first_positive", by=key)
        for window in ground.rows.long_windows(1) if ground.engine.release.delay else ():
            yield make("since_first_positive", by=key, over=window)
            yield rate(ground, key, over=window, arg=1)
