"""How far a fit's 90% intervals lie from those of a small sample of the posterior, with the sample's own error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.check.sample import Sample
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.posterior import Posterior

_LEVELS = draws.central_levels(0.9)
#: A quantile's change with its level, in units of the distance from the median to the nearer end, for a Gaussian.
_SLOPES = np.sqrt(2 * np.pi) * np.exp(ndtri(_LEVELS) ** 2 / 2) / ndtri(_LEVELS[-1])
#: The chance that noise alone makes some quantile of some quantity seem shifted.
_FALSE_ALARM = 0.1


@dataclass(frozen=True, eq=False)
class Shifts:
    """How far a fit's low ends, medians and high ends lie from the posterior's.

    `sizes` and their standard errors `se` (3, m) are in widths of the posterior's interval. `columns` (m,) are the
    places of the quantities. If the sample may not have reached the posterior, the sizes are `provisional`,
    and usually too small.
    """

    sizes: Array
    se: Array
    columns: Array
    provisional: bool

    @cached_property
    def _beyond_noise(self) -> Array:
        """The sizes, less what the largest of so many would be by chance."""
        noise = -ndtri(_FALSE_ALARM / 2 / self.se.size) * self.se
        return np.sqrt(np.clip(self.sizes**2 - noise**2, 0, None))

    @cached_property
    def worst(self) -> tuple[int, int]:
        """The place of the largest shift that is not noise."""
        level, column = np.unravel_index(self._beyond_noise.argmax(), self.sizes.shape)
        return int(level), int(column)

    @property
    def error(self) -> float:
        return float(self._beyond_noise[self.worst])


class IntervalGauge:
    """Measures `fit` against samples in the coordinates of `density`, whose control is the Gaussian `control`.

    It judges what a verdict would: the weights, or what a table's user knows them as.
    """

    def __init__(self, fit: Approximation, density: Density, control: Mode) -> None:
        self._density = density
        self._posterior = fit.posterior
        self._judges_weights = True
        if isinstance(fit.posterior, Posterior):
            W = density.to_declared(control.w[None] + 1)
            self._judges_weights = np.array_equal(self._main_variables(W), W)
        self._own = self._quantiles(fit)
        if isinstance(fit, Gaussian) and fit.curvature is control.curvature:
            self._control = self._own
        else:
            self._control = self._quantiles(Gaussian(density, control.w, control.curvature, method="control"))

    @property
    def names(self) -> tuple[str, ...]:
        return self._posterior.names if self._judges_weights else Quantities(self._posterior).names

    def values(self, points: Array) -> Array:
        """What is judged, at points (k, d) in the density's coordinates: (k, m)."""
        W = self._density.to_declared(points)
        return np.clip(W if self._judges_weights else self._main_variables(W), -1e300, 1e300)

    def _main_variables(self, W: Array) -> Array:
        return np.hstack([each.reshape(len(W), -1) for each in self._posterior.main_variables(W).values()])

    def _quantiles(self, fit: Approximation) -> Array:
        if self._judges_weights:
            return fit.quantiles(_LEVELS)
        points, weights = fit.nodes
        return draws.quantiles(self._main_variables(points), weights, _LEVELS)

    def shifts(self, sample: Sample, provisional: bool) -> Shifts:
        own = self._own[:, sample.columns]
        plain, plain_terms = _quantiles_with_terms(sample.values, sample.weights, sample.units)
        control, control_terms = _quantiles_with_terms(sample.control_values, sample.control_weights, sample.units)
        # The control's known error is taken off wherever that leaves less noise.
        plain_se = np.linalg.norm(plain_terms, axis=0)
        controlled_se = np.linalg.norm(plain_terms - control_terms, axis=0)
        controlled = controlled_se < plain_se
        estimate = np.where(controlled, plain - (control - self._control[:, sample.columns]), plain)
        width = estimate[2] - estimate[0]
        # However well the control cancels the noise, a quantile is known only to the gap between neighbouring points.
        gap = _SLOPES[:, None] * width / 2 / draws.effective_size(sample.weights)
        se = np.hypot(np.where(controlled, controlled_se, plain_se), gap)
        if provisional:
            # A sample that has not yet spread out would make every shift look larger than it is.
            width = np.maximum(width, own[2] - own[0])
        varies = width > 1e-12 * np.abs(estimate[1])
        sizes = np.nan_to_num(np.where(varies, np.abs(estimate - own) / width, 0), posinf=0)
        se = np.nan_to_num(np.where(varies, se / width, 0), posinf=0)
        return Shifts(sizes, se, sample.columns, provisional)


def _quantiles_with_terms(values: Array, weights: Array, units: int) -> tuple[Array, Array]:
    """The quantiles (3, m), and each independent unit's contribution to their errors, (units, 3, m)."""
    low, median, high = found = draws.quantiles(values, weights, _LEVELS)
    slopes = _SLOPES[:, None] * np.array([median - low, (high - low) / 2, high - median])
    terms = weights[:, None, None] * (_LEVELS[:, None] - (values[:, None] <= found))
    return found, slopes * terms.reshape(-1, units, *found.shape).sum(0)
