"""Other kinds' problems as most people write them: a function of one point, with no gradient."""

from dataclasses import replace

import bayesapprox as ba

#: Among so many weights, such a function gets a briefer first search and a sampler of its own.
_FEWEST, _MOST = 4, 10


def one_point_at_a_time(rng, largest, build):
    """The first of `build`'s problems to have so many weights. Its posterior at its own β becomes the density at 1."""
    problem = build(rng, _MOST)
    while not _FEWEST <= len(problem.posterior.names) <= _MOST:
        problem = build(rng, _MOST)
    given = problem.posterior
    bounds = list(zip(given.bounds.low, given.bounds.high, strict=True))
    density = ba.LogDensity(lambda w: given.values(w[None])[0], given.init, bounds=bounds)
    return replace(problem, posterior=density, log_z=None, metrics=("weights", "intervals"))
