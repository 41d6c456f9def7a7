"""SciPy's L-BFGS, made safe where a function overflows or is undefined, and with the path that it took."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesapprox.numerics.arrays import Array


class Iterate(NamedTuple):
    x: Array
    value: float
    gradient: Array


def ascend(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    iterations: int,
    tolerance: float,
    visit: Callable[[Iterate], object] = lambda _: None,
) -> Iterate:
    """Maximise `function`, which gives a value and a gradient, until no entry of that exceeds `tolerance`.

    It returns the last iterate, and shows each to `visit`, from `start` on. If the function is not finite at `start`,
    the value returned is −∞.
    """
    first = current = latest = Iterate(start, *function(start))
    if not _is_finite(first):
        return Iterate(start, -np.inf, np.full(len(start), np.inf))
    visit(first)

    def descent(x: Array) -> tuple[float, Array]:
        nonlocal latest
        trial = current if np.array_equal(x, current.x) else Iterate(x.copy(), *function(x))
        # After a huge or infinite fall the line search takes no step at all. After this one it backs off tenfold.
        floor = current.value - 3 * abs(current.gradient @ (x - current.x))
        if not (_is_finite(trial) and trial.value >= floor):
            return first.value - floor, np.zeros(len(x))
        latest = trial
        return first.value - trial.value, -trial.gradient

    def accept(_: Array) -> None:
        nonlocal current
        if not latest.value > current.value:
            raise StopIteration
        current = latest
        visit(current)

    effort = {"maxiter": iterations, "maxfun": 10 + 2 * iterations, "maxls": 25, "maxcor": 20}
    options = effort | {"ftol": 0, "gtol": tolerance}
    minimize(descent, start, jac=True, method="L-BFGS-B", callback=accept, options=options)
    return current


def _is_finite(iterate: Iterate) -> bool:
    return bool(np.isfinite(iterate.value) and np.isfinite(iterate.gradient).all())
