"""Several chains advanced side by side, so that a leapfrog step of all of them is one call of the density."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.nuts.adaptation import StepSize
from bayesapprox.inference.nuts.funnel import Funnel
from bayesapprox.inference.nuts.transition import Evaluating, Transition
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature

#: Before each transition. They cost one evaluation each, where a transition costs tens.
_FUNNEL_MOVES = 3


@dataclass(frozen=True, eq=False)
class Trace:
    """Draws (chains, k, d), and for each (chains, k) what the transition that led to it found."""

    draws: Array
    values: Array
    energies: Array
    energy_changes: Array
    diverged: Array
    stayed: Array

    def __len__(self) -> int:
        return self.values.shape[1]

    def __add__(self, later: "Trace") -> "Trace":
        return Trace(*(np.concatenate([getattr(self, f.name), getattr(later, f.name)], 1) for f in fields(self)))

    def thinned(self, stride: int) -> "Trace":
        return Trace(*(getattr(self, f.name)[:, stride - 1 :: stride] for f in fields(self)))


@dataclass(frozen=True, eq=False)
class Kernel:
    """A chain moves by `metric.draw` of the position that its `Transition` sees. Chains may share a `StepSize`."""

    metric: Curvature
    step_sizes: Sequence[StepSize]
    depth: int
    halvings: int
    funnel: Funnel | None = None

    @np.errstate(all="ignore")
    def run(
        self, density: Density, start: Array, rngs: Sequence[np.random.Generator], count: int
    ) -> tuple[Trace, Array]:
        """`count` transitions from each row of `start` (chains, d): their trace, and the gradient at each draw."""
        chains, d = start.shape
        trace = Trace(np.empty((chains, count, d)), *np.empty((5, chains, count)))
        drawn_gradients, moves = np.empty((chains, count, d)), np.zeros((chains, d))

        def chain(c: int) -> Evaluating[None]:
            position, step_size = np.zeros(d), self.step_sizes[c]
            (value, gradient), energy = (yield position), np.nan
            for i in range(count):
                for _ in range(_FUNNEL_MOVES if self.funnel else 0):
                    assert self.funnel
                    move, log_jacobian = self.funnel.propose(start[c] + self.metric.draw(position), rngs[c])
                    moved = position + self.metric.pullback(self.metric.multiply(move))
                    there = yield moved
                    if there[0] - value + log_jacobian > -rngs[c].exponential():
                        position, (value, gradient) = moved, there
                transition = Transition(step_size.size, self.depth, self.halvings, rngs[c])
                state = yield from transition.run(position, value, gradient)
                step_size.update(transition.acceptance)
                trace.diverged[c, i], trace.stayed[c, i] = transition.diverged, state.position is position
                trace.energy_changes[c, i] = state.energy - energy
                position, value, gradient, _, energy = state
                trace.draws[c, i], drawn_gradients[c, i] = position, gradient
                trace.values[c, i], trace.energies[c, i] = value, energy

        running = {c: chain(c) for c in range(chains)}
        for generator in running.values():
            next(generator)
        while running:
            points, gradients = start + self.metric.draw(moves), np.zeros((chains, d))
            active = slice(None) if len(running) == chains else list(running)
            values, gradients[active] = density.values_and_gradients(points[active])
            gradients = self.metric.pullback(gradients)
            for (c, generator), value in zip(list(running.items()), values.tolist(), strict=True):
                try:
                    moves[c] = generator.send((value, gradients[c]))
                except StopIteration:
                    del running[c]
        for i in range(count):  # back from the metric's coordinates
            trace.draws[:, i] = start + self.metric.draw(trace.draws[:, i])
            drawn_gradients[:, i] = self.metric.multiply(self.metric.draw(drawn_gradients[:, i]))
        return trace, drawn_gradients
