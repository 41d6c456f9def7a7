"""The walkers of several ensembles, and the budget within which they move."""

import emcee
import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.mcmc.ensembles.moves import Move, Target, run
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture


class Walkers:
    """They begin at `start` (ensembles, walkers, d). Any with no density is drawn in towards the `proposal`."""

    def __init__(
        self, density: Density, start: Array, proposal: StudentMixture, rng: np.random.Generator, budget: float
    ) -> None:
        self.density, self.ensembles, self.rng, self.target = density, len(start), rng, Target(density)
        self.limit = min(density.meter.limit, density.meter.spent + budget)
        coords, centre = np.concatenate(start), proposal.means[proposal.weights.argmax()]
        log_prob = density.values(coords)
        for attempt in range(200):
            if not (dead := log_prob == -np.inf).any():
                self.state = emcee.State(coords, log_prob=log_prob)
                return
            coords[dead] = centre + 0.8**attempt * (proposal.sample(dead.sum(), rng) - centre)
            log_prob[dead] = density.values(coords[dead])
        raise NotConverged("No walker could start: the density is zero all around its mode. Declare its bounds.")

    def __len__(self) -> int:
        return len(self.state.coords)

    @property
    def left(self) -> float:
        return self.limit - self.density.meter.spent

    def step_cost(self, moves: dict[Move, float]) -> float:
        return len(self) * sum(move.cost * share for move, share in moves.items()) / sum(moves.values())

    def run(self, moves: dict[Move, float], steps: int, thin: int = 1, tune: bool = False) -> Array:
        """The chain (steps, walkers, d + 1), with the log density last."""
        self.state, chain = run(self.target, self.state, moves, self.rng, steps, thin=thin, tune=tune)
        return chain
