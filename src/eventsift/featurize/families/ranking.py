"""Features of a candidate: what the user viewed, and how it stands against its rivals."""

from collections.abc import Iterator
from itertools import combinations

from eventsift.featurize.families.context import SearchContext, SearchState, for_each_log
from eventsift.featurize.specs import Node, Spec, make

RIVALRY = ("rank", "above_rivals", "behind_best")
_MAX_VIEWS = 1_000_000  # Over all snapshots. With more, second opinions cost too much.


def paired(context: SearchContext, kind: str, **rest: object) -> Spec | None:
    """A score of the row's user and item, from the first log that says who viewed what."""
    return next((_paired(one, kind, **rest) for one in context.each_log if _has_views(one)), None)


def _has_views(context: SearchContext) -> bool:
    return bool(context.log.item) and not context.route.on


def _paired(context: SearchContext, kind: str, **rest: object) -> Spec:
    assert context.log.item
    item, in_log = context.log.item
    on = (in_log,) if in_log != item else ()
    return context.in_log(kind, item, by=(context.key,), on=on, whole=context.hindsight, **rest)


def propose_collaborative(context: SearchContext, state: SearchState) -> Iterator[Node]:
    sets = context.rows.named("set")
    yield from (make("cosine", a, b) for a, b in combinations(sets[:8], 2))
    yield from for_each_log(context, _of_views)


def _of_views(context: SearchContext) -> Iterator[Node]:
    log, in_log, user = context.table, context.in_log, context.key
    for members in log.named("set") if not context.route.on else ():
        tastes = in_log("viewed", members, by=(user,), whole=context.hindsight)
        yield from (make("cosine", tastes, name) for name in context.rows.named("set"))
    if not (context.log.item and _has_views(context)):
        return
    yield from (_paired(context, kind) for kind in ("als", "item_to_item"))
    if len(log.frame) * max(len(context.engine.release.edges), 1) < _MAX_VIEWS:
        yield _paired(context, "als", arg=8)
        yield _paired(context, "item_to_item", arg="regression")
    item, viewed = context.log.item
    for by, on in (((item,), (viewed,)), ((user, item), (user, viewed))):
        yield in_log("count", by=by, on=on, whole=not context.timed)
        if context.timed and log.frame.timed:
            yield from (in_log(kind, by=by, on=on) for kind in ("gap", "age"))
            yield from (in_log("count", by=by, on=on, over=w) for w in log.long_windows(3))
            if context.hindsight:
                yield in_log("next_gap", by=by, on=on, whole=True)
                yield in_log("count", by=by, on=on, whole=True)
    if context.whole_log:  # Whether the item's viewers are keen or casual, and the user's taste.
        activity = make("log", in_log("count", by=(user,), whole=True))
        fame = make("log", in_log("count", by=(viewed,), whole=True))
        yield in_log("mean", activity, by=(item,), on=(viewed,), whole=True)
        own_fame = make("log", in_log("count", by=(item,), on=(viewed,), whole=True))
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
