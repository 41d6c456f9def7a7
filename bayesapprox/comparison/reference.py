"""The yardstick: the best available stand-in for the true posterior, in independent replicates that show its error."""

from abc import ABC
from typing import Any

import numpy as np

from bayesapprox.comparison.quadrature import lattice
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation, Draws, Point
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.numerics.mixture import StudentMixture

REPLICATES = 8


class Reference(ABC):
    """`fit` is the mean of the `replicates`; an exact reference is its own only replicate.

    While there is a `doubt`, no row may be called ok. If it is also `lost`, nothing can be measured by it.
    """

    kind: str
    fit: Approximation
    replicates: list[Approximation]
    note = ""
    doubt: str | None = None
    lost = False

    def refine(self) -> bool:
        """Halve its error, or do what the budget allows. False if nothing more could be done."""
        return False


class Given(Reference):
    """A closed form, or the user's own approximation. Draws are split into replicates: by chain, or else in order."""

    def __init__(self, fit: Approximation, kind: str) -> None:
        self.fit, self.kind, self.replicates = fit, kind, [fit]
        self.note = "The reference is exact." if kind == "closed-form" else "The reference is the one given."
        if fit.warnings:
            self.doubt = f"The reference given has a warning: {fit.warnings[0]}"
        if isinstance(fit, Draws) and not isinstance(fit, Point):
            points, weights = fit.nodes
            count = len(fit.chains) if len(fit.chains) >= 4 and fit.weights is None else min(REPLICATES, len(points))
            parts = zip(np.array_split(points, count), np.array_split(np.log(weights), count), strict=True)
            self.replicates = [Approximation.from_draws(fit.posterior, *part) for part in parts]


class Quadrature(Reference):
    """Shifted lattices over every mode found, refined until they agree with each other and with coarser ones."""

    kind = "quadrature"

    def __init__(self, search: ModeSearch, budget: float) -> None:
        self._density, self._modes, self._rng = search.density, search.mixture(), search.rng
        self._limit = self._density.meter.spent + budget
        self._step, self._cost, self._log_z = (0.5, 1.0, 1.4)[len(self._density.space) - 1], 0, np.inf
        self.note, self.doubt = search.describe(), search.doubt
        while self._sum() > 5e-4:
            self._step /= 1.5

    def _sum(self) -> float:
        """Build the lattices at the present step, and return the largest disagreement in log Z."""
        meter, d, count = self._density.meter, len(self._density.space), 4
        before = meter.spent
        if self._cost * 1.5**d > self._limit - before:
            raise NotConverged("the lattice would need too many nodes")
        grids = [
            lattice(self._density, self._modes, self._step, self._rng.random(d) - 0.5, self._limit - meter.spent)
            for _ in range(count)
        ]
        log_z = np.array([log_sum_exp(logs) for _, logs in grids])
        kept = [_pruned(points, logs - total) for (points, logs), total in zip(grids, log_z, strict=True)]
        self.replicates = [Approximation.from_draws(self._density, *grid) for grid in kept]
        points, logs = (np.concatenate(part) for part in zip(*kept, strict=True))
        self.fit = Approximation.from_draws(self._density, points, logs, method="reference")
        self.fit.exact = True
        change = max(log_z.std(ddof=1), abs(log_z.mean() - self._log_z) / 10)
        self._log_z, self._cost = log_z.mean(), meter.spent - before
        return change

    def refine(self) -> bool:
        self._step /= 1.5
        try:
            self._sum()
        except NotConverged:
            return False
        return True


def _pruned(points: Array, logs: Array) -> tuple[Array, Array]:
    """Drop the lightest nodes, up to 1e-8 of the mass in all."""
    order = np.argsort(logs)
    kept = order[np.cumsum(np.exp(logs[order])) > 1e-8]
    return points[kept], logs[kept]


class Sampled(Reference):
    """Independent emcee ensembles. Unless the posterior is log-concave, each starts where its own run of tempered
    sampling from the prior ended, and so owes nothing to the Laplace fit."""

    kind = "sampling"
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
                start, self._unchecked = None, "Tempered sampling from a wide start did not finish within its budget."
        self._sampler = Ensembles(search, REPLICATES, limit - self._density.meter.spent, start, proposal)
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
        self._mixing = found = self._sampler.sample(min_ess)
        chains = self._sampler.draws(found.ess)
        self.fit = Approximation.from_draws(self._density, chains, method="reference")
        self.fit.exact, self.fit.diagnostics = True, {"ess": found.ess, "r_hat": found.r_hat}
        self.replicates = [Approximation.from_draws(self._density, chain) for chain in chains]
        self.doubt = self._search.doubt or self._unchecked
        if not self._search.saturated:
            self.doubt = f"The reference may lack modes: {self._search.describe()}"
        if found.r_hat > 1.03 or found.ess < 600:
            self.doubt = f"The reference did not mix (R-hat {found.r_hat:.2f}, effective sample size {found.ess:.0f})."
        self.lost = found.density_r_hat > 1.1
        self._sampler.undefined()

    def refine(self) -> bool:
        if self.doubt or self._sampler.left < self._sampler.run_cost:
            return False
        before = self._density.meter.spent
        self._run(4 * self._mixing.ess)
        return self._density.meter.spent > before


def best_reference(density: Density, max_evaluations: int | None, rng: np.random.Generator) -> Reference:
    """The closed form; else quadrature, in up to three dimensions and if it converges; else sampling."""
    try:
        return Given(ClosedForm().fit(density), "closed-form")
    except NotApplicable:
        pass
    free: Any = density.metered(max_evaluations or np.inf).unconstrained()
    budget = max_evaluations or (2_000_000 if density.batched else 500_000)
    search = ModeSearch(free, rng).run(patience=32 if len(free.space) <= 3 else 20, most=400, budget=budget / 3)
    if len(free.space) <= 3 and search.saturated:
        try:
            return Quadrature(search, min(budget / 3, free.meter.left / 2))
        except NotConverged as error:
            if "improper" in str(error):
                search.doubt = f"The posterior cannot be integrated: {error}."
    return Sampled(search, budget - free.meter.spent)
