"""Several chains advanced side by side, so that a leapfrog step of all of them is one call of the density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.mcmc.nuts.funnel import MOVES
from bayesapprox.inference.mcmc.nuts.kernel import Kernel, Trace
from bayesapprox.inference.mcmc.nuts.transition import Evaluating, Transition
from bayesapprox.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class SideBySide:
    """The `Runner` for any density with a gradient."""

    density: Density

    def fill(
        self, trace: Trace, gradients: Array, kernel: Kernel, start: Array, rngs: Sequence[np.random.Generator]
    ) -> None:
        (chains, d), metric = start.shape, kernel.metric

        def chain(c: int) -> Evaluating[None]:
            position, step_size = np.zeros(d), kernel.step_sizes[c]
            value, gradient = yield position
            for i in range(len(trace)):
                for _ in range(MOVES if kernel.funnel else 0):
                    assert kernel.funnel
                    shift, threshold = kernel.funnel.chances(rngs[c])
                    move, log_jacobian = kernel.funnel.move(start[c] + metric.draw(position), shift)
                    there = yield (moved := position + metric.whiten(move))
                    if there[0] - value + log_jacobian > threshold:
                        position, (value, gradient) = moved, there
                transition = Transition(step_size.size, kernel.depth, kernel.halvings, rngs[c])
                state = yield from transition.run(position, value, gradient)
                step_size.update(transition.acceptance)
                trace.diverged[c, i], trace.stayed[c, i] = transition.diverged, state.position is position
                position, value, gradient, _, trace.energies[c, i] = state
                trace.draws[c, i], trace.values[c, i], gradients[c, i] = position, value, gradient

        running = {c: chain(c) for c in range(chains)}
        moves = np.array([next(generator) for generator in running.values()])
        while running:
            points, found = start + metric.draw(moves), np.zeros((chains, d))
            active = slice(None) if len(running) == chains else list(running)
            values, found[active] = self.density.values_and_gradients(points[active])
            found = metric.pullback(found)
            for (c, generator), value in zip(list(running.items()), values.tolist(), strict=True):
                try:
                    moves[c] = generator.send((value, found[c]))
                except StopIteration:
                    del running[c]
