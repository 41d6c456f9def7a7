"""A problem with its exact answer, and the true error of a fit. Nothing here computes an answer with the package."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special, stats

DRAWS = 2**15
_OFFERED = 2**13
# The most numbers in a sample from a fit.
_NUMBERS = 2**23
# The mass below which a value of y is left out of a total variation.
_NEGLIGIBLE = 1e-8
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
    #: Where the predictive is itself sampled: from a test input and values of y, the predictive there with each of
    #: some equal parts of its sample left out, (parts, y).
    jackknife: Callable | None = None
    #: The metrics to choose from, with repeats to make one likelier.
    metrics: tuple = ("weights", "intervals")
    #: By name, functions of the weights (k, d) for "intervals" to judge. With none it judges the weights.
    quantities: dict | None = None
    #: The posterior's variables in the order of the draws, unless each weight is one.
    variables: tuple | None = None
    #: What a bridged model calls its inputs.
    input_name: str | None = None
    #: Whether the draws are right jointly, and not only for each weight alone.
    joint: bool = True
    #: Whether some exact draws are judged too, as a fit made elsewhere. Where no shortcut is good, they test `off`.
    offers_draws: bool = False
    #: Methods by label, in place of those of its kind.
    methods: dict | None = None
    metric: str = "weights"
    level: float = 0.9
    _fitted_predictives: dict = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self):
        if self.draws is not None and self.weights is None:
            self.weights = np.full(len(self.draws), 1 / len(self.draws))

    @property
    def options(self):
        """The arguments of `compare`."""
        if self.metric != "intervals":
            return {"metric": self.metric, "X_test": None if self.metric == "weights" else self._inputs(self.X_test)}
        names = self.variables or self.posterior.names

        def by_name(function):
            return lambda variables: function(np.column_stack([variables[name] for name in names]))

        quantities = self.quantities and {name: by_name(function) for name, function in self.quantities.items()}
        return {"metric": self.metric, "quantities": quantities, "level": self.level}

    @property
    def levels(self):
        """Of the interval's low end, its median and its high end."""
        return 0.5 + np.array([-0.5, 0, 0.5]) * self.level

    def _inputs(self, X):
        return {self.input_name: X} if self.input_name else X

    def sample(self, rng):
        """Equally weighted exact draws, in a random order and with few repeats."""
        order = rng.permutation(len(self.draws))
        count = min(_OFFERED, len(order))
        picks = np.searchsorted(np.cumsum(self.weights[order]), (np.arange(count) + 0.5) / count)
        return self.draws[rng.permutation(order[picks])]

    def true_error(self, fit, metric=None):
        """The distance from the exact posterior to a fit. Every fit is infinitely far from an improper one."""
        metric = metric or self.metric
        if self.draws is None:
            return np.inf
        if metric == "weights":
            means, sd = self._marginals
            return (_WIDTHS @ np.abs(fit.quantiles(_MIDDLES) - means) / sd).max()
        if metric == "intervals":
            return self.interval_error(fit)
        return self._predictive_error(fit, [exact for _, _, exact in self._predictives], metric)

    def true_error_se(self, fit):
        """The Monte Carlo error of `true_error`. That of a grid or of quasi-random draws is taken to be zero."""
        if not self.jackknife:
            return 0.0
        errors = [self._predictive_error(fit, exacts, self.metric) for exacts in zip(*self._left_out, strict=True)]
        return np.sqrt((len(errors) - 1) * np.var(errors))

    def _predictive_error(self, fit, exacts, metric):
        """`exacts` holds the exact predictive at each test input."""
        if fit not in self._fitted_predictives:
            self._fitted_predictives[fit] = [
                fit.predict(self._inputs(x[None])).log_prob(y)
                for x, (y, _, _) in zip(self.X_test, self._predictives, strict=True)
            ]
        each = []
        for log_p, exact, (_, widths, _) in zip(self._fitted_predictives[fit], exacts, self._predictives, strict=True):
            ratio = metric == "log-ratio"
            each.append(np.abs(log_p - np.log(exact)).max() if ratio else np.maximum(exact - np.exp(log_p), 0) @ widths)
        return np.mean(each) if metric == "mean-tv" else np.max(each)

    @cached_property
    def _left_out(self):
        return [self.jackknife(x, y) for x, (y, _, _) in zip(self.X_test, self._predictives, strict=True)]

    @cached_property
    def _marginals(self):
        means = np.column_stack([cell_means(values, self.weights) for values in self.draws.T])
        sd = np.sqrt(self.weights @ np.square(self.draws - self.weights @ self.draws))
        # The metric counts an sd as at most twice the mean distance from the median.
        return means, np.minimum(sd, 2 * _WIDTHS @ np.abs(means - means[len(means) // 2]))

    @cached_property
    def _predictives(self):
        """Where the exact predictive has next to no mass, no fit can fall short of it by more than that."""
        found = [self.predictive(x) for x in self.X_test]
        if self.metric == "log-ratio":
            return found
        return [[part[exact * widths > _NEGLIGIBLE] for part in (y, widths, exact)] for y, widths, exact in found]

    @cached_property
    def _intervals(self):
        """Of each quantity, or else of each weight: its exact interval, or the probability of an event."""
        columns = [each(self.draws) for each in self.quantities.values()] if self.quantities else self.draws.T
        return [
            self.weights @ values if values.dtype == bool else quantiles(values, self.weights, self.levels)
            for values in columns
        ]

    def interval_error(self, fit):
        def shift(found, exact):
            return np.abs(found - exact).max() / np.ptp(exact)

        if not self.quantities:
            return max(map(shift, fit.quantiles(self.levels).T, self._intervals))
        sample = fit.sample(min(4 * DRAWS, _NUMBERS // self.draws.shape[1]))
        errors = []
        for function, exact in zip(self.quantities.values(), self._intervals, strict=True):
            found = function(sample)
            if found.dtype == bool:
                # A probability too near 0 or 1 for draws to tell is far off, by a distance that has no exact value.
                share = found.mean() if 1e-3 < found.mean() < 1 - 1e-3 else 0
                errors.append(np.ptp(special.ndtri([share, exact])) / np.ptp(special.ndtri(self.levels)))
            else:
                errors.append(shift(np.quantile(found, self.levels), exact))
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
    """Draws from a density of two variables, and their weights. Of the levels (k, 2), the first picks a row of a grid
    and the second a cell in that row. The weights make up for the density's change across a cell."""
    size = 128
    points, mass = plane(log_density, box, size)
    below = np.append(0, np.cumsum(mass))
    rows = np.interp(levels[:, 0], below[::size], np.arange(size + 1))
    starts = size * rows.astype(int)
    within = below[starts] + levels[:, 1] * (below[starts + size] - below[starts])
    cells = np.interp(within, below, np.arange(len(below)))
    draws = points[0] + (np.c_[rows, cells - starts] - 0.5) * np.ptp(points, axis=0) / (size - 1)
    return draws, special.softmax(log_density(draws) - np.log(mass[cells.astype(int)]))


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


def logistic(model, inside):
    """y is 0 or 1, and `inside` is the β inside G."""

    def log_g(y, F):
        return special.log_expit(inside * F * (2 * y - 1))

    return Family(model, log_g, lambda F: (np.arange(2), np.ones(2)))


def powers(beta, tempering):
    """β inside G, on the likelihood, and on the prior."""
    return {"energy": (beta, 1, beta), "posterior": (1, beta, beta), "likelihood": (1, beta, 1)}[tempering]


def up_to(rng, largest, sizes):
    """One of the sizes, or the least if all are too large."""
    return int(rng.choice([size for size in sizes if size <= largest] or [min(sizes)]))
