"""Where a climb ends on kinks, on a bound or in a funnel, with few weights and with many."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize
from sklearn import linear_model

import bayesapprox as ba


@pytest.mark.parametrize(("d", "gradient"), [(20, True), (20, False), (110, True)])
def test_undeclared_kinks_at_zero_agree_with_scikit_learn(d, gradient):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(60, d))
    y = X[:, 0] - 2 * X[:, 1] + rng.normal(size=60)
    slope = (lambda W: (y - W @ X.T) @ X - 9 * np.sign(W)) if gradient else None

    def log_prob(W):
        return -np.square(y - W @ X.T).sum(1) / 2 - 9 * np.abs(W).sum(1)

    expected = linear_model.Lasso(9 / 60, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(X, y).coef_
    density = ba.LogDensity(log_prob, np.zeros(d), gradient=slope, batched=True)
    found = ba.MAP().fit(density).mean
    assert found == approx(expected, abs=1e-5)
    assert ((found == 0) == (expected == 0)).all()


def test_kinks_between_neighbours_agree_with_the_dual_problem():
    y = np.repeat([0, 2, -1], 10) + np.random.default_rng(0).normal(size=30)
    D = np.diff(np.eye(30), axis=0)
    density = ba.LogDensity(
        lambda W: -np.square(y - W).sum(1) / 2 - 2 * np.abs(W @ D.T).sum(1),
        np.zeros(30),
        gradient=lambda W: y - W - 2 * np.sign(W @ D.T) @ D,
        batched=True,
    )
    dual = optimize.lsq_linear(D.T, y, (-2, 2), "bvls", tol=1e-13).x
    assert ba.MAP().fit(density).mean == approx(y - D.T @ dual, abs=1e-5)


def test_one_kink_among_many_weights_is_not_taken_for_a_peak():
    kinked = np.arange(150) == 40
    density = ba.LogDensity(
        lambda W: -np.square(W - 0.5).sum(1) / 2 - np.abs(W) @ kinked,
        np.zeros(150),
        gradient=lambda W: 0.5 - W - kinked * np.sign(W),
        batched=True,
    )
    assert ba.MAP().fit(density).mean == approx(0.5 * ~kinked, abs=1e-6)
    with pytest.raises(ba.NotApplicable, match="kink"):
        ba.Laplace().fit(density)


@pytest.mark.parametrize("d", [5, 150])
@pytest.mark.parametrize("peak", [-1.0, 0.0, 1e-3, 2.0])
def test_a_maximum_on_or_beside_a_bound(d, peak):
    centre = np.append(peak, np.linspace(-1, 1, d - 1))
    density = ba.LogDensity(
        lambda W: -np.square(W - centre).sum(1) / 2,
        np.ones(d),
        gradient=lambda W: centre - W,
        bounds=[(0, None)] + [None] * (d - 1),
        batched=True,
    )
    fit = ba.MAP().fit(density)
    assert fit.mean == approx(np.append(max(peak, 0), centre[1:]), abs=2e-4)
    assert peak == 0 or any("bound of w0" in warning for warning in fit.warnings) == (peak < 0)


def test_several_weights_on_bounds_beside_weights_at_zero():
    centre = np.append([-1.0, -2.0], np.zeros(148))
    bounds = [(0, None)] * 2 + [None] * 148
    density = ba.LogDensity(
        lambda W: -np.square(W - centre).sum(1) / 2,
        np.append([1.0, 1.0], np.zeros(148)),
        gradient=lambda W: centre - W,
        bounds=bounds,
        batched=True,
    )
    fit = ba.MAP().fit(density)
    assert fit.mean == approx(0, abs=1e-8)
    assert "bound of w0, w1" in fit.warnings[0]


@pytest.mark.parametrize("d", [4, 150])
def test_a_very_wide_direction_is_not_called_improper(d):
    """The data fix only the sum of the first two weights, whose prior has an sd of 10⁵."""
    precision = np.eye(d)
    precision[:2, :2] = 1 + 1e-10 * np.eye(2)
    density = ba.LogDensity(
        lambda W: -np.vecdot(W @ precision, W) / 2, np.ones(d), gradient=lambda W: -W @ precision, batched=True
    )
    assert ba.Laplace(diagnose=False).fit(density).sd()[:2] == approx(1e5 / np.sqrt(2), rel=0.02)


@pytest.mark.parametrize("groups", [30, 88, 200])
def test_a_funnel_is_refused_for_few_evaluations(groups):
    y = np.random.default_rng(0).normal(0, 1.1, groups)

    def log_prob(W):
        sd, effects = W[:, :1], W[:, 1:]
        return -sd[:, 0] - (np.log(sd) + (effects / sd) ** 2 / 2 + (y - effects) ** 2 / 2).sum(1)

    def gradient(W):
        sd, effects = W[:, :1], W[:, 1:]
        return np.c_[(effects**2 / sd**3 - 1 / sd).sum(1) - 1, y - effects - effects / sd**2]

    bounds = [(0, None)] + [None] * groups
    funnel = ba.LogDensity(log_prob, np.append(1.0, np.zeros(groups)), gradient=gradient, bounds=bounds, batched=True)
    for method in ba.MAP(), ba.Laplace():
        with pytest.raises(ba.NotApplicable, match=r"cannot be found.*marginal-laplace"):
            method.fit(funnel.metered(6000))
