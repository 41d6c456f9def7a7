"""Tuning: the step size from acceptance rates, and the metric from draws with their gradients."""

import math
from collections.abc import Callable

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import DENSE_LIMIT

#: The mean acceptance rate that the step size is tuned for. Stan aims at 0.8, and its averaging ends near 0.9.
ACCEPTANCE = 0.85
#: The most directions in the low-rank part, each of which adds 8d operations to a leapfrog step.
MOST_RANK = 64
#: A direction whose width is off by less than this factor is not worth keeping, and may be noise.
_LEAST_STRETCH = 1.5
#: The Hessian products by which those directions are sharpened.
_KRYLOV = 24
#: Added to both covariances, so that a direction that no draw explored keeps its width. Less is
#: needed where the draws outnumber the directions, and then stronger correlations can be undone.
_RIDGE, _SLIGHT_RIDGE = 1e-5, 1e-10


class StepSize:
    """Robbins–Monro steps on the log of the step size, towards a mean acceptance rate. A `gain` of 0 holds it fixed.

    Dual averaging swings wildly when several chains share it, since each reports on a size that has since changed.
    """

    def __init__(self, size: float, gain: float = 0.0, target: float = ACCEPTANCE) -> None:
        self.size, self.average, self.gain, self.target, self._count = size, size, gain, target, 0

    def update(self, acceptance: float) -> None:
        self._count += 1
        self.size *= math.exp(self.gain * (acceptance - self.target))
        self.average *= (self.size / self.average) ** (3 / (self._count + 2))  # the later sizes count most


@np.errstate(all="ignore")
def diagonal_scale(draws: Array, gradients: Array, otherwise: Array) -> Array:
    """√(sd of a weight / sd of its gradient), from (..., n, d). For independent normals any two draws make it exact."""
    # Where the log density is straight, as in a Laplace distribution's tail, the gradient has a size but no sd.
    scale = np.sqrt(draws.std(-2) / np.maximum(gradients.std(-2), np.abs(gradients.mean(-2)) / 10))
    return np.where((scale > 1e-100) & (scale < 1e100), scale, otherwise)


def low_rank_metric(draws: Array, gradients: Array, otherwise: Array, hessian: Callable[[Array], Array]) -> LowRank:
    """The map that brings draws (n, d) nearest to a standard normal in Fisher divergence (arXiv 2603.18845).

    `hessian` multiplies a vector by a typical Hessian. It only proposes directions, which the draws then measure.
    """
    scale = diagonal_scale(draws, gradients, otherwise)
    x, g = draws / scale, gradients * scale
    x, g = x - x.mean(0), g - g.mean(0)
    stride = 1 if len(scale) <= DENSE_LIMIT else math.ceil(2 * len(x) / DENSE_LIMIT)  # bounds the span
    basis, stretch = _stretches(x[::stride], g[::stride], np.vstack([x[::stride], g[::stride]]))
    if len(scale) > 2 * _KRYLOV and len(stretch):
        # A ridge inflates the sd of every weight that shares in it, so measure the scales again without it.
        rough = LowRank(np.ones(len(scale)), basis, stretch)
        factor = diagonal_scale(rough.multiply(rough.draw(x)), rough.pullback(g), rough.scale)
        scale, x, g = scale * factor, x / factor, g * factor
        # Among many weights the draws show a ridge only roughly, and a rough direction cannot be stretched far.
        krylov = _krylov_space(lambda v: scale * hessian(scale * v), basis @ np.abs(np.log(stretch)) / factor)
        basis, stretch = _stretches(x, g, np.vstack([basis.T / factor, krylov]))
    return LowRank(scale, basis, stretch)


def _stretches(x: Array, g: Array, directions: Array) -> tuple[Array, Array]:
    """The axes and sds that stand out in the Σ with Σ cov(g) Σ = cov(x), within the span of `directions` (k, d)."""
    span = np.linalg.qr(directions.T)[0]
    ridge = _SLIGHT_RIDGE if len(x) > 2 * span.shape[1] else _RIDGE
    cov_x, cov_g = (part.T @ part / len(part) + ridge * np.eye(span.shape[1]) for part in (x @ span, g @ span))
    values, vectors = np.linalg.eigh(cov_g)
    sizes = np.sqrt(values.clip(ridge))
    middle, turn = np.linalg.eigh((vectors * sizes).T @ cov_x @ (vectors * sizes))
    axes, stretch, _ = np.linalg.svd(vectors / sizes @ turn * middle.clip(ridge**2) ** 0.25)
    strength = np.abs(np.log(stretch))
    kept = np.argsort(-strength)[: min(MOST_RANK, (strength > math.log(_LEAST_STRETCH)).sum())]
    return span @ axes[:, kept], stretch[kept]


@np.errstate(all="ignore")
def _krylov_space(product: Callable[[Array], Array], start: Array) -> Array:
    """Orthonormal rows that span v, Av, A²v, …, in which A's extreme eigenvectors soon lie."""
    space = start[None] / np.linalg.norm(start)
    for _ in range(_KRYLOV):
        new = product(space[-1])
        new -= space @ new @ space
        if not 0 < (length := np.linalg.norm(new)) < np.inf:
            break
        space = np.vstack([space, new / length])
    return space


@np.errstate(all="ignore")
def log_mass_bounds(draws: Array, gradients: Array, values: Array) -> tuple[float, float]:
    """Below and above the log of the mass of the region that one chain's draws (n, d) explore.

    That is the mean log density plus the entropy, which is at most that of a Gaussian with the draws' covariance, and
    at least that of one with the gradients' covariance for its precision (Stam's inequality).
    """

    def log_spread(part: Array) -> float:
        sizes, (n, d) = np.sqrt(np.square(part).mean(0)), part.shape
        if n <= 2 * d:  # too few to show correlations
            return np.log(sizes).sum()
        correlations = (part / sizes).T @ (part / sizes) / n + _SLIGHT_RIDGE * np.eye(d)
        return np.log(sizes).sum() + np.linalg.slogdet(correlations)[1] / 2

    low, high = values.mean() - log_spread(gradients), values.mean() + log_spread(draws - draws.mean(0))
    # A chain that has hardly moved understates its spread, and the bounds cross. Their middle is then the best guess.
    middle = (low + high) / 2
    return (min(low, middle), max(high, middle)) if np.isfinite(middle) else (-np.inf, -np.inf)
