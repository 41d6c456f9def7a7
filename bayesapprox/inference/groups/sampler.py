"""Exact sampling where there are groups, whether their sd is near zero or large.

The chains move in (v, ε): v are the outer weights without constraints, and the coefficients and effects are
mean(v) + B(v) ε. The mean and B are those of a Gaussian, in which each row's log likelihood is replaced by a parabola
fitted to where the chains went during warm-up. That centres each group as far as its data warrant (Papaspiliopoulos,
Roberts and Sköld 2007), so ε is nearly standard normal and nearly independent of v. It is only a change of variables:
every move is accepted or refused on the posterior's own density, so a poor parabola costs time and never accuracy.
"""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TypeVar

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.groups.adaptation import Proposal, Ranges
from bayesapprox.inference.groups.multilevel import Joint, Multilevel
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.sparse import Pattern

#: The lengths of the windows of warm-up. The parabolas and the proposal for v are fitted anew after each.
_WINDOWS = 12, 20, 40, 100
#: The rates of acceptance aimed at: for ε by Hamiltonian moves, and for v.
_HAMILTONIAN_RATE, _OUTER_RATE = 0.8, 0.35
_QUARTER, _MOST_LEAPS = np.pi / 2, 24
#: Below this many numbers to a step, much of its time is overhead, and more chains come cheaply.
_SMALL_STEP = 40_000

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Frame:
    """The change of variables at each chain's v."""

    v: Array
    outer: Array
    loadings: Array
    joint: Joint
    mean: Array  # B⁻¹ times the Gaussian's mean
    log_jacobian: Array


@dataclass(frozen=True, eq=False)
class _State:
    noise: Array  # ε
    W: Array
    F: Array
    height: Array  # the log posterior at W
    value: Array  # that of (v, ε)


def _chosen(accepted: Array, new: T, old: T) -> T:
    """Of two records with a chain on the first axis of every array: the `new` one for the chains `accepted`."""
    if isinstance(new, Pattern) or accepted.all():
        return new
    if is_dataclass(new):
        parts = {f.name: _chosen(accepted, getattr(new, f.name), getattr(old, f.name)) for f in fields(new)}
        return replace(new, **parts)  # type: ignore[type-var]
    return np.where(accepted.reshape(-1, *[1] * (np.ndim(new) - 1)), new, old)  # type: ignore[arg-type,return-value,call-overload]


class GroupKernel(Kernel):
    """Replicates of a few chains each, which share only what warm-up tuned. Draws are in the declared coordinates."""

    replicates, description = policy.REPLICATES, "independent chains of exact sampling"
    note = "The effects and their sds were sampled exactly."
    frame: _Frame
    state: _State
    _proposal: Proposal

    @np.errstate(all="ignore")
    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density, self.problem, self.rng = density, Multilevel(density), rng
        self.count = self.replicates * int(np.clip(_SMALL_STEP // (self.replicates * self.problem.footprint), 1, 4))
        self._leap, self._reach = 0.5, 0.5
        self._start()
        for length in _WINDOWS:
            self._window(length)
        for step in range(_WINDOWS[1]):
            self._step(rate=0.5 / np.sqrt(1 + step))

    def _frame(self, v: Array) -> _Frame:
        problem, outputs = self.problem, self.problem.groups.outputs
        outer = problem.outer.transform.constrain(v)
        own, loadings = outer[:, problem.s :], problem.loadings(problem.groups.roots(outer[:, : problem.s]))
        # The parabola has the log likelihood's slopes one sd to either side of the row's usual output. So it needs no
        # second derivative.
        centre, width = self._ranges.at(outer)
        H, pull = np.zeros((len(v), outputs, *centre.shape[1:])), np.empty(centre.shape)
        for a, move in enumerate(np.eye(outputs)[:, None, :, None] * width):
            below, above = (problem.row_gradients(centre + side, own)[:, a] for side in (-move, move))
            H[:, a, a], pull[:, a] = np.maximum(below - above, 0) / (2 * width[:, a]), (below + above) / 2
            pull[:, a] += H[:, a, a] * (centre[:, a] - self._offset[a])
        joint = problem.joint(loadings, H, problem.curvature(loadings, H), self._prior_curvature)
        mean = joint.pullback(problem.by_coefficient(pull) + self._prior_pull, problem.gather(loadings, pull))
        return _Frame(v, outer, loadings, joint, mean, joint.log_volume() + problem.outer.transform.log_jacobian(v))

    def _outputs(self, frame: _Frame, noise: Array) -> tuple[Array, Array, Array]:
        coefficients, z = frame.joint.draw(frame.mean + noise)
        return coefficients, z, self.problem.shared(coefficients) + self.problem.spread(frame.loadings, z)

    def _state(self, frame: _Frame, noise: Array) -> _State:
        problem, (coefficients, z, F) = self.problem, self._outputs(frame, noise)
        W = problem.weights(coefficients, frame.outer, z)
        height = problem.log_likelihood(F, frame.outer[:, problem.s :]) + problem.prior.values(W)
        value = height + frame.log_jacobian
        return _State(noise, W, F, height, np.where(value < np.inf, value, -np.inf))

    def _force(self, frame: _Frame, noise: Array) -> Array:
        """The gradient in ε, less that of a standard normal."""
        problem, (coefficients, z, F) = self.problem, self._outputs(frame, noise)
        g = problem.row_gradients(F, frame.outer[:, problem.s :])[:, : F.shape[1]]
        by_coefficient = problem.by_coefficient(g) + problem.coefficient_prior.gradients(coefficients)
        return frame.joint.pullback(by_coefficient, problem.gather(frame.loadings, g) - problem.precision * z) + noise

    def _accept(self, log_ratio: Array) -> tuple[Array, float]:
        chance = np.where(np.isnan(log_ratio), 0, np.exp(np.minimum(log_ratio, 0)))
        return self.rng.random(self.count) < chance, chance.mean()

    def _move_effects(self) -> float:
        """Hamiltonian dynamics that follow the standard normal exactly (Shahbaba et al. 2014), for a quarter turn."""
        frame, state, rng = self.frame, self.state, self.rng
        # Some moves take finer steps, for a chain that has strayed to where the parabolas fit badly.
        size = self._leap / (3 if rng.random() < 0.15 else 1)
        leaps = int(min(_QUARTER / size + rng.random(), _MOST_LEAPS))
        angle = size * rng.uniform(0.6, 1.3, (self.count, 1))
        noise, momentum = state.noise, rng.standard_normal(state.noise.shape)
        before, cos, sin = state.value - np.vecdot(momentum, momentum) / 2, np.cos(angle), np.sin(angle)
        momentum += angle / 2 * self._force(frame, noise)
        for leap in range(1, leaps + 1):
            noise, momentum = cos * noise + sin * momentum, cos * momentum - sin * noise
            momentum += angle / (1 + (leap == leaps)) * self._force(frame, noise)
        proposed = self._state(frame, noise)
        accepted, rate = self._accept(proposed.value - np.vecdot(momentum, momentum) / 2 - before)
        self.state = _chosen(accepted, proposed, state)
        return rate

    def _move_outer(self) -> float:
        """A Metropolis move of v, with ε as it is."""
        v, log_ratio = self._proposal.move(self.frame.v, self._reach, self.rng)
        frame = self._frame(v)
        proposed = self._state(frame, self.state.noise)
        accepted, rate = self._accept(proposed.value - self.state.value + log_ratio)
        self.frame, self.state = _chosen(accepted, frame, self.frame), _chosen(accepted, proposed, self.state)
        return rate

    def _step(self, rate: float = 0.0) -> None:
        """One sweep. During warm-up, the sizes of the moves adapt at a `rate`."""
        self._leap = min(self._leap * np.exp(rate * (self._move_effects() - _HAMILTONIAN_RATE)), _QUARTER)
        for _ in range(1 + len(self.problem.outer) // 3):
            self._reach = min(self._reach * np.exp(rate * (self._move_outer() - _OUTER_RATE)), 1.0)

    def _settle(self, v: Array, noise: Array, coefficients: Array) -> None:
        """Take up new parabolas, the prior's about these `coefficients` among them."""
        self._prior_curvature = self.problem.prior_curvature(coefficients)
        self._prior_pull = self.problem.coefficient_prior.gradients(coefficients[None])
        self._prior_pull = self._prior_pull + coefficients @ self._prior_curvature
        self.frame = self._frame(v)
        self.state = self._state(self.frame, noise)

    def _start(self) -> None:
        """From scattered outer weights, each chain climbs in v by itself, between moves of ε."""
        problem, rng, k = self.problem, self.rng, self.count
        (coefficients, unit), groups, transform = problem.start, problem.groups, problem.outer.transform
        self._offset, centre = problem.shared(np.array([0 * coefficients, coefficients]))
        own = problem.outer.init[problem.s :]
        self._ranges = Ranges.fixed(problem.outer.init, centre, unit / 4)
        sds = np.minimum(problem.typical_sds / 2, groups.group_sd)
        v = transform.unconstrain(np.r_[groups.scales_of(np.diag(sds)[None])[0], own])
        v = v + np.r_[[0.7] * problem.s, [0.1] * len(own)] * rng.standard_normal((k, len(v)))
        self._settle(v, np.zeros((k, problem.p + problem.q)), coefficients)
        for _ in range(30):  # Newton's method, in effect, with steps that are cut short
            change = np.median(self.state.F, axis=0) - centre
            centre = centre + np.nan_to_num(change) / np.maximum(1, np.abs(change).max() / (unit + 1))
            self._ranges = Ranges.fixed(problem.outer.init, centre, unit / 4)
            self._settle(v, self.state.noise, coefficients)
            if np.abs(change).max() < unit / 2:
                break
        self._settle(v, rng.standard_normal(self.state.noise.shape) / 2, coefficients)
        if not (self.state.value > -np.inf).any():
            raise NotConverged("The sampler of the groups found no starting point at which the posterior is defined.")
        self._replace_lost()

        widths = np.tile(problem.outer_precision**-0.5, (k, 1))
        for sweep in range(40):
            for _ in range(2):
                self._leap = min(self._leap * np.exp(1.5 * (self._move_effects() - _HAMILTONIAN_RATE)), _QUARTER)
            moved = [self._climb(j, widths) for j in range(v.shape[1])]
            self._ranges = Ranges.fixed(
                self.frame.outer.mean(0), self.state.F.mean(0), self.state.F.std(0) + 1e-6 * unit
            )
            self._settle(self.frame.v, self.state.noise, self.state.W[:, : problem.p].mean(0))
            if sweep >= 2 and np.median(moved, axis=1).max() < 1.5:
                break
        self._proposal = Proposal.around(np.median(self.frame.v, axis=0), 1.5 * np.median(widths, axis=0))

    def _replace_lost(self) -> None:
        alive = np.flatnonzero(self.state.value > -np.inf)
        which = np.where(self.state.value > -np.inf, np.arange(self.count), np.resize(alive, self.count))
        self.frame = self._frame(self.frame.v[which])
        self.state = self._state(self.frame, self.state.noise[which])

    def _climb(self, j: int, widths: Array) -> Array:
        """A Newton step in one coordinate of v, which also measures its `widths`. Returns its length in those."""
        axis, width = np.eye(widths.shape[1])[j], widths[:, j]

        def tried(step: Array) -> tuple[_Frame, _State]:
            frame = self._frame(self.frame.v + step[:, None] * axis)
            return frame, self._state(frame, self.state.noise)

        down, up = (tried(side * width)[1].value - self.state.value for side in (-1, 1))
        bend = np.nan_to_num(-(down + up) / width**2, nan=1, posinf=4 / width.min() ** 2).clip(1)
        step = np.nan_to_num((up - down) / (2 * width * bend)).clip(-1, 1)
        frame, state = tried(step)
        rose = state.value > self.state.value
        self.frame, self.state = _chosen(rose, frame, self.frame), _chosen(rose, state, self.state)
        widths[:, j] = bend**-0.5
        return np.abs(step) / widths[:, j]

    def _window(self, length: int) -> None:
        """Run, then fit the proposal to the v that were visited, and each row's range of outputs to those."""
        ranges, sums = self._ranges, np.zeros(self._ranges.lines.shape)
        visited, outers = [], []
        for step in range(length):
            self._step(rate=1 / np.sqrt(1 + step))
            if step >= length // 4:
                visited.append(self.frame.v)
                outers.append(self.frame.outer)
                sums += ranges.sums(self.frame.outer, self.state.F)
        self._ranges, self._proposal = (
            ranges.refitted(np.vstack(outers), sums, self.problem.q),
            self._proposal.refitted(np.vstack(visited)),
        )
        self._settle(self.frame.v, self.state.noise, self.state.W[:, : self.problem.p].mean(0))
        self._replace_lost()

    def first_steps(self, min_ess: float) -> float:
        return 2 * min_ess / self.count

    @np.errstate(all="ignore")
    def advance(self, steps: int, thin: int) -> Array:
        chain = np.empty((steps, self.count, len(self.density.space) + 1))
        for row in chain:
            for _ in range(thin):
                self._step()
            row[:, :-1], row[:, -1] = self.state.W, self.state.height
        return chain
