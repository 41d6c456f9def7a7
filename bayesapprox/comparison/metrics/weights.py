"""The distance between the weights' own distributions."""

from functools import cached_property

import numpy as np

from bayesapprox.comparison.metrics.base import Distance, Metric, cells, misfit, or_constant
from bayesapprox.core import policy
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import DENSE_LIMIT, central_levels


class WeightDistance(Distance):
    """Each weight's Wasserstein-1 distance, ∫|F − F_ref|, in the reference's standard deviations.

    A little mass very far away can make an sd as large as it likes. So an sd counts as at most twice the mean absolute
    deviation from the median, which is itself the distance of the best point estimate.
    """

    @cached_property
    def _quantiles(self) -> Array:
        """The edges (cells, d) at which distribution functions are compared."""
        fit = self.reference.fit
        # Fewer cells among many weights hold the replicates' profiles to some tens of megabytes.
        count = 400 if len(fit.posterior.names) <= DENSE_LIMIT else 100
        return fit.quantiles(np.append(cells(count)[1], 0.5))

    @cached_property
    def _grid(self) -> Array:
        quantiles = self._quantiles[:-1]
        # The valley between two modes holds no quantile, yet a fit may lie there.
        return np.sort(np.vstack([quantiles, np.linspace(quantiles[0], quantiles[-1], len(quantiles) // 4)]), axis=0)

    def _deviation(self, fit: Approximation) -> Array:
        """The mean distance of each weight from the reference's median."""
        points, weights = _marginals(fit)
        return weights @ np.abs(points - self._quantiles[-1])

    @cached_property
    def _is_capped(self) -> Array:
        fit = self.reference.fit
        return ~(fit.sd() <= policy.MOST_SD_PER_DEVIATION * self._deviation(fit))

    @cached_property
    def _unit(self) -> Array:
        fit = self.reference.fit
        unit = np.where(self._is_capped, policy.MOST_SD_PER_DEVIATION * self._deviation(fit), fit.sd())
        return or_constant(unit, self._quantiles[-1])

    def profile(self, fit: Approximation) -> Array:
        """∫F over each cell of the grid, with ∫F below it and ∫(F − 1) above it."""
        points, weights = _marginals(fit)
        grid, sd = self._grid, self._unit
        features, middle = np.empty((len(grid) + 1, len(sd))), grid[len(grid) // 2]
        for j, (values, edges) in enumerate(zip((points - middle).T, (grid - middle).T, strict=True)):
            cell = np.searchsorted(edges, values)
            mass, moment = (np.cumsum(np.bincount(cell, part, len(edges) + 1)) for part in (weights, weights * values))
            area = edges * mass[:-1] - moment[:-1]  # E (edge − w)₊
            features[:, j] = [area[0], *np.diff(area), edges[-1] - moment[-1] - area[-1]]
        return features / sd

    @cached_property
    def _unit_errors(self) -> Array:
        """By what fraction each replicate would change each unit, (replicates, d)."""
        fits, mean = self.reference.replicates, self.reference.fit.mean
        variances = np.array([fit.sd() ** 2 + (fit.mean - mean) ** 2 for fit in fits])
        with np.errstate(invalid="ignore"):
            deviations = np.array([self._deviation(fit) for fit in fits])
            of_deviations = deviations / deviations.mean(0) - 1
            return np.nan_to_num(np.where(self._is_capped, of_deviations, (variances / variances.mean(0) - 1) / 2))

    def gaps(self, profile: Array) -> Array:
        gaps = self.replicates - profile
        return gaps - gaps.mean(0) * self._unit_errors[:, None]

    def fault(self, fit: Approximation, place: int) -> str:
        return misfit(*(each.quantiles(central_levels(0.9))[:, place] for each in (fit, self.reference.fit)))

    def signs(self, gap: Array) -> Array:
        return np.sign(gap)

    def floor(self, gap: Array) -> Array:
        """Where the gap changes sign inside a cell, as it does at a point estimate, part of it cancels."""
        return (np.abs(gap[1:] - gap[:-1]) * (gap[1:] * gap[:-1] < 0)).max(0) / 2


def _marginals(fit: Approximation) -> tuple[Array, Array]:
    """Weighted points (k, d) whose columns each follow one weight. A Gaussian's are its exact quantiles, since among
    many weights the noise of its `nodes` would count as an error of the fit."""
    if isinstance(fit, Gaussian) and not fit.posterior.space.blocks:
        widths, middles = cells(2048)
        return fit.quantiles(middles), widths
    return fit.refined().nodes if isinstance(fit, Draws) else fit.nodes


METRICS = [Metric("weights", "largest Wasserstein distance of a weight, in sds", 0.1, "weight", WeightDistance)]
