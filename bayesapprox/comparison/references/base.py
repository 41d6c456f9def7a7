"""The best available stand-in for the true posterior, in independent replicates that show its error."""

from abc import ABC

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Draws, Point
from bayesapprox.inference.sampler import Chains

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

    def refine(self) -> bool:
        """Halve its error, or do what the budget allows. False if nothing more could be done."""
        return False


class Given(Reference):
    """A closed form, or the user's own approximation. Draws are split into replicates: by chain, or else in order."""

    def __init__(self, fit: Approximation, kind: str) -> None:
        self.fit, self.kind, self.replicates = fit, kind, [fit]
        self.note = "The reference is exact." if kind == "closed-form" else "The reference is the one given."
        if fit.warnings:
            self.doubt = f"The reference given has a warning: {fit.warnings[0]}"
        if isinstance(fit, Draws) and not isinstance(fit, Point):
            points, weights = fit.nodes
            count = len(fit.chains) if len(fit.chains) >= 4 and fit.weights is None else min(REPLICATES, len(points))
            parts = zip(np.array_split(points, count), np.array_split(np.log(weights), count), strict=True)
            self.replicates = [Approximation.from_draws(fit.posterior, *part) for part in parts]


class Sampled(Reference):
    """Each of a sampler's chains is a replicate."""

    kind = "sampling"

    def adopt(self, density: Density, chains: Chains) -> None:
        self.fit = Draws.sampled(density, chains, method="reference")
        self.replicates = [Draws(density, chain[None], None, method="reference") for chain in chains.draws]
        self.doubt = " ".join(chains.warnings) or self.doubt
        if chains.r_hat > _UNMIXED_R_HAT or chains.ess < _LEAST_ESS:
            self.doubt = (
                f"The reference did not mix (R-hat {chains.r_hat:.2f}, effective sample size {chains.ess:.0f})."
            )
        self.lost = chains.density_r_hat > _LOST_R_HAT
