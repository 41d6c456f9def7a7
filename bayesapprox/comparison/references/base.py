"""The best available stand-in for the true posterior, in independent replicates that show its error."""

from abc import ABC

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.inference.mcmc.chains import Chains

REPLICATES = 8
# The scatter of the replicates covers milder disagreement than this, but not chains that have barely met.
_UNMIXED_R_HAT, _LEAST_ESS = 1.03, 600
# Chains that disagree on the log density itself are not even in the same region.
_LOST_R_HAT = 1.1


class Reference(ABC):
    """`fit` is the mean of the `replicates`; an exact reference is its own only replicate.

    While there is a `doubt`, no row may be called ok. If it is also `lost`, nothing can be measured by it.
    """

    kind: str
    fit: Approximation
    replicates: list[Approximation]
    note = ""
    doubt: str | None = None
    lost = False
    #: Whether the doubt is that its chains disagree.
    unmixed = False
    #: Whether it has so far done only what a plain `off` needs. `refine` then does the rest.
    provisional = False

    def refine(self) -> bool:
        """Halve its error, or do what the budget allows. False if nothing more could be done."""
        return False


class Exact(Reference):
    kind, note = "closed-form", "The reference is exact."

    def __init__(self, fit: Approximation) -> None:
        self.fit, self.replicates = fit, [fit]


class Sampled(Reference):
    """Each of a sampler's chains is a replicate."""

    kind = "sampling"

    def adopt(self, density: Density, chains: Chains) -> None:
        self.fit = Draws.sampled(density, chains, method="reference")
        self.replicates = [Draws(density, chain[None], None, method="reference") for chain in chains.draws]
        self.doubt = " ".join(chains.warnings) or self.doubt
        self.unmixed = chains.r_hat > _UNMIXED_R_HAT or chains.ess < _LEAST_ESS
        if self.unmixed:
            self.doubt = (
                f"The reference did not mix (R-hat {chains.r_hat:.2f}, effective sample size {chains.ess:.0f})."
            )
        self.lost = chains.density_r_hat > _LOST_R_HAT
