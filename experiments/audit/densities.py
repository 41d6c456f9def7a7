"""Log densities that can be drawn from exactly: label switching, mass at a bound, funnels, a phase and a banana."""

import numpy as np
from scipy import special, stats

from experiments.audit.targets import Coordinates, Target
from experiments.audit.truth import Problem, over_grid, sobol, up_to

_LOG_ROOT = np.log(2 * np.pi) / 2


def _density(rng, target):
    """Half of the problems come with their gradient, so that every kind of sampler meets every shape."""
    return target.density(with_gradient=rng.random() < 0.5)


def padded(rng, largest, core, init, bounds, beta, draws, weights=None, log_z=None):
    """A problem from a batched log density and its exact draws at β.

    Gaussian weights are often added, which takes it beyond quadrature. If its bounds are all None, all are then turned.
    """
    d = len(init)
    spare = up_to(rng, largest - d, (0, 0, 2, 3, 4)) if d < 4 else 0
    sds = 10 ** rng.uniform(-1, 1, spare)
    target = Target.of(core, init, bounds).padded(sds)
    coordinates = Coordinates()
    if bounds and not any(bounds) and d + spare > 1:
        coordinates = Coordinates(stats.ortho_group.rvs(d + spare, random_state=rng))
        target = target.moved(coordinates)
    if draws is not None:
        normals = special.ndtri(rng.permutation(sobol(rng, spare + 1))[:, 1:])
        draws = coordinates.forward(np.c_[draws, normals * sds / np.sqrt(beta)])
        log_z += np.log(sds / np.sqrt(beta)).sum() + spare * _LOG_ROOT
    return Problem(_density(rng, target).at(beta), draws, weights, log_z)


def _walled(rng, log_prob, bounds):
    """The density and its bounds; or, as people write it for emcee, no bounds and −∞ outside them."""
    if rng.random() < 0.6:
        return log_prob, bounds
    low, high = bounds[0]
    return lambda W: np.where((W[:, 0].real >= low) & (W[:, 0].real < high), log_prob(W), -np.inf), None


def phase(rng, largest):
    """A von Mises peak near the place where the circle is cut, so that its mass lies at both ends."""
    strength, beta = 10 ** rng.uniform(0.7, 2), float(rng.choice([0.5, 1, 1, 2]))
    peak = rng.uniform(0.3, 2) * rng.choice([-1, 1]) / np.sqrt(strength * beta)
    grid = np.linspace(0, 2 * np.pi, 8001)
    draws, weights, log_z = over_grid(grid, beta * strength * np.cos(grid - peak), sobol(rng, 1)[:, 0])
    log_prob, bounds = _walled(rng, lambda W: strength * np.cos(W[:, 0] - peak), [(0, 2 * np.pi)])
    return padded(rng, largest, log_prob, [rng.uniform(0.5, 5.8)], bounds, beta, draws[:, None], weights, log_z)


def banana(rng, largest):
    """Each later weight follows the square of the first, as in Rosenbrock's function."""
    d, beta = up_to(rng, largest, (2, 2, 3, 5)), float(rng.choice([0.5, 1, 1, 4]))
    curvature = 10 ** rng.uniform(-1.7, 0.5) * rng.uniform(0.5, 1, d - 1)

    def log_prob(W):
        return -(W[:, 0] ** 2 + np.square(W[:, 1:] - curvature * W[:, :1] ** 2).sum(1)) / 2

    draws = special.ndtri(sobol(rng, d)) / np.sqrt(beta)
    draws[:, 1:] += curvature * draws[:, :1] ** 2
    log_z = d * (_LOG_ROOT - np.log(beta) / 2)
    return padded(rng, largest, log_prob, rng.normal(size=d), [None] * d, beta, draws, None, log_z)


def labels(rng, largest):
    """The means of a Gaussian mixture. Summing over every assignment of the rows makes a mixture of Gaussians."""
    count = up_to(rng, largest, (2, 2, 3, 3, 4))
    width, rows = up_to(rng, min(largest, 6) // count, (1, 2)), {2: 12, 3: 9, 4: 7}[count]
    centres = (np.arange(count)[:, None] - count / 2) * rng.uniform(3, 12) * rng.uniform(0.6, 1, width)
    y, sd = centres[np.arange(rows) % count] + rng.normal(size=(rows, width)), 2 * np.abs(centres).max()
    # Unequal shares, or priors that lean a little, give the orderings unequal mass.
    shares = np.log(rng.dirichlet(np.full(count, 30.0))) if rng.random() < 0.5 else np.full(count, -np.log(count))
    lean = rng.normal(0, sd * rng.choice([0, 0.5]), (count, width))

    def log_prob(W):
        means = W.reshape(len(W), count, width)
        each = shares[:, None] - np.square(y - means[:, :, None]).sum(3) / 2
        top = each.real.max(1)
        mixed = top + np.log(np.exp(each - top[:, None]).sum(1))
        return mixed.sum(1) - np.square(means - lean).sum((1, 2)) / (2 * sd**2)

    member = np.indices([count] * rows).reshape(rows, -1).T[:, None] == np.arange(count)[:, None]
    precision = member.sum(2)[..., None] + sd**-2.0
    mean = (member @ y + lean / sd**2) / precision
    log_mass = member.sum(2) @ shares + (precision * mean**2 - np.log(precision)).sum((1, 2)) / 2
    log_z = special.logsumexp(log_mass) - ((y**2).sum() + (lean**2).sum() / sd**2) / 2 + count * width * _LOG_ROOT
    levels = sobol(rng, 1 + count * width)
    which = np.searchsorted(np.cumsum(special.softmax(log_mass)), levels[:, 0]).clip(max=len(mean) - 1)
    draws = mean[which] + special.ndtri(levels[:, 1:]).reshape(-1, count, width) / np.sqrt(precision[which])
    density = _density(rng, Target.of(log_prob, rng.permutation(centres).ravel() + 0.1))
    # A weight's own median may lie anywhere in the gap between two orderings, so these ignore the labels.
    quantities = {"least": lambda W: W[:, ::width].min(1), "range": lambda W: np.ptp(W[:, ::width], axis=1)}
    metrics = "weights", "weights", "intervals"
    return Problem(density, draws.reshape(len(draws), -1), log_z=log_z, metrics=metrics, quantities=quantities)


def bound(rng, largest):
    return [_truncated, _rates, _variance_component][rng.integers(3)](rng, largest)


def _truncated(rng, largest):
    """A correlated Gaussian whose first weight may not be negative, though the data would often have it so."""
    d, beta = up_to(rng, largest, (1, 2, 4, 6)), float(rng.choice([0.5, 1, 1, 4]))
    root = (np.eye(d) + np.tril(rng.normal(size=(d, d)), -1) / 2) * 10 ** rng.uniform(-2, 2, (d, 1))
    edge, whiten = rng.uniform(-2.5, 3), np.linalg.inv(root)
    mean, levels = -edge * root[:, 0] / np.sqrt(beta), sobol(rng, d)
    z = np.c_[stats.truncnorm.ppf(levels[:, 0], edge, np.inf), special.ndtri(levels[:, 1:])]
    log_z = special.log_ndtr(-edge) + np.log(np.diag(root) / np.sqrt(beta)).sum() + d * _LOG_ROOT
    bounds = [(0, np.inf)] + [None] * (d - 1)
    log_prob, bounds = _walled(rng, lambda W: -np.square((W - mean) @ whiten.T).sum(1) / 2, bounds)
    return padded(rng, largest, log_prob, root[:, 0], bounds, beta, mean + z @ root.T / np.sqrt(beta), None, log_z)


def _rates(rng, largest):
    """Probabilities seen in few, none or all of their trials. Jeffreys's prior makes the density infinite at an end."""
    d, beta, prior = up_to(rng, largest, (1, 2, 4, 5)), float(rng.choice([0.5, 1])), rng.choice([0.5, 1])
    counts = np.array([np.append(0, rng.integers(0, 4, d - 1)), rng.integers(5, 200, d)])
    a, b = rng.permuted(counts, axis=0) + prior - 1

    def log_prob(W):
        return (special.xlogy(a, W) + special.xlog1py(b, -W)).sum(1)

    shapes = beta * a + 1, beta * b + 1
    draws, log_z = special.betaincinv(*shapes, sobol(rng, d)), special.betaln(*shapes).sum()
    return padded(rng, largest, log_prob, np.full(d, 0.5), [(0, 1)] * d, beta, draws, None, log_z)


def studies(rng, groups):
    """Estimates and their errors, from groups that differ by little more than those errors."""
    errors = rng.uniform(0.7, 1.5, groups)
    return rng.normal(0, np.hypot(errors, rng.choice([0, 0.7, 1.5]))), errors


def half_cauchy(tau):
    return -np.log1p(tau**2)


def hierarchy(y, errors, log_prior, levels):
    """θ ~ N(μ, τ) is seen as y ± errors, and μ ~ N(0, 1). Draws of μ, τ and θ, their weights, and the log integral.

    Every factor lacks its √2π. The integral is that over μ and τ.
    """

    def given(tau):
        each = 1 / (errors**2 + tau[:, None] ** 2)
        precision = 1 + each.sum(1)
        mean = each @ y / precision
        return mean, precision, (np.log(each).sum(1) - each @ y**2 + precision * mean**2 - np.log(precision)) / 2

    grid = np.append(0, np.geomspace(1e-4, 1e3, 6000))
    tau, weights, log_z = over_grid(grid, given(grid)[2] + log_prior(grid), levels[:, 0])
    (mean, precision, _), z = given(tau), special.ndtri(levels[:, 1:])
    mu, shrink = mean + z[:, 0] / np.sqrt(precision), 1 / (1 + (errors / tau[:, None]) ** 2)
    theta = mu[:, None] + shrink * (y - mu[:, None]) + np.sqrt(shrink) * errors * z[:, 1:]
    return np.c_[mu, tau, theta], weights, log_z + _LOG_ROOT


def _variance_component(rng, largest):
    """A meta-analysis with its studies' effects integrated out, whose τ is likeliest at or near zero."""
    y, errors = studies(rng, rng.integers(5, 15))

    def log_prob(W):
        variances = errors**2 + W[:, :1] ** 2
        seen = (np.log(variances) + (y - W[:, 1:]) ** 2 / variances).sum(1)
        return half_cauchy(W[:, 0]) - (seen + W[:, 1] ** 2) / 2

    draws, weights, log_z = hierarchy(y, errors, half_cauchy, sobol(rng, 3))
    log_prob, bounds = _walled(rng, log_prob, [(0, np.inf), None])
    return padded(rng, largest, log_prob, [1.0, 0.0], bounds, 1.0, draws[:, 1::-1], weights, log_z)


def wide_funnel(rng, largest):
    return (_neal if rng.random() < 0.5 else _centred)(rng, largest)


def _neal(rng, largest):
    """Neal's funnel as he gave it: the log variance has an sd of 3, and no data narrow it."""
    d = up_to(rng, largest, (2, 3, 4, 6, 10))

    def log_prob(W):
        return -(W[:, 0] ** 2 / 9 + (d - 1) * W[:, 0] + np.exp(-W[:, 0]) * np.square(W[:, 1:]).sum(1)) / 2

    grid, levels = np.linspace(-24, 27, 8001), sobol(rng, d)
    v, weights, log_z = over_grid(grid, -(grid**2) / 18, levels[:, 0])
    draws = np.c_[v, np.exp(v[:, None] / 2) * special.ndtri(levels[:, 1:])]
    density = _density(rng, Target.of(log_prob, rng.normal(size=d)))
    return Problem(density, draws, weights, log_z + (d - 1) * _LOG_ROOT)


def _centred(rng, largest):
    """A centred hierarchy, such as the eight schools, whose density rises for ever as τ falls."""
    groups = up_to(rng, largest - 2, (3, 4, 6, 8))
    y, errors = studies(rng, groups)

    def log_prob(W):
        mu, tau, theta = W[:, :1], W[:, 1:2], W[:, 2:]
        each = np.log(tau) + ((theta - mu) / tau) ** 2 / 2 + ((y - theta) / errors) ** 2 / 2
        return half_cauchy(tau[:, 0]) - mu[:, 0] ** 2 / 2 - each.sum(1)

    draws, weights, log_z = hierarchy(y, errors, half_cauchy, sobol(rng, groups + 2))
    density = _density(rng, Target.of(log_prob, np.r_[0, 1, y / 2], [None, (0, None)] + [None] * groups))
    return Problem(density, draws, weights, log_z + np.log(errors).sum() + groups * _LOG_ROOT)
