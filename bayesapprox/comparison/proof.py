"""Evidence that two runs, or two processes, are working on the same density.

Code and data can be compared directly, but a function may also read a file or a setting. So the density itself is
compared, at points in and around its mass.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from bayesapprox.comparison.rounds import Plan, Round
from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array

#: In nats. A smaller change moves no verdict, and an automatic Z_E has about this much noise over many rows.
_SAME_DENSITY = 1e-3
_RELATIVE = 1e-9
#: The outermost points lie this many times as far out as the mass does, to notice a wall that has been taken away.
_FURTHEST = 30.0
_MOST_NUMBERS, _FEWEST_POINTS = 2**22, 8
_DRAWS = 128


class Proof(NamedTuple):
    """What a round's density and quantities gave at some points, which follow from a `centre` and a `spread` (d,)."""

    centre: Array
    spread: Array
    densities: Array
    quantities: Array

    @classmethod
    def of(cls, plan: Plan, done: Round, count: int) -> "Proof":
        """At up to `count` points about the round's reference, or else its fits."""
        centre, spread = _about_the_mass(plan.posterior, done)
        count = max(min(count, _MOST_NUMBERS // len(centre)), _FEWEST_POINTS)
        return cls(centre, spread, *_measured(plan, done.beta, done.tempering, _points(centre, spread, count)))

    def holds(self, plan: Plan, beta: float, tempering: str) -> bool:
        """Whether the plan gives the same numbers now."""
        if self.centre.shape != plan.posterior.unconstrained().init.shape:
            return False
        now = self.again(plan, beta, tempering)
        return _agree(now.densities, self.densities, _SAME_DENSITY) and _agree(now.quantities, self.quantities, 0.0)

    def again(self, plan: Plan, beta: float, tempering: str) -> "Proof":
        """At the same points."""
        points = _points(self.centre, self.spread, len(self.densities))
        return Proof(self.centre, self.spread, *_measured(plan, beta, tempering, points))


def near_the_start(posterior: Density) -> Array:
    """The log density at a few points, at which a worker must agree with the process that sent it the work."""
    free = posterior.declared.metered().unconstrained()
    return free.values(np.vstack([free.init, _points(free.init, _small_step(free.init), _FEWEST_POINTS)]))


def _small_step(centre: Array) -> Array:
    return 0.01 * (np.abs(centre) + 0.1)


@np.errstate(all="ignore")
def _about_the_mass(posterior: Density, done: Round) -> tuple[Array, Array]:
    """The middle and the half-width of the mass, in the coordinates without constraints."""
    free = posterior.unconstrained()
    fits = [done.reference] if done.reference else [cell.fit for cell in done.cells if cell.fit]
    draws = np.vstack([free.init[None], *(free.from_declared(fit.sample(_DRAWS)) for fit in fits if fit.has_weights)])
    low, centre, high = np.quantile(draws[np.isfinite(draws).all(1)], [0.05, 0.5, 0.95], axis=0)
    return centre, np.where(high > low, (high - low) / 3, _small_step(centre))


def _points(centre: Array, spread: Array, count: int) -> Array:
    """The first half are spread as the mass is, and the others ever more widely."""
    radii = _FURTHEST ** np.linspace(-1, 1, count).clip(0) ** 2
    return centre + spread * radii[:, None] * np.random.default_rng(0).standard_normal((count, len(centre)))


@np.errstate(all="ignore")
def _measured(plan: Plan, beta: float, tempering: str, points: Array) -> tuple[Array, Array]:
    """The log densities, and the means of any quantities of the user's own. NaN stands for what cannot be computed."""
    densities = np.full(len(points), np.nan)
    means = np.full(1, np.nan)
    with contextlib.suppress(ValueError):
        free = plan.posterior.at(beta, tempering=tempering).metered().unconstrained()
        densities = free.values(points)
        quantities = plan.subject.quantities
        inner = points[: len(points) // 2][np.isfinite(densities[: len(points) // 2])]
        if quantities and quantities.chosen and len(inner):
            means = quantities(free.to_declared(inner)).mean(0)
    return densities, means


def _agree(found: Array, expected: Array, absolute: float) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, _RELATIVE, absolute, equal_nan=True)
