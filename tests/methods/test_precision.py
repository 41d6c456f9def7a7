"""Densities at the edge of what floating point can hold: far bounds, large constants and noise."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import differences, monte_carlo_errors, regression_data
from pytest import approx

import bayesapprox as ba
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.bounds import Bounds

X, Y = regression_data(50, 3, seed=4)
MEAN, SD = np.linalg.lstsq(X, Y)[0], np.sqrt(np.diag(np.linalg.inv(X.T @ X)))


def squares(W):
    return -np.square(Y - W @ X.T).sum(-1) / 2


@pytest.mark.parametrize(
    ("ends", "unit"),
    [
        ((-1e16, 1e16), 1),
        ((-1e10, 1e25), 1),
        ((-1e20, None), 1),
        ((None, 1e99), 1),
        ((-sys.float_info.max, sys.float_info.max), 1),
        ((-3, 7), 1e-14),
        ((-2, None), 1e-18),
    ],
)
def test_bounds_far_from_the_weights_change_nothing(ends, unit):
    density = ba.LogDensity(lambda W: squares(W / unit), unit * np.ones(3), bounds=[ends] * 3, batched=True)
    assert ba.MAP().fit(density).mean / unit == approx(MEAN, abs=1e-5)
    fit = ba.Laplace().fit(density)
    assert not fit.warnings
    assert (fit.mean / unit, fit.sd() / unit) == (approx(MEAN, abs=1e-5), approx(SD, rel=1e-4))
    assert max(monte_carlo_errors(ba.Emcee(500).fit(density), unit * MEAN, unit * SD)) < 4


@given(st.sampled_from([(-2.0, 5.0), (-3.0, 3.0), (-4.0, np.inf), (-np.inf, 2.0), (-1.0, np.inf)]), st.floats(-3, 3))
def test_a_centred_map_agrees_with_its_inverse_and_derivatives(ends, u):
    for centred in (True, False):
        bounds, at = Bounds(np.array(ends[:1]), np.array(ends[1:]), np.array([centred])), np.array([u])
        slope = differences(bounds.constrain, at)[0]
        assert bounds.unconstrain(bounds.constrain(at)) == approx(at, abs=1e-12)
        assert bounds.pullback(at, np.ones(1)) == approx(slope)
        assert bounds.log_jacobian(at) == approx(np.log(np.abs(slope[0])), abs=1e-8)
        assert bounds.log_jacobian_gradient(at) == approx(differences(bounds.log_jacobian, at), abs=1e-8)


@pytest.mark.parametrize("constant", [-1e5, 1e7, -1e9])
def test_a_constant_changes_nothing(constant):
    density = ba.LogDensity(lambda W: constant + squares(W), np.ones(3), batched=True)
    for method in (ba.Laplace(), ba.Taylor(), ba.Importance()):
        fit = method.fit(density)
        assert not fit.warnings
        assert (fit.mean, fit.sd()) == (approx(MEAN, abs=2e-3), approx(SD, rel=0.01))


def test_a_constant_that_swamps_the_higher_derivatives_is_named():
    with pytest.raises(ba.NotApplicable, match="large constant"):
        ba.Taylor().fit(ba.LogDensity(lambda W: 1e13 + squares(W), np.ones(3), batched=True))


def jitter(W):
    """A fixed function of the weights that looks like standard normal noise."""
    return np.sqrt(2) * np.sin(1e12 * np.sin(W @ [1.0, 2.3, 3.7]))


@pytest.mark.parametrize("size", [1e-8, 1e-5, 1e-2])
def test_noise_is_measured(size):
    assert size / 3 < derivatives.noise(lambda W: squares(W) + size * jitter(W), MEAN) < 3 * size
    assert derivatives.noise(squares, MEAN) == 0
    assert derivatives.noise(lambda W: -np.abs(W - MEAN).sum(1), MEAN) == 0


@pytest.mark.parametrize(
    "log_prob",
    [
        lambda W: squares(W).astype("f4").astype(float),
        lambda W: squares(W.astype("f4")),
        lambda W: squares(W) + 1e-6 * jitter(W),
        lambda W: squares(W) + 1e-4 * jitter(W),
    ],
    ids=["float32 values", "float32 weights", "a tight solver", "a loose solver"],
)
def test_noise_is_allowed_for(log_prob):
    density = ba.LogDensity(log_prob, np.zeros(3), batched=True)
    for method in (ba.Laplace(), ba.Taylor()):
        fit = method.fit(density)
        assert not fit.warnings
        assert (fit.mean, fit.sd()) == (approx(MEAN, abs=3e-3), approx(SD, rel=0.02))
    assert ba.compare(density, "laplace", 1).table.verdict[0] == "ok"


def test_much_noise_is_named():
    density = ba.LogDensity(lambda W: squares(W) + 0.01 * jitter(W), np.zeros(3), batched=True)
    assert "noise of about" in ba.Laplace().fit(density).warnings[0]
    assert max(monte_carlo_errors(ba.Emcee(500).fit(density), MEAN, SD)) < 4


@pytest.mark.parametrize("curvature", [5, 100])
def test_a_curved_ridge_is_no_kink(curvature):
    fit = ba.Laplace().fit(
        ba.LogDensity(lambda w: -(w[0] ** 2) / 8 - (w[1] - curvature * w[0] ** 2) ** 2 / 2, [0.3, 1])
    )
    assert fit.cov == approx(np.diag([4, 1]), abs=0.01)
    assert "intervals are off" in " ".join(fit.warnings)
