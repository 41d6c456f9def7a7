"""G(y | x, w) for k weight vectors and m rows at once: the distributions that a predictive mixes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesapprox.core.errors import NotApplicable
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import quantiles, resample_in_any_order
from bayesapprox.numerics.partition.line import single

_NO_SUMMARY = "y is a vector here, so it has no one mean or interval. Use log_prob or sample."


class Distribution(ABC):
    """A (k, m) array of distributions of y."""

    #: Where each distribution has a cheap cumulative function: y (m,) → (k, m).
    cdf: Callable[[Array], Array] | None = None
    #: Where y is a class: (k, classes, m).
    probabilities: Array
    #: How many different weight vectors it is worth drawing y from, to stand for a whole mixture.
    sampled_components = 8192
    #: Where the model is generative: log p(x | w), (k, m). Each row's inputs then reweight the components.
    log_inputs: Array | None = None
    #: The rows (m,) at which `log_prob` is no density, but the chance of lasting beyond y.
    censored: Array = np.zeros((), bool)

    @abstractmethod
    def log_prob(self, y: Array) -> Array:
        """y (m,) → (k, m)."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Means and variances, each (k, m)."""

    @abstractmethod
    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        """Draws (s, c, m) from `components` (c,): the quantiles at `levels` (s, c, m or 1), or plain random ones."""

    def curve(self) -> Array:
        """The fitted curve, (k, m): the mean, unless the model has a location of its own."""
        return self.moments()[0]

    def variance_parts(self, weights: Array) -> tuple[Array, Array]:
        """Roughly, the mixture's variance from the noise and from the weights, each (m,)."""
        means, variances = self.moments()
        return weights @ variances, weights @ np.square(means - weights @ means)

    def mixed_probabilities(self, weights: Array) -> Array:
        """The mixture's class probabilities, (classes, m)."""
        return np.tensordot(weights, self.probabilities, 1)

    def probability_quantiles(self, weights: Array, levels: Array) -> Array:
        """Of each class's probability over the components, (levels, classes, m)."""
        p = self.probabilities
        return quantiles(p.reshape(len(p), -1), weights, levels).reshape(-1, *p.shape[1:])

    def mixed_density(self, y: Array, weights: Array) -> Array:
        """The mixture's density at several y a row: (g, m) → (g, m)."""
        return np.array([weights @ np.exp(self.log_prob(row)) for row in y])

    def mixed_sample(self, weights: Array, count: int, rng: np.random.Generator) -> Array:
        """Stratified draws (count, m) from the mixture, for its marginals only. `count` is a power of two."""
        components = resample_in_any_order(weights, min(count, self.sampled_components), rng)
        levels = ((np.arange(count) + 0.5) / count).reshape(-1, len(components), 1)
        return self.sample(components, levels, rng).reshape(count, -1)


def few_components(weights: Array, count: int = 64) -> tuple[Array, Array]:
    """The places and weights of a small sample of components, for when each costs an integral."""
    return resample_in_any_order(weights, count, np.random.default_rng(0)), np.full(count, 1 / count)


class Categorical(Distribution):
    """`log_probabilities` is (k, classes, m)."""

    def __init__(self, log_probabilities: Array, log_inputs: Array | None = None) -> None:
        self.log_probabilities = log_probabilities
        self.log_inputs = log_inputs

    @cached_property
    def probabilities(self) -> Array:  # type: ignore[override]
        return np.exp(self.log_probabilities)

    def log_prob(self, y: Array) -> Array:
        return self.log_probabilities[:, y.astype(int), np.arange(len(y))]

    def moments(self) -> tuple[Array, Array]:
        classes = np.arange(self.probabilities.shape[1], dtype=float)
        mean = classes @ self.probabilities
        return mean, np.maximum(classes**2 @ self.probabilities - mean**2, 0)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        below = np.cumsum(self.probabilities[components, :-1], axis=1)
        return (levels[:, :, None] > below).sum(2)


class Binary(Categorical):
    """Two classes, from the `log_odds` (k, m) of the second: one exponential each, and no logarithm."""

    def __init__(self, log_odds: Array) -> None:
        self.log_odds = log_odds

    @cached_property
    def probabilities(self) -> Array:  # type: ignore[override]
        return np.stack(_both_classes(self.log_odds), axis=1)

    def mixed_probabilities(self, weights: Array) -> Array:
        parts = blocks(len(weights), self.log_odds.shape[1], 2**14)
        return np.sum([[weights[part] @ p for p in _both_classes(self.log_odds[part])] for part in parts], axis=0)

    def log_prob(self, y: Array) -> Array:
        a = self.log_odds * (2 * y - 1)
        return np.minimum(a, 0) - np.log1p(np.exp(-np.abs(a)))  # several times faster than logaddexp


def _both_classes(log_odds: Array) -> tuple[Array, Array]:
    """Neither is taken from 1, so that a rare class keeps its digits."""
    odds = np.exp(np.minimum(log_odds, 700))
    first = 1 / (1 + odds)
    return first, np.multiply(odds, first, out=odds)


@dataclass(frozen=True, eq=False)
class VectorDistribution(Distribution):
    """Where y is a vector. `density` maps y (m, length) to its log (k, m); `draw` maps components to (c, m, length)."""

    density: Callable[[Array], Array]
    draw: Callable[[Array, np.random.Generator], Array] | None = None

    def log_prob(self, y: Array) -> Array:
        return self.density(y)

    def moments(self) -> tuple[Array, Array]:
        raise NotApplicable(_NO_SUMMARY)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        if self.draw is None:
            raise NotApplicable("A vector y cannot be drawn from its energy alone. Use log_prob.")
        return np.array([self.draw(components, rng) for _ in levels])

    def mixed_sample(self, weights: Array, count: int, rng: np.random.Generator) -> Array:
        raise NotApplicable(_NO_SUMMARY)


@dataclass(frozen=True)
class Shape:
    """A distribution of one standardised variable."""

    log_prob: Callable[[Array], Array]
    cdf: Callable[[Array], Array]
    quantile: Callable[[Array], Array]
    mean: float
    variance: float


def normal(sd: float = 1.0) -> Shape:
    constant = np.log(sd * np.sqrt(2 * np.pi))
    return Shape(
        lambda u: -0.5 / sd**2 * u * u - constant,
        lambda u: special.ndtr(u / sd),
        lambda p: sd * special.ndtri(p),
        0,
        sd**2,
    )


def student(df: float, scale: float = 1.0) -> Shape:
    constant = np.log(scale * np.sqrt(df)) + special.betaln(0.5, df / 2)
    return Shape(
        lambda u: -(df + 1) / 2 * np.log1p(u * u / (df * scale**2)) - constant,
        lambda u: special.stdtr(df, u / scale),
        lambda p: scale * special.stdtrit(df, p),
        0 if df > 1 else np.nan,
        scale**2 * df / (df - 2) if df > 2 else np.inf,
    )


def numerical(energy: Callable[[Array], Array], log_z: float) -> Shape:
    """∝ exp(−energy(u)), for an elementwise `energy` whose log integral is `log_z`."""
    line = single(energy)
    (mean,), (variance,) = line.moments()
    return Shape(lambda u: -energy(u) - log_z, line.cdf, line.quantile, mean, variance)


class LocationScale(Distribution):
    """y = location + scale · u, with u of one `shape`. `location` is (k, m), and `scale` broadcasts to it."""

    def __init__(self, location: Array, scale: Array | float, shape: Shape) -> None:
        self.location = location
        self.scale = np.broadcast_to(scale, location.shape)
        self.shape = shape
        self.cdf = lambda y: shape.cdf((y - location) / scale)

    @cached_property
    def _log_scale(self) -> Array:
        return np.log(self.scale)

    def log_prob(self, y: Array) -> Array:
        return self.shape.log_prob((y - self.location) / self.scale) - self._log_scale

    def moments(self) -> tuple[Array, Array]:
        return self.location + self.scale * self.shape.mean, self.scale**2 * self.shape.variance

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        return self.location[components] + self.scale[components] * self.shape.quantile(levels)

    def curve(self) -> Array:
        return self.location

    def mixed_density(self, y: Array, weights: Array) -> Array:
        width = np.diff(self.shape.quantile(np.array([0.2, 0.4, 0.6, 0.8]))).min() / 6  # a twelfth of a Gaussian's sd
        level = np.round(self._log_scale * 20)
        cells = np.round(self.location / (width * np.exp(level / 20))) + 2.0**32 * (level - level[0])
        merged, (location, scale) = merge(cells, weights, self.location, self.scale)
        distribution = LocationScale(location, scale, self.shape)
        return np.array([(merged * np.exp(distribution.log_prob(row))).sum(0) for row in y])


def merge(cells: Array, weights: Array, *parameters: Array) -> tuple[Array, list[Array]]:
    """Replace the components (k, m) that share a cell by one at their centroid, row by row.

    Returns the new weights (k′, m) and parameters. Thousands of draws become tens, at an error of second order.
    """
    order = np.argsort(cells.T)
    rank = np.cumsum(np.diff(np.take_along_axis(cells.T, order, 1), prepend=np.nan) != 0, axis=1) - 1
    shape = (rank.max() + 1, len(order))
    bins = (rank * len(order) + np.arange(len(order))[:, None]).ravel()
    share = weights[order].ravel()
    total = np.bincount(bins, share, np.prod(shape)).reshape(shape)
    sums = [np.bincount(bins, share * np.take_along_axis(p.T, order, 1).ravel(), total.size) for p in parameters]
    filled = total > 1e-200
    return total, [
        np.where(filled, s.reshape(shape) / np.where(filled, total, 1), p[0])
        for s, p in zip(sums, parameters, strict=True)
    ]
