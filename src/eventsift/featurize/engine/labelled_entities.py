"""An engine for fitting where few of a log's entities have a label."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from eventsift.featurize.engine.digests import Codes
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Spec


@dataclass(frozen=True, eq=False)
class LabelledEntities(Engine):
    """An aggregate by entity reads only the events of labelled entities, if only those ask.

    Its values are the same. Whatever it aggregates still sees the whole log.
    """

    entity: str = field(kw_only=True)
    labelled: Codes = field(kw_only=True)
    own_events: Frame = field(kw_only=True)

    @classmethod
    def of(cls, engine: Engine, entity: str, labelled: Frame) -> Self | Engine:
        assert engine.events is not None
        # Tables are learned on all the rows, so the test's are covered too if that costs little.
        for asking, most in ((engine.rows, 0.3), (labelled, 0.7)):
            codes = engine.codes((entity,), asking)
            wanted = codes.find(engine.digests(entity, engine.events)) >= 0
            if 0 < wanted.mean() <= most:
                own = engine.events.take(np.flatnonzero(wanted))
                return cls(**vars(engine), entity=entity, labelled=codes, own_events=own)
        return engine

    def source(self, spec: Spec, frame: Frame) -> Frame:
        source = super().source(spec, frame)
        by_entity = (self.entity, self.entity) in zip(spec.by, spec.on or spec.by, strict=True)
        return (
            self.own_events
            if source is self.events and by_entity and self._covers(frame)
            else source
        )

    def _covers(self, frame: Frame) -> bool:
        def compute() -> bool:
            return bool((self.labelled.find(self.digests(self.entity, frame)) >= 0).all())

        return frame.cache.get(("covered by", self.own_events), compute)
