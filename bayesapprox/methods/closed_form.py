"""The lecture's third shortcut: a model whose integral can be done exactly."""

from dataclasses import dataclass
from typing import Any

from bayesapprox.core.capabilities import Solvable
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.conjugate import ExactFamily, GaussianGivenNoise, NormalGamma
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.inference.groups import has_groups
from bayesapprox.methods import evidence
from bayesapprox.methods.base import as_density
from bayesapprox.models.base import Exact
from bayesapprox.numerics.arrays import Seed
from bayesapprox.numerics.curvature import Dense


@dataclass(frozen=True)
class ClosedForm:
    """The exact posterior of linear least squares under a Ridge or a flat prior, by QR: a Gaussian.

    With `noise="learn"` it is a Gaussian given the noise, which is integrated over by a quadrature that is exact to
    rounding. Under `Ridge(relative=True)` that is normal-gamma, and the predictive is a Student-t. The densities and
    generative classifiers have Beta, Dirichlet and normal-inverse-Wishart posteriors.
    """

    name = "closed-form"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        posterior = as_density(posterior).declared
        if not isinstance(posterior, Solvable):
            raise NotApplicable("A density given as a function has no closed form.")
        if has_groups(posterior):
            raise NotApplicable("With groups there is no closed form, since their sd must be integrated over.")
        exact = posterior.conjugate()
        labels: dict[str, Any] = {
            "method": self.name,
            "exact": True,
            "log_evidence": evidence.known(posterior, exact.log_z),
        }
        if isinstance(exact, Exact):
            return ExactFamily(posterior, exact, **labels)
        if exact.marginal:
            return GaussianGivenNoise(posterior, exact.mean, exact.root, exact.marginal, **labels)
        if exact.precision:
            return NormalGamma(posterior, exact.mean, exact.root, *exact.precision, **labels)
        return Gaussian(posterior, exact.mean, Dense(exact.root), **labels)


METHODS = [ClosedForm()]
