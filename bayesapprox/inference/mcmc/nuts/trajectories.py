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


@dataclass(frozen=True, eq=False)
class Trace:
    """Draws and their gradients (chains, k, d), and for each (chains, k) what the transition that led to it found."""

    draws: Array
    gradients: Array
    values: Array
    energies: Array
    diverged: Array
    stayed: Array

    def __len__(self) -> int:
        return self.values.shape[1]


@dataclass(frozen=True, eq=False)
class Settings:
    """A chain moves by `metric.draw` of the position that its `Transition` sees. Chains may share a `StepSize`."""

    metric: LowRank
    step_sizes: Sequence[StepSize]
    depth: int
    halvings: int

    @np.errstate(all="ignore")
    def run(self, density: Density, start: Array, rngs: Sequence[np.random.Generator], count: int) -> Trace:
        """`count` transitions from each row of `start` (chains, d)."""
        (chains, d), metric = start.shape, self.metric
        trace = Trace(*np.empty((2, chains, count, d)), *np.empty((4, chains, count)))

        def chain(c: int) -> Evaluating[None]:
            position, step_size = np.zeros(d), self.step_sizes[c]
            value, gradient = yield position
            for i in range(count):
                transition = Transition(step_size.size, self.depth, self.halvings, rngs[c])
                state = yield from transition.run(position, value, gradient)
                step_size.update(transition.acceptance)
                trace.diverged[c, i], trace.stayed[c, i] = transition.diverged, state.position is position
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
