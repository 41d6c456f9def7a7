"""The emcee moves. One sampler carries several independent ensembles, so that each step is one batched evaluation.

emcee's snooker move is never used: in release 3.1.6 it samples the wrong distribution.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import Any

import emcee
import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.mcmc.ensembles.surrogate import Screened, Surrogate
from bayesapprox.inference.probes.search import every_call_counts
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature
from bayesapprox.numerics.mixture import StudentMixture

_LEAPFROG_ACCEPTANCE = 0.8  # the rate that its step is tuned to, as in Stan
_OFTEN_UNDEFINED = 0.01  # of the proposals: beyond this, the undefined region borders on the posterior's bulk
_REMEMBERED = 48  # batches


class Move(emcee.moves.Move, ABC):
    """A Metropolis–Hastings move that keeps account of how far it carries the walkers."""

    #: Evaluations for each walker and step.
    cost = 1

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.reset()

    def reset(self) -> None:
        self.steps, self.accepted, self.travel = 0, 0.0, np.zeros(1)

    @property
    def acceptance(self) -> float:
        return self.accepted / max(self.steps, 1)

    @abstractmethod
    def get_proposal(self, coords: Array, walkers: slice) -> tuple[Array, Array | float]:
        """New positions for `walkers`, and log q(old|new) − log q(new|old)."""

    def turns(self) -> list[slice]:
        """The sets of walkers that move together."""
        return [slice(None)]

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Array]:
        accepted, before = np.zeros(len(state.coords), bool), state.coords.copy()
        for walkers in self.turns():
            new, factor = self.get_proposal(state.coords, walkers)
            log_prob = model.log_prob_fn(new)
            take = log_prob - state.log_prob[walkers] + factor > -self.rng.standard_exponential(len(new))
            accepted[walkers] = take
            np.copyto(state.coords[walkers], new, where=take[:, None])
            np.copyto(state.log_prob[walkers], log_prob, where=take)
        self.steps, self.accepted = self.steps + 1, self.accepted + accepted.mean()
        self.travel = self.travel + np.square(state.coords - before).mean(0)
        return state, accepted


class Independent(Move):
    """A fresh draw from the proposal. Where the proposal fits nothing is cheaper, and it alone jumps between modes."""

    #: If there is one, it screens the proposal's draws.
    surrogate: Surrogate | None = None

    def __init__(self, proposal: StudentMixture, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.proposal = proposal

    def get_proposal(self, coords: Array, walkers: slice) -> tuple[Array, Array]:
        proposal = Screened(self.proposal, self.surrogate) if self.surrogate else self.proposal
        new = proposal.sample(len(coords), self.rng)
        old_density, new_density = proposal.log_prob(np.vstack([coords, new])).reshape(2, -1)
        return new, old_density - new_density


class Differential(Move):
    """A step along the difference of two other walkers of the same ensemble. It needs no fit to the posterior."""

    def __init__(self, ensembles: int, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.ensembles = ensembles

    def turns(self) -> list[slice]:
        return [slice(0, None, 2), slice(1, None, 2)]

    def get_proposal(self, coords: Array, walkers: slice) -> tuple[Array, float]:
        own, others = coords[walkers], coords[1 - walkers.start :: 2]
        size = len(own) // self.ensembles
        first = self.rng.integers(size, size=len(own))
        second = (first + self.rng.integers(1, size, size=len(own))) % size
        offset = np.arange(len(own)) // size * size
        # Mostly near the size that suits a Gaussian; sometimes far smaller, for narrow places, or whole, between modes.
        kind = self.rng.random(len(own))
        scale = (
            1.7
            / np.sqrt(coords.shape[1])
            * np.exp(self.rng.normal(np.where(kind < 0.3, -2, 0), np.where(kind < 0.3, 1.2, 0.3)))
        )
        return own + np.where(kind > 0.95, 1, scale)[:, None] * (others[offset + first] - others[offset + second]), 0.0


class Leapfrog(Move):
    """Hamiltonian dynamics for about a quarter of a period, with `curvature` as the mass matrix."""

    def __init__(self, density: Density, curvature: Curvature, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.density, self.curvature, self.step = density, curvature, min(0.8, 1.5 * len(density.space) ** -0.25)

    @property
    def cost(self) -> int:  # type: ignore[override]
        return self._length + 2

    @property
    def _length(self) -> int:
        return int(np.clip(np.ceil(1.9 / self.step), 2, 40))

    def get_proposal(self, coords: Array, walkers: slice) -> tuple[Array, Array]:
        count = len(coords)
        # Varied steps break resonances, and the occasional tiny one gets through a funnel's neck.
        step = self.step * self.rng.uniform(0.6, 1.2, (count, 1)) * np.where(self.rng.random((count, 1)) < 0.1, 0.2, 1)
        momentum = self.rng.standard_normal(coords.shape)
        before, new = np.square(momentum).sum(1), coords.copy()
        for i in range(self._length + 1):
            momentum += (
                (0.5 if i in (0, self._length) else 1) * step * self.curvature.pullback(self.density.gradients(new))
            )
            if i < self._length:
                new += step * self.curvature.draw(momentum)
        lost = ~np.isfinite(new).all(1)
        new[lost] = coords[lost]
        return new, np.where(lost, -np.inf, (before - np.square(momentum).sum(1)) / 2)

    def tune(self, state: emcee.State, accepted: Array) -> None:
        self.step = min(self.step * np.exp(1.5 * (accepted.mean() - _LEAPFROG_ACCEPTANCE)), 1.3)


class Target:
    """The density as emcee needs it, with NaN as −∞. It remembers how often and where that happened."""

    def __init__(self, density: Density) -> None:
        self.density, self.calls, self.undefined = density, 0, 0
        self.example: Array | None = None
        #: The last batches (k, d + 1) with their log densities, if every call counts.
        self.seen: deque[Array] = deque(maxlen=_REMEMBERED if every_call_counts(density) else 0)

    def __call__(self, W: Array) -> Array:
        values = self.density.evaluate(W)
        self.calls += len(W)
        if not (defined := values < np.inf).all():
            self.undefined, self.example = self.undefined + int((~defined).sum()), W[~defined][0]
            values[~defined] = -np.inf
        if self.seen.maxlen:
            self.seen.append(np.c_[W, values])
        return values

    def refuse_if_often_undefined(self) -> None:
        """Raise the density's own error if many proposals met it, and no trajectory led them there."""
        if (
            self.example is not None
            and self.undefined > _OFTEN_UNDEFINED * self.calls
            and not self.density.has_gradient
        ):
            self.density.explain(self.example)


@np.errstate(all="ignore")
def run(
    target: Target,
    state: emcee.State,
    moves: Mapping[Move, float],
    rng: np.random.Generator,
    steps: int,
    *,
    thin: int = 1,
    tune: bool = False,
) -> tuple[emcee.State, Array]:
    """Make steps · thin moves. Returns the last state and the chain (steps, walkers, d + 1), log density last."""
    count, d = state.coords.shape
    sampler = emcee.EnsembleSampler(count, d, target, moves=list(moves.items()), vectorize=True)
    sampler.log_prob_fn = target  # emcee's own wrapper prints whenever the density raises
    # Without a state of its own, emcee would copy NumPy's global one.
    state.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
    chain = np.empty((steps, count, d + 1))
    states = sampler.sample(
        state, iterations=steps, thin_by=thin, tune=tune, store=False, skip_initial_state_check=True
    )
    for row, state in zip(chain, states, strict=True):
        row[:, :d], row[:, d] = state.coords, state.log_prob
    return state, chain
