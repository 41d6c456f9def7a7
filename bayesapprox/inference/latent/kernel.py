"""Exact sampling of a hierarchy, whether its sds are near zero or large.

The chains move in the coordinates (θ, ε) of `frames`, in which ε is nearly standard normal and nearly independent of θ.
θ is proposed afresh with ε held, and ε moves by Hamiltonian dynamics with θ held.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.latent.frames import Frame, Frames
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.records import chosen, joined, rows_of

#: The sweeps of warm-up, and the rate at which Hamiltonian moves should be accepted.
_WARM_UP, _ACCEPTED = 30, 0.8
#: A quarter turn takes a standard normal to an independent one. It is made in this many leaps at most.
_QUARTER, _MOST_LEAPS = np.pi / 2, 16
#: Below this many numbers in a frame, most of a sweep's time is overhead, and more chains come cheaply.
_SMALL_SWEEP = 40_000
#: Frames are made for up to this many sweeps at once.
_SWEEPS_AHEAD = 16


@dataclass(frozen=True, eq=False)
class _State:
    normals: Array
    points: Array
    heights: Array
    log_weights: Array
    gradients: Array  # of the log weights, in ε


class LatentKernel(Kernel):
    """Replicates of a few chains each, which share only their tuning. Raises NotConverged if they hardly move."""

    replicates, description = policy.REPLICATES, "independent chains of exact sampling"
    note = "The latent field and its hyperparameters were sampled exactly."

    @np.errstate(all="ignore")
    def __init__(self, frames: Frames, rng: np.random.Generator) -> None:
        self._frames, self._rng, self._structure = frames, rng, frames.structure
        self.density = frames.structure.density
        room = _SMALL_SWEEP // (self.replicates * self._structure.footprint)
        self._count = self.replicates * int(np.clip(room, 1, 4))
        self._ahead = int(np.clip(room, 1, _SWEEPS_AHEAD))
        self._proposals: deque[Frame] = deque()
        self._frame = self._proposal()
        self._state = self._at(self._frame, rng.standard_normal((self._count, len(self._structure.field))) / 2)
        self._leap = 0.7
        self._forget()
        for sweep in range(_WARM_UP):
            rate = self._sweep()
            self._leap = min(self._leap * np.exp((rate - _ACCEPTED) * 2 / np.sqrt(2 + sweep)), _QUARTER)
        if np.median(self._moves) < policy.LEAST_LATENT_MOVES * _WARM_UP:
            raise NotConverged("The hyperparameters hardly move while the standardised field is held.")
        self._forget()

    def _forget(self) -> None:
        #: For each chain: how often it has moved in θ, and for how many sweeps it has not moved in θ or in ε.
        self._moves, self._stays = np.zeros(self._count), np.zeros((2, self._count))
        self._sweeps, self._longest_stay = 0, 0

    def _proposal(self) -> Frame:
        """A frame for each chain. The proposals owe nothing to the chains, so they are made in larger batches."""
        if not self._proposals:
            drawn = self._frames.surrogate.proposed(self._ahead * self._count, self._rng)
            batch = joined([frame for _, frame in self._frames.at(*drawn)])
            self._proposals.extend(rows_of(batch, slice(start, None, self._ahead)) for start in range(self._ahead))
        return self._proposals.popleft()

    def _at(self, frame: Frame, normals: Array) -> _State:
        return _State(normals, *frame.with_gradients(self._structure, normals))

    def _accept(self, log_ratios: Array) -> tuple[Array, float]:
        chances = np.where(np.isnan(log_ratios), 0, np.exp(np.minimum(log_ratios, 0)))
        return self._rng.random(self._count) < chances, float(chances.mean())

    def _sweep(self) -> float:
        """Returns the chance with which the move of ε was accepted."""
        frame = self._proposal()
        proposed = self._at(frame, self._state.normals)
        moved, _ = self._accept(proposed.log_weights - self._state.log_weights)
        self._frame, self._state = chosen(moved, frame, self._frame), chosen(moved, proposed, self._state)

        proposed, log_ratios = self._trajectory()
        turned, rate = self._accept(log_ratios)
        self._state = chosen(turned, proposed, self._state)
        self._moves += moved
        self._stays = np.where([moved, turned], 0, self._stays + 1)
        self._longest_stay = max(self._longest_stay, int(self._stays.max()))
        self._sweeps += 1
        return rate

    def _trajectory(self) -> tuple[_State, Array]:
        """Dynamics that follow the standard normal exactly (Shahbaba et al. 2014): the end, and the log of its
        ratio."""
        rng, state = self._rng, self._state
        # Some moves take finer steps, for a chain that has strayed to where its frame fits badly.
        size = self._leap / (3 if rng.random() < 0.1 else 1)
        leaps = int(min(_QUARTER / size + rng.random(), _MOST_LEAPS))
        angle = size * rng.uniform(0.7, 1.2, (self._count, 1))
        momentum = rng.standard_normal(state.normals.shape)

        def energy(state: _State, momentum: Array) -> Array:
            return (np.vecdot(state.normals, state.normals) + np.vecdot(momentum, momentum)) / 2 - state.log_weights

        before = energy(state, momentum)
        for _ in range(leaps):
            momentum = momentum + angle / 2 * state.gradients
            normals = np.cos(angle) * state.normals + np.sin(angle) * momentum
            momentum = np.cos(angle) * momentum - np.sin(angle) * state.normals
            state = self._at(self._frame, np.nan_to_num(normals).clip(-1e3, 1e3))
            momentum = momentum + angle / 2 * state.gradients
        return state, before - energy(state, momentum)

    def first_steps(self, min_ess: float) -> float:
        return 1.5 * min_ess / self._count

    @np.errstate(all="ignore")
    def advance(self, steps: int, thin: int) -> Array:
        chain = np.empty((steps, self._count, len(self.density.space) + 1))
        for row in chain:
            for _ in range(thin):
                self._sweep()
            row[:, :-1], row[:, -1] = self._state.points, self._state.heights
        return chain

    def doubts(self) -> list[Doubt]:
        # A chain that stays put for long heaps draws on one place, which R-hat can miss.
        if self._longest_stay <= max(policy.BRIEF_STAY, policy.MOST_DRAWS_IN_A_STAY * self._sweeps * self._count):
            return []
        return [Doubt(Cause.UNMIXED, "A chain of the reference was stuck, where the field is far from Gaussian.")]
