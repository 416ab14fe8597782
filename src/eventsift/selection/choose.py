"""The one function that makes every choice, from the data and the labels in sight."""

from dataclasses import replace
from typing import Any

from eventsift.featurize.families.graph import link_bags
from eventsift.featurize.specs import (
    Node,
    Spec,
    make,
)
from eventsift.featurize.wording import describe
from eventsift.selection.baselines import BASELINES, blended_rates, first_rungs
from eventsift.selection.blending import Blend, advantage
from eventsift.selection.contest import Contest
from eventsift.selection.drift import Repair
from eventsift.selection.lineup import line_up
from eventsift.selection.recipe import Member, Recipe
from eventsift.selection.repairs import with_repair
from eventsift.selection.samples import FOR_CONTEST, FOR_SEARCH, Sample
from eventsift.selection.search import GIVEN, RAW, Search
from eventsift.selection.settings import Budget
from eventsift.selection.study import Study
from eventsift.selection.trials import Trial, try_out
from eventsift.selection.unlabelled import with_pseudo_labels
from eventsift.validation.calibration import Calibration

_FEW_LABELS = 500  # Of the rarer class. With more, pseudo-labels are not tried unless asked for.


def choose(
    study: Study, repairs: list[Repair], budget: Budget, like: Recipe | None = None
) -> tuple[Recipe, Sample]:
    """The recipe, and the rows that its learners were tried on. `like` replaces the search."""
    sample = Sample(study, FOR_SEARCH)
    findings: dict[str, Any] = {"skipped": []}
    if like:
        trial, baselines = try_out(sample, like.inputs), like.baselines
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
        members = line_up(study, trial, baselines)
    if any(member.learner == "gnn" for member in members):
        inputs = replace(inputs, links=link_bags(study.ground, list(trial.gains)))
    larger = Sample(study, FOR_CONTEST)
    sample = larger if len(larger) > len(sample) else sample
    blend = Blend("mean", (1 / len(members),) * len(members))
    rest: dict[str, Any] = {"baselines": baselines, "findings": findings}
    if sample.cases.ranking:
        recipe = Recipe(inputs, tuple(members), blend, None, None, **rest)
    else:
        recipe = Recipe(inputs, tuple(members), blend, Calibration(), 0.5, **rest)
    if sample.splits:
        method = study.settings.blend or (like.blend.method if like else None)
        recipe = _pick_learners(sample, recipe, method, budget)
    return recipe, sample


def _find_inputs(
    sample: Sample, repairs: list[Repair], budget: Budget, findings: dict[str, Any]
) -> tuple[Trial, dict[str, Node], dict[Node, str]]:
    ground, settings = sample.study.ground, sample.study.settings
    baselines = first_rungs(ground)
    required: dict[Node, str] = dict.fromkeys(settings.given, GIVEN)
    for name, node in baselines.items():
        required.setdefault(node, "label rates" if name == "ctr" else "collaborative")
    if group := ground.layout.group:
        required.setdefault(make("count", by=(group,), source="group"), "rivals")
    search = Search(sample, required)
    trial, family = search.run(budget), search.family
    findings["tried"], findings["repairs"] = search.tried, []
    findings["skipped"] += search.skipped
    for repair in repairs:
        repaired = with_repair(trial.inputs, repair, required)
        if repaired != trial.inputs and not budget.spent:
            rival = try_out(sample, repaired)
            # Within noise counts as no worse: the repair's gain lies beyond the validation rows.
            rows = sample.held_out
            kept = (
                bool(len(rows)) and advantage(sample, trial.margins[rows], rival.margins[rows]) < 1
            )
            trial = rival if kept else trial
            findings["repairs"].append(
                {"column": repair.column, "action": repair.action, "kept": kept}
            )
    # Its confidences each take two passes over a large history, and add little to the trees.
    if group and (not ground.partial or "ctr_blend" in settings.models):
        baselines["ctr_blend"] = mixed = blended_rates(ground, list(trial.gains))
        family[mixed] = "label rates"
        inputs = replace(trial.inputs, features=(*trial.inputs.features, mixed))
        trial = replace(trial, inputs=inputs, gains=trial.gains | {mixed: 0.0})
    return trial, {name: baselines[name] for name in BASELINES if name in baselines}, family


def _pick_learners(sample: Sample, recipe: Recipe, method: str | None, budget: Budget) -> Recipe:
    study, inputs, findings = sample.study, recipe.inputs, recipe.findings
    contest = Contest(sample, sample.parts(inputs))
    members = list(recipe.members)
    if budget.spent and not study.settings.models:
        members = members[:1]
        findings["skipped"].append(f"every learner but {members[0].name}")
    entries = contest.enter(members)

    wanted, pseudo_labels = study.settings.pseudo_labels, False
    possible = study.unlabelled is not None and not sample.cases.ranking
    worthwhile = sample.evidence < _FEW_LABELS and len(study.unlabelled or ()) >= len(sample) / 2
    if possible and (wanted or (wanted is None and worthwhile and not budget.spent)):
        parts = [
            (with_pseudo_labels(train, sample, inputs, engine), valid)
            for (train, valid), (_, engine) in zip(contest.parts, sample.splits, strict=True)
        ]
        rival = Contest(sample, parts)
        first = rival.enter(members[:1])
        lead = advantage(sample, *(e[0].margins - sample.offset for e in (first, entries)))
        pseudo_labels = findings["pseudo_labels"] = bool(wanted) or lead > 2
        if pseudo_labels:
            contest, entries = rival, first + rival.enter(members[1:])

    for place, entry in enumerate(entries):
        entries[place] = contest.tune(entry, budget.part(1 / (len(entries) - place)))
    blend, blend_lines = contest.blend(entries, method)
    calibration, threshold = contest.decide(blend([entry.margins for entry in entries]))
    weighted = list(zip(entries, blend.weights, strict=True))
    findings["leaderboard"] = [
        contest.line(e.member.name, e.margins, e.training, e.seconds)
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
