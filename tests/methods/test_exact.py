"""The closed forms, against textbook formulas, quadrature and refitting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, line, log_integral, powers, regression_data
from pytest import approx
from scipy import stats

import bayesapprox as ba


@pytest.mark.parametrize(
    ("tempering", "beta", "mean", "variance", "log_zw", "log_zh", "loo"),
    [
        ("energy", 1, 2.6, 2.6, -2.9729636338, 1.8378770664, -3.9953998988),
        ("energy", 0.5, 2.6, 5.2, -2.9695372240, 2.5310242470, -4.8957267302),
        ("energy", 4, 2.6, 0.65, -4.3798164532, 0.4515827053, -2.7523219935),
        ("posterior", 0.5, 2.6, 4.2, -0.5514086534, 2.5310242470, -4.4760447673),
        ("posterior", 4, 2.6, 1.4, -14.7297047937, 0.4515827053, -3.4345664115),
        ("likelihood", 0.5, 2.3846153846, 3.6153846154, -1.0437395142, 1.8378770664, -4.3304995900),
        ("likelihood", 4, 2.6976744186, 1.5116279070, -12.6890589761, 1.8378770664, -3.5828359761),
    ],
)
def test_three_points(tempering, beta, mean, variance, log_zw, log_zh, loo):
    posterior = line(beta=beta, tempering=tempering)
    for method in (ba.ClosedForm(), ba.Laplace(), ba.Taylor()):
        fit = method.fit(posterior)
        predictive = fit.predict([1, 3])
        assert (predictive.mean[0], predictive.variance[0]) == approx((mean, variance), rel=1e-6)
        assert fit.log_evidence == approx(log_zw - log_zh, abs=1e-6)
        assert fit.loo() == approx(loo, abs=0.06 if method.name == "taylor" else 1e-8) or fit.loo().warnings
        assert not fit.warnings
    assert ba.MLE().fit(posterior).mean == approx([7 / 6, 0.5])


@given(st.floats(0.05, 20), st.sampled_from(TEMPERINGS), st.integers(0, 99))
def test_error_bars_and_a_centred_ridge(beta, tempering, seed):
    X, y = regression_data(8, 3, seed=seed)
    sd, strength, center = np.linspace(0.2, 2, 8), np.array([0.1, 1, 3]), np.array([1, 0, -2])
    model = ba.LeastSquares(noise=ba.Column(3))
    fit = ba.ClosedForm().fit(
        ba.Posterior(model, np.c_[X, sd], y, ba.Ridge(strength, center), beta=beta, tempering=tempering)
    )
    inside, power, prior = powers(beta, tempering)
    cov = np.linalg.inv(inside * power * X.T / sd**2 @ X + prior * np.diag(strength))
    assert fit.cov == approx(cov)
    assert fit.mean == approx(cov @ (inside * power * X.T @ (y / sd**2) + prior * strength * center))
    assert fit.predict(np.r_[X[0], 5.0]).noise_variance == approx([25 / inside])
    if tempering == "energy":
        marginal = stats.multivariate_normal(X @ center, (np.diag(sd**2) + X / strength @ X.T) / beta)
        assert fit.log_evidence == approx(marginal.logpdf(y))


def test_beta_is_the_inverse_temperature():
    sds = [np.sqrt(ba.ClosedForm().fit(line(beta=beta)).cov[0, 0]) for beta in (0.25, 1, 4)]
    assert np.divide(sds, sds[1]) == approx([2, 1, 0.5])


@pytest.mark.parametrize("beta", [0.1, 1, 1000])
def test_under_energy_map_never_reaches_the_exact_predictive(beta):
    exact, point = (method.fit(line(beta=beta)).predict([1, 3]) for method in (ba.ClosedForm(), ba.MAP()))
    ratio = exact.variance[0] / point.variance[0]
    assert (ratio - 1 - np.log(ratio)) / 2 == approx(0.3222442775)


def test_an_ill_conditioned_design_keeps_its_digits():
    """With unit columns its condition number is above 1e9, so the normal equations are singular in float64."""
    X = np.vander(np.linspace(-9, -3, 80), 11)
    w = np.poly(np.linspace(-8.5, -3.5, 10))
    assert np.linalg.cond(X / np.linalg.norm(X, axis=0)) > 1e9
    posterior = ba.Posterior(ba.LeastSquares(), X, X @ w)
    for method in (ba.ClosedForm(), ba.MLE(), ba.Laplace(diagnose=False)):
        assert method.fit(posterior).mean == approx(w, rel=1e-3)


def conjugate(X, y, **options):
    model = ba.LeastSquares(noise="learn", noise_prior=ba.GammaPrecision(2.0, 0.7))
    return ba.Posterior(model, X, y, ba.Ridge(0.5, relative=True), **options)


def test_a_learned_noise_gives_the_student_t():
    X, y = regression_data(9, 2)
    fit, A, x = ba.ClosedForm().fit(conjugate(X, y)), X.T @ X + 0.5 * np.eye(2), np.array([1, 2.5])
    m = np.linalg.solve(A, X.T @ y)
    shape, rate = 2 + 9 / 2, 0.7 + (y @ y - m @ A @ m) / 2
    expected = stats.t(2 * shape, x @ m, np.sqrt(rate / shape * (1 + x @ np.linalg.solve(A, x))))
    predictive = fit.predict(x)
    assert predictive.log_prob([-40, 0, 3]) == approx(expected.logpdf([-40, 0, 3]))
    assert np.ravel(predictive.interval(0.95)) == approx(expected.interval(0.95))
    assert predictive.variance == approx([expected.var()])
    assert fit.log_evidence == approx(stats.multivariate_t(np.zeros(9), 0.35 * (np.eye(9) + 2 * X @ X.T), 4).logpdf(y))
    assert fit.summary().loc["noise", "low"] == approx(stats.gamma(shape, scale=1 / rate).ppf(0.95) ** -0.5)
    draws = fit.sample(40_000)
    assert (np.abs(draws.mean(0) - fit.mean) < 4 * draws.std(0) / 200).all()
    assert draws.var(0) == approx(np.diag(fit.cov), rel=0.06)


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_the_conjugate_form_holds_at_any_beta(tempering):
    X, y = regression_data(12, 1)
    posterior = conjugate(X, y, beta=1.8, tempering=tempering)
    fit = ba.ClosedForm().fit(posterior)
    log_zw = log_integral(posterior.unconstrained().log_density, [fit.mean[0], -0.5], [4, 3])
    prior = posterior.prior().unconstrained()
    log_zh = log_integral(prior.log_density, [0, 1], [40, 4], 1201)
    assert fit.log_evidence == approx(log_zw - log_zh, abs=1e-4)
    refits = [
        ba.ClosedForm().fit(posterior.on_rows(np.arange(12) != i)).predict(X[i]).log_prob(y[i]) for i in range(12)
    ]
    assert fit.loo().pointwise == approx(np.ravel(refits))


@pytest.mark.parametrize(
    ("model", "regularizer", "reason"),
    [
        (ba.StudentT(), ba.Ridge(1), "no closed-form"),
        (ba.LeastSquares(), ba.Lasso(1), "only under Ridge"),
        (ba.LeastSquares(noise="learn", noise_prior=stats.halfnorm()), ba.Ridge(1), "default prior or a Gamma"),
        (ba.LeastSquares(ba.MLP(2)), ba.Ridge(1), "non-linear"),
    ],
)
def test_without_a_closed_form_it_says_why(model, regularizer, reason):
    with pytest.raises(ba.NotApplicable, match=reason):
        ba.ClosedForm().fit(ba.Posterior(model, *regression_data(), regularizer))
