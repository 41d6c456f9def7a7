"""Weighted Sobol points, against distributions that are known exactly."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.inference.importance.sampler import are_reliable, piloted
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.mixture import StudentMixture


def sample_of(density, seed, count):
    search = ModeSearch(density.metered().unconstrained(), np.random.default_rng(seed)).begin()
    return piloted(search).extended(count)


def log_gammas(shapes):
    def gradient(W):
        return shapes - np.exp(W)

    return ba.LogDensity(
        lambda W: (shapes * W - np.exp(W)).sum(1), np.zeros(len(shapes)), gradient=gradient, batched=True
    )


@pytest.mark.parametrize("shapes", [np.array([1.0, 2, 30]), np.full(60, 8.0)], ids=["few", "many"])
def test_skewed_weights_are_sampled_evenly_and_exactly(shapes):
    sample = sample_of(log_gammas(shapes), 0, 8192)
    assert sample.efficiency > 0.7 and are_reliable(sample.log_weights)
    assert sample.log_integral == approx(special.gammaln(shapes).sum(), abs=0.02)
    mean = sample.weights @ sample.density.to_declared(np.concatenate(sample.points))
    se = np.sqrt(special.polygamma(1, shapes) / sample.ess)
    assert (np.abs(mean - special.digamma(shapes)) < 4 * se).all()
    assert (np.abs(mean - np.log(shapes)) > 4 * se).all()  # the control: the mode is not the mean


def test_the_scatter_of_the_replicates_is_the_error():
    shapes, scores = np.array([1.0, 3, 3, 9]), []
    for seed in range(40):
        sample = sample_of(log_gammas(shapes), seed, 2048)
        first = sample.density.to_declared(np.concatenate(sample.points))[:, 0].reshape(sample.log_weights.shape)
        below = (special.softmax(sample.log_weights, axis=1) * (first < stats.loggamma.ppf(0.05, 1))).sum(1)
        scores.append((below.mean() - 0.05) / stats.sem(below))
    # Student's t with 7 degrees of freedom has a root mean square of 1.18.
    assert np.sqrt(np.mean(np.square(scores))) == approx(1.18, rel=0.35)


@pytest.mark.parametrize("turned", [False, True])
def test_a_long_tail_is_sampled_though_the_first_weights_are_even(turned):
    """Along one direction, 3% of the mass lies in a shoulder three sds out. A pilot about the mode seldom meets it."""
    turn = stats.ortho_group.rvs(6, random_state=0) if turned else np.eye(6)

    def log_prob(W):
        X = W @ turn
        along = np.logaddexp(
            np.log(0.97) + stats.norm.logpdf(X[:, 0]), np.log(0.03) + stats.norm.logpdf(X[:, 0], -4, 1.5)
        )
        return along - np.square(X[:, 1:]).sum(1) / 2

    exact = 0.97 * stats.norm.cdf(-4) + 0.03 / 2
    shares = []
    for seed in range(12):
        sample = sample_of(ba.LogDensity(log_prob, np.zeros(6), batched=True), seed, 2048)
        shares.append(sample.weights @ (sample.density.to_declared(np.concatenate(sample.points)) @ turn[:, 0] < -4))
    assert shares == approx([exact] * 12, rel=0.5)


@pytest.mark.parametrize(("shape", "reliable"), [(0.2, True), (0.9, False)])
def test_weights_with_a_heavy_tail_are_not_trusted(shape, reliable):
    assert are_reliable(shape * np.random.default_rng(0).standard_exponential((8, 1000))) == reliable


def test_levels_become_points_of_the_mixture():
    roots = np.array([[[1, 0], [0.8, 0.6]], [[0.2, 0], [0, 3]]])
    mixture = StudentMixture(np.array([0.7, 0.3]), np.array([[0.0, 0], [4, 1]]), roots, defence=0.3)
    points = mixture.from_levels(np.random.default_rng(0).random((40_000, 3)))
    # Under the mixture, the mean of any other density over the mixture's own is 1.
    other = stats.multivariate_normal([2, 0], 2 * np.eye(2))
    ratios = np.exp(other.logpdf(points) - mixture.log_prob(points))
    assert ratios.mean() == approx(1, abs=4 * stats.sem(ratios))
    wrong = np.exp(other.logpdf(points / 2) - mixture.log_prob(points / 2))
    assert wrong.mean() != approx(1, abs=4 * stats.sem(wrong))


def test_nuts_keeps_the_energy_of_each_draw():
    from bayesapprox.inference.mcmc.nuts.kernel import Nuts
    from bayesapprox.inference.mcmc.sampler import Sampler

    density = log_gammas(np.array([3.0])).metered()
    chains = Sampler(Nuts(density, np.random.default_rng(0)), np.inf).sample(200)
    heights = density.values(chains.draws.reshape(-1, 1)).reshape(chains.draws.shape[:2])
    assert not chains.statistics["diverging"].any()
    # What is left of the energy is kinetic, so it is never negative if the two are in step.
    assert (chains.statistics["energy"] + heights).min() >= 0
    assert (np.roll(chains.statistics["energy"], 1, axis=1) + heights).min() < 0
