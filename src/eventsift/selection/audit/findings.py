"""What the checks found, and so how the tables are to be used."""

from dataclasses import dataclass, field

from eventsift.selection.audit.late_labels import LateLabels
from eventsift.selection.audit.repeats import Copies


@dataclass(frozen=True)
class Audit:
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, with the reason.
    copies: Copies | None = None
    # Ids within which the label is constant, with how nearly so. The first stays whole.
    constant_ids: dict[str, float] = field(default_factory=dict)
    late_labels: LateLabels | None = None
    cautions: tuple[str, ...] = ()
