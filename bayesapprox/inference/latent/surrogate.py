"""The posterior of θ, interpolated between the few places at which it has been computed.

A Gaussian copula with skewed margins takes out most of its shape, and a Gaussian process fits what is left. Points
from the copula, weighted by that remainder, then stand for the posterior at no further cost.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg
from scipy.special import gammaln, huber, ndtr, ndtri, stdtrit

from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.balancing import balanced_subsets

#: The normal scores at which a margin is fitted, and those on which it is tabulated.
KNOTS = np.linspace(-2.5, 2.5, 11)
_TABLE = np.linspace(-40, 40, 1601)
#: The points come from Student-t scores, so that they reach any mass which the copula has missed.
_DF, _PROPOSAL_DF, _FURTHEST = 6, 4, 39
#: Nodes and proposals follow these powers of the density. They so reach further into its tails, where intervals end.
_NODE_POWER, _PROPOSAL_POWER = 0.45, 0.7
#: A proposal keeps about one of those in this many, and at least this share of them anywhere.
_THINNING, _LEAST_CHANCE = 2, 0.2
#: A balanced set is chosen from this many times as many points, to match their quantiles at these levels.
_POOL, _BALANCED_LEVELS = 16, np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])
#: A stratified point is chosen from a cell of this many. Beyond so many cells, stratifying costs more than it gains.
_IN_A_CELL, _MOST_CELLS = 16, 1024
#: The Gaussian process takes the likeliest of these length scales, in normal scores, and of these amplitudes, in nats.
_LENGTHS, _AMPLITUDES = (2.5, 5.0, 10.0), (0.3, 3.0, 30.0)
#: In nats: the error of a value in the bulk and of one that is unknown, and the depth below the bulk beyond which
#: values are all alike.
_NOISE, _UNKNOWN, _NEGLIGIBLE = 0.01, 2.0, 10.0
#: The nats by which the remainder may rise above the nodes near it.
_ABOVE = 2.5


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
        theta, log_slopes = _looked_up(v @ self.root.T, self.places, self.log_slopes)
        return theta, log_slopes.sum(1) + np.log(np.diag(self.root)).sum()


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Points θ (k, m) with `log_weights`, and the surrogate's own log density of v at each."""

    copula: Copula
    remainder: "_Remainder"
    points: Array
    log_weights: Array
    log_densities: Array

    @classmethod
    def fitted(cls, copula: Copula, nodes: Array, values: Array, rng: np.random.Generator) -> "Surrogate":
        """To the log densities `values` (j,) at `nodes` (j, m). A value may be −∞, or NaN where it is not known."""
        m, places = nodes.shape[1], copula.whitened(nodes)
        remainder = _Remainder(places, values + copula.at(places)[1])
        return cls._weighted(copula, remainder, 2 ** min(11 + m, 14), rng)

    def refined(self, rng: np.random.Generator) -> "Surrogate":
        """With more points, in more than two dimensions, where its quantiles would have a noise that shows."""
        return self._weighted(self.copula, self.remainder, 2**16, rng) if self.points.shape[1] > 2 else self

    @classmethod
    def _weighted(cls, copula: Copula, remainder: "_Remainder", count: int, rng: np.random.Generator) -> "Surrogate":
        v, log_proposal = _even_points(count, len(copula.root), rng)
        log_densities = remainder.log_density(v)
        # Truncating the weights keeps one far point from taking over (Ionides 2008).
        log_weights = log_densities - log_proposal
        for _ in range(3):
            log_weights = np.minimum(log_weights, draws.log_sum_exp(log_weights) - np.log(len(v)) / 2)
        return cls(copula, remainder, copula.at(v)[0], log_weights, log_densities)

    def log_density(self, theta: Array) -> Array:
        """At θ (k, m), on the scale of the values to which it was fitted."""
        v = self.copula.whitened(theta)
        return self.remainder.log_density(v) - self.copula.at(v)[1]

    def proposed(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent values of θ (count, m) for Metropolis, and their log density up to a constant."""
        v, log_proposal, _ = self._thinned(count, rng)
        theta, log_jacobians = self.copula.at(v)
        return theta, log_proposal - log_jacobians

    def balanced(self, sets: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent sets of those, for importance sampling: (sets, count, m) and (sets, count).

        Each set is chosen from a larger one so that, with the weights that the surrogate expects, it has nearly the
        same share below several quantiles of each hyperparameter. `count` is a power of 2.
        """
        v, log_proposal, log_densities = self._thinned(sets * _POOL * count, rng)
        theta, log_jacobians = self.copula.at(v)
        weights = draws.normalise(log_densities - log_proposal)[0] * len(v)
        below = theta[:, None] <= self._cuts
        levels = _BALANCED_LEVELS[:, None].astype(np.float32)
        features = ((below - levels) / np.sqrt(levels * (1 - levels))).reshape(len(v), -1)
        features *= weights[:, None]
        chosen = balanced_subsets(features.reshape(sets, _POOL * count, -1), count, rng)
        chosen += _POOL * count * np.arange(sets)[:, None]
        return theta[chosen], (log_proposal - log_jacobians)[chosen]

    @cached_property
    def _cuts(self) -> Array:
        return self.quantiles(_BALANCED_LEVELS)

    def _thinned(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Points v (count, m), with their log density up to a constant, and the surrogate's.

        They are Student-t points thinned to the surrogate, but never to less than a share of them, so that their tails
        stay heavy.
        """
        flattened = self.log_weights - (1 - _PROPOSAL_POWER) * self.log_densities
        ceiling = draws.log_sum_exp(flattened) + np.log(_THINNING / len(flattened))
        kept = np.empty((0, self.points.shape[1] + 2))
        while len(kept) < count:
            v, log_student = _heavy_points(_THINNING * (count - len(kept)) + 16, self.points.shape[1], rng)
            log_densities = self.remainder.log_density(v)
            chances = np.exp(_PROPOSAL_POWER * log_densities - log_student - ceiling).clip(_LEAST_CHANCE, 1)
            found = np.column_stack([v, log_student + np.log(chances), log_densities])
            kept = np.vstack([kept, found[rng.random(len(v)) < chances]])
        return kept[:count, :-2], kept[:count, -2], kept[:count, -1]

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
        """`count` points (a power of 2) that cover the density and its tails."""
        flattened = self.log_weights - (1 - _NODE_POWER) * self.log_densities
        return self._stratified(count, draws.normalise(flattened)[0], rng)

    def strata(self, count: int, rng: np.random.Generator) -> Array:
        """The ranks (count, m) of a Latin hypercube that has the surrogate's own dependence."""
        points = self._stratified(count, self.weights, rng)
        scores = ndtri((_ranks(points) + 0.5) / count)
        # Among so few points, chance leaves correlations, which a linear map takes out (Iman and Conover 1982).
        m = points.shape[1]
        if count > 2 * m:
            wanted = _correlation(self.copula.scores(self.points).clip(-4, 4), self.weights)
            present = _correlation(self.copula.scores(points).clip(-4, 4), np.full(count, 1 / count))
            scores = scores @ _power(present, -0.5) @ _power(wanted, 0.5)
        return _ranks(scores)

    def _stratified(self, count: int, weights: Array, rng: np.random.Generator) -> Array:
        if count > _MOST_CELLS:
            return self.points[draws.resample_in_any_order(weights, count, rng)]
        points = self.points[draws.resample_in_any_order(weights, _IN_A_CELL * count, rng)]
        return points[_one_from_each_cell(self.copula.whitened(points), count, rng)]


def _even_points(count: int, m: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sobol points (count, m) whose coordinates are independent Student's t, with their log densities."""
    (v,) = _looked_up(ndtri(draws.sobol_levels(m, count, rng)), np.tile(_student_quantiles(), (m, 1)))
    return v, _log_student(v[..., None], _DF).sum(1)


def _heavy_points(count: int, m: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Independent points (count, m) of a multivariate Student's t, with their log densities.

    Its coordinates stray together, as hyperparameters do: where an sd is near zero, a correlation is free.
    """
    v = rng.standard_normal((count, m)) / np.sqrt(rng.chisquare(_PROPOSAL_DF, (count, 1)) / _PROPOSAL_DF)
    v = v.clip(-_FURTHEST, _FURTHEST)
    return v, _log_student(v, _PROPOSAL_DF)


def _log_student(v: Array, df: float) -> Array:
    """The log density of a standard multivariate Student's t, over the last axis."""
    m = v.shape[-1]
    constant = gammaln((df + m) / 2) - gammaln(df / 2) - m * np.log(df * np.pi) / 2
    return constant - (df + m) / 2 * np.log1p(np.vecdot(v, v) / df)


@cache
def _student_quantiles() -> Array:
    """At the normal scores of `_TABLE`. Interpolating them is ten times as fast as `stdtrit`."""
    return stdtrit(_DF, ndtr(_TABLE.clip(-7, 7))).clip(-_FURTHEST, _FURTHEST)


def _looked_up(u: Array, *tables: Array) -> list[Array]:
    """Each column of u (k, m) in its row of each table (m, table), by linear interpolation on the even `_TABLE`."""
    position = (u.clip(_TABLE[0], _TABLE[-1]) - _TABLE[0]) / (_TABLE[1] - _TABLE[0])
    cell = position.astype(int).clip(0, len(_TABLE) - 2)
    share = position - cell
    cell += len(_TABLE) * np.arange(u.shape[1])
    return [table.take(cell) * (1 - share) + table.take(cell + 1) * share for table in tables]


def cells(v: Array, count: int) -> Array:
    """The indices (count, k / count) of points v (k, m) in cells that come of halving them along their widest axis."""
    found = np.arange(len(v))[None]
    for _ in range(count.bit_length() - 1):
        order = np.argsort(v[found, v[found].var(1).mean(0).argmax()], axis=1)
        found = np.take_along_axis(found, order, axis=1).reshape(2 * len(found), -1)
    return found


def _one_from_each_cell(v: Array, count: int, rng: np.random.Generator) -> Array:
    return cells(v, count)[np.arange(count), rng.integers(len(v) // count, size=count)]


class _Remainder:
    """A Gaussian process for the log density in v, less what the copula leads one to expect."""

    def __init__(self, places: Array, heights: Array) -> None:
        self._top = np.nanmax(heights)
        heights = heights - self._top
        bulk, expected = places.shape[1] / 2 + 3, _expected(places)
        # Far below the bulk a log density can fall off a cliff, and it matters only that it is low.
        heights = np.maximum(heights, np.minimum(-bulk - _NEGLIGIBLE, expected))
        noise = _NOISE + 0.02 * np.square((-heights - bulk).clip(0))
        # Where a value could not be computed, the fit must not stray far from the copula.
        noise[np.isnan(heights)] = _UNKNOWN
        heights = np.where(np.isnan(heights), expected - _UNKNOWN, heights)
        targets = heights - expected
        self._level = np.average(targets, weights=1 / (0.1 + noise**2))
        self._places, self._targets, best = places, targets, -np.inf
        distances = _squared_distances(places, places)
        for length in _LENGTHS:
            shape = 1 / (1 + distances / length**2)
            for amplitude in _AMPLITUDES:
                factor = linalg.cho_factor(amplitude**2 * shape + np.diag(noise**2), check_finite=False)
                solved = linalg.cho_solve(factor, targets - self._level, check_finite=False)
                likelihood = -solved @ (targets - self._level) / 2 - np.log(np.diag(factor[0])).sum()
                if likelihood > best:
                    best, self._length, self._coefficients = likelihood, length, amplitude**2 * solved

    def log_density(self, v: Array) -> Array:
        """Of v. It is never far above the highest value that was seen."""
        found = np.empty(len(v))
        for part in blocks(len(v), len(self._places), 2**16):
            distances = _squared_distances(v[part], self._places)
            # A trend that went on beyond the nodes would invent mass, so no value may be far above those nearby.
            ceilings = (self._targets - distances).max(1) + distances.min(1) + _ABOVE
            distances += self._length**2
            fitted = self._length**2 * (np.reciprocal(distances, out=distances) @ self._coefficients)
            found[part] = np.minimum(self._level + fitted, ceilings)
        heights = found + _expected(v)
        return self._top + np.minimum(heights, 1 + v.shape[1] / 2)


def _expected(v: Array) -> Array:
    """A standard normal's log density, but with tails that fall along lines, so that a heavy one is no great
    surprise."""
    return -huber(3.0, v).sum(1)


def _squared_distances(a: Array, b: Array) -> Array:
    distances = a @ (-2 * b.T)
    distances += np.vecdot(a, a)[:, None]
    distances += np.vecdot(b, b)
    return distances


def _ranks(points: Array) -> Array:
    """Along the first axis, from 0."""
    return points.argsort(0).argsort(0)


def _correlation(points: Array, weights: Array) -> Array:
    covariance = draws.moments(points, weights)[1]
    covariance += 1e-12 * np.eye(len(covariance))
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def _power(matrix: Array, power: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** power @ vectors.T
