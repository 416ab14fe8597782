"""Bags of values and words, and the order of an entity's events."""

from collections.abc import Iterator

from eventsift.featurize.families.context import (
    SearchContext,
    SearchState,
    TableStats,
    commonest,
    in_turns,
    parts,
)
from eventsift.featurize.kinds.bag_labels import RATE_PARTS
from eventsift.featurize.kinds.text import split_words
from eventsift.featurize.specs import Node, Spec, make

TOP_VALUES = 12
TOP_FACTORS = 8


def propose(context: SearchContext, state: SearchState) -> Iterator[Node]:
    rows = context.rows
    bags: list[Node] = [*rows.named("set"), *(make("words", name) for name in _worded(rows))]
    bags += [make("trigrams", name) for name in rows.spelled if rows.distinct(name) > 100][:3]
    streams: list[Iterator[Node]] = [
        (make("has_word", name, arg=w) for name in _worded(rows) for w in _top_words(rows, name)),
        (make("size", name) for name in rows.named("set")),
    ]
    logs = [(one, one.table, one.log_keys(state)) for one in context.each_log]
    streams.append(in_turns(*(_shares(*log) for log in logs)))
    streams.append(in_turns(*(_sequences(*log) for log in logs if log[1].frame.timed)))
    bags += in_turns(*(_bags(*log) for log in logs if log[0].whole_log))
    yield from (make("linear_score", bag) for bag in bags)
    yield from in_turns(in_turns(*map(_pooled, bags)), *streams)


def _bags(context: SearchContext, log: TableStats, keys: list[Node]) -> Iterator[Node]:
    worded = [make("words", name) for name in _worded(log) if name != context.key]
    steps = [_step(context, key) for key in keys if log.frame.timed and log.distinct(key) < 300]
    return (context.profile("bag", of) for of in (*worded, *keys, *log.named("set"), *steps[:2]))


def _pooled(bag: Node) -> Iterator[Node]:
    rates = parts(make("value_rates", bag), len(RATE_PARTS))
    return in_turns(iter(rates), iter(parts(make("factors", bag), TOP_FACTORS)))


def _worded(stats: TableStats) -> list[str]:
    def has_words(name: str) -> bool:
        lengths = split_words(stats.sample.table[name].drop_nulls().head(500)).list.len()
        return stats.distinct(name) > 20 and (lengths > 1).sum() > 0.2 * len(lengths)

    letters = [n for n in stats.spelled if stats.sample.table[n].str.contains(r"\p{L}").any()]
    return [name for name in letters if has_words(name)]


def _top_words(stats: TableStats, name: str) -> list[str]:
    return commonest(split_words(stats.sample.table[name]).explode(), TOP_VALUES)


def _step(context: SearchContext, key: Node) -> Spec:
    return context.in_log("transition", key, by=(context.key,))


def _shares(context: SearchContext, log: TableStats, keys: list[Node]) -> Iterator[Node]:
    def of(key: Node) -> Iterator[Node]:
        for value in log.commonest(key, TOP_VALUES):
            if log.values(flag := make("equals", key, arg=value)).mean() > 0.01:
                yield context.profile("mean", flag)

    def words_of(name: str) -> Iterator[Node]:
        return (
            context.profile("mean", make("has_word", name, arg=w)) for w in _top_words(log, name)
        )

    worded = [name for name in _worded(log) if name != context.key]
    return in_turns(*map(of, keys), *map(words_of, worded))


def _sequences(context: SearchContext, log: TableStats, keys: list[Node]) -> Iterator[Node]:
    profile, entity = context.profile, context.key
    for key in keys:
        yield profile("mean", context.in_log("changed", key, by=(entity,)))
    for pause in log.windows((entity,))[:3]:
        starts_session = make("above", context.in_log("gap", by=(entity,)), arg=pause / 1e9)
        yield profile("sum", starts_session)
        yield profile("mean", starts_session)
    for key in keys[:4]:
        yield profile("entropy", _step(context, key))
