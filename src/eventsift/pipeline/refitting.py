"""`fit --like`: what a new fit takes over from an earlier model."""

from typing import Any

from eventsift.errors import InputError
from eventsift.featurize.specs import columns_of
from eventsift.pipeline.folder import load_model
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.tables import Layout


def with_earlier(given: dict[str, Any]) -> tuple[FitOptions, Model | None]:
    """The options of a fit, and the model that `like` names."""
    if (like := given.get("like")) is None:
        return FitOptions.of(given), None
    like = like if isinstance(like, Model) else load_model(like)
    return FitOptions.of(_inherited(like, given)), like


def _inherited(like: Model, given: dict[str, Any]) -> dict[str, Any]:
    """The earlier model's options and roles, under any that the user gives anew."""
    columns = [*like.layout.rows.values(), *like.layout.events.values()]
    used = columns_of(like.ensemble.recipe.inputs.nodes)
    roles = [f"{c.name}={c.role}" for c in columns if c.name in used and c.role != "set"]
    fresh = {name: value for name, value in given.items() if value is not None}
    if fresh.keys() & {"min_precision", "max_fpr", "flag_rate"}:
        fresh = dict.fromkeys(("min_precision", "max_fpr", "flag_rate")) | fresh
    if "features" in fresh:
        raise InputError("--like keeps the earlier model's features. Leave out it or --features.")
    return FitOptions.passed_on(like.options) | {"role": [*like.options["role"], *roles]} | fresh


def check_alike(like: Model, layout: Layout) -> None:
    used = columns_of(like.ensemble.recipe.inputs.nodes)
    for own, new in ((like.layout.rows, layout.rows), (like.layout.events, layout.events)):
        if missing := sorted(used.intersection(own).difference(new)):
            raise InputError(
                f"The model given with --like reads {missing[0]!r}, which these tables lack. "
                "Give the same columns, --events and --join as when it was fitted."
            )
