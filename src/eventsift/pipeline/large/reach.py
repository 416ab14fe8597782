"""Leaves out the features whose learned tables cannot be had for a partitioned history."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from eventsift.errors import InputError
from eventsift.featurize.specs import Node, formula
from eventsift.pipeline.large.reading import Reading
from eventsift.pipeline.large.training import DistributedLearners
from eventsift.progress import warn
from eventsift.selection.models.recipe import Member, Recipe
from eventsift.selection.study import Study

_REASON = "its table needs every entity in memory, and this history is too large"


def limited(study: Study, reading: Reading, distributed: DistributedLearners | None) -> Study:
    """The study of a sample, told which tables the cluster can learn again from everything."""
    if not (distributed and reading.sample):
        return study
    entities, snapshots = reading.sample.keys, len(study.plan.edges)
    relearned = partial(distributed.can_relearn, entities=entities, snapshots=snapshots)
    return replace(study, context=replace(study.context, relearned=relearned))


def within_reach(
    study: Study, earlier: Recipe | None
) -> tuple[Study, Recipe | None, dict[str, str]]:
    """Without the features of --features or --like that cannot be had, and why each is left out."""
    given, reaches = study.settings.given, study.context.reaches
    lost = [node for node in (earlier.inputs.features if earlier else given) if not reaches(node)]
    if not lost:
        return study, earlier, {}
    for node in lost:
        warn(f"Left out {formula(node)}: {_REASON}.")
    study = replace(study, settings=replace(study.settings, given=tuple(filter(reaches, given))))
    reasons = dict.fromkeys(map(formula, lost), _REASON)
    return study, earlier and without_features(earlier, lost), reasons


def without_features(recipe: Recipe, lost: Collection[Node]) -> Recipe:
    """Members name features by their place, so those places move up with them."""
    before = recipe.inputs.features
    features = tuple(node for node in before if node not in lost)
    places = {before.index(node): place for place, node in enumerate(features)}

    def moved(member: Member) -> Member:
        params = member.params
        if member.learner in recipe.baselines:
            if (node := recipe.baselines[member.learner]) in lost:
                raise InputError(
                    f"--models {member.learner} needs {formula(node)}, which cannot be had at "
                    "this size. Choose another learner."
                )
            params = params | {"column": places[params["column"]]}
        blind_to = [places[place] for place in member.blind_to if place in places]
        return replace(member, params=params, blind_to=blind_to)

    return replace(
        recipe,
        inputs=replace(recipe.inputs, features=features),
        members=tuple(map(moved, recipe.members)),
        baselines={name: node for name, node in recipe.baselines.items() if node not in lost},
    )
