"""Which learners compete."""

from eventsift.errors import InputError
from eventsift.featurize.families.label_rates import is_flat
from eventsift.featurize.specs import (
    Node,
    reads_labels,
)
from eventsift.selection.baselines import BASELINES
from eventsift.selection.recipe import Member
from eventsift.selection.study import Study
from eventsift.selection.trials import Trial

DEFAULT_LEARNERS = ("lightgbm", "forest", "linear")
_RANKING_OBJECTIVES = {
    "lightgbm": ("lambdarank", "binary"),
    "xgboost": ("rank:ndcg", "rank:map", "binary:logistic"),
}
_MANY_LABELS = 5000  # Of the rarer class.


def line_up(study: Study, trial: Trial, baselines: dict[str, Node]) -> list[Member]:
    settings, inputs, members = study.settings, trial.inputs, []
    # With many labels, other trees add too little to one booster to be worth their time.
    plenty = study.cases.evidence() >= _MANY_LABELS
    usual = [name for name in DEFAULT_LEARNERS if not (plenty and name == "forest")]
    for name in settings.models or usual:
        params = settings.params.get(name, {})
        if name in BASELINES:
            if name not in baselines:
                needs = "--events, --entity and an item in the log" if name == "als" else "--group"
                needs = "a history that is held in memory" if study.ground.partial else needs
                raise InputError(f"--models {name} ranks items, and needs {needs}.")
            members.append(Member(name, name, {"column": inputs.features.index(baselines[name])}))
        elif study.layout.group and name in _RANKING_OBJECTIVES and "objective" not in params:
            for objective in _RANKING_OBJECTIVES[name]:
                if not (objective == "rank:map" and study.layout.graded):
                    title = f"{name} {'pointwise' if 'binary' in objective else objective}"
                    members.append(Member(title, name, params | {"objective": objective}))
        else:
            members.append(Member(name, name, params))
    if not settings.models and not plenty:
        # Random cuts err differently from the best ones, which is what a blend gains from.
        params = settings.params.get("lightgbm", {}) | {"extra_trees": True, "objective": "binary"}
        members.append(Member("lightgbm random cuts", "lightgbm", params))
        rates = [place for place, node in enumerate(inputs.features) if reads_labels(node)]
        from_rates = sum(gain for node, gain in trial.gains.items() if reads_labels(node))
        if from_rates > 0.5 and is_flat(study.ground):
            # Trees that have label rates lean on them, and never learn what the counts say.
            params = settings.params.get("lightgbm", {})
            members.append(Member("lightgbm without rates", "lightgbm", params, rates))
    return members
