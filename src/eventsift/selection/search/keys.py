"""The search for keys: single columns, then combinations grown around the best ones."""

import numpy as np

from eventsift.featurize.engine.digests import combine
from eventsift.featurize.families.context import Key, in_turns
from eventsift.featurize.families.identities import hidden_parts
from eventsift.featurize.specs import Node, columns_of
from eventsift.parallel import parallel_map
from eventsift.selection.samples import Sample
from eventsift.selection.search.screen import Merit, Screen

_MAX_ATOMS = 30
_BEAMS = (8, 5, 2)  # How many singles, pairs and triples are extended.
_MIN_Z = 2.0


class KeySearch:
    def __init__(self, sample: Sample, screen: Screen) -> None:
        context = sample.study.context
        self.screen, self.threads = screen, context.engine.threads
        self.plain = context.rows.keys
        self.hidden = [part for part in hidden_parts(context) if part not in self.plain]
        self.digests: dict[Node, np.ndarray] = {
            atom: context.engine.digests(atom, sample.frame)[screen.places]
            for atom in self.plain + self.hidden
        }
        self.columns = {atom: columns_of([atom]) for atom in self.digests}

    def best(self, most: int) -> list[Key]:
        """Singles and combinations in turn, those whose rows' errors agree most coming first."""
        merits = self._measure([(atom,) for atom in self.digests])
        ranked = sorted(merits, key=lambda key: -merits[key].gain)
        atoms = [key[0] for key in ranked[:_MAX_ATOMS]]
        level = ranked
        for beam in _BEAMS:
            grown = {
                frozenset((*key, atom)): tuple(sorted((*key, atom), key=self._place))
                for key in level[:beam]
                for atom in atoms
                if not any(self.columns[atom] & self.columns[part] for part in key)
            }
            merits |= self._measure(list(grown.values()))
            level = sorted(grown.values(), key=lambda key: -merits[key].gain)
            level = [key for key in level if self._is_new(key, merits)]
            ranked = ranked + level
        singles = [key for key in ranked if len(key) == 1 and key[0] in self.plain]
        combined = [key for key in ranked if len(key) > 1 and merits[key].z >= _MIN_Z]
        combined.sort(key=lambda key: -merits[key].gain)
        return list(in_turns(iter(singles), iter(_varied(combined))))[:most]

    def _place(self, atom: Node) -> int:
        return list(self.digests).index(atom)

    def _measure(self, keys: list[Key]) -> dict[Key, Merit]:
        def merit(key: Key) -> Merit:
            return self.screen.of_key(combine([self.digests[atom] for atom in key]))

        threads = self.threads if len(self.screen.places) >= 5000 else 1
        return dict(zip(keys, parallel_map(merit, keys, threads), strict=True))

    @staticmethod
    def _is_new(key: Key, merits: dict[Key, Merit]) -> bool:
        """A part that barely splits the others gives their merit again, and adds nothing."""
        gain = merits[key].gain
        shorter = (merits.get(key[:place] + key[place + 1 :]) for place in range(len(key)))
        return not any(m and 0.85 * m.gain < gain < 1.03 * m.gain for m in shorter)


def _varied(keys: list[Key]) -> list[Key]:
    """Put back keys whose parts are already much used, so that no column fills the list."""
    uses: dict[Node, int] = {}
    crowding = []
    for place, key in enumerate(keys):
        crowding.append(place + 2 * max(uses.get(atom, 0) for atom in key))
        uses |= {atom: uses.get(atom, 0) + 1 for atom in key}
    return [keys[place] for place in np.argsort(crowding, kind="stable")]
