"""Densities to draw, from a fit's weighted nodes."""

import numpy as np
from scipy.ndimage import gaussian_filter

from bayesapprox.comparison.judge import Round
from bayesapprox.fits.approximation import Approximation
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array


def drawable_reference(done: Round) -> Approximation | None:
    """The reference, with a lattice turned into draws: its nodes give good averages, but lumpy histograms."""
    if done.reference is None or done.reference_kind != "quadrature":
        return done.reference
    density = done.reference.posterior.metered()
    rng = np.random.default_rng(0)
    points = done.reference.sample(8000, rng)
    heights = density.values(points)
    root = _root(*done.reference.nodes)[1]
    for step in (0.7, 0.5, 0.3):  # Metropolis steps blur the lattice and leave the posterior as it is
        proposed = points + step * rng.standard_normal(points.shape) @ root.T
        found = density.values(proposed)
        moved = found > heights - rng.exponential(size=len(points))
        points[moved], heights[moved] = proposed[moved], found[moved]
    return Approximation.from_draws(density, points)


def _root(points: Array, weights: Array) -> tuple[Array, Array]:
    """The centre, and a square root of the covariance, with far tails pulled in."""
    mean, cov = draws.moments(points.clip(*draws.quantiles(points, weights, np.array([0.005, 0.995]))), weights)
    sd = np.sqrt(np.diag(cov))
    sd += sd == 0
    values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
    return mean, sd[:, None] * vectors * np.sqrt(values.clip(1e-12))


def smoothed(points: Array, weights: Array) -> tuple[Array, Array]:
    """A grid (d, bins, …) and the density on it, for one or two weights.

    The nodes are binned in whitened coordinates, so that smoothing does not fatten a thin, slanting ridge.
    """
    d = points.shape[1]
    bins, width, reach = (400, 0.16, 8) if d == 1 else (96, 0.28, 6)
    centre, root = _root(points, weights)
    z = np.linalg.solve(root, (points - centre).T).T * np.sqrt(1 - width**2)  # the kernel adds that variance back
    mass, edges = np.histogramdd(z, bins, [(-reach, reach)] * d, weights=weights)
    cell = 2 * reach / bins
    middles = (edges[0][1:] + edges[0][:-1]) / 2
    grid = centre + np.stack(np.meshgrid(*[middles] * d, indexing="ij"), axis=-1) @ root.T
    return np.moveaxis(grid, -1, 0), gaussian_filter(mass, width / cell) / (cell**d * abs(np.linalg.det(root)))


def height_enclosing(density: Array, share: float) -> float:
    """The height of the contour that holds this share of the mass."""
    heights = np.sort(density, axis=None)[::-1]
    return heights[np.searchsorted(np.cumsum(heights), share * heights.sum())]
