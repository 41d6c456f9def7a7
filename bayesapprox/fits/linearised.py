"""The predictive that is usual for neural networks."""

from functools import cached_property

import numpy as np

from bayesapprox.fits.approximation import Gaussian
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array


class Linearised(Gaussian):
    """A Gaussian whose predictive uses F(x, m) + J(x)(w − m) in place of F(x, w)."""

    @cached_property
    def _anchor(self) -> Array:
        return self.density.to_declared(self.centre)

    def distributions(self, W: Array, rows: Rows) -> Distribution:
        F, J = self.output_model.linearised(self._anchor, rows)
        outputs = F + np.tensordot((W - self._anchor)[:, : J.shape[2]], J, (1, 2))
        return self.output_model.distribution_at(outputs, W, rows, self.supervised.temperatures.energy)

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        F, J = self.output_model.linearised(self._anchor, rows)
        if self.posterior.space.constrained or len(F) > 1:
            return None
        return F[0], np.linalg.norm(self.curvature.pullback(J[0]), axis=1)
