"""Variational fits and Pathfinder: their answers, their cost, and what they say of themselves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.methods import pathfinder
from bayesapprox.numerics.lbfgs import ascend


def gaussian(cov, mean=3.0):
    precision = np.linalg.inv(cov)

    def gradient(W):
        return (mean - W) @ precision

    return ba.LogDensity(
        lambda W: (gradient(W) * (W - mean)).sum(1) / 2, np.zeros(len(cov)), gradient=gradient, batched=True
    )


def correlated(rho):
    return gaussian(np.array([[1, rho], [rho, 1]]))


def log_gamma(shapes):
    """The logarithms of independent gamma variables."""
    return ba.LogDensity(
        lambda W: (shapes * W - np.exp(W)).sum(1), 0 * shapes, gradient=lambda W: shapes - np.exp(W), batched=True
    )


def test_the_climb_backs_off_an_overflow_and_shows_its_path():
    def steep(x):
        with np.errstate(all="ignore"):
            return (3e4 * x - np.exp(1e4 * x)).sum(), 3e4 - 1e4 * np.exp(1e4 * x)

    path = []
    end = ascend(steep, np.zeros(1), 50, 1e-3, path.append)
    assert end.x == approx(np.log(3) / 1e4, rel=1e-6)
    assert path[-1] is end and (np.diff([each.value for each in path]) > 0).all()


@settings(max_examples=10)
@given(st.floats(-0.999, 0.999))
def test_mean_field_knows_by_how_much_it_is_too_narrow(rho):
    fit, ratio = ba.Variational("mean-field").fit(correlated(rho)), np.sqrt(1 - rho**2)
    assert fit.sd() == approx(ratio, rel=0.01)
    assert fit.diagnostics["sd_ratio"] == approx(ratio, rel=0.02)
    assert abs(ratio - 0.85) < 0.02 or bool(fit.warnings) == (ratio < 0.85)


def test_kinks_are_not_taken_for_correlations():
    kinked = ba.LogDensity(
        lambda w: -np.abs(w).sum() - w @ w / 100, [1.0, 2, 3], gradient=lambda w: -np.sign(w) - w / 50
    )
    assert not ba.Variational("mean-field").fit(kinked).warnings


def test_a_hierarchy_that_starts_far_from_its_data_is_fitted_cheaply():
    """Centred, so it has no mode; and on the way from zero its sd overflows."""
    y = np.random.default_rng(0).normal(240, 15, 30)

    def log_prob(W):
        mean, log_sd, a = W[:, :1], W[:, 1:2], W[:, 2:]
        return (-log_sd - (a - mean) ** 2 * np.exp(-2 * log_sd) / 2 - (y - a) ** 2 / 8).sum(1) + W[:, 1]

    def gradient(W):
        mean, log_sd, a = W[:, :1], W[:, 1:2], W[:, 2:]
        slope = (a - mean) * np.exp(-2 * log_sd)
        return np.c_[slope.sum(1), (slope * (a - mean)).sum(1) - 29, (y - a) / 4 - slope]

    density = ba.LogDensity(log_prob, np.zeros(32), gradient=gradient, batched=True).metered()
    fit = ba.Variational("mean-field").fit(density)
    assert fit.mean[0] == approx(y.mean(), abs=0.1)
    assert np.exp(fit.mean[1]) == approx(np.sqrt(y.var(ddof=1) - 4), rel=0.04)
    assert density.meter.spent < 15_000


@pytest.mark.parametrize(
    ("log_prob", "reason"),
    [
        (lambda W: -((W[:, 0] - W[:, 1]) ** 2), "improper"),
        (lambda W: np.where(W[:, 0] > 0, -W[:, 0] - W[:, 1] ** 2, -np.inf), "Declare bounds"),
    ],
)
def test_a_refusal_gives_the_true_reason(log_prob, reason):
    with pytest.raises(ba.NotApplicable, match=reason):
        ba.Variational("mean-field").fit(ba.LogDensity(log_prob, [1.0, 1], batched=True))


def test_the_estimate_on_a_path_is_that_of_bfgs():
    from scipy.optimize import LbfgsInvHessProduct

    rng = np.random.default_rng(0)
    root, steps = rng.normal(size=(9, 9)), rng.normal(size=(3, 9))
    changes = steps @ root @ root.T
    found = pathfinder._bfgs(np.ones(9), list(zip(steps, changes, strict=True)))
    assert found.solve(np.eye(9)) == approx(LbfgsInvHessProduct(steps, changes).todense())


def test_pathfinder_corrects_its_gaussians_for_skew_at_any_beta():
    shapes = np.array([12.0, 20, 40])
    fit = ba.Pathfinder().fit(log_gamma(shapes).at(0.5))
    exact = stats.loggamma(shapes / 2, np.log(2))
    error = exact.std() * np.sqrt(fit.weights @ fit.weights)
    assert (np.abs(fit.mean - exact.mean()) < 3 * error).all()
    assert (np.abs(np.log(shapes) - exact.mean()) > 3 * error).all()  # which the mode would fail
    assert fit.log_evidence == approx((special.gammaln(shapes / 2) + shapes / 2 * np.log(2)).sum(), abs=0.02)


def test_pathfinder_weighs_the_modes_that_its_paths_find():
    def terms(W):
        return np.log([0.8, 0.2]) + stats.norm.logpdf(W, [-2, 2], 0.3)

    def gradient(W):
        return (special.softmax(terms(W), axis=1) * ([-2, 2] - W)).sum(1, keepdims=True) / 0.09

    two = ba.LogDensity(lambda W: special.logsumexp(terms(W), axis=1), [0.0], gradient=gradient, batched=True)
    assert ba.Pathfinder(paths=12).fit(two).mean == approx(-1.2, abs=0.03)


def test_pathfinder_says_when_it_cannot_be_trusted_or_cannot_serve():
    root = np.random.default_rng(0).normal(size=(60, 60))
    assert "Pareto k" in ba.Pathfinder().fit(gaussian(root @ root.T + np.eye(60))).warnings[0]
    with pytest.raises(ba.NotApplicable, match="gradient"):
        ba.Pathfinder().fit(ba.LogDensity(lambda w: -w @ w, [1.0]))


def test_pathfinder_is_as_near_as_blackjaxs():
    blackjax, jax = pytest.importorskip("blackjax"), pytest.importorskip("jax")
    shapes = np.array([8.0, 15, 30, 60])
    exact = stats.loggamma(shapes)

    def draws(key):
        peer = blackjax.vi.pathfinder
        state, _ = peer.approximate(key, lambda w: (shapes * w - jax.numpy.exp(w)).sum(), np.zeros(4))
        return peer.sample(key, state, 4000)[0]

    with jax.enable_x64(True):
        theirs = np.asarray(jax.jit(draws)(jax.random.key(0)))
    one = pathfinder._best_on_path(log_gamma(shapes), np.zeros(4), np.random.default_rng(0))
    assert np.abs((one.w - theirs.mean(0)) / exact.std()).max() < 0.3
    assert np.abs(np.log(one.curvature.sd() / exact.std())).max() < 0.25
    ours = ba.Pathfinder().fit(log_gamma(shapes)).mean
    assert np.abs(ours - exact.mean()).max() < np.abs(theirs.mean(0) - exact.mean()).max()
