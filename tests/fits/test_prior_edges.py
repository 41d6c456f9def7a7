"""A prior that cuts the posterior off is seen, and the end of a weight's natural range is not."""

import numpy as np
import pytest
from scipy import stats

import bayesapprox as ba
from bayesapprox.fits.quantities import Quantities
from bayesapprox.fits.sensitivity import remarks


def mean_of_readings(prior, reading):
    """The likelihood is N(reading, 1/3)."""
    return ba.Posterior(ba.LeastSquares(noise=1.0), np.ones((9, 1)), np.full(9, reading), prior)


def exact_fit(posterior, reading, low, high):
    exact = stats.truncnorm(3 * (low - reading), 3 * (high - reading), reading, 1 / 3)
    return ba.Approximation.from_draws(posterior, exact.rvs((4000, 1), random_state=0))


@pytest.mark.parametrize(
    ("low", "high", "reading", "cuts"),
    [(-1, 2, 2.5, True), (0, 9, -0.4, True), (-1, 2, 1.9, True), (-1, 2, 0.5, False), (-1, 2, 1.0, False)],
)
def test_a_uniform_prior_matters_only_where_it_cuts(low, high, reading, cuts):
    posterior = mean_of_readings([stats.uniform(low, high - low)], reading)
    fit = exact_fit(posterior, reading, low, high)
    assert bool(fit.sensitivity().diagnosis.iloc[0]) == cuts
    assert bool(remarks(Quantities(posterior), fit.sample(4000))) == cuts


def test_a_prior_function_that_ends_without_a_declared_bound():
    posterior = mean_of_readings(lambda w: 0.0 if w[0] < 2 else np.inf, 2.5)
    assert exact_fit(posterior, 2.5, -np.inf, 2).sensitivity().diagnosis.iloc[0]


def test_another_librarys_uniform_prior():
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Uniform(-1, 2)), 1 / 3), obs=2.5)
        numpyro.sample("k", dist.Binomial(20, numpyro.sample("share", dist.Uniform(0, 1))), obs=0)

    draws = {
        "level": stats.truncnorm(-10.5, -1.5, 2.5, 1 / 3).rvs((1, 4000), random_state=0),
        "share": stats.beta(1, 21).rvs((1, 4000), random_state=1),
    }
    found = ba.Approximation.from_draws(ba.from_numpyro(model), draws).sensitivity().diagnosis
    assert found["level"]
    assert not found["share"]
