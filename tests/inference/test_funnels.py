"""Coordinates without funnels. The truths come from integrating the Gaussian effects out exactly."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.inference.funnels.coordinates import Centred
from bayesapprox.inference.funnels.noncentred import Noncentred
from bayesapprox.inference.funnels.scales import without_funnels

STEPS = 24
RNG = np.random.default_rng(3)
SEEN = np.cumsum(RNG.normal(0, 0.12, STEPS)) + RNG.normal(0, 0.1, STEPS)


def walk(gradient=True):
    """A random walk seen with noise. The first two weights are the log sds of its steps and of the noise."""

    def parts(W):
        return np.diff(W[:, 2:], prepend=0), SEEN - W[:, 2:], np.exp(-2 * W[:, :2])

    def log_prob(W):
        steps, errors, precisions = parts(W)
        squares = np.c_[np.square(steps).sum(1), np.square(errors).sum(1)]
        return -(W[:, :2] ** 2 / 8 + STEPS * W[:, :2] + precisions * squares / 2).sum(1)

    def slope(W):
        steps, errors, precisions = parts(W)
        squares = np.c_[np.square(steps).sum(1), np.square(errors).sum(1)]
        by_place = np.diff(steps, append=0) * precisions[:, :1] + errors * precisions[:, 1:]
        return np.c_[precisions * squares - STEPS - W[:, :2] / 4, by_place]

    return ba.LogDensity(log_prob, np.zeros(2 + STEPS), gradient=slope if gradient else None, batched=True)


def walk_by_steps():
    """The same walk in its non-centred form: the later weights are its steps, in their own sds."""

    def places(W):
        return np.c_[W[:, :2], np.exp(W[:, :1]) * np.cumsum(W[:, 2:], axis=1)]

    def log_prob(W):
        return centred.values(places(W)) + STEPS * W[:, 0]

    def slope(W):
        found = centred.gradients(at := places(W))
        by_scale = found[:, 0] + (found[:, 2:] * at[:, 2:]).sum(1) + STEPS
        return np.c_[by_scale, found[:, 1], np.exp(W[:, :1]) * np.cumsum(found[:, :1:-1], axis=1)[:, ::-1]]

    centred = walk()
    return ba.LogDensity(log_prob, np.zeros(2 + STEPS), gradient=slope, batched=True)


def exact_moments():
    """The means, sds and kurtoses of the two log sds."""
    values, vectors = np.linalg.eigh(np.minimum.outer(*[np.arange(1.0, STEPS + 1)] * 2))
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 2, 281)] * 2), axis=-1).reshape(-1, 2)
    variances = np.exp(2 * grid[:, :1]) * values + np.exp(2 * grid[:, 1:])
    mass = special.softmax(-(grid**2).sum(1) / 8 - (np.log(variances) + (SEEN @ vectors) ** 2 / variances).sum(1) / 2)
    offsets = grid - mass @ grid
    return mass @ grid, np.sqrt(mass @ offsets**2), mass @ offsets**4 / (mass @ offsets**2) ** 2


@pytest.fixture(scope="module", params=[walk, walk_by_steps])
def noncentred(request):
    return without_funnels(request.param().metered(), np.random.default_rng(0))


def test_both_scales_are_found_with_or_without_a_gradient(noncentred):
    plain = without_funnels(walk(gradient=False).metered(), np.random.default_rng(0))
    for density in noncentred, plain:
        assert isinstance(density, Noncentred)
        assert sorted(density.hierarchy.scales) == [0, 1]


def test_it_is_a_change_of_variables(noncentred):
    u = noncentred.init + np.random.default_rng(1).normal(0, 0.3, len(noncentred.init))
    moves = 1e-6 * np.eye(len(u))
    jacobian = (noncentred.to_declared(u + moves) - noncentred.to_declared(u - moves)) / 2e-6
    w = noncentred.to_declared(u[None])
    assert noncentred.log_density(u) == approx(
        noncentred.declared.log_density(w[0]) + np.linalg.slogdet(jacobian)[1], abs=1e-5
    )
    assert noncentred.from_declared(w)[0] == approx(u)
    numerical = (noncentred.values(u + moves) - noncentred.values(u - moves)) / 2e-6
    assert noncentred.gradient(u) == approx(numerical, rel=1e-5, abs=1e-4)
    assert noncentred.values_and_gradients(u[None])[1][0] == approx(noncentred.gradient(u))


EMCEE, NUTS = ba.Emcee(2000, max_evaluations=400_000), ba.NUTS(600, max_evaluations=200_000)


@pytest.mark.parametrize(("method", "form"), [(EMCEE, walk), (NUTS, walk), (NUTS, walk_by_steps)])
def test_two_weakly_determined_scales_have_their_full_width(method, form):
    (mean, sd, kurtosis), fit = exact_moments(), method.fit(form())
    count = fit.diagnostics["ess"]
    assert not fit.warnings
    assert (np.abs(fit.mean[:2] - mean) < 4 * sd / np.sqrt(count)).all()
    limit = 4 * np.sqrt((kurtosis - 1) / (4 * count))
    assert (np.abs(fit.sd()[:2] / sd - 1) < limit).all()
    control = without_funnels(walk().metered(), np.random.default_rng(0))
    assert (np.abs(np.sqrt(np.diag(np.linalg.inv(-control.hessian(control.init))))[:2] / sd - 1) > limit).any()


def test_a_well_determined_noise_is_left_alone():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X @ [1, 2, 3] + np.random.default_rng(1).normal(size=200)

    def log_prob(W):
        return -200 * W[:, 0] - np.square(y - W[:, 1:] @ X.T).sum(1) * np.exp(-2 * W[:, 0]) / 2

    density = ba.LogDensity(log_prob, np.zeros(4), batched=True).metered()
    assert without_funnels(density, np.random.default_rng(0)) is density


def by_groups(rows, groups=12):
    """The means of groups with so many rows each, in the non-centred form: log sd, the mean, and the effects."""
    seen = 3 + np.random.default_rng(2).normal(size=groups)

    def errors(W):
        return seen - W[:, 1:2] - np.exp(W[:, :1]) * W[:, 2:]

    def log_prob(W):
        return -(np.square(W * np.r_[1, 0.1, np.ones(groups)]).sum(1) + rows * np.square(errors(W)).sum(1)) / 2

    def slope(W):
        by_mean = rows * errors(W)
        by_effect = by_mean * np.exp(W[:, :1])
        return np.c_[(by_effect * W[:, 2:]).sum(1), by_mean.sum(1), by_effect] - W * np.r_[1, 0.01, np.ones(groups)]

    grid = np.linspace(-6, 3, 901)
    spreads = [(np.exp(2 * s) + 1 / rows) * np.eye(groups) + 100 for s in grid]
    mass = special.softmax([stats.multivariate_normal(cov=cov).logpdf(seen) for cov in spreads] - grid**2 / 2)
    density = ba.LogDensity(log_prob, np.zeros(2 + groups), gradient=slope, batched=True)
    return density, mass @ grid, np.sqrt(mass @ (grid - mass @ grid) ** 2)


def test_effects_that_their_data_pin_down_are_centred_and_others_are_left_alone():
    density, mean, sd = by_groups(rows=2000)
    result = ba.compare(density, ["laplace"], 1, metric="weights")
    reference, count = result.reference(), result.reference().diagnostics["ess"]
    assert not reference.warnings and reference.diagnostics["evaluations"] < 60_000
    assert abs(reference.mean[0] - mean) < 4 * sd / np.sqrt(count) < abs(result.fit("laplace").mean[0] - mean)
    assert abs(reference.sd()[0] / sd - 1) < 4 / np.sqrt(count)
    weak = by_groups(rows=2)[0].metered()
    assert without_funnels(weak, np.random.default_rng(0)) is weak


def test_centring_spares_gradients_where_the_data_outweigh_the_prior_only_tenfold():
    density, mean, sd = by_groups(rows=10)
    fit = ba.NUTS(1000).fit(density)
    assert not fit.warnings and fit.diagnostics["evaluations"] < 40_000
    assert abs(fit.mean[0] - mean) < 4 * sd / np.sqrt(fit.diagnostics["ess"])


@pytest.mark.parametrize("power", [1, -0.5], ids=["sd", "precision"])
def test_an_effect_whose_count_is_what_the_origin_predicts_is_centred_too(power):
    """Non-centred counts over an exposure of 30. At the origin, a count of 30 gives its effect no slope."""
    y = np.array([30, 12, 85, 30, 160, 41, 7, 66])

    def log_rates(W):
        return W[:, 1:2] + np.exp(power * W[:, :1]) * W[:, 2:]

    def log_prob(W):
        return log_rates(W) @ y - 30 * np.exp(log_rates(W)).sum(1) - np.square(W).sum(1) / 2

    def slope(W):
        errors = y - 30 * np.exp(log_rates(W))
        by_effect = np.exp(power * W[:, :1]) * errors
        return np.c_[power * (by_effect * W[:, 2:]).sum(1), errors.sum(1), by_effect] - W

    density = ba.LogDensity(log_prob, np.zeros(10), gradient=slope, batched=True).metered()
    assert Centred.of(density, np.empty(0, int)).powers.tolist() == [[0, 0, *[power] * 8]]
    assert without_funnels(density, np.random.default_rng(0)).hierarchy.scales.tolist() == [0]


def test_the_intercept_of_a_log_link_is_not_taken_for_a_precision():
    """Counts whose log rate is a level plus waves, which share a size. The level and log size come first."""
    waves = np.cos(np.pi * np.outer(np.arange(40), np.arange(40) + 0.5) / 40) / (3 + np.arange(40)[:, None] ** 2 / 8)
    y = np.random.default_rng(0).poisson(np.exp(1 + np.random.default_rng(1).normal(size=40) @ waves))
    precision = np.r_[0.25, 4, np.ones(40)]

    def log_rates(W):
        return W[:, :1] + np.exp(W[:, 1:2]) * W[:, 2:] @ waves

    def log_prob(W):
        return log_rates(W) @ y - np.exp(log_rates(W)).sum(1) - np.square(W) @ precision / 2

    def slope(W):
        errors = y - np.exp(log_rates(W))
        by_wave = np.exp(W[:, 1:2]) * errors @ waves.T
        return np.c_[errors.sum(1), (by_wave * W[:, 2:]).sum(1), by_wave] - W * precision

    density = ba.LogDensity(log_prob, np.zeros(42), gradient=slope, batched=True).metered()
    for seed in range(8):
        found = without_funnels(density, np.random.default_rng(seed))
        assert found is density or 0 not in found.hierarchy.scales


def test_a_noise_precision_is_not_taken_to_multiply_the_coefficients():
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = X @ [1, 2, 3] + np.random.default_rng(1).normal(size=40)

    def log_prob(W):
        squares = np.square(y - W[:, 1:] @ X.T).sum(1)
        return 20 * W[:, 0] - (np.exp(W[:, 0]) * squares + np.square(W[:, 1:] / 100).sum(1)) / 2

    def slope(W):
        errors, precision = y - W[:, 1:] @ X.T, np.exp(W[:, :1])
        return np.c_[20 - precision[:, 0] * np.square(errors).sum(1) / 2, precision * errors @ X - W[:, 1:] / 1e4]

    assert Centred.of(ba.LogDensity(log_prob, np.zeros(4), gradient=slope, batched=True), np.empty(0, int)) is None
    assert Centred.of(by_groups(rows=5)[0], np.empty(0, int)).scales.tolist() == [0]
