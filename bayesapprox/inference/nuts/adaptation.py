"""Tuning: the step size from acceptance rates, and the metric from draws with their gradients."""

import math

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import DENSE_LIMIT

#: The mean acceptance rate that the step size is tuned for, as in Stan.
_ACCEPTANCE = 0.8
#: The most directions in the low-rank part, each of which adds 8d operations to a leapfrog step.
_MOST_RANK = 64
#: A direction whose width is off by less than this factor is not worth keeping, and may be noise.
_LEAST_STRETCH = 1.5
#: Added to both covariances, so that a direction that no draw explored keeps its width.
_RIDGE = 1e-5


class StepSize:
    """Robbins–Monro steps on the log of the step size, towards a mean acceptance rate. A `gain` of 0 holds it fixed.

    Dual averaging swings wildly when several chains share it, since each reports on a size that has since changed.
    """

    def __init__(self, size: float, gain: float = 0.0) -> None:
        self.size, self.average, self.gain, self._count = size, size, gain, 0

    def update(self, acceptance: float) -> None:
        self._count += 1
        self.size *= math.exp(self.gain * (acceptance - _ACCEPTANCE))
        self.average *= (self.size / self.average) ** (3 / (self._count + 2))  # the later sizes count most


@np.errstate(all="ignore")
def diagonal_scale(draws: Array, gradients: Array, otherwise: Array) -> Array:
    """√(sd of a weight / sd of its gradient), from (..., n, d). For independent normals any two draws make it exact."""
    scale = np.sqrt(draws.std(-2) / gradients.std(-2))
    return np.where((scale > 1e-100) & (scale < 1e100), scale, otherwise)


def low_rank_metric(draws: Array, gradients: Array, otherwise: Array) -> LowRank:
    """The map that brings draws (n, d) nearest to a standard normal in Fisher divergence, as nutpie's does.

    Its covariance Σ solves Σ cov(gradients) Σ = cov(draws), within the span of both (arXiv 2603.18845).
    """
    scale = diagonal_scale(draws, gradients, otherwise)
    stride = 1 if len(scale) <= DENSE_LIMIT else math.ceil(2 * len(draws) / DENSE_LIMIT)  # bounds the span
    x, g = (
        (part - part.mean(0)) / math.sqrt(len(part)) for part in (draws[::stride] / scale, gradients[::stride] * scale)
    )
    span = np.linalg.qr(np.vstack([x, g]).T)[0]
    spread, pull = (part.T @ part + _RIDGE * np.eye(part.shape[1]) for part in (x @ span, g @ span))
    values, vectors = np.linalg.eigh(pull)
    root = vectors * np.sqrt(values.clip(_RIDGE))
    middle, turn = np.linalg.eigh(root.T @ spread @ root)
    directions, stretch, _ = np.linalg.svd(
        vectors / np.sqrt(values.clip(_RIDGE)) @ turn * middle.clip(_RIDGE**2) ** 0.25
    )
    strength = np.abs(np.log(stretch))
    kept = np.argsort(-strength)[: min(_MOST_RANK, (strength > math.log(_LEAST_STRETCH)).sum())]
    return LowRank(scale, span @ directions[:, kept], stretch[kept])


@np.errstate(all="ignore")
def log_mass_bounds(draws: Array, gradients: Array, values: Array) -> tuple[float, float]:
    """Below and above the log of the mass of the region that one chain's draws (n, d) explore.

    That is the mean log density plus the entropy, which is at most that of a Gaussian with the draws' covariance, and
    at least that of one with the gradients' covariance for its precision (Stam's inequality).
    """

    def log_spread(part: Array) -> float:
        sd, (n, d) = part.std(0), part.shape
        correlated = n > 2 * d > 2 and sd.all()
        return np.log(sd).sum() + (np.linalg.slogdet(np.corrcoef(part.T))[1] / 2 if correlated else 0)

    low, high = values.mean() - log_spread(gradients), values.mean() + log_spread(draws)
    # A chain that has hardly moved understates both spreads, and the bounds cross. Their middle still holds.
    middle = (low + high) / 2
    return (min(low, middle), max(high, middle)) if np.isfinite(middle) else (-np.inf, -np.inf)
