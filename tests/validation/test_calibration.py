import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from eventsift.validation.calibration import Calibration


@pytest.fixture
def margins_and_labels():
    rng = np.random.default_rng(0)
    margins = rng.normal(3, 2, 40_000)
    return margins, rng.random(len(margins)) < expit(0.7 * margins - 5)


def test_plentiful_data_matches_logistic_regression(margins_and_labels):
    margins, labels = margins_and_labels
    expected = LogisticRegression(alpha=0).fit(margins[:, None], labels)
    fitted = Calibration.fit(margins, labels)
    assert fitted.slope == pytest.approx(expected.coef_.item(), rel=0.01)
    assert fitted.intercept == pytest.approx(expected.intercept_.item(), rel=0.01)
    assert Calibration(**json.loads(json.dumps(asdict(fitted)))) == fitted


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_weights_undo_thinned_negatives(margins_and_labels, unit):
    margins, labels = margins_and_labels
    kept = labels | (np.arange(len(labels)) % 10 == 0)
    fitted = Calibration.fit(margins[kept], labels[kept], unit * np.where(labels[kept], 1, 10))
    assert fitted(margins).mean() == pytest.approx(labels.mean(), rel=0.05)


@pytest.mark.parametrize("kind", ["noise", "backwards", "constant"])
def test_a_useless_score_gets_the_base_rate(kind):
    labels = np.arange(1000) < 10
    noise = np.random.default_rng(0).normal(size=1000)
    margins = {"noise": noise, "backwards": noise - 5 * labels, "constant": np.full(1000, 0.1)}
    fitted = Calibration.fit(margins[kind], labels)
    assert fitted.slope > 0
    assert fitted(margins[kind]) == pytest.approx(0.01, rel=0.2)


def test_a_perfect_split_of_ten_positives_is_not_certain():
    labels = np.arange(200) < 10
    margins = np.where(labels, 8.0, -8.0)
    assert 0.8 < Calibration.fit(margins, labels)(margins).max() < 0.95


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_gives_probabilities_near_it(label):
    margins = np.linspace(-1, 1, 50)
    fitted = Calibration.fit(margins, np.full(50, label))
    assert fitted(margins) == pytest.approx(label, abs=0.03)


def test_extreme_margins_stay_ordered_and_inside_zero_and_one():
    probabilities = Calibration(3.0, -2.0)(np.linspace(-1000, 1000, 4001, dtype=np.float32))
    assert (np.diff(probabilities, prepend=0, append=1) > 0).all()
    assert 0 < Calibration()(np.array([-1e300]))[0] < Calibration()(np.array([1e300]))[0] < 1
