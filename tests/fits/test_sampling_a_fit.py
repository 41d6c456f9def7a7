"""A few draws from a fit stand for all of it, whatever the order of its points."""

import numpy as np
import pytest

import bayesapprox as ba


@pytest.mark.parametrize("method", [ba.Taylor(), ba.Importance()], ids=["taylor", "psis"])
@pytest.mark.parametrize("count", [128, 512, 1024])
def test_draws_do_not_fall_in_step_with_a_sobol_sequence(method, count):
    fit = method.fit(ba.LogDensity(lambda W: -np.square(W).sum(1) / 2, np.ones(4), batched=True))
    for seed in range(6):
        drawn = fit.sample(count, seed)
        assert np.abs(drawn.mean(0)).max() < 4 / np.sqrt(count)
        assert np.abs(drawn.std(0) - 1).max() < 3 / np.sqrt(count)
