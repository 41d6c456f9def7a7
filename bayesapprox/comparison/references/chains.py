"""Markov chains as the reference, whichever kernel moves them."""

from collections.abc import Callable

import numpy as np

from bayesapprox.comparison.references.base import Rung
from bayesapprox.core import policy
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.mcmc.chains import Chains, Mixing
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.inference.mcmc.sampler import Judged, Sampler


class Sampled(Rung):
    """Each of the kernel's independent sets of chains is a replicate.

    `doubts_of` gives every reason to distrust the chains, apart from their mixing.
    """

    kind = "sampling"
    fit: Draws

    def __init__(
        self,
        kernel: Kernel,
        doubts_of: Callable[[Sampler, Chains], list[Doubt]],
        judged: Judged | None,
        min_ess: float,
        limit: float,
    ) -> None:
        self._doubts_of = doubts_of
        self._sampler = Sampler(kernel, limit, judged, policy.REFERENCE_R_HAT)
        self.note = kernel.note
        self.reach(min_ess, limit)

    def reach(self, min_ess: float, limit: float) -> None:
        sampler, density = self._sampler, self._sampler.density
        sampler.limit = min(limit, density.meter.limit)
        chains = sampler.sample(min_ess)
        doubts = list(self._doubts_of(sampler, chains))
        if chains.density_r_hat > policy.LOST_R_HAT:
            doubts.append(Doubt(Cause.LOST, _did_not_mix(chains.judged)))
        if _is_unmixed(chains.judged):
            doubts.append(Doubt(Cause.UNMIXED, _did_not_mix(chains.judged)))
        elif _is_unmixed(chains.weights):
            found = f"{_did_not_mix(chains.weights)[:-1]} in its weights, though it did in what is judged."
            doubts.append(Doubt(Cause.UNMIXED, found, weights_only=True))
        self.own_doubts = doubts
        self.ess = chains.judged.ess
        self.cost = sampler.cost
        self.fit = Draws.sampled(density, chains, {"judged_ess": self.ess}, method="reference")
        parts = np.split(self.fit.chains, policy.REPLICATES)
        self.replicates = [Draws(density.declared, part, None, method="reference") for part in parts]


def _is_unmixed(found: Mixing) -> bool:
    return found.r_hat > policy.UNMIXED_R_HAT or found.ess < policy.UNMIXED_ESS


def _did_not_mix(found: Mixing) -> str:
    return f"The reference did not mix (R-hat {found.r_hat:.2f}, effective sample size {found.ess:.0f})."
