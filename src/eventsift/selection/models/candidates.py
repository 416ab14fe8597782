"""Which learners compete."""

from eventsift.errors import InputError
from eventsift.featurize.families.label_rates import is_flat
from eventsift.featurize.specs import (
    Node,
    reads_labels,
)
from eventsift.selection.models.baselines import BASELINES
from eventsift.selection.models.recipe import Member
from eventsift.selection.search.trials import Trial
from eventsift.selection.study import Study

DEFAULT_LEARNERS = ("lightgbm", "forest", "linear")


def candidates(study: Study, trial: Trial, baselines: dict[str, Node]) -> list[Member]:
    settings, inputs, members = study.settings, trial.inputs, []
    varied = study.effort.varies_trees
    usual = [name for name in DEFAULT_LEARNERS if varied or name != "forest"]
    for name in settings.models or usual:
        params = settings.params.get(name, {})
        if name in BASELINES:
            if name not in baselines:
                needs = "--events, --entity and an item in the log" if name == "als" else "--group"
                needs = "a history that is held in memory" if study.context.partial else needs
                raise InputError(f"--models {name} ranks items, and needs {needs}.")
            members.append(Member(name, name, {"column": inputs.features.index(baselines[name])}))
        elif (objectives := study.task.objectives(name)) and "objective" not in params:
            for objective in objectives:
                title = f"{name} {'pointwise' if 'binary' in objective else objective}"
                members.append(Member(title, name, params | {"objective": objective}))
        else:
            members.append(Member(name, name, params))
    if varied and not settings.models:
        # Random cuts err differently from the best ones, which is what a blend gains from.
        params = settings.params.get("lightgbm", {}) | {"extra_trees": True, "objective": "binary"}
        members.append(Member("lightgbm random cuts", "lightgbm", params))
        rates = [place for place, node in enumerate(inputs.features) if reads_labels(node)]
        from_rates = sum(gain for node, gain in trial.gains.items() if reads_labels(node))
        if from_rates > 0.5 and is_flat(study.context):
            # Trees that have label rates lean on them, and never learn what the counts say.
            params = settings.params.get("lightgbm", {})
            members.append(Member("lightgbm without rates", "lightgbm", params, rates))
    return members
