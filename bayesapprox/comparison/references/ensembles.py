"""A reference from emcee."""

import numpy as np

from bayesapprox.comparison.references.base import REPLICATES, Sampled
from bayesapprox.core.errors import Improper, NotConverged
from bayesapprox.inference.explore import starts
from bayesapprox.inference.explore.search import ModeSearch
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture

_FLOOR_ESS = 1000  # enough for a plain `off`, and for a posterior that can be used
_FULL_ESS = 4000  # the least on which a row is called ok
_EASY = 0.4  # the proposal's rate of acceptance, above which a draw takes only a few evaluations
_BRIEF = 60_000  # evaluations, after which walkers that mix at all have shown it
_ASTRAY = 10  # nats of log Z by which a tempered run falls short when it has missed where the mass is


class EnsembleReference(Sampled):
    """Independent emcee ensembles. Unless the posterior is log-concave, none is called ok before each has started
    where its own run of tempered sampling from the prior ended, and so owes nothing to the Laplace fit."""

    _tempered = False
    _unchecked: str | None = None

    def __init__(self, search: ModeSearch, budget: float) -> None:
        density = self._density = search.density
        self._search, self._limit, self.provisional = search, density.meter.spent + budget, not density.declared.concave
        if density.declared.concave:
            proposal = search.mixture()
            self._start(proposal.means[0] + 2 * (self._draw(proposal) - proposal.means[0]), proposal)
        elif search.improper:
            self._sampler = search.ensembles(REPLICATES, min(budget, _BRIEF))
        elif density.batched:
            self._temper()
            # Beside the tempering, a full run then costs little, and visits the tails more evenly.
            self.provisional = self._sampler.tuning.independent.acceptance < _EASY
        else:  # each call counts, and tempering would take most of them
            self._sampler = search.ensembles(REPLICATES, min(budget, max(budget / 3, _BRIEF)))
        self._run(_FLOOR_ESS if self.provisional else _FULL_ESS)
        if self.unmixed and search.improper:
            raise Improper(search.improper)
        if self.unmixed and not self._tempered:
            self.refine()

    @property
    def _left(self) -> float:
        return self._limit - self._density.meter.spent

    def _draw(self, proposal: StudentMixture) -> Array:
        from bayesapprox.inference.mcmc.ensembles.ensembles import WALKERS

        return proposal.sample(REPLICATES * WALKERS, self._search.rng).reshape(REPLICATES, WALKERS, -1)

    def _start(self, start: Array, proposal: StudentMixture) -> None:
        from bayesapprox.inference.mcmc.ensembles.ensembles import Ensembles

        self._sampler = Ensembles(self._density, start, self._search.rng, self._left, proposal, self._search.heaviest)

    def _temper(self) -> None:
        """Start where tempered sampling ends. Particles that the modes do not explain lead to new ones."""
        from bayesapprox.inference.mcmc.ensembles.annealing import anneal
        from bayesapprox.inference.mcmc.ensembles.ensembles import WALKERS

        search, density, d = self._search, self._density, len(self._density.space)
        self._tempered, init = True, starts.at_init(density)
        wide = starts.wide(density, search.heaviest).blended(StudentMixture.diagonal(init.w, init.curvature.sd()), 0.15)
        try:
            with density.meter.allowing(0.6 * self._left):
                annealed = anneal(density, wide, REPLICATES, (4 if density.batched else 2) * WALKERS, search.rng)
                search.examine(np.unique(np.concatenate(annealed.particles), axis=0))
        except NotConverged:
            self._unchecked = "Tempered sampling from a wide start did not finish within its budget."
            self._start(self._draw(search.mixture()), search.mixture())
            return
        start, proposal = annealed.particles[:, :WALKERS], search.mixture()
        # Walkers on a peak that holds nothing would stay there, since the proposal never goes near it.
        astray = annealed.log_z < max(annealed.log_z.max(), search.log_total - d / 2) - _ASTRAY
        start[astray], points = self._draw(proposal)[astray], np.concatenate(start)
        # Where the mass is far from every mode, the tempered run's own fit is the better proposal.
        far = np.median(annealed.proposal.log_prob(points) - proposal.log_prob(points)) > 10 + d and not astray.all()
        self._start(start, annealed.proposal if far else proposal)

    def _run(self, min_ess: float) -> None:
        chains = self._sampler.sample(min_ess)
        self._sampler.walkers.target.warnings()  # it raises if the density is undefined beside the bulk
        tempered = f" Tempered sampling from a wide start ran {REPLICATES} times."
        self.note = self._search.describe() + tempered * (self._tempered and not self._unchecked)
        self.doubt = self._search.doubt or self._unchecked
        self.adopt(self._density, chains)

    def refine(self) -> bool:
        if self._search.doubt or (self.doubt and (self._tempered or not self.provisional)):
            return False
        before = self._density.meter.spent
        if self.provisional:
            try:
                if not self._tempered:
                    self._search.run(16, self._left / 4)
                    self._temper()
                self._run(_FULL_ESS)
            except NotConverged:
                return False
            self.provisional = False
            return True
        if self._sampler.walkers.left >= self._sampler.run_cost:
            self._run(4 * self.fit.diagnostics["ess"])
        return self._density.meter.spent > before
