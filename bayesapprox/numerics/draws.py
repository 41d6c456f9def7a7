"""Sets of weighted points: making them, resampling them, and their moments and quantiles."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from bayesapprox.numerics.arrays import Array

#: The most weights for which d × d arrays are built without a thought.
DENSE_LIMIT = 512


def normal_nodes(d: int, count: int = 4096) -> Array:
    """Normals (at least count, d) with mean 0 and variance 1 exactly; the second half negates the first.

    Up to `DENSE_LIMIT` they are scrambled Sobol points whose whole covariance is exact.
    """
    return _sobol_nodes(d, count) if d <= DENSE_LIMIT else latin_nodes(d, count, np.random.default_rng(0))


def latin_normals(count: int, d: int, rng: np.random.Generator) -> Array:
    """Exact standard normals (count, d), with one in each of `count` strata of every column."""
    strata = rng.permuted(np.tile(np.arange(count, dtype=float), (d, 1)), axis=1).T
    return ndtri((strata + rng.random((count, d))) / count)


def latin_nodes(d: int, count: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube (count, d): each column holds the same even quantiles of a normal, in an order of its own."""
    sizes = ndtri(0.5 + (np.arange(count // 2) + 0.5) / count)
    z = np.empty((2, len(sizes), d))
    z[0] = rng.permuted(np.tile(sizes / np.sqrt(np.square(sizes).mean()), (d, 1)), axis=1).T
    z[0] *= rng.choice(np.array([-1, 1], np.int8), z[0].shape)
    np.negative(z[0], out=z[1])
    return z.reshape(-1, d)


def sobol_levels(d: int, count: int, rng: np.random.Generator | int) -> Array:
    """Scrambled Sobol points (count, d), at the middles of their cells so that none is 0."""
    from scipy.stats import qmc

    return qmc.Sobol(d, rng=rng).random(count) + 2.0**-31


@lru_cache(maxsize=64)
def _sobol_nodes(d: int, count: int) -> Array:
    half = max(count // 2, 1 << (4 * d - 1).bit_length())
    z = ndtri(sobol_levels(d, half, 0))
    z = np.linalg.solve(np.linalg.cholesky(z.T @ z / half), z.T).T
    nodes = np.concatenate([z, -z])
    nodes.flags.writeable = False
    return nodes


def normalise(log_weights: Array, axis: int = -1) -> tuple[Array, Array]:
    """Weights that sum to 1 along `axis`, and the log of their sum before."""
    top = np.max(log_weights, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(all="ignore"):
        weights = np.exp(log_weights - top)
        total = weights.sum(axis=axis, keepdims=True)
        return weights / total, (top + np.log(total)).squeeze(axis)


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    """log Σ exp(values); several times faster than SciPy's on the small arrays of a sampler's step."""
    return normalise(values, axis)[1]


def effective_size(weights: Array) -> float:
    """Kish's effective sample size 1 / Σ w², for weights (k,) that sum to 1. It is 0 if they are all 0, or NaN."""
    squares = weights @ weights
    return float(1 / squares) if squares > 0 else 0.0


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: `count` indices, in random order."""
    cumulative = np.cumsum(weights)
    positions = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, positions))


def resample_in_any_order(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`resample`, for points whose order has a pattern. Evenly spaced members of a Sobol sequence lie close
    together."""
    order = rng.permutation(len(weights))
    return order[resample(weights[order], count, rng)]


@np.errstate(over="ignore", invalid="ignore")  # an improper posterior's draws have an infinite variance
def moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The mean (d,) and covariance (d, d) of weighted points (k, d)."""
    mean = weights @ points
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def central_levels(level: float) -> Array:
    """The levels (3,) of the low end, the median and the high end of a central interval with this probability."""
    return 0.5 + np.array([-0.5, 0, 0.5]) * level


def quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Quantiles (levels, m) of each column of `values` (k, m), whose rows have `weights` (k,)."""
    found = np.empty((len(levels), values.shape[1]))
    even = np.cumsum(weights) - weights / 2 if (weights == weights[0]).all() else None
    for column, series in enumerate(map(np.ascontiguousarray, values.T)):
        if even is not None:  # sorting is several times as fast as finding the order
            found[:, column] = np.interp(levels, even, np.sort(series))
        else:
            order = np.argsort(series)
            ordered = weights.take(order)
            found[:, column] = np.interp(levels, np.cumsum(ordered) - ordered / 2, series.take(order))
    return found
