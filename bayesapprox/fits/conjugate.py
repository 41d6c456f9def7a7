"""The exact posteriors that are not Gaussian."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammainccinv, gammaln, ndtr

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Transformed
from bayesapprox.fits.leave_one_out import Score, gaussian_score
from bayesapprox.fits.predictive import Convolved, Integrated, Mixture
from bayesapprox.models.base import Exact
from bayesapprox.models.distributions import Shape, student
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array


class NormalGamma(Transformed):
    """w = centre + s · root · z, and a last weight s with 1/s² ~ Gamma(shape, rate)."""

    def __init__(self, density: Density, centre: Array, root: Array, shape: float, rate: float, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.centre, self.root, self.shape, self.rate = centre, root, shape, rate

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
