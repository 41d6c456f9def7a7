"""The predictive far outside the data, where the weights' uncertainty dwarfs the noise."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba

X = np.c_[np.ones(12), np.linspace(-1, 1, 12), np.linspace(-1, 1, 12) ** 2]
Y = X @ [0.5, 1, -1] + 0.1 * np.random.default_rng(2).normal(size=12)
COUNTS = np.array([2, 1, 4, 3, 3, 7, 5, 9, 8, 14, 12, 19])


@pytest.mark.parametrize("x", [2.0, 5.0, 40.0])
def test_a_curve_predicts_as_its_closed_form_does(x):
    curve = ba.Posterior(ba.LeastSquares(ba.Curve(lambda w, X: X @ w, np.ones(3)), 0.1), X, Y)
    exact = ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(noise=0.1), X, Y)).predict([1, x, x * x])
    y = exact.mean + np.sqrt(exact.variance) * np.linspace(-2, 2, 21)
    assert ba.Laplace().fit(curve).predict([1, x, x * x]).log_prob(y) == approx(exact.log_prob(y), abs=0.04)
    row = ba.compare(curve, "laplace", 1, X_test=[[1, x, x * x]]).table.iloc[0]
    assert row.error < 3 * row.error_se + 0.001 and row.verdict != "off"


def test_counts_far_outside_the_data():
    posterior, x = ba.Posterior(ba.Poisson(), X[:, :2], COUNTS, ba.Ridge(0.1)), np.array([1, 9.0])
    result = ba.compare(posterior, ["laplace"], 1, X_test=[x])
    fit = result.fit("laplace")
    # The counts are so large that their own noise is nothing: their logarithm is distributed as x·w is.
    eta = stats.norm(x @ fit.mean, np.sqrt(x @ fit.cov @ x))
    grid, other = eta.ppf(0.5) + eta.std() * np.linspace(-6, 6, 601), np.linspace(-12, 8, 2001)
    W = np.stack(np.broadcast_arrays(other, (grid[:, None] - other) / 9), axis=-1)
    truth = np.exp(special.logsumexp(posterior.log_density(W.reshape(-1, 2)).reshape(601, -1), axis=1))
    truth /= np.trapezoid(truth, grid)
    y, bulk = np.round(np.exp(grid)), slice(200, 401, 20)
    assert np.exp(result.reference().predict(x).log_prob(y[bulk])) * y[bulk] == approx(truth[bulk], rel=0.03)
    assert np.exp(fit.predict(x).log_prob(y[bulk])) * y[bulk] == approx(eta.pdf(grid[bulk]), rel=0.01)
    row, distance = result.table.iloc[0], np.trapezoid(np.abs(truth - eta.pdf(grid)), grid) / 2
    assert row.error == approx(distance, abs=3 * row.error_se + 0.1 * distance)


def test_an_interval_read_off_few_nodes_uses_all_of_the_gaussian():
    """Tempered counts are drawn from 512 of the nodes, and every eighth of those is no fair sample."""
    posterior = ba.Posterior(ba.Poisson(ba.Curve(lambda w, X: X @ w, [1.0, 1.0])), X[:, :2], COUNTS, beta=2)
    for x in ([1, 4.0], [3, 0.0]):
        predictive = ba.Laplace().fit(posterior).predict(x)
        drawn = predictive.sample(6000)
        ends = [np.mean(drawn <= end) for end in predictive.interval(0.8)]
        assert ends == approx([0.1, 0.9], abs=4 * np.sqrt(0.09 / 512))
