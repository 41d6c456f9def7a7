"""Laplace's method: the Gaussian with the posterior's own curvature at its mode."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation, Gaussian
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import as_density
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of
from bayesapprox.numerics.curvature import Curvature


@dataclass(frozen=True)
class Laplace:
    """P(W|S) ≈ N(m, A⁻¹), with m the mode and A the Hessian of −log P there, in coordinates without bounds.

    `curvature` may instead be "gauss-newton", which takes the architecture as linear about m, or "diagonal", the
    diagonal of that. With `linearised=True` the predictive takes it as linear too, as is usual for neural networks.
    With `diagnose`, the fit warns if the third-order term exceeds 1, if Pareto k exceeds 0.7, or of another mode.
    """

    _: KW_ONLY
    curvature: str = "hessian"
    linearised: bool = False
    diagnose: bool = True

    def __post_init__(self) -> None:
        one_of(self.curvature, ("hessian", "gauss-newton", "diagonal"), "curvature")

    @property
    def name(self) -> str:
        return "linearised-" * self.linearised + f"{self.curvature}-" * (self.curvature != "hessian") + "laplace"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = as_density(posterior).unconstrained(), generator(seed)
        mode, warnings = expansion.smooth_mode(density, rng)
        if self.curvature != "hessian":
            A = density.gauss_newton(mode.w)
            curvature = Curvature.from_matrix(np.diag(np.diag(A)) if self.curvature == "diagonal" else A, 1e-13)
            if not curvature.positive:
                raise NotApplicable(f"Under this curvature {curvature.describe(density.names)}. Add a Ridge.")
            mode = replace(mode, root=curvature.root)
        fit = (Linearised if self.linearised else Gaussian)(
            density,
            mode.w,
            mode.root,
            method=self.name,
            warnings=warnings,
            log_evidence=evidence.known(density, mode.log_mass),
        )
        if self.linearised:
            fit.model.linearised(density.to_declared(mode.w), fit.supervised.rows[:1])  # refuses if it cannot
        if self.diagnose:
            expansion.diagnose(fit, density, mode, rng)
        return fit


class Linearised(Gaussian):
    """A Gaussian whose predictive uses F(x, m) + J(x)(w − m) in place of F(x, w)."""

    @cached_property
    def _anchor(self) -> Array:
        return self.density.to_declared(self.centre)

    def distributions(self, W: Array, rows: Rows) -> Distribution:
        F, J = self.model.linearised(self._anchor, rows)
        outputs = F + np.tensordot((W - self._anchor)[:, : J.shape[2]], J, (1, 2))
        return self.model.distribution_at(outputs, W, rows, self.supervised.temperatures.energy)

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        F, J = self.model.linearised(self._anchor, rows)
        return None if self.posterior.bounds or len(F) > 1 else (F[0], np.linalg.norm(J[0] @ self.root, axis=1))
