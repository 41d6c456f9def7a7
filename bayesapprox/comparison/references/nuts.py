"""A reference from NUTS, which needs a gradient but no mode."""

import numpy as np

from bayesapprox.comparison.references.base import Sampled
from bayesapprox.core.density import Density
from bayesapprox.inference.mcmc.nuts.sampler import NutsSampler
from bayesapprox.numerics.arrays import Array

#: The effective sample size that every reference has, whatever the verdicts need.
_FLOOR = 1000
#: It is refined no further than this unless `max_evaluations` is given. By then a distance is known to about 0.01 sd.
_AMPLE = 8000
#: At the floor, chance alone puts the largest R-hat of many weights above 1.01.
_R_HAT_LIMIT = 1.02


class NutsReference(Sampled):
    """Independent chains on a density without constraints: up to half from `starts` (k, d), and the rest dispersed."""

    def __init__(self, density: Density, rng: np.random.Generator, budget: float, starts: Array | None = None) -> None:
        self._density, self._sampler = density, NutsSampler(density, rng, budget, starts, _R_HAT_LIMIT)
        self.note = self._sampler.describe()
        if not density.declared.concave:
            self.note += " A mode that none of them reached would be missed."
        self._run(_FLOOR)

    def _run(self, min_ess: float) -> None:
        self.adopt(self._density, self._sampler.sample(min_ess))

    def refine(self) -> bool:
        ess, limited = self.fit.diagnostics["ess"], self._density.meter.limit < np.inf
        if self.doubt or self._sampler.left < self._sampler.run_cost or (ess > _AMPLE and not limited):
            return False
        before = self._density.meter.spent
        self._run(3 * ess)
        return self._density.meter.spent > before
