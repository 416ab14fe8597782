"""The results that are plain data. Each is what the command prints with `--json`.

A figure that is undefined, such as the AUC of one class, is None.
"""

from typing import Any, NotRequired, TypedDict


class Measurement(TypedDict):
    estimate: float | None
    interval: list[float | None]  # The two ends of the 95% interval.
    chance: float | None
    rows: int


class Result(Measurement):
    metric: str
    metrics: dict[str, float | None]  # The other metrics, and the figures at the threshold.
    weight: str | None  # With a column of weights, every share is of weight and not of rows.


class Feature(TypedDict):
    name: str
    spec: str
    description: str
    family: str
    share: float  # Of the trees' gain.


class Summary(Result):
    """What a fit found. The estimate is the forecast for new rows."""

    task: str
    label: str
    split: str
    parts: dict[str, Measurement]
    baselines: dict[str, float | None]
    threshold: float | None
    known_in_top: list[dict[str, int]] | None
    data: dict[str, int]
    log_match: float | None  # The share of the entities that the log names.
    leaderboard: list[dict[str, Any]]
    blend: str
    pseudo_labels: bool | None
    features: list[Feature]
    features_tried: int
    families: dict[str, dict[str, float]]
    typical: dict[str, float | str | None]
    hindsight: bool
    left_out: dict[str, str]
    cautions: list[str]
    drift: DriftFindings | None
    repairs: list[dict[str, Any]]
    chosen_until: NotRequired[int | None]  # The time of the last row that helped choose features.
    spark: NotRequired[dict[str, Any]]  # Of a large fit: the sample that was searched.
    disk: NotRequired[dict[str, Any]]
    fitted_at: float
    seconds: dict[str, float]


class Difference(TypedDict):
    estimate: float | None  # Of the other model.
    difference: float | None
    interval: list[float | None]
    better: bool | None  # None if the two cannot be told apart.


class Evaluation(Result):
    forecast: float | None
    trained_on: int
    held_out: bool
    against: NotRequired[Difference]


class DriftFindings(TypedDict):
    auc: float
    drifts: bool
    columns: list[str]
    evidence: list[dict[str, Any]]
    repairs: list[dict[str, Any]]
    roc: dict[str, list[float]]
    skipped: NotRequired[list[str]]  # Columns that only one of the tables has.
