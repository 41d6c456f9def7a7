"""The one loop that runs a kernel until what is judged has mixed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.errors import OutOfEvaluations
from bayesapprox.core.wording import option
from bayesapprox.inference.mcmc.chains import Chains, Mixing
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.numerics.arrays import Array

#: Chains that still disagree this much after so many steps are in different modes.
_APART_R_HAT, _PATIENCE = 1.3, 1000
#: The draws and the numbers that are stored before the chains are thinned, and the numbers in one block of steps.
_MOST_DRAWS, _MOST_STORED, _MOST_AT_ONCE = 2**16, 2**23, 2**21
#: Weights that are not judged get their least ESS too, if the run need be no more than this many times as long.
_SPARE = 2.5


@dataclass(frozen=True, eq=False)
class Judged:
    """The series whose mixing a verdict rests on: a function from declared weights (k, d) to (k, len(names))."""

    series: Callable[[Array], Array]
    names: Sequence[str]


class Sampler:
    """It stops at `limit` on the density's meter. Without `judged`, it is the weights that must mix."""

    def __init__(
        self, kernel: Kernel, limit: float, judged: Judged | None = None, most_r_hat: float = policy.R_HAT_LIMIT
    ) -> None:
        self.kernel, self.density, self.judged, self._most_r_hat = kernel, kernel.density, judged, most_r_hat
        self.limit = min(limit, self.density.meter.limit)
        self._begin_again()

    def _begin_again(self) -> None:
        #: (steps, walkers, d + 1 + judged series)
        self._chain: Array = np.empty((0, 0, 0))
        self._thin = 1
        #: The steps and evaluations behind the present chain.
        self._steps, self.cost = 0, 0

    @property
    def left(self) -> float:
        return self.limit - self.density.meter.spent

    def sample(self, min_ess: float) -> Chains:
        """Run on until there is `min_ess` and the chains agree, or that is out of reach. It may be called again."""
        began, d, enough = self.density.meter.spent, len(self.density.space), np.inf
        while True:
            if not len(self._chain) and not self._extend(self.kernel.first_steps(min_ess), min_ess):
                raise OutOfEvaluations(f"The evaluations ran out during warm-up. Raise {option('max_evaluations')}.")
            found = self._diagnosed()
            factor = found.judged.shortfall(min_ess, self._most_r_hat)
            if self.left > 8 * self.cost and self.kernel.retuned(self._chain[..., : d + 1], factor):
                self._begin_again()
                continue
            if factor <= 1:
                enough = min(enough, self._steps)
                factor = found.weights.shortfall(min(min_ess, policy.STANDARD.ess), self._most_r_hat)
                if not 1 < factor < _SPARE * enough / self._steps:
                    return found
            hopeless = (factor - 1) * self.cost > self.left and 2 * (self.density.meter.spent - began) > self.left
            if hopeless or (found.judged.r_hat > _APART_R_HAT and self._steps >= _PATIENCE):
                return found
            # The least of many noisy ESSs is too low in a short run, so the factor overstates what is needed.
            if not self._extend(self._steps * np.clip(factor**0.9 - 0.92, 0.2, 2), min_ess):
                return found

    def _extend(self, steps: float, min_ess: float) -> bool:
        """Run on by that many steps, or by what the budget allows. False if it allowed none."""
        before, meter = self._steps, self.density.meter
        while (wanted := before + steps - self._steps) > 0:
            # Steps differ in cost, so leave a margin for a block that costs more than expected.
            affordable = 0.7 * self.left * self._steps / self.cost if self.cost else 8
            most = _MOST_AT_ONCE / self._chain[0].size if len(self._chain) else 8
            count = int(min(np.ceil(wanted / self._thin), affordable / self._thin, max(most, 4)))
            if count < 1 or affordable < 4:
                break
            spent = meter.spent
            try:
                with meter.allowing(self.left):
                    block = self._with_judged(self.kernel.advance(count, self._thin))
            except OutOfEvaluations:
                break
            self._steps, self.cost = self._steps + count * self._thin, self.cost + meter.spent - spent
            self._chain = np.concatenate([self._chain, block]) if len(self._chain) else block
            room = max(min(_MOST_DRAWS, _MOST_STORED / block.shape[2]), 4 * min_ess) / block.shape[1]
            while len(self._chain) > max(room, 64):
                self._chain, self._thin = self._chain[::-2][::-1], 2 * self._thin
        return self._steps > before

    def _with_judged(self, block: Array) -> Array:
        if not self.judged:
            return block
        series = self.judged.series(self.density.to_declared(block[..., :-1].reshape(-1, block.shape[2] - 1)))
        return np.concatenate([block, series.reshape(*block.shape[:2], -1)], axis=2)

    def _diagnosed(self) -> Chains:
        chain, kernel, names = self._chain, self.kernel, self.density.names
        d, varies = len(names), chain.max((0, 1)) > chain.min((0, 1))
        level = Mixing.of(chain[..., d : d + 1], ["the log density"], kernel.replicates).r_hat if varies[d] else 1.0

        def mixed(series: Array, names: Sequence[str]) -> Mixing:
            found = Mixing.of(series, names, kernel.replicates)
            return replace(found, r_hat=max(found.r_hat, level))

        weights = judged = mixed(chain[..., :d], names)
        # A series that never changes, as of an event that no chain met, says nothing of mixing.
        if self.judged and len(moving := np.flatnonzero(varies[d + 1 :])):
            judged = mixed(chain[..., d + 1 + moving], [self.judged.names[j] for j in moving.tolist()])
        stride = max(1, int(chain[..., 0].size / (2 * max(judged.ess, weights.ess, 4000))))  # it loses next to nothing
        draws = chain[::-stride, :, :d][::-1].swapaxes(0, 1)
        draws = draws.reshape(kernel.replicates, -1, d) if kernel.pooled else draws.copy()
        kept = self._steps - 1 - self._thin * stride * np.arange(len(chain[::-stride]))[::-1]
        return Chains(draws, weights, judged, level, kernel.description, kernel.statistics(kept))
