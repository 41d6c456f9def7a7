"""Laplace's method for the group effects, and numerical integration for their scales, as in INLA."""

from dataclasses import dataclass

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.inference.groups.nested import NestedLaplace
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator
from bayesapprox.posteriors.bridge import Bridged


@dataclass(frozen=True)
class MarginalLaplace:
    """P(W|S) ≈ P̃(θ) · N(coefficients | θ) · N(effects | coefficients, θ), for a model with groups.

    θ holds the sds, the correlations and any weights of the family's own, such as a noise. The effects are integrated
    out by Laplace's method, as lme4 does, and then the coefficients are, whose Gaussian gets a correction for skew.
    That leaves P̃(θ), which is integrated numerically, so the posterior of an sd may have any shape. It is exact for
    least squares, and at its worst for small groups of binary rows with a large sd.
    """

    name = "marginal-laplace"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).declared
        if isinstance(density, Bridged):
            raise NotApplicable(
                f"It needs to know which weights are the groups' effects, and a {density.program.library} model does "
                'not say. Give the table to from_table with a formula such as "x + (1 | g)", or use full-vi.'
            )
        if not has_groups(density):
            raise NotApplicable("This model has no groups, so there are no effects to integrate out. Use laplace.")
        nested = NestedLaplace(Multilevel(density), generator(seed))
        labels = {"warnings": nested.warnings, "diagnostics": {"nodes": len(nested.weights), "node_ess": nested.ess}}
        log_evidence = evidence.known(density, nested.log_z)
        return Draws(density, nested.draws()[None], None, method=self.name, log_evidence=log_evidence, **labels)


METHODS = [MarginalLaplace()]
