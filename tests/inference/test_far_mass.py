"""A peak on a plateau, whose mean is known exactly."""

import numpy as np
import pytest
from pytest import approx

import bayesapprox as ba
from bayesapprox.core.doubts import Cause

PEAK, SD = 1.0, 0.1


def plateau(share, end):
    """A Gaussian peak, with `share` of the mass spread evenly from 0 to `end`; and its mean."""

    def log_prob(W):
        peak = np.log((1 - share) / (SD * np.sqrt(2 * np.pi))) - np.square((W[:, 0] - PEAK) / SD) / 2
        return np.logaddexp(peak, np.log(share / end))

    return ba.LogDensity(log_prob, [0.9], bounds=[(0, end)], batched=True), (1 - share) * PEAK + share * end / 2


@pytest.mark.parametrize(("share", "end"), [(3e-6, 3e4), (1e-4, 1e3), (1e-3, 1e3)])
def test_emcee_says_that_it_cannot_give_a_mean_that_rests_on_slight_far_mass(share, end):
    density, mean = plateau(share, end)
    assert mean - PEAK > 0.4 * SD
    fit = ba.Emcee().fit(density)
    assert [doubt.cause for doubt in fit.doubts] == [Cause.UNMIXED]
    assert "mean and sd of w0" in fit.warnings[0]
    assert fit.quantiles(np.array([0.5])) == approx(PEAK, abs=0.1 * SD)


@pytest.mark.parametrize(("share", "end"), [(1e-9, 1e3), (1e-4, 10), (0.3, 1e3)])
def test_emcee_is_right_and_silent_where_the_far_mass_is_negligible_or_well_sampled(share, end):
    density, mean = plateau(share, end)
    fit = ba.Emcee().fit(density)
    assert not fit.warnings
    assert fit.mean[0] == approx(mean, abs=4 * fit.sd()[0] / np.sqrt(fit.diagnostics["ess"]))
