"""MAP, Laplace and variational fits among hundreds and thousands of weights, against closed forms."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.inference.optimise import hessian
from bayesapprox.numerics.curvature import Dense, LowRank
from bayesapprox.numerics.draws import latin_nodes


def density(log_prob, gradient, init, **options):
    return ba.LogDensity(log_prob, init, gradient=gradient, batched=True, **options)


def ridged(d, stretch=(30.0, 8.0)):
    """A Gaussian with scales over four decades and some long ridges: the density, its mean and its curvature."""
    rng = np.random.default_rng(d)
    basis = np.linalg.qr(rng.normal(size=(d, len(stretch))))[0]
    truth = LowRank(10 ** rng.uniform(-2, 2, d), basis, np.array(stretch))
    mean = 3 * truth.draw(rng.normal(size=d))

    def gradient(W):
        return -truth.multiply(W - mean)

    return density(lambda W: (gradient(W) * (W - mean)).sum(1) / 2, gradient, np.zeros(d)), mean, truth


def test_dense_laplace_is_exact_for_a_gaussian():
    posterior, mean, truth = ridged(700, (30.0, 0.1))
    fit = ba.Laplace().fit(posterior)
    assert isinstance(fit.curvature, Dense)
    assert not fit.warnings
    assert np.abs((fit.centre - mean) / truth.sd()).max() < 1e-3
    assert fit.curvature.sd() == approx(truth.sd(), rel=1e-4)
    assert fit.log_evidence == approx(truth.log_volume(), abs=1e-3)
    assert np.abs((ba.MAP().fit(posterior).mean - mean) / truth.sd()).max() < 1e-3


def test_truncated_laplace_finds_the_ridges_without_a_square_array(monkeypatch):
    monkeypatch.setattr(hessian, "MOST_DENSE", 100)
    d = 2200
    posterior, mean, truth = ridged(d, (100.0, 30.0, 0.2))
    tracemalloc.start()
    fit = ba.Laplace(diagnose=False).fit(posterior)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d
    assert "cut down" in fit.warnings[0]
    assert np.abs((fit.centre - mean) / truth.sd()).max() < 1e-2
    assert fit.curvature.sd() == approx(truth.sd(), rel=0.05)


def test_a_truncation_that_costs_much_says_how_much(monkeypatch):
    """Every pair of weights is correlated, which no low rank can hold."""
    monkeypatch.setattr(hessian, "MOST_DENSE", 100)
    d = 1000
    partner = np.arange(d) ^ 1
    pairs = density(
        lambda W: -(W * (W - 0.8 * W[:, partner])).sum(1) / 2, lambda W: 0.8 * W[:, partner] - W, np.ones(d)
    )
    fit = ba.Laplace(diagnose=False).fit(pairs)
    said = int(fit.warnings[0].split("up to ")[1].split("%")[0]) / 100
    assert said == approx(np.abs(fit.curvature.sd() * 0.6 - 1).max(), abs=0.05)
    assert said > 0.3


def test_laplace_names_the_one_skewed_weight():
    shapes = np.full(200, 1e4)
    shapes[17] = 2
    gammas = density(
        lambda W: np.log(W) @ (shapes - 1) - W @ shapes,
        lambda W: (shapes - 1) / W - shapes,
        np.full(200, 3.0),
        bounds=[(0, None)] * 200,
    )
    assert "interval of w17" in ba.Laplace().fit(gammas).warnings[0]
    assert ba.MAP().fit(gammas).mean == approx(1 - 1 / shapes, rel=1e-3)


def centred_hierarchy(d):
    """log τ, then effects that are seen with unit noise."""
    y = np.random.default_rng(0).normal(0, 1.1, d - 1)

    def log_prob(W):
        spread = np.square(W[:, 1:]).sum(1) * np.exp(-2 * W[:, 0])
        return (2 - d) * W[:, 0] - (np.exp(2 * W[:, 0]) + spread + np.square(y - W[:, 1:]).sum(1)) / 2

    def gradient(W):
        slope = W[:, 1:] * np.exp(-2 * W[:, :1])
        return np.c_[2 - d - np.exp(2 * W[:, 0]) + (slope * W[:, 1:]).sum(1), y - W[:, 1:] - slope]

    return density(log_prob, gradient, np.zeros(d))


@pytest.mark.parametrize(
    ("posterior", "reason"),
    [
        (centred_hierarchy(150), "funnel"),
        (
            density(lambda W: -np.square(W[:, 1:]).sum(1) / 2, lambda W: -W * (np.arange(150) > 0), np.ones(150)),
            "w0 is flat",
        ),
        (
            density(
                lambda W: -np.exp(-W[:, 0]) - np.square(W[:, 1:]).sum(1) / 2,
                lambda W: np.c_[np.exp(-W[:, 0]), -W[:, 1:]],
                np.ones(150),
            ),
            "w0",
        ),
    ],
    ids=["funnel", "flat", "asymptote"],
)
def test_a_missing_mode_is_refused(posterior, reason):
    for method in ba.MAP(), ba.Laplace():
        with pytest.raises(ba.NotApplicable, match=reason):
            method.fit(posterior)


def test_a_start_on_a_saddle_is_left():
    wells = density(
        lambda W: -np.square(W[:, 0] ** 2 - 1) - np.square(W[:, 1:]).sum(1),
        lambda W: np.c_[4 * W[:, 0] * (1 - W[:, 0] ** 2), -2 * W[:, 1:]],
        np.zeros(150),
    )
    assert abs(ba.MAP().fit(wells).mean[0]) == approx(1, abs=1e-3)


@pytest.mark.parametrize("d", [10, 150])
def test_variational_fits_need_no_mode(d):
    fit = ba.Variational("mean-field").fit(centred_hierarchy(d))
    assert fit.diagnostics["elbo_gradient"] < 0.05
    # At the optimum, the expected gradient is zero.
    gradients = fit.posterior.gradient(fit.sample(4000)) * fit.sd()
    assert np.abs(gradients.mean(0)).max() < 0.2


@pytest.mark.parametrize("d", [12, 800])
def test_mean_field_has_the_conditional_sds_and_low_rank_the_marginal_ones(d, tmp_path):
    posterior, mean, truth = ridged(d)
    conditional = np.diag(truth.multiply(np.eye(d))) ** -0.5
    bounds = []
    for method, sd in (ba.Variational("mean-field"), conditional), (ba.Variational("low-rank", rank=2), truth.sd()):
        fit = method.fit(posterior)
        assert bool(fit.warnings) == (method.covariance == "mean-field")
        assert np.abs((fit.centre - mean) / truth.sd()).max() < 0.05
        assert fit.curvature.sd() == approx(sd, rel=0.06)
        bounds.append(fit.log_evidence - truth.log_volume())
    assert bounds[0] < -2
    assert bounds[1] == approx(0, abs=0.3)
    fit.save(tmp_path / "fit.nc")
    assert ba.load(tmp_path / "fit.nc", model=posterior).sample(3) == approx(fit.sample(3))


def test_what_would_take_too_long_says_so_at_once():
    X = np.random.default_rng(0).normal(size=(4, 3100))
    posterior = ba.Posterior(ba.Logistic(), X, [0, 1, 0, 1], ba.Ridge(1.0)).metered()
    for method in ba.Variational("full"), ba.Laplace(curvature="diagonal"):
        with pytest.raises(ba.NotApplicable, match="too long"):
            method.fit(posterior)
    assert posterior.meter.spent == 0


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(1, 200))
def test_latin_nodes_have_exact_marginals(d, half):
    z = latin_nodes(d, 2 * half, np.random.default_rng(d))
    assert z[:half] == approx(-z[half:])
    assert z.var(0) == approx(1)
    assert stats.kstest(z[:, -1], "norm").statistic < 1 / half


def test_a_fit_far_above_the_reference_is_as_plainly_off_as_one_far_below():
    posterior = ba.LogDensity(lambda W: -np.square(W).sum(1) / 2, [0.0], batched=True)
    fits = {str(shift): ba.Approximation.from_gaussian(posterior, [shift], [[1.0]]) for shift in (-20, 20)}
    table = ba.compare(posterior, fits, 1).table
    assert table.verdict.tolist() == ["off", "off"]
    assert table.error.tolist() == approx([20, 20], rel=0.01)
    assert table.error_se.max() < 0.5
