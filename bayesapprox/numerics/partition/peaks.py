"""Finding where many functions f of one variable are least, and how wide exp(−f) is there."""

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.partition.panels import Energies

_GOLDEN = (3 - np.sqrt(5)) / 2
_SIDES = np.array([-1.0, 1.0])


def both_sides(distances: Array) -> Array:
    """−distances, 0, +distances, ascending."""
    return np.concatenate([-distances[::-1], [0], distances])


def around(centre: Array, scale: Array | float, offsets: Array) -> Array:
    """centre + scale · offsets, (N, q). Stored offset by offset, so that NumPy's inner loops run over N."""
    x = np.empty((len(offsets), len(centre)))
    np.multiply(offsets[:, None], scale, out=x)
    x += centre
    return x.T


def dips(values: Array) -> Array:
    """Which inner columns of `values` (N, q) are local minima beyond rounding: (N, q − 2)."""
    middle = values[:, 1:-1]
    return (middle < values[:, :-2] - 1e-11 * (1 + np.abs(middle))) & (middle <= values[:, 2:])


def descend(f: Energies, index: Array, x: Array, values: Array, flatness: float, steps: int) -> tuple[Array, Array]:
    """Golden-section search in brackets `x` (N, 3), until f varies by under `flatness` across each.

    Returns the final brackets and the values there.
    """
    x, values, pending = x.copy(), values.copy(), np.arange(len(x))
    for _ in range(steps):
        (a, b, c), (fa, fb, fc) = x[pending].T, values[pending].T
        if not (wide := np.maximum(fa, fc) - fb > flatness).all():
            pending, (a, b, c, fa, fb, fc) = pending[wide], (part[wide] for part in (a, b, c, fa, fb, fc))
            if not len(pending):
                break
        right = c - b > b - a
        new = b + _GOLDEN * (np.where(right, c, a) - b)
        found = f(index[pending], new[:, None])[:, 0]
        better = found < fb
        middle, end = np.where(better, new, b), np.where(better, b, new)
        at_middle, at_end = np.minimum(found, fb), np.maximum(found, fb)
        side = np.where(right == better, 0, 2)
        x[pending, 1], x[pending, side], values[pending, 1], values[pending, side] = middle, end, at_middle, at_end
    return x, values


def bracket(x: Array, values: Array, row: Array, column: Array) -> tuple[Array, Array]:
    """The three scanned points about each inner `column` of each `row`, and the values there."""
    three = (row[:, None], column[:, None] + [-1, 0, 1])
    return x[three], values[three]


def width(f: Energies, index: Array, centre: Array, least: Array, guess: Array, steps: int) -> Array:
    """Roughly the distance at which f has risen by ½, on average over the two sides: a Gaussian's sd."""
    for _ in range(steps):
        rise = f(index, around(centre, guess, _SIDES)).mean(1) - least
        factor = np.clip(np.sqrt(0.5 / np.maximum(rise, 1e-300)), 1 / 16, 16)
        guess = guess * factor
        if (np.abs(np.log(factor)) < 0.3).all():
            break
    return guess
