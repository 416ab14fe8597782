"""The pages of `fit`, `evaluate` and `drift`."""

from collections.abc import Mapping
from typing import Any

from eventsift.insight.feature_values import FeatureValues
from eventsift.pipeline.history import History
from eventsift.pipeline.model import Model
from eventsift.report import performance, verdict
from eventsift.report.charts import Chart
from eventsift.report.columns import column_summary
from eventsift.report.features import feature_rows
from eventsift.report.held_out import held_history, scored_of, times_of
from eventsift.report.rendering import render
from eventsift.selection.study import Study
from eventsift.validation.metrics import Metric, Scored

_BASELINE_TITLES = {
    "ctr": "The item's label rate",
    "als": "The user's taste (ALS)",
    "ctr_blend": "A blend of label rates",
}


def add_report(model: Model, study: Study | None = None, trained_on: Study | None = None) -> None:
    """Give a new model its report, and the typical values that its reasons will quote."""
    values = None
    if study is not None:
        values = FeatureValues.at_fit(model, trained_on or study)
        model.summary["typical"] = values.typical()
    model.report = fit_page(model, study, values)


def fit_page(model: Model, study: Study | None = None, values: FeatureValues | None = None) -> str:
    """Without the study, there is less to say of features and of columns that were not kept."""
    summary, layout = model.summary, model.layout
    metric, scored, times = Metric.parse(summary["metric"]), scored_of(model), times_of(model)
    features = feature_rows(model, values)
    if study is None:
        data = column_summary(model, layout, held_history(model))
    else:
        data = column_summary(model, study.layout, History.of_engine(study.engine))
    measurable = scored.groups is not None or not model.task.ranks
    over_time = []
    if times and measurable:
        over_time = performance.over_time(scored, metric, times[0], layout.clock, times[1])
    return render(
        "fit.html",
        **_measured(model, summary, scored),
        cautions=verdict.cautions(summary, features[0]["sentence"] if features else None),
        over_time=over_time,
        features=features,
        data=data,
        drift=summary["drift"],
        drift_chart=summary["drift"] and _drift_chart(summary["drift"]),
    )


def evaluation_page(model: Model, result: Mapping[str, Any], scored: Scored) -> str:
    return render("evaluation.html", **_measured(model, result, scored))


def drift_page(result: Mapping[str, Any]) -> str:
    return render("drift.html", drift=result, drift_chart=_drift_chart(result))


def _measured(model: Model, result: Mapping[str, Any], scored: Scored) -> dict[str, Any]:
    metric = Metric.parse(result["metric"])
    common = {
        "result": result,
        "label": model.layout.label,
        "metric": metric,
        "headline": verdict.headline(result),
    }
    if (threshold := model.ensemble.recipe.threshold) is not None:
        calibrated = not model.options["positives_only"]
        return common | {"ladder": None} | performance.classification(scored, threshold, calibrated)
    rungs = {_BASELINE_TITLES.get(name, name): v for name, v in result.get("baselines", {}).items()}
    rungs = dict(sorted(rungs.items(), key=lambda rung: rung[1] or 0))
    ladder = {"A random order": result["chance"], **rungs, "This model": result["estimate"]}
    charts = [] if scored.groups is None else [performance.by_group_size(scored, metric)]
    return common | {"ladder": ladder, "charts": charts, "control": None}


def _drift_chart(drift: Mapping[str, Any]) -> Chart:
    return performance.roc_chart(
        drift["roc"]["fpr"],
        drift["roc"]["tpr"],
        "training rows taken for new",
        "new rows recognised",
        note="On the dashed line, the two cannot be told apart.",
    )
