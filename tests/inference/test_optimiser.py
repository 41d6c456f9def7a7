"""MAP and MLE: against other libraries, on awkward scales, and where there is no answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import gaussian, logistic_data, regression_data
from pytest import approx
from scipy import optimize, stats
from sklearn import linear_model

import bayesapprox as ba

EVERY = [ba.MAP(), ba.MLE(), ba.Laplace(), ba.Taylor(), ba.Emcee(500)]
TIGHT = {"fit_intercept": False, "tol": 1e-12, "max_iter": 100_000}


def test_softmax_agrees_with_scikit_learn():
    X, _ = regression_data(90)
    y = np.argmax(X @ np.arange(9).reshape(3, 3).T / 9 + np.random.default_rng(0).gumbel(size=(90, 3)), axis=1)
    expected = linear_model.LogisticRegression(C=1e12, **TIGHT).fit(X, y).predict_proba(X)
    assert ba.MLE().fit(ba.Posterior(ba.Softmax(), X, y)).predict(X).probabilities == approx(expected, abs=1e-6)


def test_poisson_with_exposure_agrees_with_scikit_learn():
    (X, _), rng = regression_data(50), np.random.default_rng(1)
    exposure = rng.uniform(1, 900, 50)
    y = rng.poisson(exposure * np.exp(X @ [2, 0.5, -1]))
    expected = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", **TIGHT).fit(X, y / exposure, exposure)
    posterior = ba.Posterior(ba.Poisson(exposure=ba.Column(-1)), np.c_[X, exposure], y)
    assert ba.MLE().fit(posterior).mean == approx(expected.coef_)


@given(st.integers(0, 99), st.sampled_from([(40, 8), (15, 30)]), st.floats(0.3, 20))
def test_lasso_has_exact_zeros(seed, shape, strength):
    X, y = regression_data(*shape, seed=seed)
    expected = linear_model.Lasso(strength / len(y), **TIGHT).fit(X, y).coef_
    found = ba.MAP().fit(ba.Posterior(ba.LeastSquares(), X, y, ba.Lasso(strength))).mean
    assert found == approx(expected, abs=1e-6)
    assert ((found == 0) == (expected == 0)).all()


def test_a_sum_of_regularizers_keeps_the_zeros():
    X, y = regression_data(30, 6)
    expected = linear_model.ElasticNet(alpha=12 / 30, l1_ratio=10 / 12, **TIGHT).fit(X, y).coef_
    assert (expected == 0).any()
    energy = ba.EnergyModel(lambda w, y, X: (y - X @ w) ** 2 / 2, np.ones(6))
    for model, ridge in [
        (ba.LeastSquares(), ba.Ridge(2)),
        (ba.LeastSquares(), lambda w: w @ w),
        (energy, stats.norm(0, 0.5**0.5)),
    ]:
        found = ba.MAP().fit(ba.Posterior(model, X, y, ba.Lasso(10) + ridge)).mean
        assert found == approx(expected, abs=1e-6)
        assert ((found == 0) == (expected == 0)).all()


@pytest.mark.parametrize("level", [0.1, 0.5])
def test_quantile_regression_agrees_with_a_linear_programme(level):
    table = ba.datasets.load("engel")
    X, y = np.c_[np.ones(len(table)), table.income], table.foodexp
    expected = linear_model.QuantileRegressor(quantile=level, alpha=0, fit_intercept=False).fit(X, y).coef_
    own = ba.Residual(lambda u: np.maximum(level * u, (level - 1) * u), noise=30)
    assert ba.MLE().fit(ba.Posterior(ba.Quantile(level=level), X, y)).mean == approx(expected, rel=1e-6)
    assert ba.MLE().fit(ba.Posterior(ba.Quantile(level=level, noise="learn"), X, y)).mean[:2] == approx(
        expected, rel=1e-6
    )
    assert ba.MLE().fit(ba.Posterior(own, X, y)).mean == approx(expected, rel=1e-4)


def test_huber_agrees_with_scipy():
    X, y = regression_data()
    y = 500 + y + 40 * (np.arange(30) < 3)
    expected = optimize.least_squares(
        lambda w: X @ w - y, [500, 0, 0], loss="huber", f_scale=1.345, ftol=1e-15, xtol=1e-15
    ).x
    assert ba.MLE().fit(ba.Posterior(ba.Huber(), X, y)).mean == approx(expected, abs=1e-6)


@pytest.mark.parametrize("own", [False, True])
def test_a_free_noise_far_from_the_start(own):
    y = 170 + 7 * np.random.default_rng(0).normal(size=60)
    energy = ba.EnergyModel(lambda w, y, X: ((y - w[0]) / w[1]) ** 2 / 2, [0, 1], bounds=[None, (0, None)])
    posterior = ba.Posterior(energy, None, y) if own else ba.Posterior(ba.LeastSquares(noise="learn"), np.ones(60), y)
    assert ba.MLE().fit(posterior).mean == approx([y.mean(), y.std()])
    assert ba.Laplace().fit(posterior).summary()["sd"].iloc[0] == approx(y.std() / 60**0.5, rel=0.03)


@given(st.lists(st.integers(-8, 8), min_size=3, max_size=3))
def test_scales_do_not_matter(exponents):
    sd = 10.0 ** np.array(exponents)
    cov = np.outer(sd, sd) * (0.9 + 0.1 * np.eye(3))
    fit = ba.Laplace(diagnose=False).fit(gaussian(cov, sd * [0, 3, -50]))
    assert fit.mean / sd == approx([0, 3, -50], abs=1e-5)
    assert fit.cov / cov == approx(1, abs=1e-5)


def test_a_curve_whose_weights_differ_by_ten_orders():
    x, truth = np.linspace(0, 4e6, 30), np.array([3e4, 1e-6, 2.0])

    def decay(w, x):
        return w[0] * np.exp(-w[1] * x) + w[2]

    fit = ba.MLE().fit(ba.Posterior(ba.LeastSquares(ba.Curve(decay, [1e3, 1e-5, 0])), x, decay(truth, x)))
    assert fit.mean == approx(truth, rel=1e-7)


def test_it_leaves_a_saddle():
    x = np.linspace(1, 2, 9)
    for posterior in [
        ba.Posterior(ba.LeastSquares(ba.Curve(lambda w, x: w[0] ** 2 * x, [0.0])), x, 4 * x),
        ba.LogDensity(lambda w: -((w[0] ** 2 - 4) ** 2) - w[1] ** 2, [0, 0]),
    ]:
        assert abs(ba.MAP().fit(posterior).mean[0]) == approx(2)


def test_an_optimum_on_a_bound():
    X, y = regression_data()
    y = y - X[:, 1] * 5
    expected = optimize.lsq_linear(X, y, ([-np.inf, 0, -np.inf], np.inf), tol=1e-14).x
    bounds = [None, (0, None), None]
    for model in [
        ba.LeastSquares(ba.Curve(lambda w, X: X @ w, np.ones(3), bounds)),
        ba.EnergyModel(lambda w, y, X: (y - X @ w) ** 2, np.ones(3), bounds=bounds),
    ]:
        fit = ba.MAP().fit(ba.Posterior(model, X, y))
        assert fit.mean == approx(expected, abs=1e-6)
        assert "bound of w1" in fit.warnings[0]


@pytest.mark.parametrize(
    ("model", "x", "y", "reason"),
    [
        (ba.Logistic(), [-2, -1, 1, 2], [0, 0, 1, 1], "show complete separation"),
        (ba.Logistic(), [-2, -1, 0, 0, 1, 2], [0, 0, 0, 1, 1, 1], "quasi-complete separation.*along w1"),
        (ba.Logistic(), [1, 2, 3], [1, 1, 1], "complete separation"),
        (ba.Softmax(), [0, 1, 2, 3, 8, 9], [0, 1, 0, 1, 2, 2], "quasi-complete separation.*2:w1"),
        (ba.Softmax(), [0, 1, 4, 5, 8, 9], [0, 0, 1, 1, 2, 2], "show complete separation"),
        (ba.Poisson(), [0, 0, 1, 1], [3, 1, 0, 0], "only zero counts"),
        (
            ba.EnergyModel(lambda w, y, X: -y * (X @ w), [0, 0], ba.Classes(2)),
            [-2, -1, 0, 0, 1, 2],
            [0, 0, 0, 1, 1, 1],
            "w1",
        ),
        (ba.EnergyModel(lambda w, y, X: -y * (X @ w), [0, 0], ba.Classes(2)), [1, 2, 4, 5], [0, 0, 1, 1], "w1"),
    ],
)
def test_separation(model, x, y, reason):
    X = np.c_[np.ones(len(x)), x]
    for method in EVERY:
        with pytest.raises(ba.NotApplicable, match=f"does not exist.*{reason}.*Ridge"):
            method.fit(ba.Posterior(model, X, y))
    proper = ba.Posterior(model, X, y, ba.Ridge(1.0))
    with pytest.raises(ba.NotApplicable, match="The MLE does not exist"):
        ba.MLE().fit(proper)
    assert all(np.isfinite(method.fit(proper).mean).all() for method in EVERY if method.name != "mle")


def test_extreme_probabilities_are_not_separation():
    X, y = logistic_data(100, 2)
    near = ba.MLE().fit(ba.Posterior(ba.Logistic(), X, y)).mean
    far = ba.Posterior(ba.Logistic(), np.r_[X, [[1, 1e3 * np.sign(near[1])]]], np.r_[y, 1])
    assert ba.MLE().fit(far).mean == approx(near)


@pytest.mark.parametrize(
    "model",
    [
        ba.LeastSquares(),
        ba.Logistic(),
        ba.StudentT(),
        ba.LeastSquares(noise="learn"),
        ba.LeastSquares(ba.Curve(lambda w, X: X @ w, np.ones(4), names=["one", "a", "b", "twin"])),
        ba.EnergyModel(lambda w, y, X: (y - X @ w) ** 2, np.ones(4), names=["one", "a", "b", "twin"]),
    ],
    ids=["squares", "logistic", "student", "noise", "curve", "energy"],
)
def test_a_flat_direction_is_refused_by_name(model):
    X, y = logistic_data()
    frame = pd.DataFrame(np.c_[X, 3 * X[:, 1]], columns=["one", "a", "b", "twin"])
    for method in EVERY:
        with pytest.raises(ba.NotApplicable, match=r"not unique.*along a, twin is flat"):
            method.fit(ba.Posterior(model, frame, y))
    assert ba.Laplace().fit(ba.Posterior(model, frame, y, ba.Ridge(1))).cov[3, 3] > 0.05


def test_a_weight_that_nothing_depends_on():
    for method in (ba.MAP(), ba.Laplace(), ba.Emcee(500)):
        with pytest.raises(ba.NotApplicable, match="along unused"):
            method.fit(ba.LogDensity(lambda w: -(w[0] ** 2), [1, 1], names=["used", "unused"]))


def test_failure_is_said():
    with pytest.raises((ba.NotApplicable, ba.NotConverged)):
        ba.MAP().fit(ba.LogDensity(lambda w: w[0] - w[1] ** 2, [0, 0]))
    with pytest.raises((ba.NotApplicable, ba.NotConverged)):
        ba.MLE().fit(ba.Posterior(ba.LeastSquares(noise="learn"), np.eye(2), [1, 2]))
