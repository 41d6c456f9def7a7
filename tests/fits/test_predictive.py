"""The predictive of points, Gaussians and weighted draws; the architectures; and the export to ArviZ."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import gaussian, line, one_weight, orings, regression_data
from pytest import approx
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit

import bayesapprox as ba

A = ba.Approximation
LAWS = {
    "gaussian": (ba.LeastSquares(noise=2), lambda F: stats.norm(F, 2)),
    "student": (ba.StudentT(noise=2, df=5), lambda F: stats.t(5, F, 2)),
    "absolute": (ba.Absolute(noise=2), lambda F: stats.laplace(F, 2)),
    "quantile": (ba.Quantile(level=0.2), lambda F: stats.laplace_asymmetric(0.5, F, 2.5)),
    "own rho": (ba.Residual(lambda u: u + np.exp(-u)), stats.gumbel_r),
    "poisson": (ba.Poisson(), lambda F: stats.poisson(np.exp(F))),
    "own energy": (ba.EnergyModel(lambda w, y, x: y - w[0] * x + np.exp(w[0] * x - y), [1]), stats.gumbel_r),
}


@pytest.mark.parametrize("name", LAWS)
def test_weighted_draws_mix_their_laws(name):
    (model, law), x, weights = LAWS[name], np.array([0.5, 2.0]), np.array([0.25, 0.75])
    fit = A.from_draws(ba.Posterior(model, [1.0, 2.0], [1, 2]), [[0.2], [1.5], [9]], [*np.log(7 * weights), -np.inf])
    predictive, parts = fit.predict(x), law(np.outer([0.2, 1.5], x))
    assert predictive.mean == approx(weights @ parts.mean())
    assert predictive.noise_variance == approx(weights @ parts.var())
    assert predictive.weight_variance == approx(weights @ (parts.mean() - predictive.mean) ** 2)
    density = parts.pmf if name == "poisson" else parts.pdf
    assert predictive.log_prob([1, 7]) == approx(np.log(weights @ density([1, 7])))
    for end, level in zip(predictive.interval(0.9), (0.05, 0.95), strict=True):
        if name == "poisson":
            assert (weights @ parts.cdf(end - 1) < level).all()
            assert (level <= weights @ parts.cdf(end)).all()
        else:
            assert weights @ parts.cdf(end) == approx(level, abs=3e-3 if "own" in name else 1e-6)
    draws = predictive.sample(4000, seed=1)
    assert draws.shape == (4000, 2)
    assert (np.abs(draws.mean(0) - predictive.mean) < 4 * np.sqrt(predictive.variance / 4000)).all()
    assert (predictive.sample(4000, seed=1) == draws).all()


def test_noise_does_not_hide_the_weights_uncertainty():
    posterior = ba.Posterior(ba.LeastSquares(noise=10), np.ones(10), np.arange(10))
    predictive = ba.ClosedForm().fit(posterior).predict([1])
    assert (predictive.noise_variance[0], predictive.weight_variance[0]) == approx((100, 10))
    assert np.ravel(predictive.interval(0.9)) == approx(stats.norm.interval(0.9, 4.5, 110**0.5))
    assert np.ravel(predictive.mean_interval(0.9)) == approx(stats.norm.interval(0.9, 4.5, 10**0.5))
    point = ba.MAP().fit(posterior)
    assert point.predict([1]).weight_variance == 0
    assert not point.cov.any()
    assert np.ravel(point.predict([1]).mean_interval()) == approx([4.5, 4.5])


@given(st.floats(-5, 5), st.floats(0.01, 60))
def test_a_gaussian_through_the_logistic(mean, sd):
    predictive = A.from_gaussian(one_weight(), [mean], [[sd**2]]).predict([1.0])
    a = np.linspace(mean - 9 * sd, mean + 9 * sd, 200_001)
    assert predictive.probabilities[0, 1] == approx(np.trapezoid(expit(a) * stats.norm.pdf(a, mean, sd), a), abs=1e-8)
    assert np.ravel(predictive.mean_interval(0.8)) == approx(expit(stats.norm.interval(0.8, mean, sd)), abs=3e-3)


def test_rows_of_one_sample_share_their_weights():
    draws = A.from_gaussian(line(), [0, 0], np.diag([99, 0])).predict([[1, 0], [1, 5]]).sample(2000)
    assert np.corrcoef(draws.T)[0, 1] == approx(0.99, abs=0.005)


def test_classes_are_sampled_with_their_probabilities():
    fit = A.from_gaussian(ba.Posterior(ba.Softmax(labels="abc"), [1.0, 2], [0, 2]), [0.5, -1], np.eye(2))
    predictive = fit.predict([1.0])
    assert fit.posterior.names == ("b:w0", "c:w0")
    assert stats.chisquare(np.bincount(predictive.sample(9000)[:, 0]), 9000 * predictive.probabilities[0]).pvalue > 1e-3
    assert predictive.mean_interval()[0].shape == (1, 3)


def test_blocks_of_rows_do_not_change_the_answer():
    fit, X = ba.Taylor().fit(orings()), np.c_[np.ones(700), np.linspace(-4, 2, 700)]
    assert fit.predict(X).probabilities[-3:] == approx(fit.predict(X[-3:]).probabilities, abs=1e-14)


def test_an_undefined_prediction_is_an_error():
    posterior = ba.Posterior(ba.LeastSquares(ba.Curve(lambda w, x: w[0] * np.sqrt(x), [1])), [1, 2], [1, 2])
    with pytest.raises(ValueError, match="undefined at row 1"):
        ba.MAP().fit(posterior).predict([4, -1]).variance  # noqa: B018


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: A.from_point(line(), [1]), r"shape \(2,\)"),
        (lambda: A.from_gaussian(line(), [0, 0], -np.eye(2)), "positive semi-definite"),
        (lambda: A.from_gaussian(ba.LogDensity(sum, [0.5], bounds=[(0, 1)]), [0.5], [[1]]), "unconstrained"),
        (lambda: A.from_draws(ba.LogDensity(sum, [0.5], bounds=[(0, 1)]), [[2]]), "within the bounds"),
        (lambda: A.from_draws(line(), np.ones((3, 2)), [0, 0]), "log_weights"),
        (lambda: ba.MAP().fit(line()).predict(), "has inputs"),
        (lambda: ba.MAP().fit(line()).predict([[1, 2, 3]]), r"\(rows, 2\)"),
        (lambda: ba.MAP().fit(line()).predict(np.eye(2)).log_prob([1, 2, 3]), "each of the 2 rows"),
        (lambda: ba.MAP().fit(line()).predict(np.eye(2)).interval(90), "between 0 and 1"),
        (lambda: ba.MAP().fit(one_weight()).predict([1]).log_prob([2]), "classes 0 and 1"),
        (lambda: ba.Taylor(order=2), "3 or 4"),
        (lambda: ba.Laplace().fit(ba.Logistic()), "Expected a Posterior"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bases():
    x, new = np.linspace(0, 4, 9), np.array([0.3, 3.9])
    y, frame = np.sin(x), pd.DataFrame({"one": 1.0, "t": x})

    def fitted(basis, at):
        return ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(basis), x, y)).predict(at).mean

    assert fitted(ba.Polynomial(3), new) == approx(np.polyval(np.polyfit(x, y, 3), new))
    natural = CubicSpline(x, y, bc_type="natural")
    assert fitted(ba.Spline(9), [*new, 6]) == approx([*natural(new), natural(4) + 2 * natural(4, 1)])
    bumps = np.c_[np.ones(9), np.exp(-np.square(x[:, None] - [0, 2, 4]) / 8)]
    assert fitted(ba.Radial(3), x) == approx(bumps @ np.linalg.lstsq(bumps, y)[0])
    assert ba.Posterior(ba.LeastSquares(ba.Polynomial(2)), frame, y).names == ("constant", "t", "t^2")


def test_a_network_learns_what_a_line_cannot():
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = X[:, 0] * X[:, 1] > 0
    fit = ba.MAP().fit(ba.Posterior(ba.Logistic(ba.MLP(5)), X, y, ba.Ridge(0.05)))
    assert np.mean(fit.predict(X).probabilities.argmax(1) == y) > 0.95
    assert np.abs(fit.posterior.gradient(fit.mean)).max() < 1e-5


@pytest.mark.parametrize("method", [ba.MAP(), ba.ClosedForm(), ba.Taylor(), ba.Emcee(500)], ids=lambda m: m.name)
def test_arviz_reads_every_fit(method):
    X, y = regression_data(15, 2)
    fit = method.fit(ba.Posterior(ba.LeastSquares(), pd.DataFrame(X, columns=["a/b", "c d"]), y, ba.Ridge(1), beta=2))
    data = fit.to_arviz(800)
    assert pd.to_numeric(az.summary(data, kind="stats")["mean"]).tolist() == approx(fit.mean, abs=0.05)
    assert list(data.posterior.data_vars) == ["w"]
    assert (data.posterior.attrs["beta"], data.posterior.attrs["tempering"]) == (2, "energy")
    assert (data.posterior.attrs["draws"] == "approximate") == (method.name in ("map", "taylor"))
    assert ("log_likelihood" in data) == (method.name != "map")
    old = az.__version__.startswith("0.")
    if method.name != "map":
        loo = az.loo(data)
        assert (loo.elpd_loo if old else loo.elpd) == approx(ba.ClosedForm().fit(fit.posterior).loo(), abs=0.4)
    if method.name in ("map", "emcee"):
        assert az.plot_trace(data) is not None
        assert az.plot_pair(data) is not None
        assert (az.plot_ppc(data, num_pp_samples=5) if old else az.plot_ppc_dist(data, num_samples=5)) is not None
        plt.close("all")
    assert pickle.loads(pickle.dumps(fit)).log_evidence == fit.log_evidence


def test_arviz_is_not_given_a_log_likelihood_that_it_would_misread():
    cold = ba.Laplace().fit(line(beta=16, tempering="posterior")).to_arviz()
    assert "log_likelihood" not in cold
    assert "fit.loo()" in cold.posterior.attrs["log_likelihood_note"]
    assert "log_likelihood" in ba.Laplace().fit(line(tempering="posterior")).to_arviz()


def test_export_of_one_weight_and_one_row():
    assert ba.Laplace().fit(gaussian(1.0)).to_arviz(40).posterior.w.shape == (4, 10, 1)
    data = ba.Emcee(500).fit(ba.Posterior(ba.Logistic(), [1.0], [1], ba.Ridge(1))).to_arviz()
    assert data.log_likelihood.y.shape[::2] == data.posterior.w.shape[::2] == (4, 1)
    assert "ensembles" in data.posterior.attrs["chains"]
    assert len(az.summary(data)) == 1


@pytest.mark.parametrize("name", ["mean", "noise_variance", "weight_variance", "curve", "probabilities"])
def test_changing_an_array_that_was_read_leaves_the_predictive_alone(name):
    posterior = ba.Posterior(ba.Logistic(), [-1.0, 0, 1, 2], [0, 1, 0, 1], ba.Ridge(1))
    predictive = ba.Laplace().fit(posterior).predict([0.5])
    before = np.array(getattr(predictive, name))
    getattr(predictive, name)[:] = 7
    assert getattr(predictive, name) == approx(before)
