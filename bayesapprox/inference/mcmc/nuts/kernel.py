"""Independent NUTS chains, which take smaller steps if they must, and say what is wrong with their trajectories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.mode import Mode
from bayesapprox.inference.mcmc.chains import Mixing
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.inference.mcmc.nuts.adaptation import StepSize
from bayesapprox.inference.mcmc.nuts.trajectories import MAX_DEPTH
from bayesapprox.inference.mcmc.nuts.warmup import CHAINS, Warmup
from bayesapprox.numerics.arrays import Array

#: Chains that stay put this often, in a run that must grow by this factor, linger where their steps must be split.
_OFTEN_STAYED, _SLOW = 0.02, 4
#: How many times the step size is halved before its faults are reported.
_RETRIES = 2


class Nuts(Kernel):
    """Chains that share their tuning, but never a random draw. They begin as `Warmup` says.

    With `timed`, NUTS tunes the chains, and most trajectories then last about as long as it found best, as in Wu,
    Stoehr and Robert (2018, arXiv 1810.04449).
    """

    replicates = CHAINS

    def __init__(
        self,
        density: Density,
        rng: np.random.Generator,
        modes: Sequence[Mode] = (),
        points: Sequence[Array] = (),
        timed: bool = False,
    ) -> None:
        warmup = Warmup(density, rng, modes, points)
        self.density, self._positions, self._rngs = density, warmup.positions, warmup.rngs
        self.settings = replace(warmup.settings, duration=warmup.duration if timed else None)
        self._restarted, self._retries = len(warmup.restarted), 0
        #: The energies, divergences and stays (3, chains, k) of each block of transitions.
        self._blocks: list[Array] = []
        moved = (
            f" {self._restarted} of them settled where there is next to no mass, and were restarted beside the others."
        )
        chains = "chains of Hamiltonian Monte Carlo, tuned by NUTS," if timed else "NUTS chains"
        self.description = f"independent {chains.rstrip(',')}"
        self.note = f"{CHAINS} {chains} ran from dispersed starts.{moved * bool(self._restarted)}"

    def first_steps(self, min_ess: float) -> float:
        return max(1.2 * min(min_ess, 1000) / CHAINS, 32)

    def advance(self, steps: int, thin: int) -> Array:
        trace = self.settings.run(self.density, self._positions, self._rngs, steps * thin)
        self._positions = trace.draws[:, -1].copy()
        self._blocks.append(np.array([trace.energies, trace.diverged, trace.stayed]))
        return np.dstack([trace.draws, trace.values])[:, thin - 1 :: thin].swapaxes(0, 1)

    def retuned(self, chain: Array, shortfall: float) -> bool:
        lingers = not self._retries and shortfall > _SLOW and np.dstack(self._blocks)[2].mean() > _OFTEN_STAYED
        if self._retries >= _RETRIES or not (lingers or self._step_faults()):
            return False
        smaller, depth = StepSize(self.settings.step_sizes[0].size / 2), min(self.settings.depth + 1, MAX_DEPTH)
        self.settings = replace(self.settings, step_sizes=[smaller] * CHAINS, depth=depth)
        self._retries, self._blocks = self._retries + 1, []
        return True

    def statistics(self, kept: Array) -> dict[str, Array]:
        energies, diverged, _ = np.dstack(self._blocks)
        # A draw is marked if any transition since the last draw that was kept has diverged.
        divergences = np.diff(np.cumsum(diverged, axis=1)[:, kept], prepend=0)
        return {"energy": energies[:, kept], "diverging": divergences > 0}

    def diagnostics(self) -> dict[str, float]:
        energies, diverged, _ = np.dstack(self._blocks)
        bfmi = float(np.square(np.diff(energies)).mean() / energies.var())
        return {"divergent": float(diverged.mean()), "bfmi": bfmi, "restarted": self._restarted}

    def doubts(self) -> list[Doubt]:
        faults, bfmi, energies = self._step_faults(), self.diagnostics()["bfmi"], np.dstack(self._blocks)[0]
        if (
            bfmi < policy.LEAST_BFMI
            and Mixing.of(energies.T[..., None], ["energy"], CHAINS).ess < policy.ENOUGH_ENERGIES
        ):
            faults.append(
                f"The chains' energy mixes poorly (E-BFMI {bfmi:.2f}), so they may have missed a funnel's neck or a "
                "heavy tail."
            )
        return [Doubt(Cause.SAMPLER, fault) for fault in faults]

    def _step_faults(self) -> list[str]:
        """The reasons for doubt that a smaller step might remove."""
        (_, diverged, stayed), faults = np.dstack(self._blocks), []
        if diverged.mean() > policy.MOST_DIVERGENT:
            faults.append(
                f"{diverged.mean():.1%} of the chains' transitions diverged, so part of the posterior may be missing. "
                "The usual causes are a funnel, which a non-centred form removes, and bounds that were not declared."
            )
        if stuck := int((stayed.mean(1) > policy.MOST_STAYED).sum()):
            faults.append(f"{stuck} of the {CHAINS} chains got stuck, and stayed put in most of their transitions.")
        return faults
