"""Fits that are a function of standard normals, of which the simplest is a Gaussian."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.leave_one_out import Score, gaussian_score
from bayesapprox.fits.predictive import Convolved, Mixture
from bayesapprox.models.distributions import normal
from bayesapprox.models.inputs import Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    pass


class Transformed(Approximation):
    """A function of standard normals, one for each unconstrained coordinate."""

    size, from_nodes = 4096, True
    _MOST_NODES, _MOST_NUMBERS = 2**15, 2**22

    @abstractmethod
    def from_normals(self, z: Array) -> Array:
        """The weights (k, d) that standard normals stand for."""

    @cached_property
    def dimension(self) -> int:
        return len(self.posterior.unconstrained().space)

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        z = weighted.normal_nodes(self.dimension, self.size)
        return self.from_normals(z), np.full(len(z), 1 / len(z))

    def refined(self) -> Approximation:
        size = min(self._MOST_NODES, self._MOST_NUMBERS >> (self.dimension - 1).bit_length())
        if size <= self.size:
            return self
        finer = copy.copy(self)
        vars(finer).pop("nodes", None)
        finer.size = size
        return finer

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_normals(rng.standard_normal((count, self.dimension)))


class Gaussian(Transformed):
    """N(centre, curvature⁻¹) in the coordinates of `density`."""

    def __init__(self, density: Density, centre: Array, curvature: Curvature, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.density = density.unmetered()
        self.centre = centre
        self.curvature = curvature

    def from_normals(self, z: Array) -> Array:
        return self.density.to_declared(self.centre + self.curvature.draw(z))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        if self.posterior.space.constrained:
            return weighted.moments(*self.nodes)
        return self.centre, self.curvature.solve(np.eye(len(self.centre)))

    def _marginal_nodes(self) -> tuple[Array, Array]:
        if self.posterior.space.blocks:
            return self.nodes
        z, weights = np.polynomial.hermite_e.hermegauss(41)
        return self.density.to_declared(self.centre + np.outer(z, self.curvature.sd())), weights / weights.sum()

    def quantiles(self, levels: Array) -> Array:
        if self.posterior.space.blocks:
            return super().quantiles(levels)
        ends = self.density.to_declared(self.centre + np.outer(ndtri(levels), self.curvature.sd()))
        return np.sort(ends, axis=0)  # below an upper bound the map runs backwards

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        """The mean and sd (m,) of the architecture's output, where that is Gaussian too."""
        if not (isinstance(self.model, OutputModel) and self.model.linear) or self.posterior.space.constrained:
            return None
        F, J = self.model.linearised(self.centre, rows)
        return F[0], np.linalg.norm(self.curvature.pullback(J[0]), axis=1)

    def mixture(self, rows: Rows) -> Mixture:
        if (curve := self._curve(rows)) is None:
            return super().mixture(rows)
        # The integral over the weights is one over the output.
        mean, sd = curve
        beta = self.supervised.temperatures.energy
        if (noise := self.output_model.gaussian_noise(rows, beta)) is not None:
            return Convolved(mean, sd, noise, normal())
        z = np.linspace(-8, 8, 2049)
        outputs = (mean + np.outer(z, sd))[:, None]
        distribution = self.output_model.distribution_at(outputs, self.centre[None], rows, beta)
        return Mixture(distribution, weighted.normalise(-z * z / 2)[0])

    def loo(self) -> Score:
        if not isinstance(posterior := self.posterior, Predicts):
            return super().loo()
        curve = self._curve(posterior.rows)
        noise = self.output_model.gaussian_noise(posterior.rows, posterior.temperatures.energy) if curve else None
        return gaussian_score(posterior, *curve, noise) if curve and noise is not None else super().loo()
