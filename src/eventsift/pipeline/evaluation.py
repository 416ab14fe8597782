"""`evaluate`: a model on labelled rows that it has not trained on, alone or against another."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import find_sorted
from eventsift.featurize.engine.frames import ROW, UNIT
from eventsift.options import Evaluate, UpdateOptions
from eventsift.pipeline.batch import Batch
from eventsift.pipeline.model import Model
from eventsift.pipeline.preparing import describes_entities
from eventsift.pipeline.scoring import prepare
from eventsift.pipeline.summary import decisions, measurement, number, plain
from eventsift.progress import warn
from eventsift.result_types import Evaluation
from eventsift.tables import LABEL, LOG, TIME, WEIGHT, parse_logs
from eventsift.validation.intervals import interval, paired_difference
from eventsift.validation.metrics import Scored


def evaluate_model(models: list[Model], options: Evaluate) -> tuple[Evaluation, Scored]:
    """The result for the first model, and the scored rows behind it. A second is its rival."""
    model, against = models[0], models[1] if len(models) > 1 else None
    metric = model.task.metric(options.metric or model.summary["metric"])
    if against and against.layout.group != model.layout.group:
        raise InputError("--against needs a model of the same task: both rank, or neither does.")
    others = [against, model] if against and _can_share(models, options) else [None, None]
    batches = []
    for one, rival in zip(models, others, strict=False):
        own_logs = replace(options, events=_logs_for(one, models, options))
        gap = options.allow_gap
        batches.append(
            prepare(one, options.rows, own_logs, labelled=True, allow_gap=gap, other=rival)
        )
    labelled = batches[0].rows[LABEL].is_not_null().to_numpy()
    if not labelled.any():
        raise InputError(
            f"These rows have no labels in a column {model.layout.label!r}. To score them "
            "without measuring, use predict."
        )
    trained = labelled & np.any(list(map(_trained_on, models, batches, strict=False)), axis=0)
    honest = bool((labelled & ~trained).any())
    if not honest:
        warn("The model was trained on all of these rows, so this result flatters it.")
    elif trained.any():
        warn(f"The model was trained on {trained.sum():,} of these rows, which are not measured.")
    measured = np.flatnonzero(labelled & ~trained if honest else labelled)
    own = _scored(model, batches[0], batches[0]).take(measured)
    result = {
        "metric": metric.name,
        "estimate": metric(own),
        "interval": interval(metric, own),
        "chance": metric.chance(own),
        "forecast": model.summary["estimate"] if metric.name == model.summary["metric"] else None,
        "rows": len(measured),
        "weight": model.layout.weight if (own.row_weights != 1).any() else None,
        "trained_on": trained.sum(),
        "held_out": honest,
        "metrics": model.task.side_metrics(own),
    }
    if against:
        other = _scored(against, batches[1], batches[0]).take(measured)
        difference, *ends = paired_difference(metric, own, other)
        better = None if ends[0] <= 0 <= ends[1] else (difference > 0) == metric.higher_is_better
        result["against"] = {
            "estimate": metric(other),
            "difference": difference,
            "interval": ends,
            "better": None if np.isnan(difference) else better,
        }
    return plain(result), own


def _logs_for(model: Model, models: list[Model], updates: UpdateOptions) -> Any:
    """The added logs, without those that only the model's rival has."""
    rivals = {name for one in models for name in one.layout.logs} - {LOG, *model.layout.logs}
    logs = parse_logs(updates.events)
    return {name: log for name, log in logs.items() if name not in rivals} or None


def _can_share(models: list[Model], updates: UpdateOptions) -> bool:
    """Sharing holds both histories in memory. For large ones, the files that are named must do."""
    named = updates.history is not None or updates.events is not None
    return not any(one.state.outside or (one.state.pieces and named) for one in models)


def _trained_on(model: Model, batch: Batch) -> np.ndarray:
    known_by, due = UNIT if describes_entities(model.layout) else ROW, model.state.last_due
    held = model.state.held_rows([known_by, LABEL, TIME]).drop_nulls(LABEL)
    held = held if due is None else held.filter(pl.col(TIME) <= due)
    seen = find_sorted(np.sort(held[known_by]), batch.rows[known_by].to_numpy()) >= 0
    return batch.rows[UNIT].is_in(batch.rows[UNIT].filter(seen).implode()).to_numpy()


def _scored(model: Model, batch: Batch, truth: Batch) -> Scored:
    layout, rows, threshold = model.layout, truth.rows, model.ensemble.recipe.threshold
    scores, units = model.scores(batch), rows[UNIT].to_numpy()
    holders = (t for t in (rows, truth.keys) if layout.entity and layout.entity in t.columns)
    entities = next((table[layout.entity or ""] for table in holders), None)
    return Scored(
        rows[LABEL].to_numpy(),
        scores,
        rows[WEIGHT].to_numpy() if WEIGHT in rows.columns else None,
        groups=model.task.groups(units),
        flags=model.task.flags(scores, threshold),
        ties=batch.rows[ROW].to_numpy(),
        clusters=units if entities is None else entities.rank("dense").to_numpy(),
    )


def as_text(result: Evaluation) -> str:
    lines = [f"{result['metric']}: {measurement(result)} on {result['rows']:,} rows"]
    lines.append(
        f"Chance is {number(result['chance'])}; the forecast was {number(result['forecast'])}."
    )
    if "flag_rate" in result["metrics"]:
        lines.append(decisions(result))
    if other := result.get("against"):
        gap = measurement({"estimate": other["difference"], "interval": other["interval"]})
        verdict = {True: "is better", False: "is worse", None: "cannot be told apart from it"}
        lines.append(f"The other model gets {number(other['estimate'])}: a difference of {gap}.")
        lines.append(f"This model {verdict[other['better']]}.")
    return "\n".join(lines)
