"""The lecture's fourth shortcut: sample, here with emcee."""

from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from bayesapprox.core.calls import check_workers, shared
from bayesapprox.core.density import Density
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation, Draws, Evidence
from bayesapprox.inference.explore.search import ModeSearch
from bayesapprox.inference.groups import refuse_ensembles
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator, whole
from bayesapprox.numerics.draws import DENSE_LIMIT

_ENSEMBLES = 4


@dataclass(frozen=True)
class Emcee:
    """MCMC by four independent emcee ensembles, which tune themselves and stop at `min_ess`.

    `min_ess` is the least bulk and tail effective sample size over the weights. A run that cannot reach it within
    `max_evaluations` (500 · min_ess by default, and at least a million) says how much more it needs in its
    `warnings`, as does one whose ensembles disagree. The walkers start from a search for every mode and far tail, which
    warns if it could not finish. `n_jobs` or `executor` shares out the calls of a slow function.
    """

    min_ess: int = 4000
    _: KW_ONLY
    max_evaluations: int | None = None
    n_jobs: int = 1
    executor: Executor | None = field(default=None, compare=False)
    name = "emcee"

    def __post_init__(self) -> None:
        whole(self.min_ess, "min_ess")
        check_workers(self.n_jobs, self.executor)
        if self.max_evaluations is not None:
            whole(self.max_evaluations, "max_evaluations")

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        if self.max_evaluations is None:
            refuse_ensembles(density)
        expansion.refuse_beyond(DENSE_LIMIT, density, "NUTS")
        remedy = either("Lower min_ess, give n_jobs, or try Laplace first.", "")
        with announced(density, 4 * self.min_ess + 8000, "sampling", remedy), shared(self.n_jobs, self.executor):
            return self._sample(density, rng)

    def _sample(self, density: Density, rng: np.random.Generator) -> Approximation:
        before, budget = density.meter.spent, self.max_evaluations or max(500 * self.min_ess, 10**6)
        search = ModeSearch(density, rng).run(32 if density.batched else 16, budget / 3)
        if search.improper:  # walkers that reach the endless part never mix
            budget = min(budget, density.meter.spent - before + 20 * self.min_ess + 20_000)
        sampler = search.ensembles(_ENSEMBLES, budget - (density.meter.spent - before))
        found = sampler.sample(self.min_ess)
        spent = density.meter.spent - before
        doubts = [*filter(None, [search.doubt]), *sampler.walkers.target.warnings(), *found.doubts(self.min_ess, spent)]
        log_evidence = evidence.annealed(density, sampler.proposal, int(rng.integers(2**63)), search.doubt)
        labels = {"method": self.name, "warnings": doubts, "log_evidence": log_evidence}
        if search.improper:
            labels["log_evidence"] = Evidence(None, note=search.improper)
        return Draws.sampled(density, found, {"evaluations": spent}, **labels)


METHODS = [Emcee()]
