"""Small logs full of ties and blanks, and models that show every bit of their features."""

from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, study_of
from eventsift.pipeline.state import State
from eventsift.selection.inputs import Inputs
from eventsift.selection.models.blending import Blend
from eventsift.selection.models.ensemble import Ensemble
from eventsift.selection.models.recipe import Member, Recipe
from eventsift.validation.calibration import Calibration

SECOND = 10**9
ROLES = ["k=id", "v=id", "x=number"]


def traffic(seed, size, start=0, stop=100, keys="abc", values="abpq"):
    """Rows in time order."""
    rng = np.random.default_rng(seed)

    def one_of(choices):
        return [*choices, None][rng.integers(len(choices) + 1)]

    return [
        {
            "id": f"r{seed}-{place}",
            "t": int(time),
            "k": one_of(keys),
            "v": one_of(values),
            "x": one_of([0.0, 0.1, 0.7, -2.531, 3.0, 1000.3]),
            "y": int(rng.random() < 0.3),
        }
        for place, time in enumerate(np.sort(rng.integers(start, stop, size)))
    ]


def table(rows, *without):
    return pl.DataFrame(rows, infer_schema_length=None).drop(without)


class Mixer:
    """A learner whose score changes with any bit of any input."""

    def predict(self, rows):
        self.numbers = np.nan_to_num(rows.numbers + 0, nan=-12345.0)
        bits = np.hstack([self.numbers.view(np.uint32), rows.codes]).astype(np.int64)
        return (bits * np.arange(1, bits.shape[1] + 1)).sum(axis=1) % 1_000_003 / 1_000_003


def model_of(rows, specs, ids=("v",), **given):
    """A model with exactly these features, and no search or training."""
    options = FitOptions.of({"label": "y", "folds": 2, "threads": 1, "role": ROLES} | given)
    tables = Tables.read(rows, options)
    history = tables.history(False)
    study, inputs = study_of(tables, history, options), Inputs(tuple(specs), ids)
    member = Member("mixer", "linear", calibration=Calibration())
    threshold = None if options.group else 0.5
    recipe = Recipe(inputs, (member,), Blend("mean", (1.0,)), None, threshold)
    state = replace(State.of(study, history, inputs.nodes, None), clock=None)
    ensemble = Ensemble(recipe, [[Mixer()]], 0.0)
    facts = {"features": []}, pl.DataFrame(), options.to_json(), {}
    return Model(tables.layout, tables.sides, ensemble, state, *facts)


def scores(answer):
    return answer["score"].to_list() if hasattr(answer, "columns") else [r["score"] for r in answer]


def one_by_one(scorer, rows, **options):
    return [scorer.score([row], **options)[0] for row in rows]
