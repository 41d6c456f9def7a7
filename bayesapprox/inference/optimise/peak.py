"""A verified smooth maximum, by L-BFGS in coordinates that the curvature whitens."""

import itertools
from typing import Any

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise.climb import height
from bayesapprox.inference.optimise.hessian import FLAT, Hessian, NotPositive
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, LowRank
from bayesapprox.numerics.lbfgs import ascend
from bayesapprox.numerics.spectrum import involved

#: The squared distance to the maximum, in sds, at which it counts as reached.
_REACHED = 1e-6
#: Widths that a climb shrinks or swells by these factors, without reaching a maximum, say why there is none.
_COLLAPSED, _RUNAWAY = 1e-6, 1e3


def is_large(density: Density) -> bool:
    """Whether `local_peak` suits it better than Newton's method. Only that can land on the kinks of an L1 prior."""
    most = policy.MANY if density.has_hessian else policy.MODERATE
    return density.has_gradient and len(density.space) > most and not density.l1.any()


@np.errstate(all="ignore")
def local_peak(density: Density, start: Array, rng: np.random.Generator) -> Mode:
    """Climb from one start, for a density without constraints, and say what was reached."""
    hessian = Hessian(density, start, np.ones(len(start))).equilibrated(rng)
    first = hessian.scale

    def ended(kind: Any, reason: str, onward: Array | float = 0.0) -> Mode:
        widths = LowRank.diagonal(hessian.scale)
        return Mode(hessian.w, height(density, hessian.w), widths, kind, reason, onward=onward)

    onward, peak = np.zeros(len(start)), None
    for _ in range(6):
        hessian = _approach(hessian, rng)
        collapsed = hessian.scale < _COLLAPSED * first
        try:
            curvature = hessian.curvature(rng)
        except NotPositive as found:
            if collapsed.any():
                break
            if found.value > -100 * FLAT:
                return ended("ridge", f"the direction along {involved(np.abs(found.direction), density.names)} is flat")
            w = _best_along(density, hessian.w, found.direction * hessian.scale)  # off the saddle
        except ValueError:  # it is not finite
            break
        else:
            (level,), (gradient,) = density.values_and_gradients(hessian.w[None])
            pull = curvature.pullback(gradient)
            if pull @ pull < _REACHED + 1e-13 * abs(level):
                onward = curvature.draw(pull / max(np.linalg.norm(pull), 1e-300))  # one sd along Newton's step
                peak, first = Mode(hessian.w, float(level), curvature), curvature.sd()
                break
            if collapsed.any():
                break
            w = _ascend(density, hessian.w, curvature)[0]
        hessian = Hessian(density, w, hessian.scale)
    if collapsed.any() and not peak:
        which = involved(1.0 * collapsed, density.names)
        return ended("spike", f"the density keeps rising as the widths of {which} shrink, as in the neck of a funnel")
    if not peak:
        onward = (hessian.w - start) * (hessian.scale > _RUNAWAY * first)
    if _never_falls(density, hessian.w, onward):
        which = involved(np.abs(onward) / first, density.names)
        return ended("endless", f"the density never falls along {which}", onward)
    return peak or ended("failed", "the gradient is not zero, or the curvature is not that of a peak")


def _approach(hessian: Hessian, rng: np.random.Generator) -> Hessian:
    """Climb with only each weight's width, which is measured again as the place changes."""
    for iterations in 30, 100, 300, 1000, 3000:
        w, finished = _ascend(hessian.density, hessian.w, LowRank.diagonal(hessian.scale), iterations)
        before, hessian = hessian.scale, Hessian(hessian.density, w, hessian.scale).equilibrated(rng, 3)
        if finished and np.abs(np.log(hessian.scale / before)).max() < np.log(10):
            break
    return hessian


def _ascend(density: Density, start: Array, metric: Curvature, iterations: int = 200) -> tuple[Array, bool]:
    """Where L-BFGS stopped, and whether it did so before its iterations ran out."""
    visits = itertools.count()

    def rise(z: Array) -> tuple[float, Array]:
        (value,), (gradient,) = density.values_and_gradients((start + metric.draw(z))[None])
        return value, metric.pullback(gradient)

    end = ascend(rise, np.zeros(len(start)), iterations, 1e-7, lambda _: next(visits))
    return start + metric.draw(end.x), next(visits) <= iterations


def _best_along(density: Density, w: Array, direction: Array) -> Array:
    points = w + np.outer(np.outer([3, -3], 0.3 ** np.arange(8)), direction)
    return points[density.values(points).argmax()]


def _never_falls(density: Density, w: Array, onward: Array) -> bool:
    """On an asymptote the gradient vanishes too, so go on from w and see whether the density falls."""
    points = w + np.outer([0, 1, 30], onward)
    (level, *further), (_, near, far) = density.values(points), density.to_declared(points)
    # Towards a bound the declared weights come to rest, and that is a maximum.
    return min(further) > level - 1e-4 and not np.allclose(near, far, atol=1e-3)
