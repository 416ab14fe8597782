"""What the service needs to know of a spec, from its shape alone."""

from functools import cache

from eventsift.featurize.specs import Node, Spec, expanded, make

type Key = tuple[Node, ...]


def is_aggregate(node: Node) -> bool:
    return isinstance(node, Spec) and node.traits.form == "aggregate"


def is_arithmetic(spec: Spec) -> bool:
    """Whether it is a derive on numbers and keys alone."""
    takes = {taken for _, taken in spec.taken}
    return spec.traits.form == "derive" and takes <= {"number", "time", "key"}


@cache
def depth(node: Node) -> int:
    """How many aggregates lie one inside another."""
    node = expanded(node)
    if isinstance(node, str):
        return 0
    return is_aggregate(node) + max(map(depth, node.scoring_inputs), default=0)


def indexed(spec: Spec) -> tuple[Key, Key]:
    """The parts of the key that an event has on its own, and what they are asked by."""
    pairs = [pair for pair in zip(spec.key, spec.by, strict=True) if not depth(pair[0])]
    return tuple(own for own, _ in pairs), tuple(asked for _, asked in pairs)


def firsts(spec: Spec) -> Key:
    """A key that only the first event with each value has, so that counting it counts values."""
    key = spec.key
    earlier = make("ordinal", by=key + spec.of, source=spec.source, whole=True)
    return *key, make("nonzero", make("at_most", earlier, arg=0))


def covers(where: str, complete: frozenset[Node] | None, spec: Spec) -> bool:
    """Whether all of a log's events for some values of `complete` are all that `spec` reads."""
    own = spec.source == where and not spec.on
    return own and complete is not None and complete <= set(spec.by)
