"""Pareto-smoothed importance sampling from the Laplace fit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth
from bayesapprox.numerics.draws import DENSE_LIMIT, log_sum_exp


@dataclass(frozen=True)
class Importance:
    """4096 scrambled Sobol nodes of the Laplace fit, weighted by posterior / fit, and Pareto-smoothed."""

    name = "psis"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        from scipy.stats import qmc

        density, rng = working(posterior).unconstrained(), generator(seed)
        mode, warnings = expansion.smooth_mode(density, rng, DENSE_LIMIT)
        warnings += expansion.look_elsewhere(density, mode, rng)[0]
        half = ndtri(qmc.Sobol(len(mode.w), rng=rng).random(2048) + 2.0**-31)
        z = np.vstack([half, -half])
        ratios = expansion.log_ratios(density, mode, z)
        weights, k = pareto_smooth(ratios)
        if k > PARETO_LIMIT:
            warnings.append(
                f"The importance weights cannot be trusted: Pareto k is {k:.2f}, above {PARETO_LIMIT}."
                + either(" Use Emcee.", "")
            )
        log_evidence = evidence.known(density, mode.log_mass + log_sum_exp(ratios) - np.log(len(z)), mode)
        points, labels = mode.w + mode.curvature.draw(z), {"warnings": warnings, "diagnostics": {"pareto_k": k}}
        return Draws(density, points[None], weights, method=self.name, log_evidence=log_evidence, **labels)


METHODS = [Importance()]
