"""Importance sampling as the reference."""

import numpy as np

from bayesapprox.comparison.references.base import Rung
from bayesapprox.core import policy
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NotConverged
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.importance.sampler import are_reliable, piloted
from bayesapprox.inference.probes.search import ModeSearch

#: Points with less than this share of the mass are dropped, since the user's functions may overflow so far out.
_NEGLIGIBLE = 1e-14


class Weighted(Rung):
    """Independent points from a heavy-tailed proposal about the modes and slices that the search has found.

    Raises NotConverged if its first weights are too uneven to be trusted, or to repay their cost.
    """

    kind = "importance"
    independent = True
    note = "Independent points were weighted, from a heavy-tailed proposal."

    def __init__(self, search: ModeSearch, min_ess: float, limit: float) -> None:
        density = search.density
        self._least_efficiency = (
            policy.LEAST_EFFICIENCY if density.has_gradient else policy.LEAST_EFFICIENCY_WITHOUT_GRADIENT
        )
        with density.meter.allowing(limit - density.meter.spent):
            self._sample = piloted(search)
        # The points in the declared coordinates, which may be costly to work out: (replicates, k, d).
        self._declared = np.empty((policy.REPLICATES, 0, len(density.declared.space)))
        self._draw(min_ess, limit)
        if not self._passes:
            raise NotConverged(self._fault)
        self._publish()

    @property
    def log_integral(self) -> float:
        return self._sample.log_integral

    @property
    def _passes(self) -> bool:
        sample = self._sample
        is_enough = sample.efficiency >= self._least_efficiency and sample.ess >= policy.UNMIXED_ESS
        return is_enough and are_reliable(sample.log_weights)

    @property
    def _fault(self) -> str:
        return f"The reference's importance weights are too uneven (effective sample size {self._sample.ess:.0f})."

    def reach(self, min_ess: float, limit: float) -> None:
        self._draw(min_ess, limit)
        self.own_doubts = [] if self._passes else [Doubt(Cause.SAMPLER, self._fault)]
        self._publish()

    def _draw(self, min_ess: float, limit: float) -> None:
        meter = self._sample.density.meter
        while self._sample.ess < min_ess and self._sample.efficiency >= self._least_efficiency:
            affordable = len(self._sample) + min(limit, meter.limit) - meter.spent
            longer = self._sample.extended(min_ess / self._sample.efficiency, affordable)
            if longer is self._sample:
                break
            self._sample = longer

    def _publish(self) -> None:
        sample = self._sample
        density = sample.density.declared
        weights = sample.weights.reshape(sample.log_weights.shape)
        weights = np.where(weights > _NEGLIGIBLE, weights, 0)
        done = self._declared.shape[1]
        fresh = np.tile(density.init, (*weights[:, done:].shape, 1))
        possible = weights[:, done:] > 0
        if possible.any():
            fresh[possible] = sample.density.to_declared(sample.points[:, done:][possible])
        self._declared = np.concatenate([self._declared, fresh], axis=1)
        self.ess = sample.ess
        self.cost = len(sample)
        # The scatter of eight replicates is often far too small by chance. That of their halves is steadier, and errs
        # on the safe side, since the halves of a Sobol sequence fill each other's gaps.
        halves = weights.reshape(2 * len(weights), -1)
        self.replicates = [
            Draws(density, points[own > 0][None], own[own > 0] / own.sum(), method="reference")
            for points, own in zip(self._declared.reshape(*halves.shape, -1), halves, strict=True)
        ]
        labels = {"method": "reference", "exact": True, "diagnostics": {"ess": sample.ess}}
        self.fit = Draws.shuffled(density, self._declared[weights > 0], weights[weights > 0] / weights.sum(), **labels)
