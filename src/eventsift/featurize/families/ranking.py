"""Features of a candidate: what the user viewed, and how it stands against its rivals."""

from collections.abc import Iterator
from itertools import combinations

from eventsift.featurize.families.context import SearchContext, SearchState
from eventsift.featurize.specs import Node, Spec, make

RIVALRY = ("rank", "above_rivals", "behind_best")
_MOST_VIEWS = 1_000_000  # Over all snapshots. With more, second opinions cost too much.


def paired(context: SearchContext, kind: str, **rest: object) -> Spec | None:
    """A score of the row's user and item, if the log says who viewed what."""
    layout = context.layout
    if not layout.event_item or context.events is None:
        return None
    item, in_log = layout.event_item
    on = (in_log,) if in_log != item else ()
    return make(kind, item, by=(layout.entity,), on=on, whole=context.hindsight, **rest)


def propose_collaborative(context: SearchContext, state: SearchState) -> Iterator[Node]:
    layout, sets = context.layout, context.rows.named("set")
    yield from (make("cosine", a, b) for a, b in combinations(sets[:8], 2))
    if context.events is None:
        return
    for in_log in context.events.named("set"):
        tastes = make("viewed", in_log, by=(layout.entity,), whole=context.hindsight)
        yield from (make("cosine", tastes, name) for name in sets)
    if not layout.event_item:
        return
    scores = [paired(context, "als"), paired(context, "item_to_item")]
    if len(context.events.frame) * max(len(context.engine.release.edges), 1) < _MOST_VIEWS:
        scores += [paired(context, "als", arg=8), paired(context, "item_to_item", arg="regression")]
    yield from filter(None, scores)
    item, in_log = layout.event_item
    for by, on in (((item,), (in_log,)), ((layout.entity, item), (layout.entity, in_log))):
        yield make("count", by=by, on=on, whole=not context.timed)
        if context.timed and context.events.frame.timed:
            yield from (make(kind, by=by, on=on) for kind in ("gap", "age"))
            yield from (make("count", by=by, on=on, over=w) for w in context.events.long_windows(3))
            if context.hindsight:
                yield make("next_gap", by=by, on=on, whole=True)
                yield make("count", by=by, on=on, whole=True)
    if context.whole_log:  # Whether the item's viewers are keen or casual, and the user's taste.
        activity = make("log", make("count", by=(layout.entity,), whole=True))
        fame = make("log", make("count", by=(in_log,), whole=True))
        yield make("mean", activity, by=(item,), on=(in_log,), whole=True)
        own_fame = make("log", make("count", by=(item,), on=(in_log,), whole=True))
        yield make("minus", own_fame, context.profile("mean", fame))


def propose_rivals(context: SearchContext, state: SearchState) -> Iterator[Node]:
    group = context.layout.group
    if not group:
        return
    plain = [w for w in state.winners if not (isinstance(w, Spec) and w.kind in RIVALRY)]
    for feature in plain[:15]:
        yield from (make(kind, feature, by=(group,)) for kind in RIVALRY)
    for key in (key for key in state.keys if len(key) == 1):
        yield make("count", by=(group, *key), source="group")
