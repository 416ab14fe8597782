"""The opening of a report: how good the model is, and what to watch out for."""

from collections.abc import Mapping
from typing import Any

from eventsift.insight.phrases import percent
from eventsift.pipeline.log_match import match_caution
from eventsift.validation.metrics import Metric

_FEW_POSITIVES = 100
_DOMINANT = 0.6


def headline(result: Mapping[str, Any]) -> dict[str, str]:
    """`result` is a fit's summary or an evaluation."""
    metric, (low, high), chance = (
        Metric.parse(result["metric"]),
        result["interval"],
        result["chance"],
    )
    if None in (result["estimate"], low, high, chance):
        return {"look": "poor", "text": "These rows are too few to tell how good the model is."}
    if not (low > chance if metric.higher_is_better else high < chance):
        return {"look": "poor", "text": "The model is not clearly better than chance."}
    metrics = result["metrics"]
    if result.get("known_in_top"):
        top = "The {k:,} highest scores hold {found:,} of {of:,} known cases that were held out."
        return {"look": "good", "text": top.format(**result["known_in_top"][0])}
    if metrics.get("recall") and metrics.get("precision"):
        caught, right = percent(metrics["recall"]), percent(metrics["precision"])
        text = f"The model catches {caught} of the positives, and {right} of its flags are right"
        text += ", both by weight." if result.get("weight") else "."
        return {"look": "good", "text": text}
    rungs = {name: v for name, v in result.get("baselines", {}).items() if v is not None}
    if rungs and max(rungs.values()) >= low:
        text = "The model beats a random order, but not clearly the best simple baseline."
        return {"look": "fair", "text": text}
    rival = "a random order and every simple baseline" if rungs else "chance"
    return {"look": "good", "text": f"The model clearly beats {rival}."}


def cautions(summary: Mapping[str, Any], leading_feature: str | None) -> list[str]:
    found = [*summary["cautions"], *match_caution(summary.get("log_match"))]
    positives = summary["data"]["positives"]
    if positives < _FEW_POSITIVES:
        found.append(
            f"There are only {positives} positives, so trust the interval, not the figure."
        )
    if summary["hindsight"]:
        found.append("With --hindsight, features read later events. Live scores will be worse.")
    if summary["known_in_top"] is not None:
        found.append(
            "Only positives are labelled, and everyone else counts as a negative. Scores are an "
            "order and not probabilities, and some of the wrongly accused are undiscovered cases."
        )
    found += [f"{name} was left out: {reason}." for name, reason in summary["left_out"].items()]
    if (drift := summary["drift"]) and drift["drifts"]:
        columns = ", ".join(drift["columns"][:4])
        found.append(f"The data drifts (AUC {drift['auc']:.2f}), most of all in {columns}.")
    if leading_feature and (share := summary["features"][0]["share"]) > _DOMINANT:
        found.append(
            f"One feature does {percent(share)} of the work: “{leading_feature}”. Check that it "
            "is known at the time of scoring."
        )
    return found + _weak_parts(summary)


def _weak_parts(summary: Mapping[str, Any]) -> list[str]:
    higher, whole = Metric.parse(summary["metric"]).higher_is_better, summary["estimate"]
    return [
        f"It does worse on the part “{name}”: {summary['metric'].upper()} {part['estimate']:.3f}."
        for name, part in summary["parts"].items()
        if None not in (whole, *part["interval"])
        and (part["interval"][1] < whole if higher else part["interval"][0] > whole)
    ]
