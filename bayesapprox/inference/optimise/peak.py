"""A verified smooth maximum, by L-BFGS in coordinates that the curvature whitens."""

import numpy as np
from scipy import optimize

from bayesapprox.core.capabilities import Solvable
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NoMode, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import either
from bayesapprox.inference.optimise.hessian import FLAT, Hessian, NotPositive
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, LowRank
from bayesapprox.numerics.draws import DENSE_LIMIT
from bayesapprox.numerics.spectrum import involved

#: Newton's method takes a Hessian at every step. Without a formula for it, that is dear above this many weights.
_MOST_FOR_NEWTON = 100
#: The squared distance to the maximum, in sds, at which it counts as reached.
_REACHED = 1e-6
#: Widths that a climb shrinks or swells by these factors, without reaching a maximum, say why there is none.
_COLLAPSED, _RUNAWAY = 1e-6, 1e3


def is_large(density: Density) -> bool:
    """Whether `find_peak` suits it better than Newton's method. Only that can land on the kinks of an L1 prior."""
    most = DENSE_LIMIT if density.has_hessian else _MOST_FOR_NEWTON
    return density.has_gradient and len(density.space) > most and not density.l1.any()


@np.errstate(all="ignore")
def find_peak(density: Density, rng: np.random.Generator, subject: str = "The posterior's mode") -> Mode:
    """The maximum that is reached from `init`, for a density without constraints."""
    hessian = Hessian(density, density.init, np.ones(len(density.space))).equilibrated(rng)
    first = hessian.scale
    for _ in range(6):
        hessian = _approach(hessian, rng)
        collapsed = hessian.scale < _COLLAPSED * first
        try:
            curvature = hessian.curvature(rng)
        except NotPositive as found:
            if collapsed.any():
                break
            if found.value > -100 * FLAT:
                _check_model(density, None, subject)
                which = involved(np.abs(found.direction), density.names)
                raise NoMode(f"{subject} is not unique: the direction along {which} is flat.") from None
            w = _best_along(density, hessian.w, found.direction * hessian.scale)  # off the saddle
        except ValueError:  # it is not finite
            break
        else:
            (height,), (gradient,) = density.values_and_gradients(hessian.w[None])
            pull = curvature.pullback(gradient)
            if pull @ pull < _REACHED + 1e-13 * abs(height):
                _check_model(density, density.to_declared(hessian.w), subject)
                onward = curvature.draw(pull / max(np.linalg.norm(pull), 1e-300))  # one sd along Newton's step
                _check_falls(density, hessian.w, onward, curvature.sd(), subject)
                return Mode(hessian.w, float(height), curvature)
            if collapsed.any():
                break
            w = _ascend(density, hessian.w, curvature)[0]
        hessian = Hessian(density, w, hessian.scale)
    _check_model(density, None, subject)
    if collapsed.any():
        raise NoMode(
            f"{subject} does not exist: the density keeps rising as the widths of "
            f"{involved(1.0 * collapsed, density.names)} shrink, as in the neck of a funnel. A non-centred form of "
            "the model has no such neck."
        )
    _check_falls(density, hessian.w, (hessian.w - density.init) * (hessian.scale > _RUNAWAY * first), first, subject)
    raise NotConverged(
        "The optimiser found no smooth maximum: where it stopped, the gradient is not zero, or the curvature is not "
        f"that of a peak.{either(' Try another init, or a stronger prior.', '')}"
    )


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
    level = density.values(start[None])[0]

    def descent(z: Array) -> tuple[float, Array]:
        (value,), (gradient,) = density.values_and_gradients((start + metric.draw(z))[None])
        if not (value > -np.inf and np.isfinite(gradient).all()):
            return 1e3 + abs(level), np.zeros(len(z))  # the line search backs off a finite wall, but not an endless one
        return level - value, -metric.pullback(gradient)

    options = {"maxiter": iterations, "maxcor": 20, "ftol": 1e-14, "gtol": 1e-7}
    found = optimize.minimize(descent, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return start + metric.draw(found.x), found.nit < iterations


def _best_along(density: Density, w: Array, direction: Array) -> Array:
    points = w + np.outer(np.outer([3, -3], 0.3 ** np.arange(8)), direction)
    return points[density.values(points).argmax()]


def _check_model(density: Density, w: Array | None, subject: str) -> None:
    if isinstance(declared := density.declared, Solvable) and (reason := declared.why_no_optimum(w)):
        raise NoMode(f"{subject} does not exist: {reason}.")


def _check_falls(density: Density, w: Array, onward: Array, scale: Array, subject: str) -> None:
    """On an asymptote the gradient vanishes too, so go on from w and see whether the density falls."""
    points = w + np.outer([0, 1, 30], onward)
    (height, *further), (_, near, far) = density.values(points), density.to_declared(points)
    # Towards a bound the declared weights come to rest, and that is a maximum.
    if min(further) > height - 1e-4 and not np.allclose(near, far, atol=1e-3):
        which = involved(np.abs(onward) / scale, density.names)
        raise NoMode(f"{subject} does not exist: the density never falls along {which}.")
