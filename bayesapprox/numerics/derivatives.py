"""Finite differences whose steps follow each coordinate's own scale.

The functions differenced here are batched: they map points (k, d) to values (k,) or (k, n).
"""

from collections.abc import Callable

import numpy as np

from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.bounds import Bounds

Batched = Callable[[Array], Array]

_STENCIL = np.array([-1.0, -0.5, 0.5, 1.0])
#: The search for a width doubles or halves its distance at most so many times at one step, and so many in all.
_LONGEST_JUMP, _MOST_DOUBLINGS = 3, 60


def _along_axes(f: Batched, w: Array, axes: Array, offsets: Array) -> Array:
    """f at w moved by offsets[i, j] along axes[i]: (axes, offsets, ...)."""
    points = np.tile(w, (*offsets.shape, 1))
    points[np.arange(len(axes)), :, axes] += offsets
    values = f(points.reshape(-1, len(w)))
    return values.reshape(*offsets.shape, *values.shape[1:])


def _first_steps(w: Array, relative: float, bounds: Bounds) -> tuple[Array, Array]:
    """A first guess at the steps, and the largest that may be tried."""
    largest = np.minimum(1e8 * np.maximum(np.abs(w), 1), (bounds.high - bounds.low) / 4)
    return np.minimum(relative * np.where(w == 0, 1, np.abs(w)), largest), largest


def _inward(w: Array, steps: Array, bounds: Bounds) -> Array:
    """How far each coordinate must move for its stencil to fit inside the bounds."""
    return np.clip(w, bounds.low + 1.5 * steps, bounds.high - 1.5 * steps) - w


@np.errstate(all="ignore")
def gradient_and_steps(f: Batched, w: Array, bounds: Bounds, noise: float = 0.0) -> tuple[Array, Array]:
    """The gradient of a log density at w, and steps of about a hundredth of its width along each axis.

    A step also shrinks while the function looks like no parabola over it. A coordinate on a bound is differenced
    from the inside. Steps are longer where the values have `noise`.
    """
    level = f(w[None])[0]
    target, slack = max(1e-4, 1e-9 * abs(level), min(1e4 * noise, 4)), max(1e-8, 1e-13 * abs(level), 40 * noise)
    steps, largest = _first_steps(w, 1e-3, bounds)
    gradient, axes = np.full(len(w), np.nan), np.arange(len(w))
    used = steps.copy()
    for _ in range(40):
        h, shift = steps[axes], _inward(w, steps, bounds)[axes]
        a, b, c, d = _along_axes(f, w, axes, shift[:, None] + h[:, None] * _STENCIL).T
        middle = np.full(len(axes), level)
        if (moved := shift != 0).any():
            middle[moved] = _along_axes(f, w, axes[moved], shift[moved, None])[:, 0]
        second = a + d - 2 * middle
        gradient[axes], used[axes] = (8 * (c - b) - (d - a)) / (6 * h) - shift * second / h**2, h
        # Where the function is straight, it is the first difference that limits the step.
        factor = np.clip(np.sqrt(target / np.maximum(np.abs(second), 1e-3 * np.abs(d - a))), 1e-3, 1e3)
        misfit = np.abs(second - 4 * (b + c - 2 * middle)) + np.abs(d - a - 2 * (c - b))
        rough = ~(misfit <= 0.02 * np.abs(second) + slack)
        largest[axes[rough]] = h[rough] / 8
        steps[axes] = np.fmin(h * factor, largest[axes])
        settled = ~rough & (steps[axes] > h / 4) & (steps[axes] < 4 * h)
        axes = axes[~settled & (steps[axes] > 1e-14 * np.abs(w[axes]))]
        if not len(axes):
            break
    return gradient, used


@np.errstate(all="ignore")
def hessian(f: Batched, w: Array, bounds: Bounds, noise: float = 0.0) -> Array:
    """The Hessian of a log density from its values, extrapolated from two steps."""
    steps = 2 * gradient_and_steps(f, w, bounds, noise)[1]
    centre = w + _inward(w, steps, bounds)
    level, (i, j) = f(centre[None])[0], np.triu_indices(len(w))

    def differences(h: Array) -> Array:
        axes, hessians = np.diag(h), np.empty((len(w), len(w)))
        for part in blocks(len(i), len(w), 2**20):
            moves = axes[i[part]] + axes[j[part]]
            hessians[i[part], j[part]] = hessians[j[part], i[part]] = f(centre + moves) + f(centre - moves) - 2 * level
        single = f(centre + axes) + f(centre - axes) - 2 * level
        return (hessians - single - single[:, None]) / (2 * np.outer(h, h))

    return (4 * differences(steps / 4) - differences(steps / 2)) / 3


@np.errstate(all="ignore")
def differentiate(f: Batched, w: Array, steps: Array, bounds: Bounds) -> Array:
    """The derivatives of a vector function with given steps, to fourth order: (d, n)."""
    offsets = _inward(w, steps, bounds)[:, None] + steps[:, None] * _STENCIL
    a, b, c, d = _along_axes(f, w, np.arange(len(w)), offsets).swapaxes(0, 1)
    return (8 * (c - b) - (d - a)) / (6 * steps[:, None])


@np.errstate(all="ignore")
def jacobian_and_steps(f: Batched, w: Array, bounds: Bounds) -> tuple[Array, Array]:
    """The derivatives (d, n) of a vector function, and steps that clear its rounding yet stay where it is straight."""
    level = f(w[None])[0]
    steps, largest = _first_steps(w, 1e-5, bounds)
    gradients, axes, used = np.empty((len(w), len(level))), np.arange(len(w)), steps.copy()
    for _ in range(8):
        h, shift = steps[axes], _inward(w, steps, bounds)[axes]
        below, above = _along_axes(f, w, axes, shift[:, None] + h[:, None] * [-1, 1]).swapaxes(0, 1)
        gradients[axes], used[axes] = (above - below) / (2 * h[:, None]), h
        change = np.abs(above - below).max(1)
        second = np.where(shift == 0, np.abs(above + below - 2 * level).max(1), 0)
        rounding = 1e-15 * np.abs(level).max()
        curved = ~(second <= 1e-4 * change + 100 * rounding)
        faint = ~curved & (change < 1e8 * rounding) & (10 * h < largest[axes])
        largest[axes[curved]] = h[curved] / 20
        steps[axes] = np.minimum(np.where(faint, 300 * h, h), largest[axes])
        axes = axes[curved | faint]
        if not len(axes):
            break
    return gradients, used


@np.errstate(all="ignore")
def noise(f: Batched, w: Array) -> float:
    """The scatter of a log density's values about a smooth curve near w, as from float32 arithmetic or a solver's
    tolerance; 0 if it is no more than float64's rounding. After Moré and Wild (2011)."""
    direction, t = 1e-3 * np.where(w == 0, 1, np.abs(w)) * (1.5 + np.sin(np.arange(len(w)))), np.linspace(-1, 1, 9)
    t += 0.07 * np.sin(7 * t + 1)  # evenly spaced points can fall in step with the rounding
    found = []
    # A kink would pass for noise, but is seldom within so short a span on both sides.
    for length in reach(f, w, direction[None])[:, 0] * [1, -1]:
        for span in (2e-3, 2e-2, 0.2) if np.isfinite(length) else ():
            values = f(w + np.outer(length * (0.5 + span * t), direction))
            if not np.isfinite(values).all():
                break
            if len(set(values)) > 6:  # equal values hide the size of the rounding
                scatter = np.sqrt(np.polyfit(t, values - values[0], 3, full=True)[1][0] / 5)
                found.append(scatter if scatter > 1e-10 + 1e-14 * abs(values[0]) else 0.0)
                break
        if 0 in found:
            break
    return float(np.mean(found)) if found and max(found) < 10 * min(found) else min(found, default=0.0)


@np.errstate(all="ignore")
def reach(f: Batched, w: Array, directions: Array) -> Array:
    """How many of each direction (k, d) it takes for a log density to fall by ½, forwards and backwards: (2, k).

    It is right within a factor of two, and infinite where it never falls. For a Gaussian it is the conditional sd.
    """
    directions = np.vstack([directions, -directions])
    level = f(w[None])[0]
    # The multiples that are tried are powers of two. These exponents bracket the one at which the fall passes ½.
    inside = np.full(len(directions), -np.inf)
    outside = np.full(len(directions), np.inf)
    exponents = np.zeros(len(directions))
    pending = np.arange(len(directions))
    while len(pending):
        falls = level - f(w + 2 ** exponents[pending, None] * directions[pending])
        is_inside = falls < 0.5
        inside[pending[is_inside]] = exponents[pending[is_inside]]
        outside[pending[~is_inside]] = exponents[pending[~is_inside]]
        # The next is where a parabola would put it. Where the function says nothing of that, it is the longest jump.
        jumps = np.nan_to_num(np.log2(0.5 / falls) / 2, nan=_LONGEST_JUMP).round().clip(-_LONGEST_JUMP, _LONGEST_JUMP)
        exponents[pending] += np.where(is_inside, np.abs(jumps), -np.abs(jumps))
        exponents = exponents.clip(inside + 1, outside - 1).clip(-_MOST_DOUBLINGS, _MOST_DOUBLINGS)
        pending = np.flatnonzero((outside - inside > 1) & (inside < _MOST_DOUBLINGS) & (outside > -_MOST_DOUBLINGS))
    return (2 ** (outside - 0.5)).reshape(2, -1)
