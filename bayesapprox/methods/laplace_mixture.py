"""A Laplace fit at every mode that a search finds."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.methods import check, evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator
from bayesapprox.numerics.draws import DENSE_LIMIT, log_sum_exp, normal_nodes


@dataclass(frozen=True)
class LaplaceMixture:
    """P(W|S) ≈ Σ πⱼ N(mⱼ, Aⱼ⁻¹) over the modes found from the prior and from wide starts, each weighted by its mass."""

    name = "laplace-mixture"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        rng = generator(seed)
        first, doubts = expansion.smooth_mode(density, rng, DENSE_LIMIT)
        search = ModeSearch(density, rng, [first]).run(patience=32 if density.batched else 16)
        modes = [mode for mode, share in zip(search.modes, search.shares, strict=True) if share > 1e-8]
        for mode in modes:
            if mode.kind != "peak":
                raise NotApplicable(f"One of the modes has no curvature to expand with: {mode.reason}. Use sampling.")
        doubts += search.doubts
        z = normal_nodes(len(first.w), 4096 if len(modes) < 5 else 512)
        masses = np.array([m.log_mass for m in modes])
        fit = Draws.weighted(
            density,
            np.vstack([mode.w + mode.curvature.draw(z) for mode in modes]),
            np.repeat(masses, len(z)),
            method=self.name,
            doubts=doubts,
            log_evidence=evidence.known(density, float(log_sum_exp(masses)), search.modes[search.shares.argmax()]),
            diagnostics={"modes": len(modes)},
        )
        return check.check_intervals(fit, density, search.heavy, rng)


METHODS = [LaplaceMixture()]
