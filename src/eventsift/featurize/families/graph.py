"""Entities linked by the values they share, or by naming each other."""

from collections.abc import Iterator

from eventsift.errors import InputError
from eventsift.featurize.families.ground import Focus, Ground, in_turns, parts
from eventsift.featurize.kinds.bag_labels import RATE_PARTS
from eventsift.featurize.kinds.bag_pooling import FACTORS
from eventsift.featurize.specs import Node, Spec, columns_in_turn, columns_of, make, reads_labels


def propose(ground: Ground, focus: Focus) -> Iterator[Node]:
    if ground.events is None:
        return
    shared = [key for key in ground.log_keys(focus) if ground.events.distinct(key) > 20]
    streams = [_crowding(ground, key) for key in shared]
    if ground.layout.counterpart:
        streams = [_degrees(ground), *streams]
    if ground.engine.entities is not None:
        traits = _traits(ground, focus)
        streams += [_sharers(ground, key, traits) for key in shared[:3] if focus.round]
        for links in counterpart_bags(ground):
            yield from _neighbours(ground, links, traits)
    yield from in_turns(*streams)


def counterpart_bags(ground: Ground) -> list[Spec]:
    """Whom the entity names, and who names it."""
    entity, other = ground.layout.entity, ground.layout.counterpart
    if not (entity and other):
        return []
    return [ground.profile("bag", other), ground.profile("bag", entity, on=(other,))]


def link_bags(ground: Ground, winners: list[Node]) -> tuple[Node, ...]:
    """The edges of the graph for message passing: counterparts, or else shared values."""
    if ground.engine.entities is None or ground.events is None:
        raise InputError(
            "The learner 'gnn' needs a graph: entities without a time of their own, and a log "
            "given with --entity and --events. Choose another learner."
        )
    keys = ground.log_keys(Focus(0, [], [], winners, columns_in_turn(winners)))
    shared = [key for key in keys if ground.events.distinct(key) > 20] or keys
    return tuple(counterpart_bags(ground) or [ground.profile("bag", key) for key in shared[:2]])


def own_traits(ground: Ground, features: list[Node]) -> list[Node]:
    """The features that read no label and that unlabelled entities have too."""
    of_labelled = set(ground.layout.own_rows) - {ground.layout.entity}
    return [f for f in features if not reads_labels(f) and not columns_of([f]) & of_labelled]


def _traits(ground: Ground, focus: Focus) -> list[Node]:
    """Features that every entity has, labelled or not: from the log and the side tables."""
    joined = [name for name in ground.rows.named("number") if name not in ground.layout.own_rows]
    rolled = [w for w in focus.winners if isinstance(w, Spec) and w.whole and not reads_labels(w)]
    joined.sort(key=lambda name: focus.numbers.index(name) if name in focus.numbers else 99)
    return list(dict.fromkeys([make("log", ground.profile("count")), *joined[:12], *rolled[:4]]))


def _crowding(ground: Ground, key: Node) -> Iterator[Node]:
    whole = ground.whole_log
    crowd = make("distinct", ground.layout.entity or "", by=(key,), whole=whole)
    per = (key,) if whole else ()
    yield ground.profile("mean", make("log", crowd), per=per)
    yield ground.profile("mean", make("at_most", crowd, arg=1), per=per)
    yield ground.profile("mean", make("log", make("count", by=(key,), whole=whole)))
    yield from (
        ground.profile(kind, make("log", crowd), per=per) for kind in ("most", "least", "spread")
    )


def _degrees(ground: Ground) -> Iterator[Node]:
    entity, other = ground.layout.entity or "", ground.layout.counterpart or ""
    incoming = ground.profile("distinct", entity, on=(other,))
    yield incoming
    yield ground.profile("count", on=(other,))
    yield make("ratio", incoming, ground.profile("distinct", other), arg=1)
    answered = make("count", by=(other, entity), on=(entity, other), whole=ground.whole_log)
    yield ground.profile("mean", make("above", answered, arg=0))


def _neighbours(ground: Ground, links: Spec, traits: list[Node]) -> Iterator[Node]:
    by = (ground.layout.entity,)
    yield from parts(make("value_rates", links, by=by, arg=1), len(RATE_PARTS))
    yield from parts(make("value_rates", links), len(RATE_PARTS))
    yield make("linear_score", links)
    yield make("propagated", links, by=by)
    near = [make("linked_mean", links, trait, by=by) for trait in traits]
    yield from near
    yield from (make("linked_mean", links, mean, by=by) for mean in near)
    yield from (make("minus", trait, mean) for trait, mean in zip(traits, near, strict=True))
    yield from parts(make("factors", links), FACTORS)


def _sharers(ground: Ground, key: Node, traits: list[Node]) -> Iterator[Node]:
    return (make("sharers_mean", ground.profile("bag", key), trait) for trait in traits)
