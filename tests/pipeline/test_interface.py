"""The public functions, as editors, joblib and scikit-learn see them."""

import inspect
import pickle
import shutil
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_fits import QUICK, accounts, displays, fitted, payments

import eventsift
from eventsift.cli.commands import COMMANDS
from eventsift.cli.parser import build_parser
from eventsift.keywords import declared
from eventsift.learners import LEARNERS
from eventsift.result_types import DriftFindings, Evaluation, Summary

NEW = {"rows": payments(200, 1), "entities": accounts()[0], "ranking": displays(30, 1)}


@pytest.mark.parametrize("verb", sorted(COMMANDS.keys() & set(eventsift.__all__)))
def test_every_flag_is_a_typed_and_documented_keyword(verb):
    function, command = getattr(eventsift, verb), COMMANDS[verb]
    names = {one.name for one, _ in declared(command.options)}
    assert set(inspect.signature(function).parameters) == {command.first, *names}
    assert set(get_type_hints(function)) == {command.first, *names, "return"}
    assert all(f"\n    {name}: " in function.__doc__ for name in names)


def test_flags_take_their_types_and_their_repeats_from_the_declarations():
    line = "fit r --out m --seed 1 --flag-rate .5 --positive 1 --models a,b --models c --test t"
    given = vars(build_parser().parse_args(line.split()))
    del given["command"], given["version"], given["rows"]
    options = COMMANDS["fit"].options.of(given)
    assert (options.seed, options.flag_rate, options.positive) == (1, 0.5, "1")
    assert (options.models, options.test, options.folds) == (("a", "b", "c"), ["t"], None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"histroy": None}, "Did you mean 'history'"),
        ({"top": 0}, "--top is 0"),
        ({"format": "list"}, "choose from rows, lists"),
        ({"spark": "local[1]"}, "eventsift.predict"),
    ],
)
def test_a_bad_keyword_gets_the_way_out(options, message):
    with pytest.raises(eventsift.InputError, match=message):
        fitted("rows").predict(NEW["rows"], **options)


def test_a_column_takes_one_role():
    with pytest.raises(eventsift.InputError, match="'card' two roles"):
        eventsift.fit(payments(), label="fraud", role=["card=id", "card=text"])


def test_spark_none_means_no_spark():
    rows = NEW["entities"]
    model = eventsift.fit(
        displays(), label="clicked", group="display", item="ad", spark=None, **QUICK
    )
    assert model.summary["estimate"] == fitted("ranking").summary["estimate"]
    model = fitted("entities")
    assert eventsift.predict(model, rows=rows, spark=None).equals(model.predict(rows, spark=None))
    assert eventsift.features(rows, model=model, spark=None).equals(model.features(rows))


def test_results_hold_what_their_types_say():
    model, rows = fitted("rows"), NEW["rows"]
    results = {
        Summary: model.summary,
        Evaluation: eventsift.evaluate(model, rows, against=model),
        DriftFindings: eventsift.drift(payments(), rows, threads=1),
    }
    for kind, result in results.items():
        missing = set(get_type_hints(kind)) - set(result)
        assert set(result) <= set(get_type_hints(kind)) and missing <= kind.__optional_keys__


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("shape", NEW)
def test_a_model_survives_pickle(shape, tmp_path):
    model = fitted(shape)
    expected = model.predict(NEW[shape])  # This also fills its caches.
    model.save(tmp_path / "model")
    for copy in (copied(model), copied(copied(eventsift.load(tmp_path / "model")))):
        assert copy.predict(NEW[shape]).equals(expected)
        assert (copy.summary, copy.report) == (model.summary, model.report)


def test_a_pickled_model_does_not_need_the_pieces_of_its_history(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "format-1" / "pieces"
    model = eventsift.load(shutil.copytree(stored, tmp_path / "model"))
    expected, data = model.predict(stored / "new.csv"), pickle.dumps(model)
    shutil.rmtree(tmp_path / "model")
    assert pickle.loads(data).predict(stored / "new.csv").equals(expected)


def test_every_learner_survives_pickle():
    rows, log = accounts()
    options = QUICK | {"models": LEARNERS, "blend": "mean", "bags": 1}
    model = eventsift.fit(rows, label="bot", entity="account", events=log, time="ts", **options)
    assert len(model.ensemble.learners) == len(LEARNERS)
    assert copied(model).predict(rows).equals(model.predict(rows))


def test_a_fitted_feature_finder_survives_pickle():
    rows, log = accounts()
    rows = rows.drop_nulls()
    finder = eventsift.FeatureFinder(entity="account", events=log, time="ts", threads=1)
    values = finder.fit_transform(rows.drop("bot"), np.array(rows["bot"]))
    assert_array_equal(copied(finder).transform(rows.drop("bot")), values)
