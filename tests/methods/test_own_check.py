"""A fit's estimate of its own error, against posteriors whose quantiles are known."""

import re

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba

LEVELS = np.array([0.05, 0.5, 0.95])


def true_error(fit, exact):
    """From the exact quantiles (3, d)."""
    return (np.abs(fit.quantiles(LEVELS) - exact) / (exact[2] - exact[0])).max()


def log_gammas(shapes, gradient=True):
    """The density, and its quantiles (3, d)."""
    shapes = np.asarray(shapes, float)
    slope = (lambda W: shapes - np.exp(W)) if gradient else None
    density = ba.LogDensity(lambda W: W @ shapes - np.exp(W).sum(1), np.log(shapes), gradient=slope, batched=True)
    return density, np.log(stats.gamma(shapes).ppf(LEVELS[:, None]))


def hierarchy(groups):
    """Effects in standard form under a half-normal sd, which is on the log scale; and that weight's quantiles."""
    y = np.random.default_rng(0).normal(0, 1.15, groups)

    def log_prob(W):
        sd, z = np.exp(W[:, :1]), W[:, 1:]
        return W[:, 0] - sd[:, 0] ** 2 / 2 - (z**2 + (y - sd * z) ** 2).sum(1) / 2

    def gradient(W):
        sd, z = np.exp(W[:, :1]), W[:, 1:]
        return np.c_[1 - sd**2 + ((y - sd * z) * sd * z).sum(1, keepdims=True), (y - sd * z) * sd - z]

    log_sd = np.linspace(-10, 3, 4000)
    spread = np.hypot(1, np.exp(log_sd))[:, None]
    mass = special.softmax(log_sd - np.exp(2 * log_sd) / 2 + stats.norm(0, spread).logpdf(y).sum(1))
    density = ba.LogDensity(log_prob, np.zeros(groups + 1), gradient=gradient, batched=True)
    return density, np.interp(LEVELS, np.cumsum(mass), log_sd)


@pytest.mark.parametrize("seed", range(20))
def test_the_estimate_is_the_true_error(seed):
    """Over 250 such posteriors, the estimate was this close on 248."""
    rng = np.random.default_rng(seed)
    shapes = np.exp(rng.uniform(np.log(1.5), np.log(200), rng.integers(1, 6)))
    density, exact = log_gammas(shapes, gradient=seed % 2)
    fit = ba.Laplace().fit(density)
    error = true_error(fit, exact)
    assert fit.diagnostics["interval_error"] == approx(error, abs=0.035, rel=0.25)
    assert 0.05 < error < 0.1 or bool(fit.warnings) == (error > 0.05)


@pytest.mark.parametrize("method", [ba.Laplace(), ba.Variational(), ba.Variational("mean-field")], ids=str)
def test_the_figure_in_a_warning_is_true(method):
    density, exact = log_gammas([40, 1, 40])
    fit = method.fit(density)
    (said,) = re.findall(r"of w1 is out by about ([\d.]+)", fit.warnings[-1])
    assert float(said) == approx(true_error(fit, exact), rel=0.25)


@pytest.mark.parametrize("method", [ba.Taylor(), ba.Importance(), ba.Pathfinder()], ids=str)
def test_a_fit_is_judged_after_its_correction(method):
    density, exact = log_gammas([8, 10, 30])
    fit = method.fit(density)
    assert true_error(fit, exact) < 0.03
    assert not fit.warnings
    assert ba.Laplace().fit(density).warnings


@pytest.mark.parametrize(("d", "gradient"), [(2, False), (40, False), (40, True), (300, True)])
def test_a_nearly_gaussian_posterior_is_checked_cheaply_and_silently(d, gradient):
    density = log_gammas(np.full(d, 2000), gradient)[0]
    checked, unchecked = density.metered(), density.metered()
    assert not ba.Laplace().fit(checked).warnings
    ba.Laplace(diagnose=False).fit(unchecked)
    assert d > 2 or checked.meter.spent - unchecked.meter.spent < 1500


@pytest.mark.parametrize("seed", range(3))
def test_short_chains_find_the_error_in_a_hierarchy(seed):
    density, exact = hierarchy(120)
    fit = ba.Variational("mean-field").fit(density, seed)
    assert np.abs(fit.quantiles(LEVELS)[:, 0] - exact).max() > 0.2 * np.ptp(exact)
    assert "of w0" in fit.warnings[-1]
    assert fit.diagnostics["interval_error"] > 0.1


def test_the_joint_laplace_of_a_hierarchy_points_to_the_marginal_one():
    assert "marginal-laplace" in ba.Laplace().fit(hierarchy(30)[0]).warnings[-1]


def test_the_users_limit_ends_the_check_and_keeps_the_fit():
    density = log_gammas([500, 500])[0]
    whole = density.metered()
    expected = ba.Laplace().fit(whole)
    fit = ba.Laplace().fit(density.metered(whole.meter.spent - 10))
    assert fit.mean == approx(expected.mean)
    assert "cut short" in fit.warnings[0]


def test_a_variational_fit_notices_a_second_mode():
    def log_prob(W):
        return np.logaddexp(-np.square(W - 6).sum(1) / 2, -np.square(W + 6).sum(1) / 2)

    fit = ba.Variational().fit(ba.LogDensity(log_prob, [5.0, 5.0], batched=True))
    exact = np.tile(stats.norm.ppf([[0.1], [0.5], [0.9]]) + np.array([[-6], [0], [6]]), 2)
    assert fit.diagnostics["interval_error"] == approx(true_error(fit, exact), rel=0.15)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e6])
def test_pathfinder_does_not_depend_on_an_inputs_unit(unit):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(100), rng.normal(unit, unit / 4, 100)]
    y = 500 + 40 * X[:, 1] / unit + rng.normal(0, 20, 100)
    posterior = ba.Posterior(ba.LeastSquares(noise="learn"), X, y)
    line = stats.linregress(X[:, 1], y)
    for seed in range(3):
        assert ba.Pathfinder().fit(posterior, seed).mean[1] == approx(line.slope, abs=0.1 * line.stderr)


def overlapping_mixture(centres):
    """Two means, two sds and a share. With equal prior `centres` for the means, the labels can swap."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=500) + np.where(rng.random(500) < 0.4, -0.75, 0.75)

    def parts(W):
        z = (y - W[:, :2, None]) / W[:, 2:4, None]
        return z, np.log(np.c_[W[:, 4], 1 - W[:, 4]] / W[:, 2:4])[..., None] - z * z / 2

    prior_mean = np.append(centres, [0, 0])
    prior_sd = np.array([2 if centres[0] == centres[1] else 0.1] * 2 + [2, 2])

    def log_prob(W):
        prior = 4 * np.log(W[:, 4] * (1 - W[:, 4])) - np.square((W[:, :4] - prior_mean) / prior_sd).sum(1) / 2
        return np.logaddexp(*parts(W)[1].swapaxes(0, 1)).sum(1) + prior

    def gradient(W):
        z, logs = parts(W)
        shares = special.softmax(logs, axis=1)
        counts = shares.sum(2) + 4
        slopes = np.c_[(shares * z).sum(2), (shares * (z * z - 1)).sum(2)] / W[:, [2, 3, 2, 3]]
        of_share = counts[:, 0] / W[:, 4] - counts[:, 1] / (1 - W[:, 4])
        return np.c_[slopes - (W[:, :4] - prior_mean) / prior_sd**2, of_share]

    bounds = [None, None, (0, None), (0, None), (0, 1)]
    return ba.LogDensity(log_prob, [-0.5, 0.5, 1, 1, 0.5], gradient=gradient, bounds=bounds, batched=True)


@pytest.mark.parametrize("corrected", [False, True])
def test_marginal_laplace_notices_that_a_mixtures_labels_can_swap(corrected):
    method = ba.MarginalLaplace(corrected=corrected)
    assert "about 50% of the mass" in method.fit(overlapping_mixture([0, 0])).warnings[0]
    assert "mass" not in " ".join(method.fit(overlapping_mixture([-0.75, 0.75])).warnings)
