"""Independent NUTS chains that sample until they have enough, and say why they are in doubt if they are."""

from dataclasses import replace

import numpy as np

from bayesapprox.core.capabilities import InJax
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, OutOfEvaluations
from bayesapprox.core.wording import either, option
from bayesapprox.inference.mcmc.chains import R_HAT_LIMIT, Chains
from bayesapprox.inference.mcmc.nuts.adaptation import StepSize
from bayesapprox.inference.mcmc.nuts.batch import SideBySide
from bayesapprox.inference.mcmc.nuts.kernel import MAX_DEPTH, Runner, Trace
from bayesapprox.inference.mcmc.nuts.warmup import CHAINS, Warmup
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import mixing

#: A place that cannot be entered holds about as much of the mass as the share of transitions that diverge at it.
_MOST_DIVERGENT = 1e-3
#: A chain that stays put in more of its transitions than this is stuck; a healthy one does so in a few percent.
_MOST_STAYED = 0.5
#: Below this E-BFMI the energy mixes poorly (Betancourt 2016), unless a long run has given it this ESS all the same.
_LEAST_BFMI, _ENOUGH_ENERGIES = 0.3, 400
#: Chains with under this ESS a transition, which also stay put this often, linger where their steps must be split.
_SLOW, _STICKY = 0.15, 0.02
#: How many times the step size is halved before its faults are reported.
_RETRIES = 2
#: Chains that still disagree this much after so many transitions each are in different modes.
_APART_R_HAT, _PATIENCE = 1.3, 1000
#: The numbers that are stored before the chains are thinned, and that one run holds at a time.
_MOST_STORED, _MOST_AT_ONCE = 2**24, 2**21


def _runner(density: Density) -> Runner:
    if not isinstance(density, InJax):
        return SideBySide(density)
    from bayesapprox.inference.mcmc.nuts.compiled import Compiled

    return Compiled(density)


class NutsSampler:
    """Eight chains on a density without constraints. They share their tuning, but never a random draw.

    Up to half begin at `starts` (k, d), such as known modes, and the rest at dispersed points.
    """

    def __init__(
        self,
        density: Density,
        rng: np.random.Generator,
        budget: float,
        starts: Array | None = None,
        r_hat_limit: float = R_HAT_LIMIT,
    ) -> None:
        if not density.has_gradient:
            advice = either("Give the density one, or use Emcee.", "Use emcee.")
            raise NotApplicable(f"NUTS needs an exact gradient, and this density has none. {advice}")
        self.density, self.runner, self.r_hat_limit = density, _runner(density), r_hat_limit
        self.limit = min(density.meter.limit, density.meter.spent + budget)
        with density.meter.allowing(self.left):
            warmup = Warmup(density, self.runner, rng, starts)
        self.kernel, self.positions, self.rngs = warmup.kernel, warmup.positions, warmup.rngs
        self.restarted, self.retries = len(warmup.restarted), 0
        self._begin_again()

    def _begin_again(self) -> None:
        self.trace: Trace | None = None
        self.thin, self.transitions, self.run_cost = 1, 0, 0

    @property
    def left(self) -> float:
        return self.limit - self.density.meter.spent

    def sample(self, min_ess: float) -> Chains:
        """Extend the run until it has `min_ess` and the chains agree, or that is out of the budget's reach."""
        began, room = self.density.meter.spent, self._room(min_ess)
        if self.trace is None:
            self._extend(max(1.5 * min(min_ess, 1000) / CHAINS, 32), room)
            if self.trace is None:
                raise OutOfEvaluations(f"The evaluations ran out during warm-up. Raise {option('max_evaluations')}.")
            self._assess()
        while True:
            if self._step_faults() and self.retries < _RETRIES and self.left > 4 * self.run_cost:
                self._halve_step()
                self._begin_again()
                return self.sample(min_ess)
            factor = self._shortfall(min_ess)
            hopeless = (factor - 1) * self.run_cost > self.left and 2 * (self.density.meter.spent - began) > self.left
            apart = self.found.r_hat > _APART_R_HAT and self.transitions >= _PATIENCE
            if factor <= 1 or hopeless or apart:
                return self.found
            if not self.retries and self._is_sticky():
                self._halve_step()
            # The least of many noisy ESSs is too low in a short run, so the factor overstates what is needed.
            if not self._extend(self.transitions * np.clip(factor**0.85 - 0.95, 0.15, 2), room):
                return self.found
            self._assess()

    def _room(self, min_ess: float) -> float:
        """How many draws of each chain may be stored."""
        return max(min(_MOST_STORED / len(self.density.space), 16_000), 4 * min_ess) / CHAINS

    def _shortfall(self, min_ess: float) -> float:
        """How many times as long the run needs to be."""
        energy = _ENOUGH_ENERGIES / max(self._density_ess, 1) if self.bfmi < _LEAST_BFMI else 0
        return max(min_ess / max(self.found.ess, 1), min((self.found.r_hat - 1) / (self.r_hat_limit - 1), 100), energy)

    def _is_sticky(self) -> bool:
        assert self.trace is not None
        return self.trace.stayed.mean() > _STICKY and self.found.ess < _SLOW * CHAINS * self.transitions

    def _halve_step(self) -> None:
        smaller, depth = StepSize(self.kernel.step_sizes[0].size / 2), min(self.kernel.depth + 1, MAX_DEPTH)
        self.kernel, self.retries = replace(self.kernel, step_sizes=[smaller] * CHAINS, depth=depth), self.retries + 1

    def _extend(self, transitions: float, room: float) -> bool:
        """Run each chain on by that many, or by what the budget allows. False if it allowed none."""
        before, meter = self.transitions, self.density.meter
        goal, most = before + transitions, min(_MOST_AT_ONCE / self.positions.size, 256)
        while self.transitions < goal:
            # Transitions differ in cost, so leave a margin for a run that costs more than expected.
            affordable = 0.7 * self.left * self.transitions / self.run_cost if self.run_cost else 16
            count = (
                int(min(np.ceil(min(goal - self.transitions, most) / self.thin), affordable / self.thin)) * self.thin
            )
            if not count or affordable < 8:
                break
            spent = meter.spent
            try:
                with meter.allowing(self.left):
                    trace = self.kernel.run(self.runner, self.positions, self.rngs, count)[0]
            except OutOfEvaluations:
                break
            self.positions, trace = trace.draws[:, -1].copy(), trace.thinned(self.thin)
            self.transitions, self.run_cost = self.transitions + count, self.run_cost + meter.spent - spent
            self.trace = trace if self.trace is None else self.trace + trace
            if len(self.trace) > room:
                self.trace, self.thin = self.trace.thinned(2), 2 * self.thin
        return self.transitions > before

    def _assess(self) -> None:
        trace = self.trace
        assert trace is not None
        ess, r_hat = mixing(trace.draws.T, CHAINS)
        (self._density_ess,), (level,) = mixing(trace.values.T[None], CHAINS)
        level, least = 1.0 if np.ptp(trace.values) == 0 else float(level), float(ess.min())
        self.bfmi = float(np.nanmean(np.square(trace.energy_changes)) / trace.energies.var())
        self.divergent = float(trace.diverged.mean())
        warnings = self._step_faults()
        if self.bfmi < _LEAST_BFMI and self._density_ess < _ENOUGH_ENERGIES:
            warnings.append(
                f"The chains' energy mixes poorly (E-BFMI {self.bfmi:.2f}), so they may have missed a funnel's neck or "
                "a heavy tail."
            )
        stride = max(1, int(trace.values.size / (2 * max(least, 4000))))  # thinning by this loses next to nothing
        slowest, worst = self.density.names[ess.argmin()], max(float(r_hat.max()), level)
        draws = trace.draws[:, ::stride]
        self.found = Chains(draws, least, worst, level, slowest, "independent NUTS chains", tuple(warnings))

    def _step_faults(self) -> list[str]:
        """The reasons for doubt that a smaller step might remove."""
        assert self.trace is not None
        faults = []
        if self.divergent > _MOST_DIVERGENT:
            faults.append(
                f"{self.divergent:.1%} of the chains' transitions diverged, so part of the posterior may be missing. "
                "The usual causes are a funnel, which a non-centred form removes, and bounds that were not declared."
            )
        if stuck := int((self.trace.stayed.mean(1) > _MOST_STAYED).sum()):
            faults.append(f"{stuck} of the {CHAINS} chains got stuck, and stayed put in most of their transitions.")
        return faults

    def describe(self) -> str:
        """How the chains began, and what had to be done about them."""
        moved = (
            f" {self.restarted} of them settled where there is next to no mass, and were restarted beside the others."
        )
        return f"{CHAINS} NUTS chains ran from dispersed starts.{moved * bool(self.restarted)}"
