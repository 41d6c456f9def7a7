"""Sequential Monte Carlo from a distribution that we can sample to the density, in independent replicates."""

from dataclasses import dataclass

import emcee
import numpy as np
from scipy.optimize import brentq

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.mcmc.ensembles.moves import Differential, Independent, Leapfrog, Move, Target, run
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp, normalise, resample
from bayesapprox.numerics.mixture import StudentMixture

_MOST_STAGES = 300
_RENEWED = 0.55  # a rate of acceptance at which two independent moves renew four particles in five, and so suffice


class _Between(Density):
    """start^(1 − t) · density^t."""

    _density: Density
    _start: StudentMixture

    def __init__(self, density: Density, start: StudentMixture, t: float) -> None:
        self._set(_density=density, _start=start, beta=t, space=density.space, _meter=density.meter)
        self._set(has_gradient=density.has_gradient)

    def _evaluate(self, W: Array) -> Array:
        return self.beta * self._density._evaluate(W) + (1 - self.beta) * self._start.log_prob(W)

    def _gradient(self, W: Array) -> Array:
        return self.beta * self._density._gradient(W) + (1 - self.beta) * self._start.gradient(W)


@dataclass(frozen=True, eq=False)
class Annealed:
    particles: Array  # (replicates, particles, d), equally weighted
    log_z: Array  # (replicates,): the exponential of each estimates the density's integral without bias
    proposal: StudentMixture  # fitted to the last stage but one

    @property
    def log_integral(self) -> tuple[float, float]:
        """The pooled estimate and its standard error."""
        shares, total = normalise(self.log_z)
        return float(total - np.log(len(shares))), float(np.std(shares, ddof=1) * np.sqrt(len(shares)))


@np.errstate(all="ignore")
def anneal(
    density: Density, start: StudentMixture, replicates: int, particles: int, rng: np.random.Generator
) -> Annealed:
    """Raise t from 0 to 1 in the largest steps that keep half of the particles effective, moving them at each."""
    x = start.sample(replicates * particles, rng)
    excess = density.values(x) - start.log_prob(x)
    t, log_z, proposal, offsets = 0.0, np.zeros(replicates), start, particles * np.arange(replicates)
    differential = Differential(replicates, rng)
    # Among few weights, differential steps go as far as a leapfrog path for less.
    leapfrog = (
        Leapfrog(density, start.local_curvature, rng) if density.has_gradient and x.shape[1] > policy.FEW else None
    )
    for _ in range(_MOST_STAGES):
        if not np.isfinite(excess.reshape(replicates, -1).max(1)).all():
            break
        rise = _next_rise(excess, 1 - t)
        weights, totals = normalise(rise * excess.reshape(replicates, -1))
        log_z += totals - np.log(particles)
        chosen = np.concatenate(
            [offset + resample(w, particles, rng) for offset, w in zip(offsets, weights, strict=True)]
        )
        x, excess = x[chosen], excess[chosen]
        if rise == 1 - t:
            return Annealed(x.reshape(replicates, particles, -1), log_z, proposal)
        t += rise
        between, some = _Between(density, start, t), x[:: max(1, len(x) // 4096)]
        proposal = proposal.refitted(some, len(some) / 2)
        independent = Independent(proposal, rng)
        schedule: list[tuple[Move, int]] = [(independent, 2), (differential, 1 if leapfrog else 3 + x.shape[1] // 2)]
        if leapfrog:
            leapfrog.density, leapfrog.curvature = between, proposal.local_curvature
            schedule.append((leapfrog, 2))
        state = emcee.State(x, log_prob=t * excess + start.log_prob(x))
        for move, steps in schedule:
            state, _ = run(Target(between), state, {move: 1}, rng, steps, tune=True)
            if independent.acceptance > _RENEWED:
                break
        x, excess = state.coords, (state.log_prob - start.log_prob(state.coords)) / t
    raise NotConverged("Tempered sampling did not reach the posterior from its start.")


def _next_rise(excess: Array, most: float) -> float:
    possible = excess[excess > -np.inf]

    def surplus(log_rise: float) -> float:
        """log(effective share of the particles / ½)."""
        scaled = np.exp(log_rise) * (possible - possible.max())
        return float(2 * log_sum_exp(scaled) - log_sum_exp(2 * scaled) - np.log(len(possible) / 2))

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(-690 if surplus(-690) <= 0 else brentq(surplus, -690, np.log(most), xtol=0.01)))
