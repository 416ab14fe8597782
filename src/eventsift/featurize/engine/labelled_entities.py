"""An engine for fitting where few of a log's entities have a label."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from eventsift.featurize.engine.digests import Codes
from eventsift.featurize.engine.evaluator import Engine
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import Spec
from eventsift.tables import Layout


class NarrowedLog(NamedTuple):
    key: str
    entities: Codes
    events: Frame  # Those of these entities.


@dataclass(frozen=True, eq=False)
class LabelledEntities(Engine):
    """An aggregate by entity reads only the events of labelled entities, if only those ask.

    Its values are the same. Whatever it aggregates still sees the whole log.
    """

    entity: str = field(kw_only=True)
    narrowed: dict[str, NarrowedLog] = field(kw_only=True)

    @classmethod
    def of(cls, engine: Engine, layout: Layout, labelled: Frame) -> Self | Engine:
        entity, narrowed = layout.entity or "", {}
        for name, log in layout.entity_logs.items():
            # Tables are learned on all the rows, so the test's are covered too if that is cheap.
            for asking, most in ((engine.rows, 0.3), (labelled, 0.7)):
                codes = engine.codes((entity,), asking)
                wanted = codes.find(engine.digests(log.key, engine.logs[name])) >= 0
                if 0 < wanted.mean() <= most:
                    own = engine.logs[name].take(np.flatnonzero(wanted))
                    narrowed[name] = NarrowedLog(log.key, codes, own)
                    break
        return cls(**vars(engine), entity=entity, narrowed=narrowed) if narrowed else engine

    def source(self, spec: Spec, frame: Frame) -> Frame:
        if log := self.narrowed.get(spec.source):
            # Within a log, the entity goes by the name of the key.
            is_own = frame is log.events or frame is self.logs[spec.source]
            asked = log.key if is_own else self.entity
            by_entity = (asked, log.key) in zip(spec.by, spec.key, strict=True)
            if by_entity and self._covers(log, asked, frame):
                return log.events
        return super().source(spec, frame)

    def _covers(self, log: NarrowedLog, column: str, frame: Frame) -> bool:
        def compute() -> bool:
            return bool((log.entities.find(self.digests(column, frame)) >= 0).all())

        return frame.cache.get(("covered by", log.events), compute)
