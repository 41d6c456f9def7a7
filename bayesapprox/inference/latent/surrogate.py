"""The posterior of θ, interpolated between the few places at which it has been computed.

A Gaussian copula with skewed margins takes out most of its shape, and a Gaussian process fits what is left. Points
from the copula, weighted by that remainder, then stand for the posterior at no further cost.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri, stdtrit

from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks

#: The normal scores at which a margin is fitted, and those on which it is tabulated.
KNOTS = np.linspace(-2.5, 2.5, 11)
_TABLE = np.linspace(-40, 40, 1601)
#: The points come from Student-t scores, so that they reach any mass which the copula has missed.
_DF = 6
#: The Gaussian process takes the likeliest of these length scales, in normal scores, and of these amplitudes, in nats.
_LENGTHS, _AMPLITUDES = (2.0, 4.0, 9.0), (0.3, 3.0, 30.0)
#: In nats: the error of a value in the bulk and of one that is unknown, and the depth below the bulk beyond which
#: values are all alike.
_NOISE, _UNKNOWN, _NEGLIGIBLE = 0.01, 2.0, 15.0


@dataclass(frozen=True, eq=False)
class Copula:
    """θⱼ = Tⱼ(uⱼ), where u = `root` · v for a standard normal v. Each log Tⱼ′ is a parabola, made level in the
    tails."""

    places: Array  # (m, table): T
    log_slopes: Array  # (m, table): log T′
    root: Array  # (m, m)

    @classmethod
    def through(cls, quantiles: Array, correlation: Array) -> "Copula":
        """From each margin's quantiles at KNOTS, (knots, m)."""
        slopes = np.diff(quantiles, axis=0) / np.diff(KNOTS)[:, None]
        slopes = np.maximum(slopes, 0.02 * slopes.mean(0))
        parabolas = np.polyfit((KNOTS[1:] + KNOTS[:-1]) / 2, np.log(slopes), 2)
        log_slopes = (np.vander(_TABLE.clip(-3, 3), 3) @ parabolas).T
        places = (np.cumsum(np.exp(log_slopes), axis=1) - np.exp(log_slopes) / 2) * (_TABLE[1] - _TABLE[0])
        places += quantiles[len(KNOTS) // 2, :, None] - places[:, len(_TABLE) // 2, None]
        return cls(places, log_slopes, np.linalg.cholesky(correlation + 1e-10 * np.eye(len(correlation))))

    def scores(self, theta: Array) -> Array:
        """u, (k, m)."""
        return np.column_stack([np.interp(own, table, _TABLE) for own, table in zip(theta.T, self.places, strict=True)])

    def whitened(self, theta: Array) -> Array:
        """v, (k, m)."""
        return linalg.solve_triangular(self.root, self.scores(theta).T, lower=True).T

    def at(self, v: Array) -> tuple[Array, Array]:
        """θ (k, m), and log |dθ/dv| (k,)."""
        u = self.root @ v.T
        theta, log_slopes = (
            np.column_stack([np.interp(own, _TABLE, table) for own, table in zip(u, tables, strict=True)])
            for tables in (self.places, self.log_slopes)
        )
        return theta, log_slopes.sum(1) + np.log(np.diag(self.root)).sum()


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Points θ (k, m) with `log_weights`, and the surrogate's own log density at each."""

    copula: Copula
    points: Array
    log_weights: Array
    log_densities: Array

    @classmethod
    def fitted(cls, copula: Copula, nodes: Array, values: Array, rng: np.random.Generator) -> "Surrogate":
        """To the log densities `values` (j,) at `nodes` (j, m). A value may be −∞, or NaN where it is not known."""
        from scipy.stats import qmc, t

        m, places = nodes.shape[1], copula.whitened(nodes)
        heights = values + copula.at(places)[1]
        top = np.nanmax(heights)
        remainder = _Remainder(places, heights - top)

        v = stdtrit(_DF, qmc.Sobol(m, rng=rng).random(2 ** min(11 + m, 14)) + 2.0**-31).clip(-12, 12)
        log_proposal = t.logpdf(v, _DF).sum(1)
        log_densities = top + np.minimum(remainder(v) - np.vecdot(v, v) / 2, 1 + m / 2)
        return cls(copula, copula.at(v)[0], log_densities - log_proposal, log_densities)

    @cached_property
    def weights(self) -> Array:
        return draws.normalise(self.log_weights)[0]

    @property
    def log_integral(self) -> float:
        return float(draws.log_sum_exp(self.log_weights) - np.log(len(self.log_weights)))

    def quantiles(self, levels: Array) -> Array:
        """Of each margin, (levels, m)."""
        return draws.quantiles(self.points, self.weights, levels)

    def refitted_copula(self) -> Copula:
        """The copula of its own points."""
        quantiles = self.quantiles(ndtr(KNOTS))
        margins = Copula.through(quantiles, np.eye(self.points.shape[1]))
        return Copula.through(quantiles, _correlation(margins.scores(self.points).clip(-4, 4), self.weights))

    def spread_nodes(self, count: int, rng: np.random.Generator) -> Array:
        """`count` points (a power of 2) from the density to the power 0.6, which reach further into its tails."""
        return self._stratified(count, draws.normalise(self.log_weights - 0.4 * self.log_densities)[0], rng)

    def strata(self, count: int, rng: np.random.Generator) -> Array:
        """The ranks (count, m) of a Latin hypercube that has the surrogate's own dependence."""
        points = self._stratified(count, self.weights, rng)
        scores = ndtri((ranks(points) + 0.5) / count)
        # Among so few points, chance leaves correlations, which a linear map takes out (Iman and Conover 1982).
        m = points.shape[1]
        if count > 2 * m:
            wanted = _correlation(self.copula.scores(self.points).clip(-4, 4), self.weights)
            present = _correlation(self.copula.scores(points).clip(-4, 4), np.full(count, 1 / count))
            scores = scores @ _power(present, -0.5) @ _power(wanted, 0.5)
        return ranks(scores)

    def _stratified(self, count: int, weights: Array, rng: np.random.Generator) -> Array:
        """One point from each of `count` cells of equal mass, made by halving along each axis in turn."""
        points = self.points[draws.resample(weights, 16 * count, rng)]
        v, cells = self.copula.whitened(points), np.arange(len(points))[None]
        for depth in range(count.bit_length() - 1):
            order = np.argsort(v[cells, depth % v.shape[1]], axis=1)
            cells = np.take_along_axis(cells, order, axis=1).reshape(2 * len(cells), -1)
        return points[cells[np.arange(count), rng.integers(16, size=count)]]


class _Remainder:
    """A Gaussian process for the log density in v, whose top is at 0, less that of a standard normal."""

    def __init__(self, places: Array, heights: Array) -> None:
        bulk, squares = places.shape[1] / 2 + 3, np.vecdot(places, places)
        # Far below the bulk a log density can fall off a cliff, and it matters only that it is low.
        heights = np.maximum(heights, np.minimum(-bulk - _NEGLIGIBLE, -squares / 2))
        noise = _NOISE + 0.02 * np.square((-heights - bulk).clip(0))
        # Where a value could not be computed, the fit must not stray far from the copula.
        noise[np.isnan(heights)] = _UNKNOWN
        heights = np.where(np.isnan(heights), -squares / 2 - _UNKNOWN, heights)
        targets = heights + squares / 2
        self._level = np.average(targets, weights=1 / (0.1 + noise**2))
        self._places, best = places, -np.inf
        distances = _squared_distances(places, places)
        for length in _LENGTHS:
            shape = 1 / (1 + distances / length**2)
            for amplitude in _AMPLITUDES:
                factor = linalg.cho_factor(amplitude**2 * shape + np.diag(noise**2), check_finite=False)
                solved = linalg.cho_solve(factor, targets - self._level, check_finite=False)
                likelihood = -solved @ (targets - self._level) / 2 - np.log(np.diag(factor[0])).sum()
                if likelihood > best:
                    best, self._length, self._coefficients = likelihood, length, amplitude**2 * solved

    def __call__(self, v: Array) -> Array:
        found = np.empty(len(v))
        for part in blocks(len(v), len(self._places)):
            distances = _squared_distances(v[part], self._places)
            distances += self._length**2
            found[part] = np.reciprocal(distances, out=distances) @ self._coefficients
        return self._level + self._length**2 * found


def _squared_distances(a: Array, b: Array) -> Array:
    distances = a @ (-2 * b.T)
    distances += np.vecdot(a, a)[:, None]
    distances += np.vecdot(b, b)
    return distances


def ranks(points: Array) -> Array:
    """Along the first axis, from 0."""
    return points.argsort(0).argsort(0)


def _correlation(points: Array, weights: Array) -> Array:
    covariance = draws.moments(points, weights)[1]
    covariance += 1e-12 * np.eye(len(covariance))
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def _power(matrix: Array, power: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** power @ vectors.T
