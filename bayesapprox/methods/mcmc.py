"""The lecture's fourth shortcut: sample, here with emcee."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.calls import check_workers, shared
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, because
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import either, option
from bayesapprox.fits.approximation import Approximation, Evidence
from bayesapprox.fits.draws import Draws
from bayesapprox.inference import survey
from bayesapprox.inference.groups import refuse_ensembles
from bayesapprox.inference.mcmc import far_mass, route
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.inference.mcmc.sampler import Sampler
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.methods import evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator, whole
from bayesapprox.numerics.draws import DENSE_LIMIT
from bayesapprox.numerics.mixture import StudentMixture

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
        alone = self.n_jobs == 1 and not self.executor and not density.batched
        remedy = either(f"Lower min_ess{', give n_jobs,' * alone} or try Laplace first.", "")
        with announced(density, 4 * self.min_ess + 8000, "sampling", remedy), shared(self.n_jobs, self.executor):
            return self._sample(density, rng)

    def _sample(self, density: Density, rng: np.random.Generator) -> Approximation:
        from bayesapprox.inference.mcmc.ensembles.kernel import Ensembles

        meter = density.meter
        budget = min(self.max_evaluations or max(500 * self.min_ess, 10**6), meter.left)
        before, limit = meter.spent, meter.spent + budget
        search = survey.explored(density, rng, 32 if density.batched else 16, budget / 3, for_ensembles=True)
        if search.improper:  # walkers that reach the endless part never mix
            limit = min(limit, meter.spent + 20 * self.min_ess + 20_000)
        kernel = Ensembles.around(search, _ENSEMBLES, limit - meter.spent)
        return sampled(self, search, Sampler(kernel, limit), before, lambda _: kernel.proposal)


def sampled(
    method: Any, search: ModeSearch, sampler: Sampler, before: int, proposal: Callable[[Chains], StudentMixture | str]
) -> Approximation:
    """The fit of a `method` with a `min_ess`, which began with `before` on the meter. Its evidence is by tempered
    sampling from the `proposal`, unless that is the reason for having none."""
    density = search.density
    found = sampler.sample(method.min_ess)
    doubts = route.doubts(search, sampler, found) + far_mass.undersampled(search, found)
    spent = density.meter.spent - before
    doubts += because(Cause.UNMIXED, _about_mixing(found, method.min_ess, spent))
    start = search.improper or proposal(found)
    seed = int(search.rng.integers(2**63))
    missed = next((doubt.message for doubt in search.doubts), None)
    log_z = Evidence(None, note=start) if isinstance(start, str) else evidence.annealed(density, start, seed, missed)
    figures = {"evaluations": spent, **sampler.kernel.diagnostics()}
    return Draws.sampled(density, found, figures, method=method.name, doubts=doubts, log_evidence=log_z)


def _about_mixing(found: Chains, min_ess: int, spent: int) -> Iterator[str]:
    if found.ess < min_ess:
        yield (
            f"The chain is too short: {found.weights.slowest} has an effective sample size of {found.ess:.0f}, against "
            f"min_ess = {min_ess}. That would take about {spent * min_ess / max(found.ess, 1):,.0f} evaluations or "
            f"more, where it had {spent:,}. Raise {option('max_evaluations')}."
        )
    if found.r_hat > policy.R_HAT_LIMIT:
        yield (
            f"The chains have not mixed: R-hat across them is {found.r_hat:.3f}, above {policy.R_HAT_LIMIT}. They are "
            "still drifting, or some are stranded in different modes."
        )


METHODS = [Emcee()]
