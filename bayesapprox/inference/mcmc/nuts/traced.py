"""The transition of `transition`, written for JAX to compile together with a density.

A return to Python at each leapfrog step costs several times what a cheap gradient does. The gradient is called from
only two places, since each is compiled anew.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import fori_loop, while_loop

from bayesapprox.inference.mcmc.nuts.funnel import Funnel
from bayesapprox.inference.mcmc.nuts.kernel import MAX_DEPTH
from bayesapprox.inference.mcmc.nuts.transition import DIVERGENT, STEP_ERROR, State

#: The columns of a metric's basis that are applied at a time, so that the unused ones cost nothing.
COLUMNS = 16
Evaluate = Callable[[Any], tuple[Any, Any]]


class Settings(NamedTuple):
    step_size: Any
    gain: Any  # with `target`, as in `StepSize`
    target: Any
    depth: Any
    halvings: Any
    moves: Any  # along the funnel, before each transition
    count: Any  # of transitions
    allowance: Any  # of evaluations


class _Tally(NamedTuple):
    steps: Any = 0
    accepted: Any = 0.0
    diverged: Any = False
    evaluations: Any = 0
    used: Any = 0  # of the uniform numbers

    def advanced(self) -> "_Tally":
        return self._replace(used=self.used + 1)


class _Search(NamedTuple):
    """For the number of parts in one step. `origin` is the step's start, and on the way `back` its end."""

    origin: State
    evaluations: Any
    halvings: Any = 0
    back: Any = False
    split: Any = False
    diverged: Any = False
    failed: Any = False


def transitions(
    evaluate: Evaluate, first: Any, origin: Any, metric: Any, funnel: Funnel, settings: Settings, chances: Any
) -> tuple[Any, Any]:
    """Run one chain on from `first`, which is a position, its value and its gradient.

    `metric` is a `LowRank`'s scale, with its basis (blocks, COLUMNS, d) and stretches (blocks, COLUMNS), and the number
    of blocks in use. `chances` has a row for each transition: of momenta, uniform numbers, and the funnel's two kinds.
    Returns as many rows of position, gradient, value, energy, diverged, stayed and acceptance; and the evaluations.
    """
    (scale, basis, stretch, blocks), (momenta, uniforms, shifts, thresholds) = metric, chances

    def stretched(v: Any, power: int) -> Any:
        return fori_loop(0, blocks, lambda k, u: u + (basis[k] @ v * (stretch[k] ** power - 1)) @ basis[k], v)

    def whitened(position: Any) -> tuple[Any, Any]:
        value, gradient = evaluate(origin + scale * stretched(position, 1))
        return jnp.where(value < jnp.inf, value, -jnp.inf), stretched(scale * gradient, 1)

    def along_the_funnel(i: Any, j: Any, here: Any) -> Any:
        move, log_jacobian = funnel.move(origin + scale * stretched(here[0], 1), shifts[i, j])
        there = (moved := here[0] + stretched(move / scale, -1), *whitened(moved))
        return _where(there[1] - here[1] + log_jacobian > thresholds[i, j], there, here)

    def advance(carry: Any) -> Any:
        i, here, size, rows, spent = carry
        here = fori_loop(0, settings.moves, partial(along_the_funnel, i), here)
        start = _state(*here, momenta[i])
        end, tally = _Transition(whitened, settings._replace(step_size=size), start, uniforms[i]).run(
            spent + settings.moves
        )
        stayed, acceptance = (end.position == start.position).all(), tally.accepted / tally.steps
        facts = [end.value, end.energy, tally.diverged, stayed, acceptance]
        size *= jnp.exp(settings.gain * (acceptance - settings.target))
        row = jnp.concatenate([end.position, end.gradient, jnp.array(facts)])
        return i + 1, end[:3], size, rows.at[i].set(row), tally.evaluations

    def is_running(carry: Any) -> Any:
        return (carry[0] < settings.count) & (carry[4] < settings.allowance)

    rows = jnp.zeros((len(momenta), 2 * len(scale) + 5))
    return while_loop(is_running, advance, (0, first, settings.step_size, rows, 0))[3:]


class _Transition(NamedTuple):
    evaluate: Evaluate
    settings: Settings
    start: State
    uniforms: Any

    def run(self, spent: Any) -> tuple[State, _Tally]:
        def double(carry: Any) -> Any:
            depth, first, last, drawn, log_weight, step, _, tally = carry
            backward = self.uniforms[tally.used] < 0.5
            first, last, step = _where(backward, (last, first, -step), (first, last, step))
            new, end, candidate, new_weight, failed, tally = self.build(last, step, depth, tally.advanced())
            drawn = _where(~failed & (self.uniforms[tally.used] < jnp.exp(new_weight - log_weight)), candidate, drawn)
            done = failed | _turns(jnp.stack([_phase(first), _phase(last)]), new, step)
            log_weight, tally = jnp.logaddexp(log_weight, new_weight), tally.advanced()
            return depth + 1, first, end, drawn, log_weight, step, done, tally

        carry = 0, self.start, self.start, self.start, 0.0, self.settings.step_size, False, _Tally(evaluations=spent)
        carry = while_loop(lambda c: (c[0] < self.settings.depth) & ~c[6], double, carry)
        return carry[3], carry[7]

    def build(self, state: State, step: Any, depth: Any, tally: _Tally) -> Any:
        """`pending[k]` holds the ends of the latest subtree of 2^k steps."""

        def extend(carry: Any) -> Any:
            count, pending, state, drawn, log_weight, _, tally = carry
            state, failed, tally = self.step(state, step, tally)
            log_weight = jnp.logaddexp(log_weight, own := self.start.energy - state.energy)
            drawn = _where(self.uniforms[tally.used] < jnp.exp(own - log_weight), state, drawn)

            def join(level: Any, found: Any) -> Any:
                tree, failed = found
                return jnp.stack([pending[level, 0], tree[1]]), failed | _turns(pending[level], tree, step)

            levels = jax.lax.population_count((count & -count) - 1)  # the trailing zeros
            tree, failed = fori_loop(0, levels, join, (jnp.stack([_phase(state)] * 2), failed))
            failed |= tally.evaluations >= self.settings.allowance
            return (
                count + 1,
                pending.at[levels].set(tree),
                state,
                drawn,
                log_weight,
                failed,
                tally.advanced(),
            )

        carry = 1, jnp.zeros((MAX_DEPTH, 2, 2, len(state.position))), state, state, -jnp.inf, False, tally
        _, pending, *rest = while_loop(lambda c: (c[0] <= 1 << depth) & ~c[5], extend, carry)
        return pending[depth], *rest

    def step(self, start: State, step: Any, tally: _Tally) -> tuple[State, Any, _Tally]:
        """One loop tries ever more parts forward, and then ever fewer on the way back."""

        def attempt(search: _Search) -> _Search:
            halvings, back, origin = search.halvings, search.back, search.origin
            end, cost = self.leapfrog(origin, jnp.where(back, -step, step), 1 << halvings)
            kept = jnp.abs(end.energy - origin.energy) <= STEP_ERROR
            arrived = ~back & (kept | (halvings == self.settings.halvings))
            diverged = arrived & ~(end.energy - self.start.energy < DIVERGENT)
            failed, turned, origin = diverged | (back & kept), back | arrived, _where(arrived, end, origin)
            following = halvings + jnp.where(turned, -1, 1)
            return _Search(origin, search.evaluations + cost, following, turned, back, diverged, failed)

        found = while_loop(lambda s: ~s.failed & (s.halvings >= 0), attempt, _Search(start, tally.evaluations))
        acceptance = jnp.exp(jnp.minimum(self.start.energy - found.origin.energy, 0))
        accepted = tally.accepted + jnp.where(found.split | found.failed, 0, acceptance)
        tally = _Tally(tally.steps + 1, accepted, found.diverged, found.evaluations, tally.used)
        return found.origin, found.failed, tally

    def leapfrog(self, start: State, time: Any, parts: Any) -> tuple[State, Any]:
        def part(carry: Any) -> Any:
            count, position, _, gradient, momentum = carry
            momentum += step / 2 * gradient
            value, gradient = self.evaluate(position := position + step * momentum)
            return count + 1, position, value, gradient, momentum + step / 2 * gradient

        step = time / parts
        count, *end = while_loop(lambda c: (c[0] < parts) & (c[2] > -jnp.inf), part, (0, *start[:4]))
        return _state(*end), count


def _state(*parts: Any) -> State:
    position, value, gradient, momentum = parts
    return State(position, value, gradient, momentum, momentum @ momentum / 2 - value)


def _phase(state: State) -> Any:
    return jnp.stack([state.position, state.momentum])


def _turns(older: Any, newer: Any, step: Any) -> Any:
    """For two trees, each as (first or last, position or momentum, d)."""
    a, b = jnp.stack([older[0], older[0], older[1]]), jnp.stack([newer[1], newer[0], newer[1]])
    return (step * ((b[:, 0] - a[:, 0])[:, None] * jnp.stack([a[:, 1], b[:, 1]], 1)).sum(2) < 0).any()


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)
