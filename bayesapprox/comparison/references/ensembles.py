"""A reference from emcee."""

import numpy as np

from bayesapprox.comparison.references.base import REPLICATES, Sampled
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture


class EnsembleReference(Sampled):
    """Independent emcee ensembles. Unless the posterior is log-concave, each starts where its own run of tempered
    sampling from the prior ended, and so owes nothing to the Laplace fit."""

    _unchecked: str | None = None

    def __init__(self, search: ModeSearch, budget: float) -> None:
        from bayesapprox.inference.sampling.ensembles import WALKERS, Ensembles

        self._density, self._search, rng = search.density, search, search.rng
        limit, self.note, proposal = self._density.meter.spent + budget, "", search.mixture()
        if self._density.declared.concave:
            start = proposal.means[0] + 2 * (proposal.sample(REPLICATES * WALKERS, rng) - proposal.means[0])
        else:
            try:
                with self._density.meter.allowing(0.6 * budget):
                    proposal, start = self._from_the_prior(WALKERS)
            except NotConverged:
                start = proposal.sample(REPLICATES * WALKERS, rng)
                self._unchecked = "Tempered sampling from a wide start did not finish within its budget."
        start, left = start.reshape(REPLICATES, WALKERS, -1), limit - self._density.meter.spent
        self._sampler = Ensembles(self._density, start, rng, left, proposal, search.heaviest)
        self.note = f"{search.describe()} {self.note}".strip()
        self._run(4000 if self._density.declared.concave else 8000)

    def _from_the_prior(self, walkers: int) -> tuple[StudentMixture, Array]:
        """A proposal and walkers from tempered sampling. Particles that the modes do not explain lead to new ones."""
        from bayesapprox.inference.sampling.annealing import anneal

        search, density = self._search, self._density
        wide = search.wide().blended(search.around_init(), 0.15)
        annealed = anneal(density, wide, REPLICATES, (4 if density.batched else 2) * walkers, search.rng)
        particles = np.unique(annealed.particles.reshape(-1, len(density.space)), axis=0)
        heights, quiet = density.values(particles), 0
        while quiet < 4 and len(particles) and search.starts < 500:
            worst = np.argmax(heights - search.mixture().log_prob(particles))
            quiet = 0 if search.climb_from(particles[worst]) else quiet + 1
            particles, heights = np.delete(particles, worst, axis=0), np.delete(heights, worst)
        self.note = f"Tempered sampling from a wide start ran {REPLICATES} times."
        start = annealed.particles[:, :walkers].reshape(REPLICATES * walkers, -1)
        # Where the mass is far from every mode, the tempered run's own fit is the better proposal.
        far = np.median(annealed.proposal.log_prob(start) - search.mixture().log_prob(start)) > 10 + len(density.space)
        return annealed.proposal if far else search.mixture(), start

    def _run(self, min_ess: float) -> None:
        self.doubt = self._search.doubt or self._unchecked
        if not self._search.saturated:
            self.doubt = f"The reference may lack modes: {self._search.describe()}"
        self.adopt(self._density, self._sampler.sample(min_ess))
        self._sampler.walkers.target.warnings()

    def refine(self) -> bool:
        if self.doubt or self._sampler.walkers.left < self._sampler.run_cost:
            return False
        before = self._density.meter.spent
        self._run(4 * self.fit.diagnostics["ess"])
        return self._density.meter.spent > before
