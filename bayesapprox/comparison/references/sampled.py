"""The sampled reference, whichever kernel moves its chains."""

import numpy as np

from bayesapprox.comparison.references.base import Reference
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import Improper, NotConverged
from bayesapprox.fits.approximation import Draws
from bayesapprox.inference.groups.sampler import GroupKernel
from bayesapprox.inference.mcmc import route
from bayesapprox.inference.mcmc.chains import Mixing
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.inference.mcmc.sampler import Judged, Sampler
from bayesapprox.inference.probes import survey
from bayesapprox.inference.probes.search import ModeSearch

_BRIEF = 60_000  # evaluations, after which walkers that mix at all have shown it
_MOST_NUMBERS = 2e7  # the effective sample size times the weights, beyond which refining takes too much memory


class Sampled(Reference):
    """Each of the kernel's independent sets of chains is a replicate. With groups there is no `search`.

    It first makes the standard effort. Before any row is ok it makes the thorough one: a longer search, a longer run
    and, for ensembles, a start that owes nothing to the modes.
    """

    kind, _tempered = "sampling", False
    fit: Draws

    def __init__(
        self, density: Density, search: ModeSearch | None, rng: np.random.Generator, limit: float, judged: Judged | None
    ) -> None:
        self._density, self._search, self._limit, self._judged = density, search, limit, judged
        d, self.provisional = len(density.space), search is not None and not density.declared.concave
        self._full = policy.THOROUGH.ess if search and d <= policy.MODERATE else policy.STANDARD.ess
        if search is None:
            self._sampler = Sampler(GroupKernel(density, rng), limit, judged, policy.REFERENCE_R_HAT)
        else:
            # Where batches are free, tempering costs little, and visits the tails more evenly.
            is_cheap = density.batched and d <= policy.FEW
            self._begin(route.suits_nuts(search), thorough=self.provisional and is_cheap and not search.improper)
        self._run(policy.STANDARD.ess if self.provisional else self._full)
        if search and search.improper and (self.has(Cause.UNMIXED) or not np.isfinite(self.fit.sd()).all()):
            raise Improper(search.improper)
        self._first_cost = density.meter.spent
        # Users publish the reference itself, so one in doubt is worth the thorough effort whatever the verdicts.
        if self.provisional and self._is_faulty and not self.has(Cause.IMPROPER):
            self._be_thorough(policy.STANDARD.ess)

    @property
    def _left(self) -> float:
        return self._limit - self._density.meter.spent

    def _may_temper(self, faulty: bool) -> bool:
        """Tempering is dear among many weights, where climbs by the gradient search as well."""
        most = policy.FEW if self._density.has_gradient and not faulty else policy.MODERATE
        return len(self._density.space) <= most and not survey.is_network(self._density)

    def _begin(self, by_nuts: bool, thorough: bool) -> None:
        from bayesapprox.inference.mcmc.ensembles.kernel import Ensembles

        search, density, limit = self._search, self._density, self._limit
        assert search
        if self.provisional and not thorough and not by_nuts:  # a second try must still be possible
            brief = _BRIEF if search.improper else 3 * _BRIEF if density.has_gradient else max(self._left / 3, _BRIEF)
            limit = min(limit, density.meter.spent + brief)
        tempered = thorough and not by_nuts and self._may_temper(self._is_faulty)
        budget, start = limit - density.meter.spent, Ensembles.tempered if tempered else Ensembles.around
        if by_nuts:
            kernel: Kernel = route.nuts(search, budget, self._judged, timed=True)
        else:
            kernel = start(search, policy.REPLICATES, budget)
        self._sampler, self._tempered = Sampler(kernel, limit, self._judged, policy.REFERENCE_R_HAT), tempered

    def _run(self, min_ess: float) -> None:
        density, search, sampler = self._density, self._search, self._sampler
        chains = sampler.sample(min_ess)
        doubts = route.doubts(search, sampler, chains) if search else []
        if chains.density_r_hat > policy.LOST_R_HAT:
            doubts.append(Doubt(Cause.LOST, _did_not_mix(chains.judged)))
        if _is_unmixed(chains.judged):
            doubts.append(Doubt(Cause.UNMIXED, _did_not_mix(chains.judged)))
        elif _is_unmixed(chains.weights):
            found = f"{_did_not_mix(chains.weights)[:-1]} in its weights, though it did in what is judged."
            doubts.append(Doubt(Cause.UNMIXED, found, weights_only=True))
        self.own_doubts, self._ess = doubts, chains.judged.ess
        self.note = f"{search.describe() if search else ''} {sampler.kernel.note}".strip()
        figures = {"evaluations": density.meter.spent, "judged_ess": chains.judged.ess}
        self.fit = Draws.sampled(density, chains, figures, method="reference")
        parts = np.split(self.fit.chains, policy.REPLICATES)
        self.replicates = [Draws(density.declared, part, None, method="reference") for part in parts]

    def refine(self, growth: float = 4.0, most_cost: float = np.inf) -> bool:
        meter, sampler = self._density.meter, self._sampler
        if self.provisional:
            return not self.has(Cause.IMPROPER) and self._be_thorough(self._full)
        if meter.limit == np.inf:
            most_ess = max(_MOST_NUMBERS / len(self._density.space), policy.THOROUGH.ess)
            growth = min(growth, 1 + (most_cost * self._first_cost - meter.spent) / sampler.cost, most_ess / self._ess)
        growth, before = min(growth, 1 + sampler.left / sampler.cost), meter.spent
        if growth > 1.3 and not self.doubt:
            self._run(growth * self._ess)
        return meter.spent > before

    @property
    def _is_faulty(self) -> bool:
        return self.has(Cause.UNMIXED) or self.has(Cause.SAMPLER)

    def _be_thorough(self, min_ess: int) -> bool:
        """Search further. Begin again if that found more, if the kernel has failed, or to temper."""
        search, density, faulty, by_nuts = self._search, self._density, self._is_faulty, not self._sampler.kernel.jumps
        assert search
        d, known, was_saturated = len(density.space), search.heavy, search.saturated
        try:
            if not search.no_mode and (was_saturated or len(known) < 2):
                ends = density.from_declared(self.fit.chains[:, -1])
                search.met += [ends[np.isfinite(ends).all(1)]] * faulty
                search.run(policy.THOROUGH.patience, self._left / 4)
            if search.saturated and (not was_saturated or search.heavy != known):
                self._begin(route.suits_nuts(search), thorough=True)
            elif faulty and not by_nuts and density.has_gradient and not (search.is_in_pieces and d <= policy.FEW):
                self._begin(by_nuts=True, thorough=True)
            elif self._may_temper(faulty) and (faulty or not by_nuts) and not self._tempered:
                self._begin(by_nuts=False, thorough=True)
            elif faulty and by_nuts:
                self.provisional = False
                return False
            self._sampler.limit = self._limit
            self._run(min_ess)
        except NotConverged:
            return False
        self.provisional, self._first_cost = min_ess < self._full and not self._is_faulty, density.meter.spent
        return True


def _is_unmixed(found: Mixing) -> bool:
    return found.r_hat > policy.UNMIXED_R_HAT or found.ess < policy.UNMIXED_ESS


def _did_not_mix(found: Mixing) -> str:
    return f"The reference did not mix (R-hat {found.r_hat:.2f}, effective sample size {found.ess:.0f})."
