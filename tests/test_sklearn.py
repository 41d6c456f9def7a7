import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

import bayesapprox as ba
from bayesapprox.sklearn import BayesianClassifier, BayesianRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(name):
    return pd.read_csv(ba.datasets.path(name))


@pytest.mark.parametrize("estimator", [BayesianClassifier(), BayesianRegressor()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_classifier_agrees_with_the_table_route():
    rows, launch = table("orings"), table("orings-launch")
    # The scaler divides by the population sd, and the table route by the sample sd.
    estimator = BayesianClassifier(ba.Taylor(), beta=4, prior_sd=2.5 * np.sqrt(22 / 23))
    estimator.fit(rows[["temperature"]], rows.damaged)
    problem = ba.from_table(rows, "damaged", test=launch, beta=4)
    expected = ba.Taylor().fit(problem.posterior).predict(problem.X_test).probabilities
    assert estimator.predict_proba(launch) == pytest.approx(expected, abs=1e-4)
    assert estimator.predict(launch).tolist() == ["yes"]
    assert estimator.approximation_.posterior.names == ("intercept", "temperature")


def test_the_regressor_speaks_in_the_targets_units():
    rows = table("engel")
    estimator = BayesianRegressor("closed-form", noise=100.0, prior_sd=1e3).fit(rows[["income"]], rows.foodexp)
    new = pd.DataFrame({"income": [rows.income.mean()]})
    mean, sd = estimator.predict(new, return_std=True)
    assert (mean[0], sd[0]) == pytest.approx((rows.foodexp.mean(), 100 * np.sqrt(1 + 1 / 235)), rel=1e-5)
    assert np.ravel(estimator.predict_interval(new)) == pytest.approx(mean + 1.644854 * sd * [-1, 1])


def test_a_grid_search_over_a_pipeline():
    x = np.linspace(-2, 2, 60)[:, None]
    y = x[:, 0] ** 2 + np.random.default_rng(0).normal(0, 0.1, 60)
    grid = {
        "polynomialfeatures__degree": [1, 2],
        "bayesianregressor__method": ["map", ba.Laplace()],
        "bayesianregressor__model": ["least-squares", "student-t"],
    }
    search = GridSearchCV(make_pipeline(PolynomialFeatures(), BayesianRegressor()), grid, cv=3, error_score="raise")
    assert search.fit(x, y).best_params_["polynomialfeatures__degree"] == 2


def test_a_fits_warnings_are_issued():
    with pytest.warns(ConvergenceWarning, match="intervals are off"):
        BayesianClassifier(prior_sd=100).fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "bayesapprox.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]" in a clone'):
        importlib.import_module("bayesapprox.sklearn")


@pytest.mark.parametrize("estimator", [BayesianClassifier(), BayesianRegressor(model="huber")], ids=repr)
def test_sample_weights_repeat_rows_and_masks_are_refused(estimator):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(30, 2)), rng.integers(0, 3, 30), rng.integers(0, 4, 30)

    def weights_of(*data):
        return estimator.fit(*data).approximation_.mean

    assert weights_of(X, y, weights) == pytest.approx(weights_of(X.repeat(weights, 0), y.repeat(weights)), abs=1e-5)
    assert weights_of(np.r_[X, X], np.r_[y, y], np.full(60, 0.5)) == pytest.approx(weights_of(X, y), abs=0.02)
    with pytest.raises(ValueError, match="masked"):
        estimator.predict(np.ma.masked_greater(X, 1))
    with pytest.raises(ValueError, match="masked"):
        estimator.fit(X, np.ma.masked_equal(y, 2))


def test_a_median_regression_has_a_default_method_that_serves_it():
    rows = table("stackloss")
    estimator = BayesianRegressor(model="absolute").fit(rows[["AIRFLOW"]], rows.STACKLOSS)
    assert estimator.predict(pd.DataFrame({"AIRFLOW": [60]})) == pytest.approx(17, abs=1.5)
