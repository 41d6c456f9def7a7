"""A NumPyro model on other data, and at points where automatic differentiation goes wrong."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba

numpyro = pytest.importorskip("numpyro")
dist, sample = numpyro.distributions, numpyro.sample
jnp = pytest.importorskip("jax.numpy")


def counts(group, y, level=0.0):
    z = sample("z", dist.Normal(level, 1).expand([3]))
    sample("y", dist.Poisson(jnp.exp(z[group])), obs=y)


def data(seed, rows):
    rng = np.random.default_rng(seed)
    return {"group": rng.integers(0, 3, rows), "y": rng.poisson(3, rows), "level": rng.normal()}


def known(z, group, y, level):
    return stats.norm.logpdf(z, level).sum() + 0.5 * stats.poisson.logpmf(y, np.exp(z[group])).sum()


def test_each_shape_of_the_data_is_compiled_once(compilations):
    z = np.array([0.3, 1.0, -0.5])
    first = ba.from_numpyro(counts, kwargs=data(0, 600), beta=0.5)
    for posterior in first, first.with_data(**data(1, 7)):
        posterior.log_density(z)
    assert compilations
    compilations.clear()
    for given in data(2, 600), data(3, 7):
        other = first.with_data(**given)
        assert other.log_density(z) == approx(known(z, **given)) and other.init == approx(given["level"])
        assert np.array_equal(other.y, given["y"])
    assert first.log_density(z) == approx(known(z, **data(0, 600))) and not compilations
    for named, message in [({"group": np.full(600, 3)}, "count from 0"), ({"yy": 1}, "'yy', which is not among")]:
        with pytest.raises(ValueError, match=message):
            first.with_data(**named)


def test_what_the_model_reads_from_its_data_is_read_again():
    def model(group, y, seen):
        z = sample("z", dist.Normal(np.median(group), 1).expand([len(np.unique(group))]))
        with numpyro.plate("rows", len(y)):
            sample("y", dist.Normal(z[group], 1), obs=y, obs_mask=seen)

    first = ba.from_numpyro(model, (np.array([0, 1, 1]), np.zeros(3), np.array([True, True, False])))
    assert first.with_data(group=[0, 0, 1]).init[:2] == approx(0) and first.init[:2] == approx(1)
    assert first.with_data(seen=np.array([False, True, True])).names == ("z[0]", "z[1]", "y_unobserved[0]")


def test_gradients_are_derivatives_where_a_logit_is_zero():
    y = np.array([1, 0, 0, 0, 0])

    def model(y):
        p = sample("p", dist.Beta(1, 1))
        sample("y", dist.Binomial(2, logits=jnp.log(p) - jnp.log1p(-p)).expand([5]).to_event(1), obs=y)

    assert ba.from_numpyro(model, (y,)).gradient([0.5]) == approx(1 / 0.5 - 9 / 0.5)

    def by_hand(y):
        a = sample("a", dist.Normal())
        numpyro.factor("fit", -(jnp.clip(a, 0) + jnp.log1p(jnp.exp(-jnp.abs(a))) - a * y).sum())

    free = ba.from_numpyro(by_hand, (y,)).unconstrained()
    assert free.gradient(free.init) == approx(1 - 5 * special.expit(free.init) - free.init)


def test_a_result_must_be_its_guides_own():
    def model():
        sample("y", dist.Normal(sample("m", dist.Normal()), 1), obs=1.0)

    def guide():
        sample("m", dist.Normal(numpyro.param("centre", 0.0), numpyro.param("width", 1.0)))

    posterior = ba.from_numpyro(model)
    assert ba.Approximation.from_draws(posterior, (guide, {"centre": 4.0, "width": 0.1})).mean == approx(4, abs=0.01)
    diagonal = {"auto_loc": np.zeros(1), "auto_scale": np.ones(1)}
    for pair, message in [
        ((guide, {"centre": 4.0}), "lacks the guide's parameter 'width'"),
        ((numpyro.infer.autoguide.AutoLaplaceApproximation(model), diagonal), "has the parameter 'auto_scale'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ba.Approximation.from_draws(posterior, pair)
