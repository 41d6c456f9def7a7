"""The lecture's first two shortcuts: put all the mass on one weight vector."""

from dataclasses import dataclass

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference.mode import find_mode
from bayesapprox.methods.base import as_density
from bayesapprox.numerics.arrays import Array, Seed, generator


@dataclass(frozen=True)
class MAP:
    """P(W|S) ≈ δ(W − w_MAP), at the mode that is reached from `init`, in the coordinates the user declared."""

    name = "map"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        w, warnings = _optimum(as_density(posterior), seed, "The posterior's mode")
        return Approximation.from_point(posterior, w, warnings=warnings, method=self.name)


@dataclass(frozen=True)
class MLE:
    """P(W|S) ≈ δ(W − w_MLE): as MAP, without the regularizer. Refused where it does not exist or is not unique."""

    name = "mle"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        likelihood = as_density(posterior).declared.without_prior()
        w, warnings = _optimum(likelihood, seed, "The MLE")
        # It may lie outside the prior's support, so it is built on the likelihood.
        fit = Approximation.from_point(likelihood, w, warnings=warnings, method=self.name)
        fit.warnings += filter(None, [fit.model.mle_caveat])
        fit.posterior = posterior.declared
        return fit


def _optimum(density: Density, seed: Seed, subject: str) -> tuple[Array, tuple[str, ...]]:
    if (known := density.optimum()) is not None:
        return known
    mode = find_mode(density, generator(seed), subject)
    if mode.kind == "flat":
        raise NotApplicable(f"{subject} is not unique: {mode.reason}. A Ridge would single one out.")
    return mode.w, mode.warnings
