"""Specs from all over the grammar."""

from itertools import islice

import numpy as np

from eventsift.featurize.families import SearchState
from eventsift.featurize.families.grammar import Grammar
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, study_of


def walked(rows, starts, **given):
    """The search's context, and the specs on random walks, which reach deep combinations."""
    options = FitOptions.of(given)
    tables = Tables.read(rows, options)
    context = study_of(tables, tables.history(positives_only=False), options).context
    rng, specs = np.random.default_rng(0), {}
    for grammar in Grammar.all_of(context, SearchState(0, [], [], [], [])):
        for query in islice(grammar.starts(), starts):
            for _ in range(6):
                specs[grammar.spec(query)] = None
                moves = list(islice(grammar.neighbours(query), 60)) or [query]
                query = moves[rng.integers(len(moves))]
    return context, list(specs)
