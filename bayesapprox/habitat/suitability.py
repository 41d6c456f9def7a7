"""A fit's output at any features, with the spread that its weights give it."""

import numpy as np
from scipy.special import entr

from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.models.maxent import Gibbs, MaxEnt
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import quantiles

_DRAWS = 2000


def gibbs(fit: Approximation, locations: MaxEnt) -> Gibbs:
    """G over some locations, for the fit's one weight vector or for equally likely draws of it."""
    W = fit.mean[None] if isinstance(fit, Point) else fit.sample(_DRAWS)
    return Gibbs(locations, W, fit.supervised.temperatures.energy, 1)


class Suitability:
    """raw = G(site), against the training locations' Z_E, and cloglog = 1 − exp(−exp(entropy of G) · raw)."""

    def __init__(self, fit: Approximation, locations: MaxEnt) -> None:
        self._distribution = distribution = gibbs(fit, locations)
        self._entropy = np.concatenate(
            [entr(q).sum(1) for _, q, _ in locations.by_batch(distribution.W, distribution.beta)]
        )

    def _cloglog(self, log_raw: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(log_raw + self._entropy[:, None], 10)))

    def point(self, features: Array) -> dict[str, Array]:
        """Of a point estimate, each (n,)."""
        log_raw = np.hstack(list(self._distribution.log_relative(features)))
        return {"raw": np.exp(log_raw[0]), "cloglog": self._cloglog(log_raw)[0]}

    def spread(self, features: Array, level: float) -> dict[str, Array]:
        """Of cloglog, each (n,). Away from the training locations raw has no bound, and often no finite mean."""
        count = len(self._entropy)
        ends = 0.5 + np.array([-0.5, 0.5]) * level
        parts = [
            [draws.mean(0), draws.std(0), *quantiles(draws, np.full(count, 1 / count), ends)]
            for draws in map(self._cloglog, self._distribution.log_relative(features))
        ]
        names = "posterior_mean", "posterior_sd", "posterior_low", "posterior_high"
        return dict(zip(names, np.hstack(parts), strict=True))
