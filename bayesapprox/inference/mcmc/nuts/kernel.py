"""The settings under which chains move, and the record of their moves."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from bayesapprox.inference.mcmc.nuts.adaptation import StepSize
from bayesapprox.inference.mcmc.nuts.funnel import Funnel
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank

MAX_DEPTH = 10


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


class Runner(Protocol):
    """A way to carry out transitions on one density."""

    def fill(
        self, trace: Trace, gradients: Array, kernel: "Kernel", start: Array, rngs: Sequence[np.random.Generator]
    ) -> None:
        """Write the draws and their gradients in the metric's coordinates, with `start` as the origin."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A chain moves by `metric.draw` of the position that its `Transition` sees. Chains may share a `StepSize`."""

    metric: LowRank
    step_sizes: Sequence[StepSize]
    depth: int
    halvings: int
    funnel: Funnel | None = None

    @np.errstate(all="ignore")
    def run(self, runner: Runner, start: Array, rngs: Sequence[np.random.Generator], count: int) -> tuple[Trace, Array]:
        """`count` transitions from each row of `start` (chains, d): their trace, and the gradient at each draw."""
        chains, d = start.shape
        trace = Trace(np.empty((chains, count, d)), *np.empty((5, chains, count)))
        runner.fill(trace, gradients := np.empty((chains, count, d)), self, start, rngs)
        trace.energy_changes[:] = np.diff(trace.energies, prepend=np.nan)
        for i in range(count):
            trace.draws[:, i] = start + self.metric.draw(trace.draws[:, i])
            gradients[:, i] = self.metric.multiply(self.metric.draw(gradients[:, i]))
        return trace, gradients
