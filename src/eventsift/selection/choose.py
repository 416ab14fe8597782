"""The one function that makes every choice, from the data and the labels in sight."""

from dataclasses import replace
from typing import Any

import numpy as np

from eventsift.featurize.families.graph import link_bags
from eventsift.featurize.specs import (
    Node,
    Spec,
    make,
)
from eventsift.featurize.wording import describe
from eventsift.selection.drift import Repair
from eventsift.selection.models.baselines import BASELINES, blended_rates, ranking_baselines
from eventsift.selection.models.blending import Blend
from eventsift.selection.models.candidates import candidates
from eventsift.selection.models.comparison import Entry, ModelSelection
from eventsift.selection.models.pseudo_labels import with_pseudo_labels
from eventsift.selection.models.recipe import Member, Recipe
from eventsift.selection.samples import Sample
from eventsift.selection.search.repairs import with_repair
from eventsift.selection.search.rounds import GIVEN, RAW, Search
from eventsift.selection.search.trials import Trial, cross_validate
from eventsift.selection.settings import Budget
from eventsift.selection.study import Study


def choose(
    study: Study, repairs: list[Repair], budget: Budget, like: Recipe | None = None
) -> tuple[Recipe, Sample]:
    """The recipe, and the rows that its learners were tried on. `like` replaces the search."""
    sample = Sample(study, study.effort.search_size)
    findings: dict[str, Any] = {"skipped": []}
    if like:
        trial, baselines = cross_validate(sample, like.inputs), like.baselines
        families = {feature["spec"]: feature["family"] for feature in like.findings["features"]}
        family = {node: families.get(_formula(node), RAW) for node in trial.gains}
    else:
        trial, baselines, family = _find_inputs(sample, repairs, budget.part(0.5), findings)
    findings["features"] = _describe(trial, family)

    inputs = trial.inputs
    members = (
        [Member(m.name, m.learner, m.params, m.blind_to) for m in like.members] if like else []
    )
    if study.settings.models or not like:
        members = candidates(study, trial, baselines)
    if any(member.learner == "gnn" for member in members):
        inputs = replace(inputs, links=link_bags(study.context, list(trial.gains)))
    larger = Sample(study, study.effort.selection_size)
    sample = larger if len(larger) > len(sample) else sample
    blend = Blend("mean", (1 / len(members),) * len(members))
    nothing = sample.scored(np.empty(0, np.intp), np.empty(0))
    rule = study.task.decision_rule(nothing, study.settings.decision)
    recipe = Recipe(inputs, tuple(members), blend, *rule, baselines, findings=findings)
    if sample.splits:
        method = study.settings.blend or (like.blend.method if like else None)
        recipe = _pick_learners(sample, recipe, method, budget)
    return recipe, sample


def _find_inputs(
    sample: Sample, repairs: list[Repair], budget: Budget, findings: dict[str, Any]
) -> tuple[Trial, dict[str, Node], dict[Node, str]]:
    context, settings = sample.study.context, sample.study.settings
    baselines = ranking_baselines(context)
    required: dict[Node, str] = dict.fromkeys(settings.given, GIVEN)
    for name, node in baselines.items():
        required.setdefault(node, "label rates" if name == "ctr" else "collaborative")
    if group := context.layout.group:
        required.setdefault(make("count", by=(group,), source="group"), "rivals")
    search = Search(sample, required)
    trial, family = search.run(budget), search.family
    findings["tried"], findings["repairs"] = search.tried, []
    findings["skipped"] += search.skipped
    findings["only plain columns"] = search.found_nothing
    for repair in repairs:
        repaired = with_repair(trial.inputs, repair, required)
        if repaired != trial.inputs and not budget.spent:
            rival = cross_validate(sample, repaired)
            # Within noise counts as no worse: the repair's gain lies beyond the validation rows.
            rows = sample.held_out
            kept = (
                bool(len(rows)) and sample.advantage(trial.margins[rows], rival.margins[rows]) < 1
            )
            trial = rival if kept else trial
            findings["repairs"].append(
                {"column": repair.column, "action": repair.action, "kept": kept}
            )
    # Its confidences each take two passes over a large history, and add little to the trees.
    if group and (not context.partial or "ctr_blend" in settings.models):
        baselines["ctr_blend"] = mixed = blended_rates(context, list(trial.gains))
        family[mixed] = "label rates"
        inputs = replace(trial.inputs, features=(*trial.inputs.features, mixed))
        trial = replace(trial, inputs=inputs, gains=trial.gains | {mixed: 0.0})
    return trial, {name: baselines[name] for name in BASELINES if name in baselines}, family


def _pick_learners(sample: Sample, recipe: Recipe, method: str | None, budget: Budget) -> Recipe:
    study, inputs, findings = sample.study, recipe.inputs, recipe.findings
    selection = ModelSelection(sample, sample.parts(inputs))
    members = list(recipe.members)
    if budget.spent and not study.settings.models:
        members = members[:1]
        findings["skipped"].append(f"every learner but {members[0].name}")
    entries = selection.enter(members)

    wanted, pseudo_labels = study.settings.pseudo_labels, False
    possible = study.unlabelled is not None and not study.task.ranks
    worthwhile = study.effort.tries_pseudo_labels and len(study.unlabelled or ()) >= len(sample) / 2
    if possible and (wanted or (wanted is None and worthwhile and not budget.spent)):
        parts = [
            (with_pseudo_labels(train, sample, inputs, engine), valid)
            for (train, valid), (_, engine) in zip(selection.parts, sample.splits, strict=True)
        ]
        rival = ModelSelection(sample, parts)
        first = rival.enter(members[:1])
        lead = sample.advantage(*(e[0].margins - sample.offset for e in (first, entries)))
        pseudo_labels = findings["pseudo_labels"] = bool(wanted) or lead > 2
        if pseudo_labels:
            selection, entries = rival, first + rival.enter(members[1:])

    for place, entry in enumerate(entries):
        entries[place] = selection.tune(entry, budget.part(1 / (len(entries) - place)))
    blend, blend_lines = selection.blend(entries, method)
    if findings.get("only plain columns") and not (method or study.settings.models):
        blend = _linear_unless_beaten(sample, entries, blend)
        blend_lines = [
            line | {"used": line["used"] and 1 not in blend.weights} for line in blend_lines
        ]
    blended = sample.scored(sample.held_out, blend([entry.margins for entry in entries]))
    calibration, threshold = study.task.decision_rule(blended, study.settings.decision)
    weighted = list(zip(entries, blend.weights, strict=True))
    findings["leaderboard"] = [
        selection.line(e.member.name, e.margins, e.training, e.seconds)
        | {"used": weight != 0, "weight": weight}
        for e, weight in weighted
    ] + blend_lines
    return replace(
        recipe,
        members=tuple(entry.member for entry, weight in weighted if weight),
        blend=Blend(blend.method, tuple(filter(None, blend.weights))),
        calibration=calibration,
        threshold=threshold,
        pseudo_labels=pseudo_labels,
        offset=sample.offset,
    )


def _linear_unless_beaten(sample: Sample, entries: list[Entry], blend: Blend) -> Blend:
    """On a few rows of plain columns, trees mostly add noise, so they must show that they help."""
    linear = [entry.member.learner == "linear" for entry in entries]
    if not any(linear):
        return blend
    margins = [entry.margins - sample.offset for entry in entries]
    if sample.advantage(blend(margins), margins[linear.index(True)]) > 2:
        return blend
    return Blend("weighted", tuple(map(float, linear)))


def _formula(node: Node) -> str:
    return node.formula if isinstance(node, Spec) else node


def _describe(trial: Trial, family: dict[Node, str]) -> list[dict[str, Any]]:
    """The features, most useful first, each with its share of the trees' gain."""
    total = sum(trial.gains.values()) or 1
    return [
        {
            "name": node.name if isinstance(node, Spec) else node,
            "spec": _formula(node),
            "description": describe(node),
            "family": family.get(node, RAW),
            "share": gain / total,
        }
        for node, gain in trial.gains.items()
    ]
