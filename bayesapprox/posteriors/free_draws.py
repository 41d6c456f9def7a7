"""Draws of the weights, as draws of the coordinates without constraints.

The inverse transform alone does not do that. A draw that was rounded onto a bound has an infinite coordinate, and a
library may have coordinates on which no weight depends.
"""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.bridge import Bridged

#: The density is taken to fall at least this fast with the logarithm of the distance from a bound.
_SLOWEST_RATE = 0.01


@np.errstate(all="ignore")
def free_draws(free: Density, W: Array, rng: np.random.Generator) -> Array:
    """Points (k, u) that follow `free`, a density's `unconstrained()`, if W (k, d) follow that density.

    A row is not finite where the draw is impossible.
    """
    U = free.from_declared(W)
    inside = np.isfinite(U).all(1)
    if inside.any() and not inside.all():
        U[~inside] = _off_the_bounds(free, W[~inside], W[inside], U[inside], rng)
    if isinstance(declared := free.declared, Bridged):
        U = declared.program.with_auxiliaries(U, declared.temperatures.prior, rng)
    return U


def _off_the_bounds(free: Density, rounded: Array, inside: Array, finite: Array, rng: np.random.Generator) -> Array:
    """Draw again the distances from the bounds that rounding has lost, given that they were too small to show.

    So near a bound the density is a power of the distance. The logarithm of the distance then has an exponential tail,
    whose rate is the slope of the log density there. `finite` is the u of the other draws, which are `inside`.
    """
    beyond = rounded - np.clip(rounded, inside.min(0), inside.max(0))
    # A weight is on a bound where it has its most extreme value. To tell that from an extreme that is there by chance,
    # the value must be repeated, or be the only one that can have made its draw impossible.
    on_bound = (beyond != 0) & ((rounded == rounded.max(0)) | (rounded == rounded.min(0)))
    on_bound &= (on_bound.sum(0) > 1) | (on_bound.sum(1, keepdims=True) == 1)
    edge = rounded - on_bound * beyond / 2
    U = free.from_declared(edge)
    # A coordinate that is still infinite is on a bound that moves with other weights, as in an ordered vector.
    sides = np.where(np.isinf(U), np.sign(U), 0)
    last_seen = np.where(sides > 0, finite.max(0), finite.min(0))
    U = np.where(sides, last_seen + sides * np.log(2), U)
    possible = np.isfinite(U).all(1)
    gradients = np.zeros(U.shape)
    if possible.any():
        gradients[possible] = free.gradients(U[possible])
    found = U + sides * rng.exponential(1 / np.fmax(-sides * gradients, _SLOWEST_RATE))
    for weight in np.flatnonzero(on_bound.any(0)):
        rows = on_bound[:, weight]
        farther = edge[rows]
        farther[:, weight] -= beyond[rows, weight] / 2
        # This step in u takes 1 from the logarithm of the distance.
        step = np.where(sides[rows], 0, U[rows] - free.from_declared(farther)) / np.log(2)
        rate = np.fmax(-(step * gradients[rows]).sum(1), _SLOWEST_RATE)
        found[rows] += step * rng.exponential(1 / rate)[:, None]
    return found
