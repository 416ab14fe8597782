"""Moves through the grammar: try simple queries, then change one slot at a time in the best."""

from collections.abc import Callable, Iterable
from itertools import islice, repeat

import numpy as np

from eventsift.featurize.families.context import SearchContext, SearchState, in_turns
from eventsift.featurize.families.grammar import Grammar, Query
from eventsift.featurize.specs import Node
from eventsift.selection.search.screen import Screen

_STEPS = 4
_BEAM = 3
_NEAR_MISS = 3.0  # In standard deviations of luck.
_PER_CLAUSE = 0.85  # What is left of a gain for each clause that it takes to say.

type Place = tuple[Grammar, Query]


class Climber:
    def __init__(
        self, context: SearchContext, screen: Screen, compute: Callable[[list[Node]], None]
    ) -> None:
        """`compute` adds specs to the screen."""
        self.context, self.screen, self.compute = context, screen, compute
        self.found: dict[Node, Place] = {}  # What only the grammar has proposed.
        self._expanded: set[Node] = set()
        self._tried: set[Node] = set()

    @property
    def min_z(self) -> float:
        """The best of many useless queries looks good by luck, the more so the more there are."""
        return float(np.log(len(self._tried) + 1) * 0.75)

    def climb(self, state: SearchState, tries: int) -> None:
        """Screen up to this many new queries against what the current model gets wrong."""
        grammars = Grammar.all_of(self.context, state)
        starts = in_turns(*(zip(repeat(one), one.starts()) for one in grammars))
        self.found |= self._screened(starts, tries // 2)
        places = {
            node: (grammar, query)
            for node in self.screen.bins
            for grammar in grammars
            if node not in self._tried and (query := grammar.parse(node))
        }
        for _ in range(_STEPS):
            places |= self.found
            waiting = [node for node in places if node not in self._expanded]
            promising = [node for node in waiting if self.screen.merit(node).z >= _NEAR_MISS]
            beam = sorted(promising, key=lambda node: -self._worth(node, places[node]))[:_BEAM]
            self._expanded.update(beam)
            # The leader gets as many tries as the others together.
            for node, share in zip(beam, (2, 4, 4), strict=False):
                self._expand(node, places[node], tries // 2 // _STEPS // share)

    def _expand(self, node: Node, place: Place, most: int) -> None:
        grammar, query = place
        moved = self._screened(((grammar, one) for one in grammar.neighbours(query)), most)
        for new, (_, other) in moved.items():
            # A longer query that does no better is only its parent with noise added.
            simple = other.complexity <= query.complexity
            if simple or self._worth(new, moved[new]) > self._worth(node, place):
                self.found[new] = moved[new]

    def _worth(self, node: Node, place: Place) -> float:
        return self.screen.merit(node).gain * _PER_CLAUSE ** place[1].complexity

    def _screened(self, places: Iterable[Place], most: int) -> dict[Node, Place]:
        specs = ((grammar.spec(query), (grammar, query)) for grammar, query in places)
        unseen = (pair for pair in specs if pair[0] not in self.screen.bins)
        fresh: dict[Node, Place] = dict(
            islice((pair for pair in unseen if self.context.allows(pair[0])), most)
        )
        self.compute(list(fresh))
        self._tried.update(fresh)
        return fresh
