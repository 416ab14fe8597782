"""Everything that was chosen: enough to train a model on any labels, with no choice left."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from eventsift.featurize.spec_files import from_json
from eventsift.featurize.specs import Node, make, to_json
from eventsift.learners import Learner, learner_class
from eventsift.selection.inputs import Inputs
from eventsift.selection.models.baselines import BASELINES, Baseline
from eventsift.selection.models.blending import Blend
from eventsift.validation.calibration import Calibration

BOOSTERS = ("lightgbm", "xgboost", "catboost")


@dataclass(frozen=True)
class Member:
    name: str
    learner: str
    params: dict[str, Any] = field(default_factory=dict)  # Given or searched.
    blind_to: list[int] = field(default_factory=list)  # Features that it trains without.
    tuned: dict[str, Any] = field(default_factory=dict)  # Picked on held-out rows,
    tuned_on: int = 0  # when training on this many.
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def kind(self) -> type[Learner]:
        return Baseline if self.learner in BASELINES else learner_class(self.learner)


@dataclass(frozen=True)
class Recipe:
    inputs: Inputs
    members: tuple[Member, ...]
    blend: Blend
    calibration: Calibration | None  # None when ranking, where only the order counts.
    threshold: float | None
    baselines: dict[str, Node] = field(default_factory=dict)
    pseudo_labels: bool = False
    # Where labels are constant within an id, the last feature is the label that the id is known to
    # have. No learner sees it, and it gets this share of the score.
    known_label_weight: float = 0.0
    findings: dict[str, Any] = field(default_factory=dict, compare=False)  # For the summary.
    offset: float = field(
        default=0.0, compare=False
    )  # That of the sample on which the learners were compared.

    def with_known_label(self, id: str, weight: float) -> Self:
        features = (*self.inputs.features, make("label_rate", by=(id,), arg=0))
        blind = [replace(m, blind_to=[*m.blind_to, len(features) - 1]) for m in self.members]
        inputs = replace(self.inputs, features=features)
        return replace(self, inputs=inputs, members=tuple(blind), known_label_weight=weight)

    def without_known_label(self) -> Self:
        if not self.known_label_weight:
            return self
        inputs = replace(self.inputs, features=self.inputs.features[:-1])
        members = tuple(replace(m, blind_to=m.blind_to[:-1]) for m in self.members)
        return replace(self, inputs=inputs, members=members, known_label_weight=0.0)

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": self.inputs.to_json(),
            "members": [asdict(member) for member in self.members],
            "blend": asdict(self.blend),
            "calibration": self.calibration and asdict(self.calibration),
            "threshold": self.threshold,
            "baselines": {name: to_json(node) for name, node in self.baselines.items()},
            "pseudo_labels": self.pseudo_labels,
            "known_label_weight": self.known_label_weight,
        }

    @classmethod
    def from_json(cls, held: dict[str, Any]) -> Self:
        members = [m | {"calibration": Calibration(**m["calibration"])} for m in held["members"]]
        return cls(
            Inputs.from_json(held["inputs"]),
            tuple(Member(**member) for member in members),
            Blend(held["blend"]["method"], tuple(held["blend"]["weights"])),
            held["calibration"] and Calibration(**held["calibration"]),
            held["threshold"],
            {name: from_json(node) for name, node in held["baselines"].items()},
            held["pseudo_labels"],
            held.get("known_label_weight", 0.0),
        )
