"""Models with a latent field, for the marginal Laplace methods and for the reference that integrates the field.

Each effect is integrated out on a grid of its own, which leaves a density of one or two weights.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
from scipy.interpolate import RectBivariateSpline

import bayesapprox as ba
from experiments.audit import hierarchies
from experiments.audit.targets import Target
from experiments.audit.truth import Problem, from_grid, from_plane, over_grid, sobol, up_to

_SD = "sd(intercept|g)"
_SLOPE_PRECISION = 0.04
_LOG_SDS = (-9, 3)


def logistic(rng, largest):
    """Yes-or-no answers in small groups, where Laplace's method on the effects is poor, or in large ones."""
    x, effects = _design(rng, up_to(rng, largest - 2, (6, 15, 40)), rng.choice([2, 4, 12]), rng.choice([0.2, 1, 2.5]))
    y = 1 * (0.8 * x + effects > rng.logistic(size=x.shape))
    return _grouped(rng, ba.Logistic(_groups()), x, y, lambda y, F: special.log_expit(F * (2 * y - 1)), (-6, 9), 14)


def counts(rng, largest):
    x, effects = _design(rng, up_to(rng, largest - 2, (6, 15, 40)), rng.choice([2, 5]), rng.choice([0.1, 0.7]))
    y = rng.poisson(np.exp(0.4 * x + effects))
    return _grouped(rng, ba.Poisson(_groups()), x, y, lambda y, F: y * F - np.exp(F), (-3, 4), 6)


def two_slopes(rng, largest):
    """A robust regression in which three rows in five follow the further slope, so the nearer one holds no mass."""
    x, effects = _design(rng, up_to(rng, largest - 2, (6, 8, 12)), 20, 0.5)
    further = rng.choice([-1, 1]) * rng.uniform(5, 10)
    y = np.where(np.arange(20) < 8, 0.5, further) * x + effects + rng.normal(0, 0.3, x.shape)
    model = ba.StudentT(_groups(), df=3, noise=0.3)
    return _grouped(rng, model, x, y, lambda y, F: -2 * np.log1p((y - F) ** 2 / 0.27), further + np.array([-1, 1]), 2.5)


def _groups():
    return ba.Grouped("g", group_sd=1)


def _design(rng, groups, rows, spread):
    """The input (groups, rows), and each group's effect."""
    return rng.normal(size=(groups, rows)), rng.normal(0, spread, (groups, 1))


def _grouped(rng, model, x, y, log_likelihood, slopes, reach):
    """F = slope · x + the group's effect. The slope lies within `slopes`, and every effect within `reach` of zero."""
    # The cells are finest about zero, where a small sd puts all the effects.
    edges = reach * np.sinh(np.linspace(-4, 4, 402)) / np.sinh(4)
    effects = (edges[1:] + edges[:-1]) / 2
    grid = np.linspace(*slopes, 601)
    by_group = np.array([log_likelihood(y[..., None], (slope * x)[..., None] + effects).sum(1) for slope in grid])
    tops = by_group.max(2, keepdims=True)
    log_sds = np.linspace(*_LOG_SDS, 481)
    # The outermost cells reach to infinity, since a group whose answers are all alike has a likelihood that does.
    prior = np.diff(special.ndtr(edges[1:-1, None] / np.exp(log_sds)), axis=0, prepend=0, append=1)
    table = np.array([np.log(each @ prior + 1e-300).sum(0) for each in np.exp(by_group - tops)]) + tops.sum(1)
    table += log_sds - np.exp(log_sds) - _SLOPE_PRECISION * grid[:, None] ** 2 / 2
    spline = RectBivariateSpline(grid, log_sds, np.maximum(table, table.max() - 200))
    draws, weights = from_plane(lambda P: spline.ev(*P.T), [slopes, _LOG_SDS], sobol(rng, 2))
    X = pd.DataFrame({"x": x.ravel(), "g": np.repeat(np.arange(len(x)), x.shape[1])})
    return Problem(
        ba.Posterior(model, X, y.ravel(), ba.Ridge(_SLOPE_PRECISION)),
        np.column_stack([draws[:, 0], np.exp(draws[:, 1])]),
        weights,
        metrics=("intervals",),
        quantities={"slope": lambda W: W[:, 0], "sd": lambda W: W[:, 1]},
        variables=("x", _SD),
    )


def tree(rng, largest, wrong):
    """A normal hierarchy as a plain function. A `wrong` split leaves out some effects, or takes in a scale."""
    shape = [hierarchies.groups, hierarchies.nested, hierarchies.walk][rng.integers(3)]
    problem = hierarchies.hierarchy(rng, min(largest, 20 if wrong else 60), shape, centred=rng.random() < 0.5)
    if not wrong:
        return replace(problem, offers_draws=False)
    names = problem.posterior.names
    effects = list(names[len(problem.quantities) :])
    methods = {
        "effects left out": ba.MarginalLaplace(latent=effects[:-2]),
        "effects left out, corrected": ba.MarginalLaplace(latent=effects[:-2], corrected=True),
        "a scale put in": ba.MarginalLaplace(latent=[names[0], *effects[1:]]),
    }
    return replace(problem, methods=methods)


def squares(rng, largest):
    """Each effect is seen through its square, so most have two modes. The first weight is the log of their sd."""
    count = up_to(rng, largest - 1, (3, 5, 12))
    lean, noise = rng.uniform(0.1, 0.6), rng.choice([0.5, 1.5])
    y = rng.uniform(1, 6, count)

    def log_prior(T):
        return 4 * T - 2 * np.exp(T)

    def log_effects(T, X, y):
        return -T - np.square((X - lean) * np.exp(-T)) / 2 - np.square((y - X * X) / noise) / 2

    def log_prob(W):
        return log_prior(W[:, 0]) + log_effects(W[:, :1], W[:, 1:], y).sum(1)

    # The sd takes the values of a fine grid, so that each effect can be drawn from one table.
    log_sds, effects = np.linspace(-2, 2.5, 901), np.linspace(-4.5, 4.5, 601)
    table = log_effects(log_sds[:, None, None], effects, y[:, None])
    levels = sobol(rng, 1 + count)
    T, weights, _ = over_grid(log_sds, log_prior(log_sds) + special.logsumexp(table, axis=2).sum(1), levels[:, 0])
    nearest = np.rint((T - log_sds[0]) / (log_sds[1] - log_sds[0])).astype(int)
    X = np.empty((len(T), count))
    for row in np.unique(nearest):
        for j in range(count):
            X[nearest == row, j] = from_grid(effects, table[row, j], levels[nearest == row, 1 + j])
    density = Target.of(log_prob, np.append(0.5, np.sqrt(y))).density()
    # An effect's median may lie anywhere in the gap between its modes.
    return Problem(density, np.column_stack([T, X]), weights, metrics=("weights",), offers_draws=True)
