"""Linear least squares with a learned noise s, under a Gaussian prior whose width does not depend on s.

Given s the coefficients are Gaussian. One basis makes both the data's precision and the prior's diagonal, so they can
be integrated out at any s for the price of a few vectors. What is left is a smooth integral over log s, for which the
trapezoid rule is exact to rounding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.errors import NotApplicable
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import normalise

#: The search for the noise spans these logarithms of its ratio to the target's spread. Below, all is rounding error.
_LOWEST, _HIGHEST = -32.0, 24.0
_FIRST_POINTS = 225
#: Where the density lies this many nats below its top, it is left out.
_NEGLIGIBLE = 30.0
#: The widest step of the integral, in sds of log s.
_STEP = 0.5
#: The cumulative distribution converges more slowly than an integral does, so its grid is this many times as fine.
_FINER = 12

IMPROPER_NOISE = "The posterior of the noise is improper at this β. Use a larger β or a firmer prior."


@dataclass(frozen=True, eq=False)
class NoiseMarginal:
    """The posterior of coordinates v (d,) and of s, whose negative logarithm is, up to a constant,

        (squares + Σ (data_root · v − projected)²) / 2s² + Σ (prior_precision · v² / 2 + prior_slope · v)
        + power · log s + rate / s² + slope · s.

    `spread` is a rough size of the target.
    """

    data_root: Array
    projected: Array
    squares: float
    prior_precision: Array
    prior_slope: Array
    power: float
    rate: float
    slope: float
    spread: float

    def conditional(self, noise: Array) -> tuple[Array, Array]:
        """The mean and the variance of v at each noise (k,): each (k, d)."""
        # NumPy is several times as fast with the long axis last.
        precision = 1 / np.square(noise)
        variance = 1 / (np.outer(self.data_root**2, precision) + self.prior_precision[:, None])
        mean = (np.outer(self.data_root * self.projected, precision) - self.prior_slope[:, None]) * variance
        return mean.T, variance.T

    def log_density(self, log_noise: Array) -> Array:
        """Of log s (k,), with v integrated out."""
        noise = np.exp(log_noise)
        mean, variance = self.conditional(noise)
        # This is data_root · mean − projected, written so that nothing cancels where the noise is small.
        misfit = (self.data_root * self.prior_slope + self.prior_precision * self.projected) * variance
        from_data = (self.squares + np.square(misfit).sum(1)) / (2 * noise**2)
        from_prior = np.square(mean) @ self.prior_precision / 2 + mean @ self.prior_slope
        from_noise = (self.power - 1) * log_noise + self.rate / noise**2 + self.slope * noise
        return np.log(2 * np.pi * variance).sum(1) / 2 - from_data - from_prior - from_noise

    @cached_property
    def grid(self) -> Array:
        """Evenly spaced values of log s that hold all of its mass, and resolve every peak."""
        points = np.log(self.spread) + np.linspace(_LOWEST, _HIGHEST, _FIRST_POINTS)
        heights = self.log_density(points)
        if heights[0] > heights.max() - _NEGLIGIBLE / 2:
            raise NotApplicable("The weights fit the rows exactly, so the noise cannot be learned. Give it a number.")
        if heights[-1] > heights.max() - _NEGLIGIBLE / 2:
            raise NotApplicable(IMPROPER_NOISE)
        while True:
            # A peak between two points stands above them by less than their second difference.
            curvature = np.abs(np.diff(heights, 2))
            kept = np.flatnonzero(heights[1:-1] + curvature > heights.max() - _NEGLIGIBLE)
            points = points[kept[0] : kept[-1] + 3]
            step_in_sds = np.sqrt(curvature[heights[1:-1].argmax()])
            if step_in_sds <= _STEP:
                return points
            points = _divided(points, min(int(step_in_sds / _STEP) + 1, _FINER))
            heights = self.log_density(points)

    def extended_grid(self) -> Array:
        """The `grid`, continued down to the least noise that rounding allows."""
        step = self.grid[1] - self.grid[0]
        return np.arange(self.grid[-1], np.log(self.spread) + _LOWEST, -step)[::-1]

    @cached_property
    def masses(self) -> tuple[Array, float]:
        """The probability of each point of the `grid`, and the logarithm of the whole integral."""
        masses, log_sum = normalise(self.log_density(self.grid))
        return masses, float(log_sum + np.log(self.grid[1] - self.grid[0]))

    @cached_property
    def _normal_scores(self) -> tuple[Array, Array]:
        """Φ⁻¹ of the cumulative distribution, which is nearly linear in log s, and the values of log s."""
        points = _divided(self.grid, _FINER)
        masses = normalise(self.log_density(points))[0]
        below = np.cumsum(masses) - masses / 2
        above = np.cumsum(masses[::-1])[::-1] - masses / 2
        return np.sign(below - above) * -ndtri(np.minimum(below, above).clip(1e-300)), points

    def noise_at(self, z: Array) -> Array:
        """The quantiles of s at the levels Φ(z)."""
        return np.exp(np.interp(z, *self._normal_scores))


def _divided(points: Array, parts: int) -> Array:
    """An even grid with each of its steps cut into `parts`."""
    return np.linspace(points[0], points[-1], (len(points) - 1) * parts + 1)
