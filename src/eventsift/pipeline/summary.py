"""What a fit found, as plain data and as a few lines of text."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from eventsift.featurize.specs import columns_of, formula
from eventsift.pipeline.history import History
from eventsift.selection.audit.findings import Audit
from eventsift.selection.drift import Drift
from eventsift.selection.estimate import HeldOut
from eventsift.selection.models.recipe import Recipe
from eventsift.selection.study import Study
from eventsift.tables import TIME, WEIGHT, Layout
from eventsift.validation.metrics import Metric

_SHOWN_FEATURES = 8
_NEAR_PERFECT = 0.98
_DECISIVE = 0.8  # Of the gain.


def summarise(
    study: Study, recipe: Recipe, held_out: HeldOut, split: str, drift: Drift | None, audit: Audit
) -> dict[str, Any]:
    settings, layout, findings = study.settings, study.layout, recipe.findings
    metric, logs = settings.metric, study.engine.logs
    families: dict[str, dict[str, Any]] = {}
    for feature in findings["features"]:
        family = families.setdefault(feature["family"], {"features": 0, "share": 0.0})
        family["features"] += 1
        family["share"] += feature["share"]
    summary = {
        "metric": metric.name,
        **held_out.measure(metric, settings.seed, slice(None)),
        "parts": {
            n: held_out.measure(metric, settings.seed, p) for n, p in held_out.parts().items()
        },
        "split": split,
        "task": "ranking" if study.task.ranks else "entities" if layout.entity_logs else "rows",
        "label": layout.label,
        "weight": layout.weight,  # With one, every share in the metrics is a share of weight.
        "data": {
            "labelled": len(study.rows),
            "positives": np.count_nonzero(study.cases.labels),
            "history": len(study.engine.rows),
            "events": sum(map(len, logs.values())),
        },
        "threshold": recipe.threshold,
        "metrics": study.task.side_metrics(held_out.scored),
        "blend": recipe.blend.method,
        "leaderboard": findings.get("leaderboard", []),
        "features": findings["features"],
        "features_tried": findings.get("tried", 0),
        "families": dict(sorted(families.items(), key=lambda item: -item[1]["share"])),
        "left_out": audit.left_out,
        "cautions": [*audit.cautions, *_cautions(study, recipe, held_out)],
        "drift": drift and drift.to_json(),
        "repairs": findings.get("repairs", []),
        "pseudo_labels": findings.get("pseudo_labels"),  # None if they were not tried.
        "hindsight": study.context.hindsight,
        "known_in_top": _known_in_top(held_out, study) if settings.positives_only else None,
    }
    return plain(summary)


def _cautions(study: Study, recipe: Recipe, held_out: HeldOut) -> list[str]:
    cautions = []
    if recipe.known_label_weight:
        cautions.append(
            f"A row of a {study.plan.whole} whose label is already known is scored close to it."
        )
    if skipped := recipe.findings["skipped"]:
        cautions.append(f"The --budget ran out, so {' and '.join(skipped)} had to be skipped.")
    metric = study.settings.metric if study.task.ranks else Metric("auc")
    if metric(held_out.scored) >= _NEAR_PERFECT and (columns := _decisive(study.layout, recipe)):
        cautions.append(
            f"The estimate is nearly perfect, and rests on {' and '.join(columns)}. Check that "
            "this is known, with the same values, when a row is scored. If not, use --ignore."
        )
    return cautions


def _decisive(layout: Layout, recipe: Recipe) -> tuple[str, ...]:
    """The one or two columns from which most of the trees' gain comes, if there are such."""
    nodes = {formula(node): node for node in recipe.inputs.tree_columns}
    usable = {column.name for column in layout.columns} - {layout.entity, layout.group}
    parts = [
        (columns_of([nodes[feature["spec"]]]) & usable, feature["share"])
        for feature in recipe.findings["features"]
        if feature["spec"] in nodes
    ]
    leading = sorted({name for columns, _ in parts[:_SHOWN_FEATURES] for name in columns})

    def share(names: tuple[str, ...]) -> float:
        return sum(share for columns, share in parts if columns and columns <= set(names))

    best = (max(combinations(leading, count), key=share, default=()) for count in (1, 2))
    return next((names for names in best if share(names) >= _DECISIVE), ())


def _known_in_top(held_out: HeldOut, study: Study) -> list[dict[str, int]]:
    """For lists as long as a team might review, how many held-out known cases they hold."""
    scored, stands_for = held_out.scored, held_out.scored.row_weights
    if study.layout.weight:  # A list's length is in rows, whatever they weigh.
        stands_for = stands_for / study.engine.rows.array(WEIGHT)[held_out.rows]
    # With repeated folds each row is held out more than once.
    copies = max(round(stands_for.sum() / len(study.rows)), 1)
    order = np.argsort(-scored.scores, kind="stable")
    depth = np.cumsum(stands_for[order]) / copies
    found = np.append(0, np.cumsum(scored.positive[order])) / copies
    known = round(found[-1])
    return [
        {"k": k, "found": round(found[np.searchsorted(depth, k, "right")]), "of": known}
        for k in (known, 2 * known, 5 * known, 10 * known)
        if k <= depth[-1]
    ]


def held_out_table(history: History, layout: Layout, held_out: HeldOut) -> pl.DataFrame:
    scored = held_out.scored
    keys = (
        history.rows.select(history.rows[key] for key in layout.keys)[held_out.rows]
        if layout.keys
        else None
    )
    columns = {"label": scored.labels, "score": scored.scores, "weight": scored.row_weights}
    if scored.flags is not None:
        columns["flag"] = scored.flags.astype(np.int8)
    if layout.rows_time:
        columns["time"] = history.rows[TIME].to_numpy()[held_out.rows]
    table = pl.DataFrame(columns)
    if keys is None:
        return table
    return keys.rename({name: f"{name}_key" for name in columns}, strict=False).hstack(table)


def plain(value: Any) -> Any:
    """As JSON would hold it. An undefined number is None."""
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4f}"


def measurement(result: Mapping[str, Any]) -> str:
    low, high = result["interval"]
    return f"{number(result['estimate'])} (95% interval {number(low)} to {number(high)})"


def decisions(result: Mapping[str, Any]) -> str:
    """What the flags did, in a fit's summary or an evaluation."""
    metrics, weight = result["metrics"], result.get("weight")
    flagged, precision, recall = (metrics[n] or 0 for n in ("flag_rate", "precision", "recall"))
    whole, by = (f"total weight ({weight})", ", both by weight") if weight else ("rows", "")
    return (
        f"The model flags {flagged:.1%} of the measured {whole}, with precision {precision:.1%} "
        f"and recall {recall:.1%}{by}."
    )


def as_text(summary: Mapping[str, Any]) -> str:
    lines = [f"{summary['metric']}: {measurement(summary)}; chance is {number(summary['chance'])}"]
    lines += [f"  {name}: {measurement(part)}" for name, part in summary["parts"].items()]
    lines.append(f"Measured on {summary['rows']:,} held-out rows. {summary['split']}")
    if summary["baselines"]:
        lines += ["", *_baseline_table(summary)]
    if summary["known_in_top"] is not None:
        lines.append("With only positives labelled, the score is an order and not a probability.")
        top = "  The top {k:,} hold {found:,} of {of:,} held-out known cases."
        lines += [top.format(**entry) for entry in summary["known_in_top"]]
    elif summary["threshold"] is not None:
        lines.append(f"The threshold is {summary['threshold']:.4g}. {decisions(summary)}")
    if summary["leaderboard"]:
        lines += ["", f"{'Learner':24}{'validation':>11}{'training':>10}{'seconds':>9}"]
    for entry in summary["leaderboard"]:
        scores = f"{number(entry['validation']):>11}{number(entry['training']):>10}"
        used = "  used" if entry["used"] else ""
        lines.append(f"{entry['name']:24}{scores}{entry['seconds']:9.1f}{used}")
    features, tried = summary["features"], summary["features_tried"]
    lines += [
        "",
        f"{len(features)} features{f', of {tried:,} tried' if tried else ''}. The most useful:",
    ]
    lines += [f"{f['share']:5.0%}  {f['description']}" for f in features[:_SHOWN_FEATURES]]
    families = [f"{name} {one['share']:.0%}" for name, one in summary["families"].items()]
    lines.append(f"By family: {', '.join(families) or 'none'}.")
    return "\n".join(lines + _notes(summary))


def _baseline_table(summary: Mapping[str, Any]) -> list[str]:
    parts = {"all": summary} | summary["parts"]
    baselines = {"random order": [part["chance"] for part in parts.values()]}
    baselines |= {
        n: [part["baselines"][n] for part in parts.values()] for n in summary["baselines"]
    }
    baselines["this model"] = [part["estimate"] for part in parts.values()]
    lines = [f"{summary['metric']:14}" + "".join(f"{name:>16}" for name in parts)]
    return lines + [
        f"{n:14}" + "".join(f"{number(v):>16}" for v in vs) for n, vs in baselines.items()
    ]


def _notes(summary: Mapping[str, Any]) -> list[str]:
    notes = [f"Left out {name}: {reason}." for name, reason in summary["left_out"].items()]
    notes += summary["cautions"]
    if (drift := summary["drift"]) and drift["drifts"]:
        notes.append(f"Drift: AUC {drift['auc']:.3f}, from {', '.join(drift['columns'][:4])}.")
    for repair in summary["repairs"]:
        verdict = "kept" if repair["kept"] else "not kept, since the label was predicted worse"
        notes.append(f"  Repair of {repair['column']} ({repair['action']}): {verdict}.")
    if summary["pseudo_labels"] is not None:
        notes.append(
            f"Pseudo-labels: {'used' if summary['pseudo_labels'] else 'tried, and no help'}."
        )
    return notes
