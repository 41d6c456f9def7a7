"""A problem with its exact answer, and the true error of a fit. Nothing here computes an answer with the package."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

DRAWS = 2**15
# Cells of probability, finer towards the tails.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 1501))) / 2
_WIDTHS, _MIDDLES = np.diff(_EDGES), (_EDGES[1:] + _EDGES[:-1]) / 2


@dataclass
class Problem:
    posterior: object
    #: Quasi-random draws (k, d) from the exact posterior, or None if it is improper, and their weights unless equal.
    draws: np.ndarray | None
    weights: np.ndarray | None = None
    #: The log of the density's integral, where that is a fit's evidence.
    log_z: float | None = None
    X_test: np.ndarray | None = None
    #: From a test input: values of y, the width that each stands for, and the exact predictive there.
    predictive: Callable | None = None
    #: The metrics to choose from, with repeats to make one likelier.
    metrics: tuple = ("weights", "intervals")
    #: By name, functions of the weights (k, d) for "intervals" to judge. With none it judges the weights.
    quantities: dict | None = None
    metric: str = "weights"
    level: float = 0.9

    def __post_init__(self):
        if self.draws is not None and self.weights is None:
            self.weights = np.full(len(self.draws), 1 / len(self.draws))

    @property
    def options(self):
        """The arguments of `compare`."""
        if self.metric != "intervals":
            return {"metric": self.metric, "X_test": self.X_test}

        def by_name(function):
            return lambda variables: function(np.column_stack([variables[name] for name in self.posterior.names]))

        quantities = self.quantities and {name: by_name(function) for name, function in self.quantities.items()}
        return {"metric": self.metric, "quantities": quantities, "level": self.level}

    def true_error(self, fit, metric=None):
        """The distance from the exact posterior to a fit. Every fit is infinitely far from an improper one."""
        metric = metric or self.metric
        if self.draws is None:
            return np.inf
        if metric == "weights":
            means, sd = self._marginals
            return (_WIDTHS @ np.abs(fit.quantiles(_MIDDLES) - means) / sd).max()
        if metric == "intervals":
            return self._interval_error(fit)
        each = []
        for x, (y, widths, exact) in zip(self.X_test, self._predictives, strict=True):
            log_p = fit.predict(x[None]).log_prob(y)
            ratio = metric == "log-ratio"
            each.append(np.abs(log_p - np.log(exact)).max() if ratio else np.maximum(exact - np.exp(log_p), 0) @ widths)
        return np.mean(each) if metric == "mean-tv" else np.max(each)

    @cached_property
    def _marginals(self):
        means = np.column_stack([cell_means(values, self.weights) for values in self.draws.T])
        return means, np.sqrt(self.weights @ np.square(self.draws - self.weights @ self.draws))

    @cached_property
    def _predictives(self):
        return [self.predictive(x) for x in self.X_test]

    def _interval_error(self, fit):
        levels = 0.5 + np.array([-0.5, 0, 0.5]) * self.level

        def shift(found, values):
            exact = quantiles(values, self.weights, levels)
            return np.abs(found - exact).max() / np.ptp(exact)

        if not self.quantities:
            return max(map(shift, fit.quantiles(levels).T, self.draws.T))
        sample, errors = fit.sample(4 * DRAWS), []
        for function in self.quantities.values():
            found, values = function(sample), function(self.draws)
            if values.dtype == bool:
                # A probability too near 0 or 1 for draws to tell is far off, by a distance that has no exact value.
                share = found.mean() if 1e-3 < found.mean() < 1 - 1e-3 else 0
                probits = special.ndtri([share, self.weights @ values])
                errors.append(np.ptp(probits) / np.ptp(special.ndtri(levels)))
            else:
                errors.append(shift(np.quantile(found, levels), values))
        return max(errors)


def quantiles(values, weights, levels):
    order = np.argsort(values)
    return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])


def cell_means(values, weights):
    """The mean of the values in each cell of probability, which unlike a quantile misses no far mass."""
    order = np.argsort(values)
    middle, weights = values[order[len(order) // 2]], weights[order]
    below, moment = (np.append(0, np.cumsum(part)) for part in (weights, weights * (values[order] - middle)))
    return middle + np.diff(np.interp(_EDGES, below, moment)) / _WIDTHS


def sobol(rng, d, count=DRAWS):
    """Quasi-random levels (count, d), strictly between 0 and 1."""
    return stats.qmc.Sobol(d, rng=rng).random(count) + 2.0**-31


def _trapezoids(grid, log_density):
    """Each cell's share of the integral, and the integral's log."""
    density = np.exp(log_density - log_density.max())
    mass = (density[1:] + density[:-1]) * np.diff(grid) / 2
    return mass / mass.sum(), np.log(mass.sum()) + log_density.max()


def from_grid(grid, log_density, levels):
    """The quantiles of a density of one variable."""
    return np.interp(levels, np.append(0, np.cumsum(_trapezoids(grid, log_density)[0])), grid)


def over_grid(grid, log_density, levels):
    """Draws, their weights and the log integral. A tenth of the draws cover the grid evenly, to meet faint far mass."""
    mass, log_z = _trapezoids(grid, log_density)
    drawn = 0.9 * mass + 0.1 / len(mass)
    below = np.append(0, np.cumsum(drawn))
    weights = (mass / drawn)[np.searchsorted(below, levels).clip(1, len(mass)) - 1]
    return np.interp(levels, below, grid), weights / weights.sum(), log_z


def plane(log_density, box, size):
    """A size × size grid (size², 2) that just covers a density of two variables in `box`, and the masses on it."""
    for count in (81, 81, 81, size):
        axes = [np.linspace(low, high, count) for low, high in box]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
        values = log_density(points)
        alive, steps = points[values > values.max() - 22], np.ptp(box, axis=1) / (count - 1)
        box = np.clip(np.c_[alive.min(0) - steps, alive.max(0) + steps], points[0, :, None], points[-1, :, None])
    return points, special.softmax(values)


def from_plane(log_density, box, levels):
    """Draws from a density of two variables, for levels (k, 3): one picks a cell, and two a place inside it."""
    size = 256
    points, mass = plane(log_density, box, size)
    cells = np.searchsorted(np.cumsum(mass), levels[:, 0]).clip(max=len(mass) - 1)
    return points[cells] + (levels[:, 1:] - 0.5) * np.ptp(points, axis=0) / (size - 1)


@dataclass
class Family:
    model: object
    log_g: Callable  # log G(y | F), as it predicts
    y_grid: Callable  # from the cell means of F: values of y, and the width that each stands for

    def predictive(self, F, weights=None):
        """From draws of the architecture's output at one input."""
        pooled = cell_means(F, np.full(len(F), 1 / len(F)) if weights is None else weights)
        y, widths = self.y_grid(pooled)
        return y, widths, np.exp(self.log_g(y[:, None], pooled)) @ _WIDTHS


def real_line(centre, scale, count=241):
    """Points on the whole line that thin out away from the centre, and their widths."""
    t, step = np.linspace(-6, 6, count, retstep=True)
    return centre + scale * np.sinh(t), scale * np.cosh(t) * step


def additive(model, noise, count=241):
    """y = F + noise, a SciPy distribution. Its predictive is read at `count` values of y."""

    def grid(F):
        low, middle, high = np.interp([0.16, 0.5, 0.84], _MIDDLES, F)
        return real_line(middle, np.hypot(noise.ppf(0.8), (high - low) / 2), count)

    return Family(model, lambda y, F: noise.logpdf(y - F), grid)


def powers(beta, tempering):
    """β inside G, on the likelihood, and on the prior."""
    return {"energy": (beta, 1, beta), "posterior": (1, beta, beta), "likelihood": (1, beta, 1)}[tempering]


def up_to(rng, largest, sizes):
    """One of the sizes, or the least if all are too large."""
    return int(rng.choice([size for size in sizes if size <= largest] or [min(sizes)]))
