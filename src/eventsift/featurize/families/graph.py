"""Entities linked by the values they share, or by naming each other."""

from collections.abc import Iterator
from itertools import repeat

from eventsift.errors import InputError
from eventsift.featurize.families.context import (
    SearchContext,
    SearchState,
    for_each_log,
    in_turns,
    parts,
)
from eventsift.featurize.kinds.bag_labels import RATE_PARTS
from eventsift.featurize.kinds.bag_pooling import FACTORS
from eventsift.featurize.specs import Node, Spec, columns_in_turn, columns_of, make, reads_labels


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    return for_each_log(context, lambda one: _of_log(one, state))


def _of_log(context: SearchContext, state: SearchState) -> Iterator[Node]:
    shared = [key for key in context.log_keys(state) if context.table.distinct(key) > 20]
    streams = [_crowding(context, key) for key in shared]
    if context.log.counterpart:
        streams = [_degrees(context), *streams]
    if context.engine.entities is not None and context.source in context.layout.entity_logs:
        traits = _traits(context, state)
        streams += [_sharers(context, key, traits) for key in shared[:3] if state.round]
        for links in counterpart_bags(context):
            yield from _neighbours(context, links, traits)
    yield from in_turns(*streams)


def counterpart_bags(context: SearchContext) -> list[Spec]:
    """Whom the entity names, and who names it."""
    if not (other := context.log.counterpart):
        return []
    return [context.profile("bag", other), context.profile("bag", context.key, on=(other,))]


def link_bags(context: SearchContext, winners: list[Node]) -> tuple[Node, ...]:
    """The edges of the graph for message passing: counterparts, or else shared values."""
    logs = [one for one in context.each_log if one.source in context.layout.entity_logs]
    if context.engine.entities is None or not logs:
        raise InputError(
            "The learner 'gnn' needs a graph: entities without a time of their own, and a log "
            "given with --entity and --events. Choose another learner."
        )
    state = SearchState(0, [], [], winners, columns_in_turn(winners))
    keys = list(in_turns(*(zip(repeat(one), one.log_keys(state)) for one in logs)))
    shared = [(one, key) for one, key in keys if one.table.distinct(key) > 20] or keys
    named = [links for one in logs for links in counterpart_bags(one)]
    return tuple(named or [one.profile("bag", key) for one, key in shared[:2]])


def own_traits(context: SearchContext, features: list[Node]) -> list[Node]:
    """The features that read no label and that unlabelled entities have too."""
    of_labelled = set(context.layout.own_rows) - {context.layout.entity}
    return [f for f in features if not reads_labels(f) and not columns_of([f]) & of_labelled]


def _traits(context: SearchContext, state: SearchState) -> list[Node]:
    """Features that every entity has, labelled or not: from the log and the side tables."""
    joined = [name for name in context.rows.named("number") if name not in context.layout.own_rows]
    rolled = [w for w in state.winners if isinstance(w, Spec) and w.whole and not reads_labels(w)]
    joined.sort(key=lambda name: state.numbers.index(name) if name in state.numbers else 99)
    return list(dict.fromkeys([make("log", context.profile("count")), *joined[:12], *rolled[:4]]))


def _crowding(context: SearchContext, key: Node) -> Iterator[Node]:
    whole = context.whole_log
    crowd = context.in_log("distinct", context.key, by=(key,), whole=whole)
    per = (key,) if whole else ()
    yield context.profile("mean", make("log", crowd), per=per)
    yield context.profile("mean", make("at_most", crowd, arg=1), per=per)
    yield context.profile("mean", make("log", context.in_log("count", by=(key,), whole=whole)))
    yield from (
        context.profile(kind, make("log", crowd), per=per) for kind in ("most", "least", "spread")
    )


def _degrees(context: SearchContext) -> Iterator[Node]:
    entity, other = context.key, context.log.counterpart or ""
    incoming = context.profile("distinct", entity, on=(other,))
    yield incoming
    yield context.profile("count", on=(other,))
    yield make("ratio", incoming, context.profile("distinct", other), arg=1)
    answered = context.in_log(
        "count", by=(other, entity), on=(entity, other), whole=context.whole_log
    )
    yield context.profile("mean", make("above", answered, arg=0))


def _neighbours(context: SearchContext, links: Spec, traits: list[Node]) -> Iterator[Node]:
    by = (context.layout.entity,)
    yield from parts(make("value_rates", links, by=by, arg=1), len(RATE_PARTS))
    yield from parts(make("value_rates", links), len(RATE_PARTS))
    yield make("linear_score", links)
    yield make("propagated", links, by=by)
    near = [make("linked_mean", links, trait, by=by) for trait in traits]
    yield from near
    yield from (make("linked_mean", links, mean, by=by) for mean in near)
    yield from (make("minus", trait, mean) for trait, mean in zip(traits, near, strict=True))
    yield from parts(make("factors", links), FACTORS)


def _sharers(context: SearchContext, key: Node, traits: list[Node]) -> Iterator[Node]:
    return (make("sharers_mean", context.profile("bag", key), trait) for trait in traits)
