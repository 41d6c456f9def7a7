"""The far field: whether the density falls off along every weight, and which weight makes a funnel."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.wording import either
from bayesapprox.inference.mode import Mode
from bayesapprox.inference.profile import DEPTH, Profile, limits, trace
from bayesapprox.numerics.arrays import Array

_FEW = 10  # weights: with no more, every one can be profiled, at about 2d² evaluations a slice
_MOST_WEIGHTS = 100  # looking for a funnel takes 2d² evaluations, and a profile many times that
_MOST_SUSPECTS = 4
_LEAST_CHANGE = 0.05  # in the squared log curvatures, over a quarter of an sd; any sampler copes with less


def profiles(density: Density, mode: Mode, thorough: bool) -> list[Profile]:
    """Out to the far field: along the weights that look suspect; or along all, if `thorough` and few."""
    d = len(mode.w)
    if density.declared.concave or d > _MOST_WEIGHTS:
        return []
    if thorough and d <= _FEW:
        rays = [(weight, side) for weight in range(d) for side in (1, -1)]
    else:
        rays = _suspects(density, mode)[:_MOST_SUSPECTS]
    return [trace(density, mode, *ray) for ray in rays]


def why_improper(density: Density, found: list[Profile]) -> str | None:
    """A sentence that names the first weight along which the mass does not fall off."""
    for profile in filter(lambda each: each.endless, found):
        name, end = density.names[profile.weight], profile.slices[-1].w
        place = "" if density.declared.space.blocks else f" as far as {density.to_declared(end)[profile.weight]:.2g}"
        remedy = either(f"Give {name} a proper prior, or bounds.", "Give it a narrower prior.")
        return (
            f"The posterior does not fall off along {name}{place}, so it is improper or has its mass beyond there. "
            f"{remedy}"
        )
    return None


@np.errstate(all="ignore")
def _suspects(density: Density, mode: Mode) -> list[tuple[int, int]]:
    """The weights, each with a side, along which the mass rises again when the others are held at the mode."""
    d, sd = len(mode.w), np.tile(mode.curvature.sd(), 2)
    longest, horizon = np.hstack([limits(density, mode, side) for side in (1, -1)])
    directions, alive = np.vstack([np.eye(d), -np.eye(d)]), np.arange(2 * d)
    distance, last, found = np.zeros(2 * d), np.full(2 * d, np.inf), []
    while len(alive):
        distance += np.minimum(3 * np.maximum(distance, sd), longest)
        heights = density.values(mode.w + distance[alive, None] * directions[alive])
        masses = heights - mode.height + np.log(distance / sd)[alive]
        near, rising = masses > -DEPTH, masses > last[alive] - 0.01
        found += alive[near & rising].tolist()
        last[alive] = masses
        alive = alive[near & ~rising & (distance < horizon)[alive]]
    return [(ray % d, 1 if ray < d else -1) for ray in found]


@np.errstate(all="ignore")
def funnel_weight(density: Density, mode: Mode) -> int | None:
    """The weight that most changes the others' curvature, if any does so by much."""
    d = len(mode.w)
    if density.declared.concave or not 1 < d <= _MOST_WEIGHTS:
        return None
    steps = np.diag(0.2 / np.linalg.norm(mode.whitener, axis=0))
    probes = np.vstack([np.zeros(d), steps, -steps])

    def log_curvatures(w: Array) -> Array:
        values = density.values(w + probes)
        return np.log(2 * values[0] - values[1:].reshape(2, d).sum(0))

    moves = mode.root @ mode.root.T / mode.curvature.sd()[:, None] / 4  # each weight, with the others following
    changes = np.array([log_curvatures(w) for w in mode.w + moves]) - log_curvatures(mode.w)
    # A scale changes the curvature of many weights, where each of those changes only that of the scale.
    # Away from a mode the widths are only guesses, and any change at all must count.
    changes = np.where(np.isfinite(changes), changes, 0) * (1 - np.eye(d)) * (1 if mode.is_maximum else 30)
    strength = np.square(changes.clip(-0.3, 0.3)).sum(1)
    return int(strength.argmax()) if strength.max() >= _LEAST_CHANGE else None
