"""ClosedForm with a learned noise under a plain Ridge, against sums over a grid and against refitting."""

import numpy as np
import pytest
from scipy import special, stats

import bayesapprox as ba

TEMPERATURES = [(1, "energy"), (4, "energy"), (0.5, "posterior"), (0.25, "likelihood")]


def line(rows, beta=1, tempering="energy", outlier=0.0, without=None):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(rows), rng.normal(size=rows)]
    y = X @ [1, 2] + 0.5 * rng.normal(size=rows) + outlier * (np.arange(rows) == 0)
    kept = np.arange(rows) != without
    model = ba.LeastSquares(noise="learn", noise_prior=ba.GammaPrecision(2, 0.5))
    return ba.Posterior(model, X[kept], y[kept], ba.Ridge([0.5, 2], [0.3, -0.2]), beta=beta, tempering=tempering)


@pytest.mark.parametrize("beta, tempering", TEMPERATURES)
def test_it_agrees_with_a_grid_over_all_three_weights(beta, tempering):
    posterior = line(12, beta, tempering)
    fit = ba.ClosedForm().fit(posterior)
    axes = np.linspace(-5, 6, 111), np.linspace(-5, 6, 111), np.linspace(-2.5, 4.5, 71)
    W = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3)
    W[:, 2] = np.exp(W[:, 2])
    log_mass = posterior.log_density(W) + np.log(W[:, 2]) + 3 * np.log(0.1)
    mass = special.softmax(log_mass)
    assert posterior.conjugate().log_z == pytest.approx(special.logsumexp(log_mass), abs=1e-4)
    assert fit.mean == pytest.approx(mass @ W, rel=1e-3)
    assert fit.cov == pytest.approx(np.cov(W.T, aweights=mass, ddof=0), rel=0.02, abs=1e-4)
    sd = W[:, 2] / np.sqrt(posterior.temperatures.energy)
    high = fit.predict([[1, 2]]).interval(0.9)[1]
    assert mass @ stats.norm.cdf(high, W[:, :2] @ [1, 2], sd) == pytest.approx(0.95, abs=1e-4)
    assert fit.predict([[1, 2]]).log_prob([6.0]) == pytest.approx(
        np.log(mass @ stats.norm.pdf(6, W[:, :2] @ [1, 2], sd)), abs=1e-4
    )


def test_under_a_flat_prior_the_quantiles_are_students():
    given = line(7)
    model = ba.LeastSquares(noise="learn", noise_prior=ba.GammaPrecision(1e-9, 1e-12))
    fit = ba.ClosedForm().fit(ba.Posterior(model, given.X, given.y))
    found = stats.linregress(given.X[:, 1], given.y)
    squares = np.sum(np.square(given.y - given.X @ [found.intercept, found.slope]))
    levels = np.array([0.001, 0.05, 0.5, 0.95])
    ends = fit.quantiles(levels)
    assert ends[:, 1] == pytest.approx(stats.t(5, found.slope, found.stderr).ppf(levels), rel=1e-6)
    assert ends[:, 2] == pytest.approx(np.sqrt(squares / stats.chi2(5).isf(levels)), rel=1e-3)
    assert stats.kstest(fit.sample(20_000)[:, 1], stats.t(5, found.slope, found.stderr).cdf).pvalue > 0.01
    assert stats.kstest(fit.sample(20_000)[:, 1], stats.norm(found.slope, found.stderr).cdf).pvalue < 1e-6


@pytest.mark.parametrize("beta, tempering", TEMPERATURES)
@pytest.mark.parametrize("outlier", [0, 300])
def test_leaving_a_row_out_is_refitting_without_it(beta, tempering, outlier):
    posterior = line(40, beta, tempering, outlier)
    scores = ba.ClosedForm().fit(posterior).loo().pointwise
    refit = ba.ClosedForm().fit(line(40, beta, tempering, outlier, without=1))
    assert scores[1] == pytest.approx(refit.predict(posterior.X[1:2]).log_prob(posterior.y[1:2])[0], abs=1e-6)
    if posterior.temperatures.likelihood == 1:  # a row's score is then a ratio of two evidences
        without = line(40, beta, tempering, outlier, without=0)
        assert scores[0] == pytest.approx(posterior.conjugate().log_z - without.conjugate().log_z, abs=1e-6)


def test_more_weights_than_rows_and_an_exact_fit():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4, 9)), rng.normal(size=4)
    fit = ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(noise="learn"), X, y, ba.Ridge(1.0)))
    noise = np.linspace(0.005, 15, 1500)
    mass = [stats.multivariate_normal(cov=X @ X.T + s * s * np.eye(4)).pdf(y) * np.exp(-s / y.std()) for s in noise]
    assert fit.mean[-1] == pytest.approx(np.average(noise, weights=mass), rel=0.01)
    with pytest.raises(ba.NotApplicable, match="exactly"):
        ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(noise="learn"), X.T, X.T @ y, ba.Ridge(1.0)))


def test_it_is_saved_whole(tmp_path):
    fit = ba.ClosedForm().fit(line(12))
    fit.save(tmp_path / "fit.nc")
    loaded = ba.load(tmp_path / "fit.nc")
    assert np.array_equal(loaded.predict([[1, 2]]).interval(), fit.predict([[1, 2]]).interval())
    assert loaded.log_evidence == fit.log_evidence
