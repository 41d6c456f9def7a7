"""Pareto-smoothed importance sampling from the Laplace fit."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth
from bayesapprox.numerics.draws import log_sum_exp, normal_nodes


@dataclass(frozen=True)
class Importance:
    """4096 Sobol nodes of the Laplace fit, weighted by posterior / fit, with the largest weights Pareto-smoothed."""

    name = "psis"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        mode, warnings = expansion.smooth_mode(density, generator(seed))
        z = normal_nodes(len(mode.w))
        ratios = expansion.log_ratios(density, mode, z)
        weights, k = pareto_smooth(ratios)
        if k > PARETO_LIMIT:
            warnings.append(
                f"The importance weights cannot be trusted: Pareto k is {k:.2f}, above {PARETO_LIMIT}. Use Emcee."
            )
        log_evidence = evidence.known(density, mode.log_mass + log_sum_exp(ratios) - np.log(len(z)))
        points, labels = mode.w + mode.curvature.draw(z), {"warnings": warnings, "diagnostics": {"pareto_k": k}}
        return Draws(density, points[None], weights, method=self.name, log_evidence=log_evidence, **labels)


METHODS = [Importance()]
