"""BFGS with a weak Wolfe line search, which converges on functions with kinks (Lewis and Overton 2013).

Its estimate of the inverse Hessian shrinks across each kink, so that its steps run along them. That takes the whole
matrix, and a line search that asks only for a fall in the slope. SciPy's searches ask for a small slope, which a kink
never has.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.lbfgs import Iterate

#: A step must gain this share of what the slope promises, and must leave at most this share of the slope.
_ENOUGH_GAIN, _SLOPE_LEFT = 1e-4, 0.9
_MOST_TRIALS = 50


class End(NamedTuple):
    """Where it stopped, and whether that was against a wall beyond which the function is not finite."""

    x: Array
    value: float
    walled: bool


def ascend_kinked(
    function: Callable[[Array], tuple[float, Array]], start: Array, iterations: int, tolerance: float
) -> End:
    """Maximise `function`, which gives a value and a gradient, until d iterations together gain under `tolerance`."""
    d = len(start)
    current = Iterate(start, *function(start))
    inverse = np.eye(d, order="F")  # only its upper triangle is kept
    earlier = -np.inf
    for iteration in range(iterations):
        if iteration % (d + 10) == 0:
            if not current.value > earlier + tolerance:
                break
            earlier = current.value
        direction = blas.dsymv(1.0, inverse, current.gradient)
        found, walled = _line_search(function, current, direction)
        if found is None:
            return End(current.x, current.value, walled)
        step = found.x - current.x
        change = current.gradient - found.gradient
        if (product := step @ change) > 0:
            image = blas.dsymv(1.0, inverse, change)
            other = (1 + change @ image / product) * step / 2 - image
            inverse = blas.dsyr2(1 / product, step, other, a=inverse, overwrite_a=True)
        current = found
    return End(current.x, current.value, False)


def _line_search(
    function: Callable[[Array], tuple[float, Array]], start: Iterate, direction: Array
) -> tuple[Iterate | None, bool]:
    """A point that meets the weak Wolfe conditions, by doubling and bisection; and whether a wall was met."""
    slope = start.gradient @ direction
    low, high, length = 0.0, np.inf, 1.0
    walled = False
    for _ in range(_MOST_TRIALS if slope > 0 else 0):
        x = start.x + length * direction
        value, gradient = function(x)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            high = length
            walled = True
        elif value < start.value + _ENOUGH_GAIN * length * slope:
            high = length
            walled = False
        elif gradient @ direction > _SLOPE_LEFT * slope:
            low = length
        else:
            return Iterate(x, value, gradient), False
        length = (low + high) / 2 if high < np.inf else 2 * length
    return None, walled
