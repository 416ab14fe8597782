"""The feature search: propose widely, screen cheaply, keep what helps, grow around it."""

import time
from collections.abc import Collection
from dataclasses import replace
from itertools import count, islice

import numpy as np

from eventsift.featurize.families import FAMILIES, SearchState
from eventsift.featurize.families.context import Key
from eventsift.featurize.families.label_rates import companions
from eventsift.featurize.families.profiles import plain_profile
from eventsift.featurize.specs import Node, Spec, columns_in_turn, columns_of, in_order, make, walk
from eventsift.selection.inputs import Inputs
from eventsift.selection.samples import Sample
from eventsift.selection.search.climbing import Climber
from eventsift.selection.search.keys import KeySearch
from eventsift.selection.search.screen import Screen
from eventsift.selection.search.trials import Trial, cross_validate, linear_margins
from eventsift.selection.settings import Budget

_MAX_IDS = 30
_FEW_COLUMNS = 16
_CLEARLY = 1.5  # In standard errors.
_USUAL_ROUNDS = 3  # Only a budget buys more.
_FEW_VALUES = 64  # Categories up to this size start as the trees' own.
RAW, GIVEN, HIDDEN, GRAMMAR = "raw columns", "given", "hidden identities", "grammar"


class Search:
    def __init__(self, sample: Sample, required: dict[Node, str]) -> None:
        """`required` features are kept whatever they add. Each comes with its family's name."""
        self.sample, self.context, self.required = sample, sample.study.context, required
        self.effort, self.screen = sample.study.effort, Screen(sample)
        self.keys = KeySearch(sample, self.screen)
        self.family: dict[Node, str] = dict(required)
        self.amounts: list[Node] = []
        self.tried, self.found_nothing = 0, False
        self.climber = Climber(self.context, self.screen, self._compute)
        self.skipped: list[str] = []  # For lack of time.

    def run(self, budget: Budget) -> Trial:
        best = self._start()
        for number in count():
            started = time.monotonic()
            # Only a budget buys more rounds, and each of those looks twice as wide.
            before, best = best, self._round(number, best, budget)
            stalled = number > 0 and best.loss > 0.998 * before.loss
            affordable = (
                budget.left > 3 * (time.monotonic() - started) and number < 3 * _USUAL_ROUNDS
            )
            last = number + 1 >= self.effort.rounds
            if budget.spent or ((stalled or last) and not affordable):
                break
        # A budget that bought wider rounds of the families buys as much of the grammar.
        width = 2 ** max(number + 1 - _USUAL_ROUNDS, 0)
        for _ in range(self.effort.rounds if self.effort.queries else 0):
            if budget.spent or (better := self._grammar_round(best, width)) is best:
                break
            best = better
        if budget.spent:
            self.skipped.append("the rest of the search for features")
            best = self._with_plain_columns(best)
        elif plain := self._plain_if_nothing_stands_out(best):
            self.found_nothing = True
            return plain
        else:
            best = self._accompanied(self._lasting(self._with_raw_ids(best)))
        return replace(best, inputs=self._only(best.inputs, best.gains), fits=[])

    def _plain_if_nothing_stands_out(self, best: Trial) -> Trial | None:
        """With few labels a search always finds something, and validation always seems to agree.

        So some candidate must add more to a linear model of the plain columns than luck explains.
        """
        sample, inputs = self.sample, self._plain_columns(best.inputs.ids)
        if not (self.effort.redundant_features and sample.splits) or sample.study.task.ranks:
            return None
        nothing = cross_validate(sample, Inputs()).margins
        margins = linear_margins(sample, replace(inputs, ids=inputs.native), nothing)
        self.screen.aim_at(margins)
        rows, found = sample.held_out, [n for n in self.screen.bins if n not in inputs.features]
        columns_help = sample.advantage(margins[rows], nothing[rows]) >= 1
        # The best of n useless features has a z near log(n) - 1. Where the columns say nothing,
        # there is nothing to lose by trusting a weak find.
        bar = np.log(len(found) + 1) + (1 if columns_help else -1.5)
        if any(self.screen.merit(node).z >= bar for node in found):
            return None
        if not columns_help:
            columns = [n for n in inputs.features if n in self.screen.bins]
            few = self.screen.pick(columns, _FEW_COLUMNS, least_z=-np.inf, damping=0)
            inputs = replace(inputs, features=tuple(dict.fromkeys([*self.required, *few])))
        return replace(cross_validate(sample, inputs), fits=[]) if inputs.tree_columns else None

    def _with_plain_columns(self, best: Trial) -> Trial:
        """With no time left to screen them, they are all kept."""
        kept, plain = self._only(best.inputs, best.gains), self._plain_columns(best.inputs.ids)
        of_log = list(plain_profile(self.context))
        self.family = dict.fromkeys(of_log, "entity profiles") | self.family
        features = tuple(dict.fromkeys([*kept.features, *plain.features, *of_log]))
        return cross_validate(self.sample, replace(plain, features=features))

    def _plain_columns(self, ids: tuple[Node, ...]) -> Inputs:
        stats = self.context.rows
        # A column of a few integers is cheap to offer both ways.
        numbers = [
            n for n in stats.numbers if n in self.amounts or stats.distinct(n) <= _FEW_VALUES
        ]
        native = tuple(key for key in ids if stats.distinct(key) <= _FEW_VALUES)
        return Inputs(tuple(dict.fromkeys([*self.required, *numbers])), ids, native)

    def _start(self) -> Trial:
        stats = self.context.rows
        plain = [key for key in stats.keys if isinstance(key, str)]
        plain = [key for key in plain if key not in self.context.constant_ids]
        merged = {k.of[0]: k for k in stats.keys if isinstance(k, Spec) and k.kind == "spelling"}
        ids = tuple(merged.get(key, key) for key in plain[:_MAX_IDS])
        bare = cross_validate(self.sample, Inputs(tuple(self.required), ids))
        self.family = dict.fromkeys(stats.numbers, RAW) | self.family
        self.screen.aim_at(cross_validate(self.sample, Inputs()).margins)
        self.amounts = [number for number in stats.numbers if self._is_amount(number)]
        if self.effort.screens_plain_columns and self.sample.splits:
            return bare
        raw = cross_validate(self.sample, self._plain_columns(ids))
        return raw if raw.loss <= bare.loss else bare

    def _is_amount(self, number: Node) -> bool:
        values = self.context.engine.numbers(number, self.sample.frame)[self.screen.places]
        return isinstance(number, str) or self.screen.is_ordered(values)

    def _round(self, number: int, best: Trial, budget: Budget) -> Trial:
        sample = self.sample
        self.screen.aim_at(best.margins)
        width = 2 ** max(number + 1 - _USUAL_ROUNDS, 0)
        state = self._state(number, best, width)
        per_family = width * self.effort.proposals
        fresh: dict[Node, str] = {}
        for family, propose in FAMILIES.items():
            unseen = (n for n in propose(self.context, state) if n not in self.screen.bins)
            for node in islice(filter(self.context.allows, unseen), per_family):
                fresh.setdefault(node, HIDDEN if self._hides_identity(node) else family)
        self.family = fresh | self.family

        # With a limit, the clock is read between slices. Each slice has some of every family.
        slices = 1 if budget.deadline is None else 8
        for first in range(slices):
            if not (first and budget.spent):
                self._compute(list(fresh)[first::slices], f"Search, round {number + 1}")

        kept, held = self._only(best.inputs, best.gains), set(best.inputs.features)
        candidates = self._candidates(held)
        least_z = self.effort.min_z + 0.5 * (number > 0)
        picked = self.screen.pick(candidates, self.effort.picks, least_z, damping=0.6)
        for chosen in (picked, picked[: len(picked) // 4]):
            if chosen:
                trial = cross_validate(sample, replace(kept, features=(*kept.features, *chosen)))
                if trial.loss < best.loss or not sample.splits:
                    return self._pruned(trial)
        return best

    def _grammar_round(self, best: Trial, width: int) -> Trial:
        """Its finds are the best of very many, so they must clearly help on held-out rows."""
        self._climb(best, best.margins, width)
        sample, kept = self.sample, self._only(best.inputs, best.gains)
        found = [n for n in self._candidates(best.inputs.features) if n in self.climber.found]
        picked = self.screen.pick(found, self.effort.picks // 3, self.climber.min_z, damping=0.6)
        if not (picked and sample.splits):
            return best
        trial = cross_validate(sample, replace(kept, features=(*kept.features, *picked)))
        rows = sample.held_out
        helps = sample.advantage(trial.margins[rows], best.margins[rows]) > _CLEARLY
        return self._pruned(trial) if helps else best

    def _climb(self, best: Trial, margins: np.ndarray, width: int = 1) -> None:
        """Screen queries for what a model with these margins misses."""
        self.screen.aim_at(margins)
        self.climber.climb(self._state(_USUAL_ROUNDS, best, 1), width * self.effort.queries)
        self.family = dict.fromkeys(self.climber.found, GRAMMAR) | self.family

    def _compute(self, nodes: list[Node], title: str = "Search") -> None:
        sample, engine = self.sample, self.sample.study.engine
        engine.compute(now := sample.at_once(nodes), sample.frame, self.screen.add, title)
        for node, values in sample.by_block([n for n in nodes if n not in now], engine).items():
            self.screen.add(node, values)
        self.tried += len(nodes)

    def _candidates(self, held: Collection[Node]) -> list[Node]:
        screen, climber = self.screen, self.climber
        screened = (node for node in self.family if node in screen.bins and node not in held)
        return [n for n in screened if n not in climber.found or screen.merit(n).z >= climber.min_z]

    def _state(self, number: int, best: Trial, width: int) -> SearchState:
        winners = [node for node in best.gains if node in best.inputs.features]
        columns = columns_in_turn(best.gains)
        place = {name: rank for rank, name in enumerate(columns)}

        def promise(number: Node) -> tuple[float, int]:
            rank = min(place.get(name, len(place)) for name in columns_of([number]))
            return -best.gains.get(number, 0), rank

        parsed = [w for w in winners if isinstance(w, Spec) and w.kind == "version"]
        numbers = sorted([*self.amounts, *parsed], key=promise)
        keys = self.keys.best(20 * width)
        # What has worked is extended too, though the errors no longer point at it.
        used = [w.by for w in winners[:10] if isinstance(w, Spec) and self._is_row_key(w.by)]
        return SearchState(number, list(dict.fromkeys(used[:3] + keys)), numbers, winners, columns)

    def _is_row_key(self, key: Key) -> bool:
        return bool(key) and all(atom in self.keys.digests for atom in key)

    def _hides_identity(self, node: Node) -> bool:
        keys = (spec.by for spec in walk([node]) if isinstance(spec, Spec))
        return any(atom in self.keys.hidden for key in keys for atom in key)

    def _pruned(self, trial: Trial) -> Trial:
        """With only the gains of the inputs that the trees make real use of."""
        if not any(trial.gains.values()):
            return trial
        most = self.effort.max_features
        useful = {node for node, gain in islice(trial.gains.items(), most) if gain > 5e-4}
        kept = self._only(trial.inputs, useful).tree_columns
        return replace(trial, gains={n: gain for n, gain in trial.gains.items() if n in kept})

    def _only(self, inputs: Inputs, useful: Collection[Node]) -> Inputs:
        return replace(
            inputs,
            features=tuple(n for n in inputs.features if n in useful or n in self.required),
            native=tuple(key for key in inputs.native if make("code", key) in useful),
        )

    def _lasting(self, best: Trial) -> Trial:
        """Without what helps on the training rows only, such as what holds early and not late."""
        if self.effort.prunes and best.fits:
            useful = {node for node, worth in best.worth().items() if worth > 0}
            trial = cross_validate(self.sample, self._only(best.inputs, useful & best.gains.keys()))
            if trial.loss <= best.loss:
                return trial
        return best

    def _accompanied(self, best: Trial) -> Trial:
        """With features that validation is too coarse to ask for, unless they clearly do harm."""
        sample, kept = self.sample, self._only(best.inputs, best.gains)
        specs = (s for winner in best.gains for s in in_order(walk([winner])))
        rated = [s.by for s in specs if isinstance(s, Spec) and s.source == "labels" and s.by]
        keys = [key for key in dict.fromkeys(rated) if self._is_row_key(key)]
        beside = list(companions(self.context, keys))[: self.effort.companions]
        self.family = dict.fromkeys(beside, "label rates") | self.family
        redundant = self._redundant_features(best, kept)
        features = tuple(dict.fromkeys([*kept.features, *beside, *redundant]))
        if features == kept.features:
            return best
        # A linear model crosses pairs by itself, but not the longer keys that were found here.
        longer = [k for k in keys if len(k) > 2 and not set(k) & set(self.keys.hidden)]
        ids = (*kept.ids, *(make("together", *key) for key in longer[:8]))
        trial, rows = cross_validate(sample, Inputs(features, ids, kept.native)), sample.held_out
        # With few labels, the first picks were made to fit these very rows, and always look best.
        if self.effort.redundant_features or not sample.splits:
            return trial
        return best if sample.advantage(best.margins[rows], trial.margins[rows]) > 3 else trial

    def _redundant_features(self, best: Trial, kept: Inputs) -> list[Node]:
        """Few labels cannot tell which of many like features is best, so a model averages them."""
        if not (wanted := self.effort.redundant_features):
            return []
        self._climb(best, cross_validate(self.sample, Inputs()).margins)
        others = self._candidates(kept.features)
        # Sums and ratios of the winners only repeat them, and make reasons hard to read.
        others = [n for n in others if self.family[n] != "arithmetic"]
        raw = [n for n in others if self.family[n] == RAW]
        if len(raw) > wanted:
            raw = self.screen.pick(raw, wanted, least_z=0, damping=0)
        room = max(wanted - len(kept.features), wanted // 4)
        return raw + self.screen.pick(others, room, least_z=1, damping=0.15)

    def _with_raw_ids(self, best: Trial) -> Trial:
        others = tuple(key for key in best.inputs.ids if key not in best.inputs.native)
        if not others:
            return best
        kept = self._only(best.inputs, best.gains)
        trial = cross_validate(self.sample, replace(kept, native=kept.native + others))
        return self._pruned(trial) if trial.loss < 0.99 * best.loss else best
