"""Sampling with gradients, for posteriors of any size."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.waiting import announced
from bayesapprox.fits.approximation import Approximation, Draws, Evidence, EvidenceGiven
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.inference.mcmc.nuts.sampler import NutsSampler
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator, whole
from bayesapprox.numerics.mixture import StudentMixture

#: The evidence comes from tempered sampling, which loses its way among more weights than this.
_MOST_FOR_EVIDENCE = 100


@dataclass(frozen=True)
class NUTS:
    """MCMC by eight independent chains of the No-U-Turn Sampler, which tune themselves and stop at `min_ess`.

    It needs an exact gradient, but no mode and no d × d array, so it serves thousands of weights. `min_ess` is the
    least bulk and tail effective sample size over the weights. The fit has `warnings` if that is out of reach within
    `max_evaluations` (2,000 · min_ess by default, and at least two million), if the chains disagree or get stuck, if
    transitions diverge even with smaller steps, or if the energy mixes poorly.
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
        before = density.meter.spent
        with announced(density, 10_000 + 20 * self.min_ess, "sampling", "Lower min_ess, or try Laplace first."):
            sampler = NutsSampler(density, rng, self.max_evaluations or 2000 * max(self.min_ess, 1000))
            found = sampler.sample(self.min_ess)
        spent = density.meter.spent - before
        doubts = found.doubts(self.min_ess, spent)
        figures = {"evaluations": spent, "divergent": sampler.divergent, "bfmi": sampler.bfmi}
        labels = {"method": self.name, "warnings": doubts, "log_evidence": _evidence(density, found, rng)}
        return Draws.sampled(density, found, {**figures, "restarted": sampler.restarted}, **labels)


def _evidence(density: Density, found: Chains, rng: np.random.Generator) -> EvidenceGiven:
    points = found.draws.reshape(-1, len(density.space))
    if points.shape[1] > _MOST_FOR_EVIDENCE:
        return Evidence(None, note=f"Sampling gives the evidence only for up to {_MOST_FOR_EVIDENCE} weights.")
    try:
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))
    except np.linalg.LinAlgError:
        return Evidence(None, note="The chains have not spread in every direction, so they give no evidence.")
    proposal = StudentMixture(np.ones(1), points.mean(0)[None], root[None])
    return evidence.annealed(density, proposal, int(rng.integers(2**63)))


METHODS = [NUTS()]
