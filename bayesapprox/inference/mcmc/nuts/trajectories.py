"""Several chains advanced side by side, so that a leapfrog step of all of them is one call of the density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.mcmc.nuts.adaptation import StepSize
from bayesapprox.inference.mcmc.nuts.transition import Evaluating, Transition
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank

MAX_DEPTH = 10
#: The share of transitions that still look for their U-turn. They serve the places that the duration does not suit.
_TURNING = 0.125


@dataclass(frozen=True, eq=False)
class Trace:
    """Draws and their gradients (chains, k, d), and for each (chains, k) what the transition that led to it found."""

    draws: Array
    gradients: Array
    values: Array
    energies: Array
    diverged: Array
    stayed: Array
    steps: Array

    def __len__(self) -> int:
        return self.values.shape[1]


@dataclass(frozen=True, eq=False)
class Settings:
    """A chain moves by `metric.draw` of the position that its `Transition` sees. Chains may share a `StepSize`.

    With a `duration`, most trajectories last about that long, and do not look for their U-turn.
    """

    metric: LowRank
    step_sizes: Sequence[StepSize]
    depth: int
    halvings: int
    duration: float | None = None

    @np.errstate(all="ignore")
    def run(self, density: Density, start: Array, rngs: Sequence[np.random.Generator], count: int) -> Trace:
        """`count` transitions from each row of `start` (chains, d)."""
        (chains, d), metric = start.shape, self.metric
        trace = Trace(*np.empty((2, chains, count, d)), *np.empty((5, chains, count)))

        def chain(c: int) -> Evaluating[None]:
            position, step_size = np.zeros(d), self.step_sizes[c]
            value, gradient = yield position
            for i in range(count):
                transition = Transition(step_size.size, self.depth, self.halvings, rngs[c])
                if self.duration and rngs[c].random() > _TURNING:
                    state = yield from transition.run_for(self.duration, position, value, gradient)
                else:
                    state = yield from transition.run(position, value, gradient)
                step_size.update(transition.acceptance)
                trace.diverged[c, i], trace.stayed[c, i] = transition.diverged, transition.stayed
                trace.steps[c, i] = transition.steps
                position, value, gradient, _, trace.energies[c, i] = state
                trace.draws[c, i], trace.values[c, i], trace.gradients[c, i] = position, value, gradient

        running = {c: chain(c) for c in range(chains)}
        moves = np.array([next(generator) for generator in running.values()])
        while running:
            points, found = start + metric.draw(moves), np.zeros((chains, d))
            active = slice(None) if len(running) == chains else list(running)
            values, found[active] = density.values_and_gradients(points[active])
            found = metric.pullback(found)
            for (c, generator), value in zip(list(running.items()), values.tolist(), strict=True):
                try:
                    moves[c] = generator.send((value, found[c]))
                except StopIteration:
                    del running[c]
        # The metric may have a row for each chain, so the chains go last but one.
        trace.draws[:] = (start + metric.draw(trace.draws.swapaxes(0, 1))).swapaxes(0, 1)
        trace.gradients[:] = metric.multiply(metric.draw(trace.gradients.swapaxes(0, 1))).swapaxes(0, 1)
        return trace
