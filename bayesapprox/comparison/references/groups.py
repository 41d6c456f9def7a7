"""A reference for a posterior with groups."""

import numpy as np

from bayesapprox.comparison.references.base import REPLICATES, Sampled
from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Draws
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.inference.groups.sampler import GroupSampler

_FIRST_ESS, _BUDGET = 1000, 2_000_000
#: Unless `max_evaluations` is given, refining stops at this ESS, or before a draw's numbers times the ESS pass this.
_MOST_ESS, _MOST_CELLS = 16_000, 2e7
#: Below this many numbers to a step, its time is all overhead, and more chains come free.
_SMALL_STEP = 16_000


class GroupReference(Sampled):
    """Exact sampling of all the weights, which owes nothing to the Laplace approximation over the effects."""

    note = "The effects and their sds were sampled exactly."

    def __init__(self, density: Density, max_evaluations: int | None, rng: np.random.Generator) -> None:
        self._density = density.declared.metered(max_evaluations or np.inf)
        problem = Multilevel(self._density)
        count = REPLICATES * int(np.clip(_SMALL_STEP // (REPLICATES * problem.footprint), 1, 4))
        self._most = np.inf if max_evaluations else min(_MOST_ESS, _MOST_CELLS / len(density.space))
        self._sampler = GroupSampler(problem, count, rng, max_evaluations or _BUDGET)
        self._run(_FIRST_ESS)

    def _run(self, min_ess: float) -> None:
        self.doubt, chains = None, self._sampler.sample(min_ess)
        self.adopt(self._density, chains)
        self.replicates = [
            Draws(self._density, some, None, method="reference") for some in np.split(chains.draws, REPLICATES)
        ]

    def refine(self) -> bool:
        ess, before = self.fit.diagnostics["ess"], self._density.meter.spent
        if self.doubt or 1.5 * ess > self._most:
            return False
        self._run(min(4 * ess, self._most))
        return self._density.meter.spent > before
