"""Chains advanced one by one, a block of transitions in each call of compiled code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesapprox.core import calls
from bayesapprox.core.capabilities import InJax
from bayesapprox.core.density import Density
from bayesapprox.inference.mcmc.nuts import traced
from bayesapprox.inference.mcmc.nuts.adaptation import MOST_RANK
from bayesapprox.inference.mcmc.nuts.funnel import MOVES, Funnel
from bayesapprox.inference.mcmc.nuts.kernel import MAX_DEPTH, Kernel, Trace
from bayesapprox.numerics.arrays import Array

#: A block has at most this many transitions, and fewer among many weights, so that progress is reported often.
_LONGEST, _NUMBERS = 64, 2**13
#: The transitions in one turn, while the chains tune a step size together.
_TURN = 8


class Compiled:
    """The `Runner` for a density that JAX can trace. Its blocks go through `calls`, to be shared out and journalled."""

    def __init__(self, density: Density) -> None:
        self._density, self._block = density, _Block(density.unmetered())

    def fill(
        self, trace: Trace, gradients: Array, kernel: Kernel, start: Array, rngs: Sequence[np.random.Generator]
    ) -> None:
        (chains, d), metric, meter = start.shape, kernel.metric, self._density.meter
        values, found = self._density.values_and_gradients(start)
        last = np.c_[np.zeros((chains, d)), metric.pullback(found), values]
        funnel = kernel.funnel or Funnel(np.zeros(d), np.ones(d), 0.0)
        gain, target = kernel.step_sizes[0].gain, kernel.step_sizes[0].target
        longest = min(self._block.longest, _TURN) if gain else self._block.longest
        # Chains that share a step size take turns, so that each uses what the others have found.
        turns = [[c] for c in range(chains)] if gain else [list(range(chains))]
        fixed = np.hstack([start, np.broadcast_to(metric.scale, start.shape)])
        shared = (
            *_in_blocks(metric.basis, metric.stretch),
            *funnel,
            gain,
            target,
            kernel.depth,
            kernel.halvings,
            MOVES * bool(kernel.funnel),
        )
        for first in range(0, len(trace), longest):
            count = min(longest, len(trace) - first)
            for turn in turns:
                own = np.array([(rngs[c].integers(2**53), kernel.step_sizes[c].size) for c in turn], float)
                allowance, part = int(min(meter.left / len(turn), 2**62)), (turn, slice(first, first + count))
                rows = np.empty((len(turn), count, 2 * d + 6))
                calls.fill(rows, self._block, np.hstack([own, fixed[turn], last[turn]]), *shared, count, allowance)
                meter.charge(int(min(rows[:, 0, -1].sum(), meter.left)))
                if rows[:, 0, -1].max() >= allowance:
                    meter.charge(int(meter.left) + 1)  # which raises
                trace.draws[part], gradients[part], last[turn] = (
                    rows[..., :d],
                    rows[..., d : 2 * d],
                    rows[:, -1, : 2 * d + 1],
                )
                facts = np.moveaxis(rows[..., 2 * d : -1], 2, 0)
                trace.values[part], trace.energies[part], trace.diverged[part], trace.stayed[part], acceptances = facts
                for acceptance in acceptances[0] if gain else ():
                    kernel.step_sizes[turn[0]].update(acceptance)


class _Block:
    """A block of one chain as a function of plain arrays, which gives the same wherever it runs."""

    def __init__(self, density: Density) -> None:
        self._density, self.longest = density, int(np.clip(_NUMBERS // len(density.space), 4, _LONGEST))

    def __call__(self, row: Array, basis: Array, stretch: Array, blocks: int, *shared: Any) -> Array:
        (seed, step_size), (origin, scale, position, gradient), value = row[:2], row[2:-1].reshape(4, -1), row[-1]
        funnel, settings = Funnel(*shared[:3]), traced.Settings(step_size, *shared[3:])
        rng, count = np.random.default_rng(int(seed)), settings.count
        chances = [np.zeros((self.longest, n)) for n in (len(scale), 2**MAX_DEPTH + 2 * MAX_DEPTH, MOVES, MOVES)]
        needed = 2**settings.depth + 2 * settings.depth
        chances[0][:count], chances[1][:count, :needed] = (
            rng.normal(size=(count, len(scale))),
            rng.random((count, needed)),
        )
        chances[2][:count], chances[3][:count] = funnel.chances(rng, (count, MOVES))
        metric, first = (scale, basis, stretch, blocks), (position, value, gradient)
        assert isinstance(self._density, InJax)
        rows, spent = self._density.in_jax(traced.transitions, first, origin, metric, funnel, settings, chances)
        return np.c_[rows[:count], np.full(count, spent)]


def _in_blocks(basis: Array, stretch: Array) -> tuple[Array, Array, int]:
    """A metric's directions and stretches, padded to the one shape that is compiled; and the blocks that are in use."""
    (d, rank), width = basis.shape, traced.COLUMNS
    spare = math.ceil(min(d, MOST_RANK) / width) * width - rank
    padded = np.vstack([basis.T, np.zeros((spare, d))]).reshape(-1, width, d)
    return padded, np.append(stretch, np.ones(spare)).reshape(-1, width), math.ceil(rank / width)
