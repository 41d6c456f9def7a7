"""What a density may be able to do, beyond giving its value and gradient.

Ask with `isinstance(density.declared, …)`. A capability speaks in the declared coordinates.
"""

from typing import Any, Protocol, runtime_checkable

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array

#: A maximum (d,), and the warnings that go with it.
Optimum = tuple[Array, tuple[str, ...]]


@runtime_checkable
class HasPrior(Protocol):
    """It splits into a prior and a likelihood."""

    def prior(self) -> Density:
        """The tempered prior alone."""

    def without_prior(self) -> Density:
        """The tempered likelihood alone."""

    def log_prior_mass(self) -> float | None:
        """log Z_H: +∞ for an improper prior, None where it takes sampling."""


@runtime_checkable
class Solvable(Protocol):
    """Its model may have formulas that spare a search."""

    def conjugate(self) -> Any:
        """The distribution in closed form, as a `Conjugate` or an `Exact`. Raises NotApplicable if there is none."""

    def optimum(self) -> Optimum | None:
        """The maximum, where the model has its own way to find it."""

    def why_no_optimum(self, w: Array | None) -> str | None:
        """Why the density rises for ever, where the model can tell. `w` is an apparent optimum."""


@runtime_checkable
class SumOverRows(Protocol):
    """Its structure may help an optimiser. Each answer is None where the model lacks that structure."""

    def residuals(self, w: Array) -> Array | None:
        """r, where the log density is −½|r|² plus a constant."""

    def curvature_root(self, w: Array) -> Array | None:
        """M, where −Hessian is MᵀM plus any curvature of the architecture. It is the Jacobian of `residuals`."""

    def gauss_newton(self, w: Array) -> Array | None:
        """−Hessian, with the architecture taken as linear about w and the data replaced by their expectation."""

    def smoothed(self, width: float) -> Density | None:
        """The density with the likelihood's kinks rounded off over `width`."""

    def thinned(self, stride: int) -> Density | None:
        """Where there are very many rows: the density of one row in `stride`, with a meter of its own."""


def log_prior_mass(density: Density) -> float | None:
    """log Z_H, which is 0 for a density that is all in one piece."""
    return density.declared.log_prior_mass() if isinstance(density.declared, HasPrior) else 0.0
