"""Laplace, Taylor and their relatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    gaussian,
    grid,
    log_integral,
    logistic_data,
    logistic_on_grid,
    logistic_probability,
    one_weight,
    orings,
    regression_data,
)
from pytest import approx
from scipy import stats
from scipy.special import expit, softmax

import bayesapprox as ba
from bayesapprox.methods.expansion import smooth_mode, taylor_terms


@pytest.mark.parametrize(
    ("tempering", "beta", "mode", "log_zw", "exact", "point", "laplace", "third", "fourth"),
    [
        (
            "energy",
            1,
            0.7310418446,
            -1.5922969696,
            0.7301762992,
            0.7496155178,
            0.7118452348,
            0.7339554710,
            0.7353128559,
        ),
        (
            "energy",
            0.5,
            1.0071617836,
            -1.3130182550,
            0.6672161915,
            0.6803479586,
            0.6591653054,
            0.6695146899,
            0.6699224017,
        ),
        (
            "energy",
            4,
            0.3016744546,
            -2.2499488997,
            0.8331229225,
            0.8593675216,
            0.7849175097,
            0.8324834888,
            0.8355615192,
        ),
        (
            "posterior",
            0.5,
            0.7310418446,
            -0.1546242712,
            0.7143136208,
            0.7496155178,
            0.6880773134,
            0.7244481278,
            0.7275773954,
        ),
        (
            "posterior",
            4,
            0.7310418446,
            -8.7599345862,
            0.7444587226,
            0.7496155178,
            0.7380835481,
            0.7447912028,
            0.7449750314,
        ),
        (
            "likelihood",
            0.5,
            0.5035808918,
            -0.4814678542,
            0.6563281220,
            0.6803479586,
            0.6446683469,
            0.6624929538,
            0.6637014540,
        ),
        (
            "likelihood",
            4,
            1.2066978183,
            -7.0713092255,
            0.8517844447,
            0.8593675216,
            0.8358566543,
            0.8510783711,
            0.8518018124,
        ),
    ],
)
def test_one_logistic_weight(tempering, beta, mode, log_zw, exact, point, laplace, third, fourth):
    posterior = one_weight(beta=beta, tempering=tempering)
    methods = {"map": "map", "mle": "mle", "laplace": "laplace", "third": ba.Taylor(3), "fourth": ba.Taylor(4)}
    result = ba.compare(posterior, methods, beta, X_test=[1.5])
    found = [result.fit(label).predict([1.5]).probabilities[0, 1] for label in methods]
    assert found[:3] == approx([point, 0.9328658122, laplace], abs=1e-8)
    assert found[3:] == approx([third, fourth], abs=2e-4)
    assert result.fit("map").mean == approx([mode], abs=1e-8)
    assert result.reference().predict([1.5]).probabilities[0, 1] == approx(exact, abs=1e-6)
    assert log_integral(posterior.log_density, [0], [15]) == approx(log_zw, abs=1e-8)


def test_the_orings_at_launch():
    reference = ba.compare(orings(), "map", 1.0, X_test=[1, -3.9]).reference()
    assert reference.predict([1, -3.9]).probabilities[0, 1] == approx(0.9808701735, abs=2e-5)


def test_errors_fall_at_the_predicted_rates():
    """Integrated on a grid, since the Sobol nodes have an error floor of their own."""
    sizes, z = (200, 3200), grid([0, 0], [7, 7], 57)[0]
    errors = np.zeros((2, 4, 7))
    for i, n in enumerate(sizes):
        for seed in range(4):
            X, y = logistic_data(n, 2, seed)
            posterior = ba.Posterior(ba.Logistic(), X, y, ba.Ridge(0.16))
            mode, _ = smooth_mode(posterior, np.random.default_rng(0))
            W, normal = mode.w + z @ mode.root.T, np.exp(-np.square(z).sum(1) / 2)
            exact, p = softmax(logistic_on_grid(X, y, 0.16, W)), expit(W @ X[:20].T)
            terms = taylor_terms(posterior, mode, z, 0.05)
            weights = [normal * omega for omega in (1, *(ba.Taylor(k).correction(*terms)[: len(z)] for k in (3, 4)))]
            weights = [each / each.sum() for each in weights]
            predicted = [expit(X[:20] @ mode.w), *(each @ p for each in weights)]
            errors[i, seed] = [np.abs(q - exact @ p).mean() for q in predicted] + [
                np.abs(w - exact).sum() for w in weights
            ]
    slopes = np.diff(np.log(errors).mean(1), axis=0)[0] / np.log(sizes[1] / sizes[0])
    assert slopes[:2] == approx([-1, -1], abs=0.15)
    assert slopes[2:4] == approx([-1.9, -2.1], abs=0.35)
    assert slopes[4:6] == approx([-0.5, -1], abs=0.15)
    assert slopes[6] < -1.4


@given(st.integers(0, 999), st.sampled_from([3, 4]), st.floats(1, 100))
def test_taylor_is_always_a_distribution(seed, order, sd):
    X, y = logistic_data(6, 3, seed)
    fit = ba.Taylor(order, diagnose=False).fit(ba.Posterior(ba.Logistic(), X, y, ba.Ridge(sd**-2)))
    p = fit.predict(5 * X).probabilities
    assert (p >= 0).all()
    assert p.sum(1) == approx(1)


def test_taylor_improves_on_laplace_and_on_its_evidence():
    posterior = orings()
    exact = logistic_probability(posterior, 0.16, posterior.X)
    log_evidence = log_integral(posterior.log_density, [0, -2], [8, 10]) - np.log(2 * np.pi / 0.16)
    laplace, taylor = ba.Laplace().fit(posterior), ba.Taylor().fit(posterior)
    errors = [np.abs(fit.predict(posterior.X).probabilities[:, 1] - exact).mean() for fit in (laplace, taylor)]
    assert errors[1] < errors[0] / 5
    assert abs(taylor.log_evidence - log_evidence) < abs(laplace.log_evidence - log_evidence) / 2


def test_the_covariance_is_the_inverse_of_the_true_hessian():
    X, y = logistic_data(200, 20)
    X = X + 0.8 * X[:, 1:2]
    energy = ba.EnergyModel(lambda w, y, X: -y * (X @ w), np.zeros(20), ba.Classes(2))
    for model in (ba.Logistic(), energy):
        fit = ba.Laplace(diagnose=False).fit(ba.Posterior(model, X, y, ba.Ridge(0.1)))
        p = expit(X @ fit.mean)
        assert X.T @ (y - p) == approx(0.1 * fit.mean, abs=1e-6)
        assert fit.cov == approx(np.linalg.inv((X.T * p * (1 - p)) @ X + 0.1 * np.eye(20)), abs=1e-6)


def test_bounded_weights_are_expanded_in_their_logarithm():
    fit = ba.Laplace().fit(ba.LogDensity(lambda w: stats.lognorm.logpdf(w[0], 0.5), [3.0], bounds=[(0, None)]))
    assert fit.summary().iloc[0].tolist() == approx(
        [stats.lognorm.mean(0.5), stats.lognorm.std(0.5), *stats.lognorm.interval(0.9, 0.5)], rel=6e-3
    )
    assert fit.log_evidence == approx(0, abs=1e-6)
    assert not fit.warnings


@pytest.mark.parametrize("method", [ba.Laplace(), ba.Taylor()], ids=["laplace", "taylor"])
@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: ba.Posterior(ba.Absolute(), X, y, ba.Ridge(1)),
        lambda X, y: ba.Posterior(ba.Residual(np.abs), X, y, ba.Ridge(1)),
        lambda X, y: ba.Posterior(ba.LeastSquares(), X, y, ba.Lasso(30)),
        lambda X, y: ba.Posterior(ba.LeastSquares(), X, y, lambda w: 30 * np.abs(w).sum()),
        lambda X, y: ba.LogDensity(lambda w: -np.abs(y - X @ w).sum(), np.zeros(3)),
        lambda X, y: ba.LogDensity(lambda w: -w[0] if w[0] >= 0 else -np.inf, [1.0]),
        lambda X, y: ba.LogDensity(lambda w: -(w[0] ** 4), [1.0]),
    ],
    ids=["absolute", "own rho", "lasso", "own l1", "log density", "wall", "flat top"],
)
def test_no_curvature_is_invented(method, build):
    with pytest.raises(ba.NotApplicable, match="no curvature"):
        method.fit(build(*regression_data()))


def test_a_kink_beside_the_mode_is_a_warning():
    X, y = regression_data()
    assert "L1" in ba.Laplace().fit(ba.Posterior(ba.LeastSquares(), X, y, ba.Lasso(0.01))).warnings[0]
    assert "Huber" in ba.Laplace().fit(ba.Posterior(ba.Huber(), X, y)).warnings[0]


def two_modes(w):
    return np.logaddexp(-np.square(w - 6).sum() / 2, -np.square(w + 6).sum() * 2 + np.log(12))


@pytest.mark.parametrize("seed", range(5))
def test_a_fit_says_when_to_doubt_it(seed):
    separable = ba.Posterior(
        ba.Logistic(), np.c_[np.ones(6), [-3, -2, -1, 1, 2, 3]], [0, 0, 0, 1, 1, 1], ba.Ridge(1e-4)
    )
    heavy = ba.LogDensity(lambda w: -np.log1p(w * w).sum(), np.ones(3))
    assert "intervals are off" in " ".join(ba.Laplace().fit(separable, seed).warnings)
    assert "intervals are off" in " ".join(ba.Taylor().fit(heavy, seed).warnings)
    assert "another mode" in " ".join(ba.Laplace().fit(ba.LogDensity(two_modes, [5, 5]), seed).warnings)
    assert not ba.Laplace(diagnose=False).fit(separable, seed).warnings


def test_a_good_fit_is_silent():
    posterior = ba.Posterior(ba.Logistic(), *logistic_data(2000, 6), ba.Ridge(0.16))
    assert not any(ba.Laplace().fit(posterior, seed).warnings for seed in range(40))


def test_the_mixture_weighs_modes_by_mass():
    fit = ba.LaplaceMixture().fit(ba.LogDensity(two_modes, [5, 5]))
    assert fit.diagnostics["modes"] == 2
    assert fit.mean == approx([-3, -3], abs=1e-4)
    assert fit.log_evidence == approx(np.log(2 * np.pi * 4), abs=1e-4)


def test_importance_sampling_corrects_the_laplace_fit():
    posterior = orings()
    fit = ba.Importance().fit(posterior)
    assert fit.predict(posterior.X).probabilities[:, 1] == approx(
        logistic_probability(posterior, 0.16, posterior.X), abs=3e-3
    )
    assert ba.Importance().fit(ba.LogDensity(lambda w: -np.log1p(w * w).sum(), np.ones(3))).warnings


@pytest.mark.parametrize("gradient", [False, True])
def test_variational_fits_of_a_correlated_gaussian(gradient):
    cov = np.array([[4, 1.8], [1.8, 1]])
    full, diagonal = (ba.Variational(kind).fit(gaussian(cov, [1, 2], gradient)) for kind in ("full", "mean-field"))
    assert (full.cov, full.log_evidence) == (approx(cov, rel=1e-3), approx(0, abs=1e-5))
    assert diagonal.cov == approx(np.diag(1 / np.diag(np.linalg.inv(cov))), rel=1e-3)
    assert diagonal.log_evidence == approx(np.log(1 - 0.81) / 2, abs=1e-5)


def test_the_variational_fit_of_a_skewed_density():
    """For exp(3w − eʷ) the best Gaussian has variance 1/3 and mean log 3 − 1/6."""
    fit = ba.Variational().fit(ba.LogDensity(lambda w: 3 * w[0] - np.exp(w[0]), [0.0]))
    assert (fit.mean[0], fit.cov[0, 0]) == approx((np.log(3) - 1 / 6, 1 / 3), rel=0.01)
    low, high = np.log(stats.gamma(3).ppf([0.05, 0.95]))
    assert fit.diagnostics["interval_error"] == approx((fit.summary().low.iloc[0] - low) / (high - low), abs=0.015)


def test_gauss_newton_and_the_linearised_predictive():
    x, y = np.linspace(0, 2, 8), np.exp(np.linspace(0, 2, 8)) + np.random.default_rng(0).normal(size=8)
    posterior = ba.Posterior(
        ba.LeastSquares(ba.Curve(lambda w, x: w[0] * np.exp(w[1] * x), [1, 1])), x, y, ba.Ridge(0.1)
    )
    fit = ba.Laplace(curvature="gauss-newton", linearised=True).fit(posterior)
    a, b = fit.mean
    J = np.c_[np.exp(b * x), a * x * np.exp(b * x)]
    A = J.T @ J + 0.1 * np.eye(2)
    assert fit.cov == approx(np.linalg.inv(A))
    assert fit.predict(x).mean == approx(a * np.exp(b * x))
    assert fit.predict(x).weight_variance == approx(np.diag(J @ fit.cov @ J.T))
    assert ba.Laplace(curvature="diagonal").fit(posterior).cov == approx(np.diag(1 / np.diag(A)))
    assert ba.Laplace().fit(posterior).cov != approx(fit.cov)


def test_linearising_a_linear_model_changes_nothing():
    X, _ = regression_data()
    posterior = ba.Posterior(ba.Softmax(), X, np.arange(30) % 3, ba.Ridge(1))
    plain, linearised = (ba.Laplace(linearised=flag).fit(posterior).predict(X) for flag in (False, True))
    assert linearised.probabilities == approx(plain.probabilities)
    with pytest.raises(ba.NotApplicable):
        ba.Laplace(linearised=True).fit(gaussian(1.0))


def test_pareto_k_belongs_to_the_posterior_and_not_to_the_seed():
    shapes = {ba.Laplace().fit(orings(), seed).diagnostics["pareto_k"] for seed in range(5)}
    assert len(shapes) == 1
    assert shapes != {0}


def test_importance_sampling_follows_its_seed():
    first, again, other = (ba.Importance().fit(orings(), seed).mean.tolist() for seed in (1, 1, 2))
    assert first == again != other
