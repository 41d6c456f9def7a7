"""Sampling with gradients, for posteriors of any size."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference import survey
from bayesapprox.inference.mcmc import route
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.inference.mcmc.sampler import Sampler
from bayesapprox.methods.base import working
from bayesapprox.methods.mcmc import sampled
from bayesapprox.numerics.arrays import Seed, generator, whole
from bayesapprox.numerics.mixture import StudentMixture


@dataclass(frozen=True)
class NUTS:
    """MCMC by eight independent chains of the No-U-Turn Sampler, which tune themselves and stop at `min_ess`.

    It needs an exact gradient, but no mode and no d × d array, so it serves thousands of weights. `min_ess` is the
    least bulk and tail effective sample size over the weights. The fit has `warnings` if that is out of reach within
    `max_evaluations` (2,000 · min_ess by default, and at least two million), if the chains disagree or get stuck, if
    transitions diverge even with smaller steps, if the energy mixes poorly, or if the search for
    other modes and far tails, which it shares with `Emcee`, leaves a doubt.
    """

    min_ess: int = 1000
    _: KW_ONLY
    max_evaluations: int | None = None
    name = "nuts"

    def __post_init__(self) -> None:
        whole(self.min_ess, "min_ess")
        if self.max_evaluations is not None:
            whole(self.max_evaluations, "max_evaluations")

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        if not density.has_gradient:
            advice = either("Give the density one, or use Emcee.", "Use emcee.")
            raise NotApplicable(f"NUTS needs an exact gradient, and this density has none. {advice}")
        before = density.meter.spent
        budget = min(self.max_evaluations or 2000 * max(self.min_ess, 1000), density.meter.left)
        with announced(density, 10_000 + 20 * self.min_ess, "sampling", "Lower min_ess, or try Laplace first."):
            search = survey.explored(density, rng, policy.STANDARD.patience, budget / 5)
            kernel = route.nuts(search, before + budget - density.meter.spent)
            return sampled(self, search, Sampler(kernel, before + budget), before, _proposal)


def _proposal(found: Chains) -> StudentMixture | str:
    points = found.draws.reshape(-1, found.draws.shape[2])
    if points.shape[1] > policy.MODERATE:
        return f"Sampling gives the evidence only for up to {policy.MODERATE} weights."
    try:
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))
    except np.linalg.LinAlgError:
        return "The chains have not spread in every direction, so they give no evidence."
    return StudentMixture(np.ones(1), points.mean(0)[None], root[None])


METHODS = [NUTS()]
