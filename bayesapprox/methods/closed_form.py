"""The lecture's third shortcut: a model whose integral can be done exactly."""

from dataclasses import dataclass
from typing import Any

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, ExactFamily, Gaussian, NormalGamma
from bayesapprox.methods import evidence
from bayesapprox.methods.base import as_density
from bayesapprox.models.base import Exact
from bayesapprox.numerics.arrays import Seed


@dataclass(frozen=True)
class ClosedForm:
    """The exact posterior of linear least squares under a Ridge or a flat prior, by QR: a Gaussian.

    With `noise="learn"` and `Ridge(relative=True)` it is normal-gamma, and the predictive is a Student-t. The
    densities and generative classifiers have Beta, Dirichlet and normal-inverse-Wishart posteriors.
    """

    name = "closed-form"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        posterior = as_density(posterior).declared
        exact = posterior.conjugate()
        labels: dict[str, Any] = {
            "method": self.name,
            "warnings": (),
            "log_evidence": evidence.known(posterior, exact.log_z),
        }
        fit: Approximation
        if isinstance(exact, Exact):
            fit = ExactFamily(posterior, exact, **labels)
        elif exact.precision:
            fit = NormalGamma(posterior, exact.mean, exact.root, *exact.precision, **labels)
        else:
            fit = Gaussian(posterior, exact.mean, exact.root, **labels)
        fit.exact = True
        return fit
