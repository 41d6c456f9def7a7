"""A remark on the prior names the weight whose prior is responsible, or is not made."""

import numpy as np
import pytest

import bayesapprox as ba
from bayesapprox.fits.quantities import Quantities
from bayesapprox.fits.sensitivity import remarks

RNG = np.random.default_rng(0)


def test_the_prior_of_another_weight_is_named():
    x = RNG.normal(size=50)
    X = np.c_[x, x + 0.2 * RNG.normal(size=50), RNG.normal(size=50)]
    posterior = ba.Posterior(ba.LeastSquares(noise=1.0), X, X @ [1, 5, 1], ba.Ridge([0.01, 2, 0.01]))
    W = ba.ClosedForm().fit(posterior).sample(4000)
    (remark,) = remarks(Quantities(posterior, ["w0"]), W)
    assert str(remark).startswith("The prior on 'w1' moves 'w0'")
    assert not remarks(Quantities(posterior, ["w2"]), W)


@pytest.mark.parametrize("centred", [True, False])
def test_the_lower_level_of_a_hierarchy_is_not_blamed(centred):
    numpyro = pytest.importorskip("numpyro")
    Normal, y = numpyro.distributions.Normal, np.array([-2.0, -1.5, -1, -0.5, 0, 0.5, 1, 2])

    def model():
        mu, tau = numpyro.sample("mu", Normal(0, 10)), numpyro.sample("tau", numpyro.distributions.HalfNormal(10))
        own = numpyro.sample("own", (Normal(mu, tau) if centred else Normal()).expand([8]))
        numpyro.sample("y", Normal(own if centred else mu + tau * own, 0.01), obs=y)

    # With so little noise, the posterior is that of a normal's mean and sd under flat priors.
    tau = np.sqrt(8 * y.var() / RNG.chisquare(6, 4000))[:, None]
    mu = y.mean() + tau * RNG.normal(size=(4000, 1)) / np.sqrt(8)
    level = y + 0.01 * RNG.normal(size=(4000, 8))
    posterior = ba.from_numpyro(model)
    W = np.c_[mu, tau, level if centred else (level - mu) / tau]
    assert ba.Approximation.from_draws(posterior, W).sensitivity().diagnosis["tau"]  # the whole prior does move it
    assert not remarks(Quantities(posterior, ["mu", "tau"]), W)
