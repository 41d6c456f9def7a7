"""One transition of the No-U-Turn Sampler, in coordinates whose metric is the identity.

It is the multinomial sampler of Betancourt (2017, arXiv 1701.02434), with Stan's checks across the join of two
subtrees. Where the curvature is too great for a leapfrog step, as in a funnel's neck, the step is split into smaller
ones, as in WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025, arXiv 2506.18746).

It is written as a generator, which yields each position and is sent the log density and gradient there. So the caller
can evaluate the positions of many chains in one batch, however deep each one's tree is.
"""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from bayesapprox.numerics.arrays import Array

#: A trajectory whose energy has risen by this much has left the posterior, as in Stan.
DIVERGENT = 1000.0
#: A step that changes the energy by more than this is taken again in halves. About a third of split steps cannot be
#: retraced, and end their trajectory, so splitting is kept for the steps that would be rejected anyway.
STEP_ERROR = 2.5
#: A trajectory that offers only its end needs steps this much shorter, to be accepted nine times in ten.
_SHORTER = 0.75

T = TypeVar("T")
Evaluating = Generator[Array, tuple[float, Array], T]


class State(NamedTuple):
    position: Array
    value: float
    gradient: Array
    momentum: Array
    energy: float


class _Tree(NamedTuple):
    """A stretch of trajectory from `first` to `last` in the order of integration."""

    first: State
    last: State


class Transition:
    """At most 2^`depth` − 1 steps, each halved at most `halvings` times.

    Afterwards it knows its `steps`, their mean `acceptance`, in which a split step counts as 0, whether it `diverged`,
    and whether it `stayed` for want of any state that it could have moved to.
    """

    def __init__(self, step_size: float, depth: int, halvings: int, rng: np.random.Generator) -> None:
        self.step_size, self.depth, self.halvings, self.rng = step_size, depth, halvings, rng
        self.diverged = self.stayed = False
        self.steps, self._accepted, self._energy = 0, 0.0, 0.0

    @property
    def acceptance(self) -> float:
        return self._accepted / self.steps

    def run(self, position: Array, value: float, gradient: Array) -> Evaluating[State]:
        """Double the trajectory, forward or backward in time, until it turns back on itself."""
        start = self._start(position, value, gradient)
        tree, drawn, log_weight, step = _Tree(start, start), start, 0.0, self.step_size
        for depth in range(self.depth):
            if self.rng.random() < 0.5:
                tree, step = _Tree(tree.last, tree.first), -step
            if (built := (yield from self._build(tree.last, step, depth))) is None:
                break
            new, candidate, new_weight = built
            # Favouring the new half carries the chain further, and leaves the distribution as it is.
            if self.rng.random() < math.exp(min(new_weight - log_weight, 0)):
                drawn = candidate
            if _turns(tree, new, step):
                break
            tree, log_weight = _Tree(tree.first, new.last), _log_add(log_weight, new_weight)
        self.stayed = drawn is start
        return drawn

    def run_for(self, duration: float, position: Array, value: float, gradient: Array) -> Evaluating[State]:
        """Plain Hamiltonian Monte Carlo: go on for about `duration`, and accept or refuse the end.

        It wastes no subtree and keeps no tree, so with a duration that suits, a draw costs about half as much.
        """
        # Varied steps and lengths break resonances.
        step = _SHORTER * self.step_size * self.rng.uniform(0.8, 1.2)
        steps = max(round(duration * self.rng.uniform(0.5, 1.5) / step), 1)
        state = start = self._start(position, value, gradient)
        for _ in range(steps):
            if (following := (yield from self._step(state, step))) is None:
                self.stayed = True
                return start
            state = following
        if (rise := state.energy - start.energy) < self.rng.standard_exponential():
            return state
        self.stayed = rise > STEP_ERROR
        return start

    def _start(self, position: Array, value: float, gradient: Array) -> State:
        momentum = self.rng.standard_normal(len(position))
        self._energy = float(momentum.dot(momentum)) / 2 - value
        return State(position, value, gradient, momentum, self._energy)

    def _build(self, state: State, step: float, depth: int) -> Evaluating[tuple[_Tree, State, float] | None]:
        """The next 2^depth steps, a state drawn from them, and the log of their weight.

        None if one of them fails, or if any subtree of them turns back.
        """
        pending, drawn, log_weight = list[_Tree](), state, -math.inf
        for count in range(1, 2**depth + 1):
            if (following := (yield from self._step(state, step))) is None:
                return None
            state, tree = following, _Tree(following, following)
            log_weight = _log_add(log_weight, self._energy - state.energy)
            if self.rng.random() < math.exp(self._energy - state.energy - log_weight):
                drawn = state
            while count % 2 == 0:  # each trailing zero of the count completes a subtree
                older, count = pending.pop(), count // 2
                if _turns(older, tree, step):
                    return None
                tree = _Tree(older.first, tree.last)
            pending.append(tree)
        return pending[0], drawn, log_weight

    def _step(self, start: State, step: float) -> Evaluating[State | None]:
        """One step, in the fewest parts that keep the energy. None if it diverges, or could not be retraced."""
        self.steps += 1
        for halvings in range(self.halvings + 1):
            end = yield from _leapfrog(start, step, 2**halvings)
            if abs(end.energy - start.energy) <= STEP_ERROR:
                break
        if not end.energy - self._energy < DIVERGENT:
            self.diverged = True
            return None
        if not halvings:
            self._accepted += math.exp(min(self._energy - end.energy, 0))
        for fewer in reversed(range(halvings)):  # the way back must choose the same number of parts
            if abs((yield from _leapfrog(end, -step, 2**fewer)).energy - end.energy) <= STEP_ERROR:
                return None
        return end


def _leapfrog(start: State, time: float, parts: int) -> Evaluating[State]:
    (position, value, gradient, momentum, _), step = start, time / parts
    for part in range(parts):
        momentum = momentum + (step if part else step / 2) * gradient
        position = position + step * momentum
        value, gradient = yield position
        if value == -math.inf:
            return State(position, value, gradient, momentum, math.inf)
    momentum += step / 2 * gradient
    return State(position, value, gradient, momentum, float(momentum.dot(momentum)) / 2 - value)


def _turns(older: _Tree, newer: _Tree, step: float) -> bool:
    """Whether the two make a U-turn together. A whole orbit hides one from the far ends, so the join is checked too."""
    if _closing(older.first, newer.last, step):
        return True
    return older.first is not older.last and (
        _closing(older.first, newer.first, step) or _closing(older.last, newer.last, step)
    )


def _closing(a: State, b: State, step: float) -> bool:
    span = b.position - a.position
    return bool(step * span.dot(a.momentum) < 0 or step * span.dot(b.momentum) < 0)


def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
