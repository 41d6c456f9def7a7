"""A reference for a posterior with groups."""

import numpy as np

from bayesapprox.comparison.references.base import REPLICATES, Sampled
from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Draws
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.inference.groups.sampler import GroupSampler

_FIRST_ESS, _BUDGET = 1000, 2_000_000
#: Unless `max_evaluations` is given, refining stops at this ESS, or before the ESS times the weights passes this.
_MOST_ESS, _MOST_CELLS = 16_000, 2e7
#: It also stops after this much work, in evaluations times rows: a base, and more for each weight, up to a limit. An
#: evaluation's overhead counts as some rows. One halving of the error is always allowed.
_WORK, _WORK_PER_WEIGHT, _MOST_WORK, _OVERHEAD = 9e8, 1e6, 2e9, 500
#: Below this many numbers to a step, its time is all overhead, and more chains come free.
_SMALL_STEP = 16_000


class GroupReference(Sampled):
    """Exact sampling of all the weights, which owes nothing to the Laplace approximation over the effects."""

    note = "The effects and their sds were sampled exactly."

    def __init__(self, density: Density, max_evaluations: int | None, rng: np.random.Generator) -> None:
        self._density = density.declared.metered(max_evaluations or np.inf)
        problem = Multilevel(self._density)
        each = int(np.clip(_SMALL_STEP // (REPLICATES * problem.footprint), 1, 4))
        self._sampler = GroupSampler(problem, REPLICATES, each, rng, max_evaluations or _BUDGET)
        self._run(_FIRST_ESS)
        d, spent = len(density.space), self._density.meter.spent
        affordable = min(_WORK + _WORK_PER_WEIGHT * d, _MOST_WORK) / (len(problem.y) + _OVERHEAD) / spent
        most = min(_MOST_ESS, _MOST_CELLS / d, max(self.fit.diagnostics["ess"] * affordable, 4 * _FIRST_ESS))
        self._most = np.inf if max_evaluations else most

    def _run(self, min_ess: float) -> None:
        self.doubt, chains = None, self._sampler.sample(min_ess)
        self.adopt(self._density, chains)
        self.replicates = [
            Draws(self._density, some, None, method="reference") for some in np.split(chains.draws, REPLICATES)
        ]

    def refine(self) -> bool:
        ess, before = self.fit.diagnostics["ess"], self._density.meter.spent
        if self.doubt or 1.3 * ess > self._most:
            return False
        self._run(min(4 * ess, self._most))
        return self._density.meter.spent > before
