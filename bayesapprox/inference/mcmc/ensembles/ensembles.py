"""Independent emcee ensembles that tune themselves, then freeze their moves and sample until they have enough."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import OutOfEvaluations
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import option
from bayesapprox.inference.mcmc.chains import Chains, Sampler
from bayesapprox.inference.mcmc.ensembles.convergence import diagnosed, shortfall
from bayesapprox.inference.mcmc.ensembles.tuning import Tuning
from bayesapprox.inference.mcmc.ensembles.walkers import Walkers
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture

WALKERS = 32
_MOST_STORED = 1024  # steps; beyond this the chain is thinned
_RETUNE = 6  # a run that must grow by more than this factor is worth more as further tuning


class Ensembles(Sampler):
    """From `start` (ensembles, walkers, d). The ensembles share their tuning, but never a walker or a random draw.

    The first `proposal` is by default the spread of the starts. A `mode` shows where to look for a funnel.
    """

    def __init__(
        self,
        density: Density,
        start: Array,
        rng: np.random.Generator,
        budget: float,
        proposal: StudentMixture | None = None,
        mode: Mode | None = None,
    ) -> None:
        proposal = proposal or StudentMixture.diagonal(start.mean((0, 1)), start.std((0, 1)))
        self.density, self.walkers = density, Walkers(density, start, proposal, rng, budget)
        self.tuning = Tuning(self.walkers, proposal, mode)
        self.chain, self.thin = np.empty((0, len(self.walkers), start.shape[2] + 1)), 1

    @property
    def proposal(self) -> StudentMixture:
        return self.tuning.independent.proposal

    @property
    def run_cost(self) -> float:
        """The evaluations behind the present chain."""
        return len(self.chain) * self.thin * self.walkers.step_cost(self.tuning.moves)

    def sample(self, min_ess: float) -> Chains:
        walkers, began = self.walkers, self.density.meter.spent
        if not len(self.chain):
            walkers.target.calls = walkers.target.undefined = 0
            acceptance = 0.8 if self.tuning.gradient_wins else max(self.tuning.independent.acceptance, 0.4)
            # An independence sampler's autocorrelation time, with a margin for the tails that grows as it fits worse.
            self._extend(max(min_ess / len(walkers) * (2 - acceptance) / acceptance * (2.1 - acceptance), 12))
        while (factor := shortfall(found := diagnosed(self.chain, walkers.ensembles, self.density.names), min_ess)) > 1:
            if (factor - 1) * self.run_cost > walkers.left and 2 * (self.density.meter.spent - began) > walkers.left:
                break
            steps = len(self.chain) * np.clip(1.08 * factor - 1, 0.15, 2)
            if factor > _RETUNE and 8 * self.run_cost < walkers.left:
                self.tuning.again(self.chain)
                steps, self.chain = len(self.chain) * 2.5, self.chain[:0]
            if not self._extend(steps):
                break
        return found

    def _extend(self, steps: float) -> bool:
        walkers, moves = self.walkers, self.tuning.moves
        while len(self.chain) + steps > _MOST_STORED:
            self.chain, self.thin, steps = self.chain[1::2], 2 * self.thin, steps / 2
        # Moves are chosen at random, so leave a margin for a run that costs more than expected.
        spare = max(0.85 * walkers.left - 6 * max(move.cost for move in moves) * len(walkers), 0)
        steps = int(min(np.ceil(steps), spare / (walkers.step_cost(moves) * self.thin)))
        if steps < 4 and not len(self.chain):
            raise OutOfEvaluations(f"The evaluations ran out during warm-up. Raise {option('max_evaluations')}.")
        if steps:
            self.chain = np.concatenate([self.chain, walkers.run(moves, steps, self.thin)])
        return steps > 0
