"""Climbs for a maximum on kinks or against a wall of −∞, where the curvature says nothing."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.inference.optimise import climb
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bfgs import ascend_kinked
from bayesapprox.numerics.curvature import LowRank

#: The most weights for BFGS, with a gradient and without. Nelder–Mead gets nowhere among more than the second.
_MOST_WITH_GRADIENT, _MOST_WITHOUT_GRADIENT = 1000, 40
#: Two climbs to one optimum may differ by this many nats, and a climb ends when it gains far less.
_SAME_HEIGHT, _NO_GAIN = 1e-6, 1e-9
#: In widths: how far from the best point BFGS starts again, the step of its differences, and what is taken for zero.
_RESTART, _STEP, _ZERO = 1e-2, 1e-8, 1e-6
_RESTARTS = 6


class Found(NamedTuple):
    """The best point; whether fresh starts had stopped gaining on it; and whether that may have been too soon."""

    w: Array
    settled: bool
    approximate: bool = False


def serves(density: Density) -> bool:
    return len(density.space) <= (_MOST_WITH_GRADIENT if density.has_gradient else _MOST_WITHOUT_GRADIENT)


def search(density: Density, start: Array, rng: np.random.Generator) -> Found:
    """By BFGS where that can serve, and by Nelder–Mead against a wall or among a few weights without a gradient."""
    d = len(start)
    if density.has_gradient or d > policy.FEW:
        found = _by_bfgs(density, start, rng)
        if found.settled or d > _MOST_WITHOUT_GRADIENT:
            return found
        start = found.w
    return _by_simplex(density, start, rng)._replace(approximate=d > policy.FEW)


def _finite_widths(density: Density, w: Array) -> Array:
    widths = climb.exact_widths(density, w)
    return np.where(np.isfinite(widths), widths, 1)


def _by_bfgs(density: Density, start: Array, rng: np.random.Generator) -> Found:
    """It has settled when a second run, from another place and with no memory, reaches the same height."""
    free, best = climb.without_bounds(density, start)
    if not np.isfinite(best).all():
        return Found(start, False)
    d = len(best)
    widths = _finite_widths(free, best)
    level = climb.height(free, best)
    settled = False
    for restart in range(_RESTARTS):
        function = climb.whitened(free, best, LowRank.diagonal(widths), _STEP)
        end = ascend_kinked(function, _RESTART * rng.standard_normal(d), 1000 + 100 * d, _NO_GAIN)
        settled = restart > 0 and abs(end.value - level) < _SAME_HEIGHT * d and not end.walled
        if end.value > level:
            best = best + widths * end.x
            level = end.value
        if settled or end.walled or not np.abs(best).max() < 1e100:
            break
    # Most kinks are at zero, and a weight that lies on one should say so exactly.
    rounded = np.where(np.abs(best) < _ZERO * widths, 0, best)
    if climb.height(free, rounded) > level - _NO_GAIN:
        best = rounded
    return Found(best if free is density else free.to_declared(best), settled)


def _by_simplex(density: Density, start: Array, rng: np.random.Generator) -> Found:
    """Nelder–Mead from fresh random simplices. It has settled when three in a row gain nothing."""
    d = len(start)
    w = start
    level = climb.height(density, start)
    widths = _finite_widths(density, start)
    options = {
        "initial_simplex": np.eye(d + 1, d, -1),
        "xatol": 1e-7,
        "fatol": _NO_GAIN,
        "adaptive": d > 2,
        "maxfev": 400 * d,
    }

    def depth(z: Array, origin: Array, basis: Array) -> float:
        return -climb.height(density, origin + basis @ z)

    quiet = 0
    for attempt in range(40):
        basis = widths[:, None] * np.linalg.qr(rng.normal(size=(d, d)))[0] * 10.0 ** -(attempt % 3)
        found = optimize.minimize(depth, np.zeros(d), (w, basis), "Nelder-Mead", options=options)
        quiet = quiet + 1 if -found.fun - level < _SAME_HEIGHT else 0
        w = w + basis @ found.x
        level = -found.fun
        if quiet == 3 or not np.abs(w).max() < 1e100:
            break
    return Found(w, quiet == 3)
