"""Families propose specs, most promising first. They compute nothing themselves."""

from collections.abc import Callable, Iterator

from eventsift.featurize.families import (
    across_logs,
    bags,
    graph,
    history,
    label_rates,
    profiles,
    ranking,
    within_row,
)
from eventsift.featurize.families.context import SearchContext, SearchState
from eventsift.featurize.specs import Node

__all__ = ["FAMILIES", "SearchContext", "SearchState"]

FAMILIES: dict[str, Callable[[SearchContext, SearchState], Iterator[Node]]] = {
    "within a row": within_row.propose,
    "arithmetic": within_row.propose_arithmetic,
    "history": history.propose,
    "label rates": label_rates.propose,
    "entity profiles": profiles.propose,
    "recent means": across_logs.propose_recent_means,
    "one log against another": across_logs.propose_comparisons,
    "bags and sequences": bags.propose,
    "graph": graph.propose,
    "collaborative": ranking.propose_collaborative,
    "rivals": ranking.propose_rivals,
}
