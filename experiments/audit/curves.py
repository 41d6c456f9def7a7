"""Least-squares curves with one hard weight θ, given which the others are linear and so Gaussian.

A fine grid over θ gives the posterior exactly. They make periodic likelihoods, curved ridges and plateaus.
"""

import numpy as np
from scipy import special, stats

import bayesapprox as ba
from experiments.audit import densities
from experiments.audit.truth import Problem, additive, over_grid, sobol


def periodic(rng, largest):
    """The frequency of a sinusoid at uneven times, from a start anywhere in its range; or a phase that wraps."""
    if rng.random() < 0.3:
        return densities.phase(rng, largest)
    x, high = np.sort(rng.uniform(0, rng.choice([10, 30, 100]), rng.choice([12, 20, 30]))), rng.choice([3.0, 10.0])
    noise, theta = rng.choice([0.3, 0.5, 0.8]), rng.uniform(0.1, 0.95) * high
    y = np.sin(theta * x) + noise * rng.normal(size=len(x))
    waves = [np.sin, np.cos, np.ones_like][: rng.choice([0, 0, 1, 2, 3] if largest > 3 else [0, 1])]

    def terms(theta, x):
        angle = theta * x
        return [0.0] + [wave(angle) for wave in waves] if waves else [np.sin(angle)]

    return _curve(rng, largest, terms, x, y, noise, np.linspace(0, high, 30_001), rng.uniform(0.05, 0.95) * high)


def curved_ridge(rng, largest):
    """An amplitude that trades off against θ, along a curve; or a banana."""
    if rng.random() < 0.4:
        return densities.banana(rng, largest)
    shape = [np.multiply, lambda k, x: x / (k + x), lambda k, x: np.exp(-k * (x + 2) / 4)][rng.integers(3)]
    x, noise = np.linspace(0.1, 1, 10), rng.choice([0.03, 0.1, 0.3])
    y = 2 * shape(rng.uniform(0.7, 2), x) + noise * rng.normal(size=len(x))
    grid = np.linspace(0.1, rng.choice([5, 10]), 8001)
    return _curve(rng, largest, lambda k, x: [0.0, shape(k, x)], x, y, noise, grid, 1.0, amplitude_sd=5)


def plateau(rng, largest):
    """The likelihood levels off some nats down, under a wide flat prior. That plateau may hold any share of mass."""
    grid = np.append(0, np.geomspace(1e-4, 10 ** rng.uniform(1.5, 5), 12_000))
    return _curve(rng, largest, *levelling(rng, rng.uniform(5, 18)), grid, 1.0)


def improper(rng, largest):
    """The same with no end to the prior: on a rate above zero, or on its log with the weights turned."""
    curve = levelling(rng, rng.uniform(5, 30))
    on_log = rng.random() < 0.4
    log_prob, init = endless(curve, on_log)
    bounds = [None if on_log else (0, None)] + [None] * (len(init) - 1)
    return densities.padded(rng, largest, log_prob, init, bounds, 1.0, None)


def endless(curve, on_log):
    """The log density of a levelling curve under a flat prior on θ or on its log, and a start."""
    terms, x, y, noise = curve

    def log_prob(W):
        if on_log:
            W = np.c_[np.exp(np.where(W[:, 0].real < 300, W[:, 0], 300)), W[:, 1:]]
        return _log_prob(W, terms, x, y, noise, 2)

    return log_prob, np.full(len(terms(1.0, x)), 0.7)


def levelling(rng, depth):
    """A curve that stops changing as θ grows, with noise that puts that limit about `depth` nats down."""
    shape = [lambda k, x: np.exp(-k * x), lambda k, x: x / (k + x), lambda k, x: _expit(k * (x - 1.7))]
    shape, x, free = shape[rng.integers(3)], np.linspace(0.5, 3, 10), rng.random() < 0.4
    curve = shape(rng.uniform(0.5, 1.5), x)
    noise = np.linalg.norm(curve - shape(1e9, x)) / np.sqrt(2 * depth)

    def terms(k, x):
        return [0.0, shape(k, x)] if free else [shape(k, x)]

    return terms, x, curve + noise * rng.normal(size=len(x)), noise


def _expit(z):
    """For complex numbers too."""
    return (1 + np.tanh(z / 2)) / 2


def _output(w, terms, x):
    """For one weight vector (d,), or for many as (d, k, 1)."""
    F, *scaled = terms(w[0], x)
    for j, term in enumerate(scaled, 1):
        F = F + w[j] * term
    return F


def _log_prob(W, terms, x, y, noise, amplitude_sd):
    misfit = np.square(y - _output(W.T[..., None], terms, x)).sum(1) / noise**2
    return -(misfit + np.square(W[:, 1:]).sum(1) / amplitude_sd**2) / 2


def _curve(rng, largest, terms, x, y, noise, grid, start, amplitude_sd=2):
    """F is the first of `terms(θ, x)` plus an amplitude times each of the others. θ is uniform over the grid."""
    beta, count = float(rng.choice([0.5, 1, 1, 1, 2])), len(terms(start, x)) - 1

    def given(theta):
        """The amplitudes' mean and the Cholesky factor of their precision, and the log marginal density of θ."""
        parts = np.stack(np.broadcast_arrays(*terms(theta[:, None], x)), axis=1) * np.sqrt(beta) / noise
        left, B = y * np.sqrt(beta) / noise - parts[:, 0], parts[:, 1:]
        precision = B @ B.swapaxes(1, 2) + beta * np.eye(count) / amplitude_sd**2
        information = B @ left[..., None]
        mean, factor = np.linalg.solve(precision, information), np.linalg.cholesky(precision)
        volume = np.log(np.sqrt(2 * np.pi) / np.diagonal(factor, axis1=1, axis2=2)).sum(1)
        return mean, factor, ((information * mean).sum((1, 2)) - np.square(left).sum(1)) / 2 + volume

    levels = sobol(rng, 1 + count)
    theta, weights, log_z = over_grid(grid, given(grid)[2], levels[:, 0])
    mean, factor, _ = given(theta)
    draws = np.c_[theta, (mean + np.linalg.solve(factor.swapaxes(1, 2), special.ndtri(levels[:, 1:, None])))[..., 0]]
    init, bounds = np.append(start, np.full(count, 0.7)), [(grid[0], grid[-1])] + [None] * count
    if rng.random() < 0.8:

        def log_prob(W):
            return _log_prob(W, terms, x, y, noise, amplitude_sd)

        return densities.padded(rng, largest, log_prob, init, bounds, beta, draws, weights, log_z)
    # The same as a model with a predictive, whose function takes one weight vector at a time.
    model = ba.LeastSquares(ba.Curve(lambda w, x: _output(w, terms, x), init, bounds), noise=noise)
    family, prior = additive(model, stats.norm(scale=noise)), ba.Ridge([0] + [amplitude_sd**-2.0] * count)
    return Problem(
        ba.Posterior(model, x, y, prior, beta=beta, tempering="posterior"),
        draws,
        weights,
        X_test=rng.uniform(0, x.max(), (2, 1)),
        predictive=lambda at: family.predictive(_output(draws.T[..., None], terms, at)[:, 0], weights),
        metrics=("mean-tv", "max-tv"),
    )
