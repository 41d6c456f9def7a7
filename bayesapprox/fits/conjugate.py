"""The exact posteriors that are not Gaussian."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammainccinv, gammaln, ndtr, ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.gaussian import Transformed
from bayesapprox.fits.leave_one_out import Score, gaussian_score
from bayesapprox.fits.predictive import Convolved, Integrated, Mixture
from bayesapprox.models.base import Exact
from bayesapprox.models.distributions import LocationScale, Shape, normal, student
from bayesapprox.models.inputs import Rows
from bayesapprox.models.noise_marginal import NoiseMarginal
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import log_sum_exp, moments, normalise

#: A row whose leverage is within this of 1 is all that determines some weight, as far as rounding can tell.
_LEAST_KEPT = 1e-10
#: With more than this share of the noise's mass at the end of its grid, the grid is too short.
_MOST_AT_END = 1e-9
_QUANTILE_TOLERANCE, _MOST_STEPS = 1e-9, 100


class NormalGamma(Transformed):
    """w = centre + s · root · z, and a last weight s with 1/s² ~ Gamma(shape, rate)."""

    def __init__(self, density: Density, centre: Array, root: Array, shape: float, rate: float, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.centre = centre
        self.root = root
        self.shape = shape
        self.rate = rate

    @property
    def _student(self) -> Shape:
        return student(2 * self.shape, np.sqrt(self.rate / self.shape))

    def _noise(self, levels: Array) -> Array:
        return np.sqrt(self.rate / gammainccinv(self.shape, levels))

    def from_normals(self, z: Array) -> Array:
        s = self._noise(ndtr(z[:, :1]))
        return np.c_[self.centre + s * z[:, 1:] @ self.root.T, s]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        s = np.sqrt(self.rate) * np.exp(gammaln(self.shape - 0.5) - gammaln(self.shape)) if self.shape > 0.5 else np.inf
        if self.shape <= 1:
            return np.append(self.centre, s), np.full((len(self.centre) + 1,) * 2, np.inf)
        cov = np.pad(self._student.variance * self.root @ self.root.T, (0, 1))
        cov[-1, -1] = self._student.variance - s * s
        return np.append(self.centre, s), cov

    def quantiles(self, levels: Array) -> Array:
        spread = np.outer(self._student.quantile(levels), np.linalg.norm(self.root, axis=1))
        return np.c_[self.centre + spread, self._noise(levels)]

    def _at_unit_noise(self, rows: Rows) -> tuple[Array, Array, Array]:
        F, J = self.output_model.linearised(np.append(self.centre, 1), rows)
        noise = self.output_model.gaussian_noise(rows, self.supervised.temperatures.energy)
        assert noise is not None
        return F[0], np.linalg.norm(J[0] @ self.root, axis=1), noise

    def mixture(self, rows: Rows) -> Mixture:
        return Convolved(*self._at_unit_noise(rows), self._student)

    def loo(self) -> Score:
        return gaussian_score(self.supervised, *self._at_unit_noise(self.supervised.rows), (self.shape, self.rate))


class GaussianGivenNoise(Transformed):
    """w = centre + root · v, and a last weight s. Given s, the v are independent Gaussians, as `marginal` says."""

    def __init__(self, density: Density, centre: Array, root: Array, marginal: NoiseMarginal, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.centre = centre
        self.root = root
        self.marginal = marginal

    @cached_property
    def _rotation(self) -> Array:
        """Turning the normals by it frees the draws from the signs and the order that rounding gave `root`."""
        left, _, right = np.linalg.svd(self.root)
        return left @ right

    def from_normals(self, z: Array) -> Array:
        noise = self.marginal.noise_at(z[:, 0])
        mean, variance = self.marginal.conditional(noise)
        v = mean.T + np.sqrt(variance.T) * (self._rotation.T @ z.T[1:])
        return np.vstack([self.centre[:, None] + self.root @ v, noise]).T

    def _linear(self, A: Array, log_noise: Array) -> tuple[Array, Array]:
        """The mean and the variance of A · (w − centre), for A (m, d), at each log s (k,): each (k, m)."""
        mean, variance = self.marginal.conditional(np.exp(log_noise))
        along = (A @ self.root).T
        return mean @ along, variance @ np.square(along)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        noise = np.exp(self.marginal.grid)
        masses = self.marginal.masses[0]
        means, variances = self.marginal.conditional(noise)
        mean, between = moments(np.c_[self.centre + means @ self.root.T, noise], masses)
        return mean, between + np.pad(self.root * (masses @ variances) @ self.root.T, (0, 1))

    def quantiles(self, levels: Array) -> Array:
        means, variances = self._linear(np.eye(len(self.centre)), self.marginal.grid)
        offsets = _quantiles_of_normals(means, variances, self.marginal.masses[0], levels)
        return np.c_[self.centre + offsets, self.marginal.noise_at(ndtri(levels))]

    def _curve_and_noise(self, rows: Rows, log_noise: Array) -> tuple[Array, Array, Array]:
        """At each log s (k,): the curve's mean, the curve's variance and the noise's variance, each (k, m)."""
        F, J = self.output_model.linearised(np.append(self.centre, 1), rows)
        unit_noise = self.output_model.gaussian_noise(rows, self.supervised.temperatures.energy)
        assert unit_noise is not None
        shift, variance = self._linear(J[0], log_noise)
        return F[0] + shift, variance, np.outer(np.exp(log_noise), unit_noise) ** 2

    def mixture(self, rows: Rows) -> Mixture:
        masses = self.marginal.masses[0]
        return _OverNoise(*self._curve_and_noise(rows, self.marginal.grid[masses > 0]), masses[masses > 0])

    def loo(self) -> Score:
        posterior = self.supervised
        scores, at_end = self._left_out(np.arange(len(posterior.y)), self.marginal.grid)
        # Without an outlier the noise may be far smaller than it can be with it.
        if len(outliers := np.flatnonzero(at_end > _MOST_AT_END)):
            scores[outliers] = self._left_out(outliers, self.marginal.extended_grid())[0]
        if len(undefined := np.flatnonzero(~np.isfinite(scores))):
            row = undefined[0] if posterior.row_labels is None else posterior.row_labels[undefined[0]]
            raise NotApplicable(f"Without row {row} the posterior is improper, so that row has no score. Add a Ridge.")
        return Score.of(posterior, scores)

    @np.errstate(all="ignore")
    def _left_out(self, chosen: Array, log_noise: Array) -> Array:
        """Without each chosen row in turn: its log score, and the mass of the grid's first point, (2, rows)."""
        posterior = self.supervised
        log_density = self.marginal.log_density(log_noise)[:, None]
        found = []
        for part in blocks(len(chosen), len(log_noise), 2**20):
            rows = posterior.rows[chosen[part]]
            power = posterior.temperatures.likelihood * np.minimum(rows.counts, 1)
            curve, curve_variance, noise_variance = self._curve_and_noise(rows, log_noise)
            kept = 1 - power * curve_variance / noise_variance
            possible = kept > _LEAST_KEPT
            residual = (posterior.y[chosen[part]] - curve) / kept
            # Given s, this is the log of the posterior mean of one over the row's likelihood, up to a constant.
            log_ratio = (power * (np.log(noise_variance) + kept * residual**2 / noise_variance) - np.log(kept)) / 2
            log_masses = np.where(possible, log_density + log_ratio, -np.inf)
            masses, log_total = normalise(log_masses, axis=0)
            variance = noise_variance + curve_variance / kept
            log_prob = np.where(possible, -(residual**2 / variance + np.log(2 * np.pi * variance)) / 2, 0)
            found.append([log_sum_exp(log_masses + log_prob, axis=0) - log_total, masses[0]])
        return np.concatenate(found, axis=1)


class _OverNoise(Mixture):
    """For each value of the noise, a Gaussian curve under Gaussian noise. The three arrays are (k, m)."""

    def __init__(self, curve: Array, curve_variance: Array, noise_variance: Array, weights: Array) -> None:
        self.curve = curve
        self.curve_variance = curve_variance
        self.variance = curve_variance + noise_variance
        super().__init__(LocationScale(curve, np.sqrt(self.variance), normal()), weights)

    def moments(self) -> Array:
        mean, variance, between, curve = super().moments()
        within = self.weights @ self.curve_variance
        return np.array([mean, variance - within, between + within, curve])

    def quantiles(self, levels: Array, discrete: bool) -> Array:
        return _quantiles_of_normals(self.curve, self.variance, self.weights, levels)

    def curve_quantiles(self, levels: Array, by_class: bool) -> Array:
        return _quantiles_of_normals(self.curve, self.curve_variance, self.weights, levels)


@np.errstate(all="ignore")
def _quantiles_of_normals(means: Array, variances: Array, weights: Array, levels: Array) -> Array:
    """Of m mixtures, each of k Gaussians (k, m): (levels, m). Newton's method, with bisection where it overshoots."""
    sds = np.sqrt(variances).clip(1e-300)
    levels = np.asarray(levels)[:, None]
    of_each = means + sds * ndtri(levels)[..., None]
    low = of_each.min(1)
    high = of_each.max(1)
    found = weights @ of_each
    for _ in range(_MOST_STEPS):
        z = (found[:, None] - means) / sds
        excess = weights @ ndtr(z) - levels
        density = weights @ (np.exp(-z * z / 2) / sds) / np.sqrt(2 * np.pi)
        low = np.where(excess < 0, found, low)
        high = np.where(excess < 0, high, found)
        proposed = found - excess / density
        proposed = np.where((low <= proposed) & (proposed <= high), proposed, (low + high) / 2)
        if (np.abs(proposed - found) <= _QUANTILE_TOLERANCE * (weights @ sds)).all():
            break
        found = proposed
    return proposed


class ExactFamily(Transformed):
    """A closed form that the model itself works out, such as a Beta or a normal-inverse-Wishart posterior."""

    _integrated = True

    def __init__(self, density: Density, family: Exact, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.family = family

    def from_normals(self, z: Array) -> Array:
        return self.family.from_normals(z)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.family.moments()

    def mixture(self, rows: Rows) -> Mixture:
        return Integrated(self.family.predictive(rows), lambda: Approximation.mixture(self, rows))
