"""Laplace's method: the Gaussian with the posterior's own curvature at its mode."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesapprox.core.capabilities import SumOverRows
from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation, Gaussian
from bayesapprox.fits.linearised import Linearised
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of
from bayesapprox.numerics.curvature import MOST_DENSE, Dense
from bayesapprox.numerics.spectrum import Spectrum

_CURVATURES = "hessian", "gauss-newton", "diagonal"


@dataclass(frozen=True)
class Laplace:
    """P(W|S) ≈ N(m, A⁻¹), with m the mode and A the Hessian of −log P there, in coordinates without bounds.

    `curvature` may instead be "gauss-newton", which takes the architecture as linear about m, or "diagonal", the
    diagonal of that. With `linearised=True` the predictive takes it as linear too, as is usual for neural networks.
    With `diagnose`, the fit warns if the third-order term exceeds 1, if Pareto k exceeds 0.7, or of another mode.

    Among hundreds of weights or more, `diagnose` instead estimates how far each weight's mean lies from the mode.
    Above 3,000 weights, A is cut down to a diagonal and a low-rank part, and a warning says what that cost.
    """

    _: KW_ONLY
    curvature: str = "hessian"
    linearised: bool = False
    diagnose: bool = True

    def __post_init__(self) -> None:
        one_of(self.curvature, _CURVATURES, "curvature")

    @property
    def name(self) -> str:
        return "linearised-" * self.linearised + f"{self.curvature}-" * (self.curvature != "hessian") + "laplace"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        if self.curvature != "hessian" and len(density.space) > MOST_DENSE:
            raise NotApplicable(
                f"This curvature is built as a d × d array, which takes too long above {MOST_DENSE:,} weights."
            )
        mode, warnings = expansion.smooth_mode(density, rng)
        if self.curvature != "hessian":
            A = _gauss_newton(density, mode.w)
            curvature = Spectrum.from_matrix(np.diag(np.diag(A)) if self.curvature == "diagonal" else A, 1e-13)
            if not curvature.positive:
                raise NotApplicable(f"Under this curvature {curvature.describe(density.names)}. Add a Ridge.")
            mode = mode.with_curvature(Dense(curvature.root))
        doubts, diagnostics = expansion.diagnose(density, mode, rng) if self.diagnose else ([], {})
        labels = {"warnings": warnings + doubts, "log_evidence": evidence.known(density, mode.log_mass, mode)}
        form = Linearised if self.linearised else Gaussian
        fit = form(density, mode.w, mode.curvature, method=self.name, diagnostics=diagnostics, **labels)
        if self.linearised:
            fit.distributions(density.to_declared(mode.w)[None], fit.supervised.rows[:1])  # refuses if it cannot
        return fit


def _gauss_newton(density: Density, u: Array) -> Array:
    declared = density.declared
    A = declared.gauss_newton(density.to_declared(u)) if isinstance(declared, SumOverRows) else None
    if A is None:
        raise NotApplicable("This density has no architecture, so it has no Gauss-Newton curvature.")
    return -density.pulled_back(u, -A) if isinstance(density, Unconstrained) else A


METHODS = [
    Laplace(curvature=kind, linearised=linearised)
    for linearised in (False, True)
    for kind in _CURVATURES[: 3 - linearised]
]
