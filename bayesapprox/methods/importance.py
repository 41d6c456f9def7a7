"""Pareto-smoothed importance sampling from Gaussians, such as the Laplace fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Doubt
from bayesapprox.core.mode import Mode
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.methods import check, evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.diagnostics import pareto_smooth
from bayesapprox.numerics.draws import DENSE_LIMIT, log_sum_exp, sobol_levels

#: The draws that are weighted, unless that would make more than so many numbers.
DRAWS, _MOST_NUMBERS = 4096, 2**23


@dataclass(frozen=True)
class Importance:
    """4096 scrambled Sobol nodes of the Laplace fit, weighted by posterior / fit, and Pareto-smoothed."""

    name = "psis"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        mode, doubts = expansion.smooth_mode(density, rng, DENSE_LIMIT)
        fit = reweighted(density, [mode], rng, self.name, doubts)
        return check.check_at_mode(fit, density, mode, rng)


@np.errstate(all="ignore")
def reweighted(
    density: Density, gaussians: Sequence[Mode], rng: np.random.Generator, method: str, doubts: Sequence[Doubt]
) -> Approximation:
    """As many draws from each of the `gaussians`, weighted by density / their mixture, and Pareto-smoothed."""
    halves = np.array_split(_normals(len(density.space), rng), len(gaussians))
    parts = [each.w + each.curvature.draw(np.vstack([z, -z])) for each, z in zip(gaussians, halves, strict=True)]
    points = np.vstack(parts)
    terms = [
        np.log(len(part) / len(points)) + _log_density(each, points)
        for each, part in zip(gaussians, parts, strict=True)
    ]
    ratios = density.values(points) - log_sum_exp(np.array(terms), axis=0)
    weights, k = pareto_smooth(ratios)
    heaviest = max(gaussians, key=lambda each: each.log_mass)
    return Draws.shuffled(
        density,
        points,
        weights,
        method=method,
        doubts=doubts,
        diagnostics={"pareto_k": k},
        log_evidence=evidence.known(density, log_sum_exp(ratios) - np.log(len(points)), heaviest),
    )


def _normals(d: int, rng: np.random.Generator) -> Array:
    """Half of the draws, which their opposites complete."""
    if d > DENSE_LIMIT:
        return rng.standard_normal((min(DRAWS, max(_MOST_NUMBERS // d, 512)) // 2, d))
    return ndtri(sobol_levels(d, DRAWS // 2, rng))


def _log_density(gaussian: Mode, points: Array) -> Array:
    offsets, curvature = points - gaussian.w, gaussian.curvature
    z = curvature.whiten(offsets) if isinstance(curvature, LowRank) else offsets @ gaussian.whitener.T
    return -np.square(z).sum(1) / 2 - curvature.log_volume()


METHODS = [Importance()]
