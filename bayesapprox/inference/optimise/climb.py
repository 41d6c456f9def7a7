"""L-BFGS and least squares, which do the travelling. Each returns its last point and promises nothing about it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from bayesapprox.core import policy
from bayesapprox.core.capabilities import SumOverRows
from bayesapprox.core.density import Density
from bayesapprox.inference.optimise.hessian import Hessian
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, LowRank
from bayesapprox.numerics.lbfgs import Iterate, Limits, ascend, ascend_together

#: The iterations after which a climb among many weights measures their widths again.
_ROUNDS = 30, 100, 300, 1000, 3000
#: The gradient, in each weight's own width, at which a climb hands over to Newton's method. Where a Hessian is
#: expensive, it goes on until one will be enough.
_TOLERANCE, _FINE_TOLERANCE = 1e-4, 1e-7
#: A climb on which some width has shrunk by this factor is far down the neck of a funnel, which has no end.
_COLLAPSED = 1e-10
#: A weight of less than this many widths cannot be told from zero.
_NOTHING = 1e-20
#: In nats: climbs that only look for modes stop when they expect to gain less than this.
_ROUGH_GAIN = 1e-5
#: Their gradients may be one-sided differences, whose errors could pass for any curvature fainter than this.
_ROUGH_COSINE = 1e-3


def height(density: Density, w: Array) -> float:
    return float(density.values(w[None])[0])


def structure(density: Density) -> SumOverRows | None:
    """The density's own help to an optimiser, which holds only in the declared coordinates."""
    return density if isinstance(density, SumOverRows) else None


def is_least_squares(density: Density, w: Array) -> bool:
    return (rows := structure(density)) is not None and rows.residuals(w) is not None


def least_squares(density: Any, start: Array) -> Array:
    """Optimise on the residuals, which never squares the Jacobian's condition number."""
    bounds = density.bounds

    def residuals(w: Array) -> Array:
        return np.clip(np.nan_to_num(density.residuals(w), nan=1e100), -1e100, 1e100)

    def jacobian(w: Array) -> Array:
        return np.nan_to_num(density.curvature_root(w), posinf=0, neginf=0)

    tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": None}
    try:
        return optimize.least_squares(
            residuals, start, jacobian, (bounds.low, bounds.high), x_scale="jac", max_nfev=3000, **tight
        ).x
    except (ValueError, np.linalg.LinAlgError):
        return start


def is_large(density: Density) -> bool:
    """Whether a Hessian costs too much to take at every step. The kinks of an L1 prior need one all the same."""
    most = policy.MANY if density.has_hessian else policy.MODERATE
    return density.has_gradient and len(density.space) > most and not density.l1.any()


def widths_by_gradient(density: Density) -> bool:
    """Whether a few dozen gradients give the weights' widths sooner than values along every axis do."""
    return density.has_gradient and len(density.space) > policy.FEW


def rough_widths(density: Density, w: Array, previous: Array | None = None, noise: float = 0.0) -> Array:
    """Roughly each weight's sd if the others were fixed, (d,), for a density without bounds.

    The `previous` widths, from a place nearby, save work. On a kink the widths come out far too small.
    """
    if not widths_by_gradient(density):
        return 100 * derivatives.gradient_and_steps(density.values, w, density.bounds, noise)[1]
    rng = np.random.default_rng(0)
    if previous is None:
        return Hessian(density, w, np.ones(len(w))).equilibrated(rng).scale
    return Hessian(density, w, previous).equilibrated(rng, 3).scale


def exact_widths(density: Density, w: Array, chosen: Array | None = None, side: Any = np.max) -> Array:
    """How far each `chosen` weight can move alone, on its wider `side`, before the log density has fallen by ½."""
    places = np.arange(len(w)) if chosen is None else np.flatnonzero(chosen)
    scale = np.where(w == 0, 1, np.abs(w))[places] / 100
    axes = scale[:, None] * (places[:, None] == np.arange(len(w)))
    return scale * side(derivatives.reach(density.values, w, axes), axis=0)


def without_bounds(density: Density, w: Array) -> tuple[Density, Array]:
    """The density in coordinates without bounds, where it has the same maximum, and the point w in them."""
    free = density.unconstrained(jacobian=False)
    return free, w if free is density else free.from_declared(w)


def quasi_newton(
    density: Density, start: Array, rounds: int = len(_ROUNDS), visit: Callable[[Iterate], object] | None = None
) -> Array:
    """L-BFGS in units of the weights' widths, which are measured again at each round.

    It climbs in coordinates without bounds, and shows each iterate in those coordinates to `visit`.
    """
    free, u = without_bounds(density, start)
    if not np.isfinite(u).all() or not np.isfinite(level := height(free, u)):
        return start
    many = widths_by_gradient(density)
    schedule = _ROUNDS if many else [60 + 20 * min(len(u), 2 * policy.FEW)] * len(_ROUNDS)
    tolerance = _FINE_TOLERANCE if is_large(density) else _TOLERANCE
    widths = widest = rough_widths(free, u, noise=density.noise)
    for iterations in schedule[:rounds]:
        metric = LowRank.diagonal(widths)
        u, reached, finished = whitened_ascent(free, u, metric, iterations, tolerance, density.noise, visit)
        gain = reached - level
        level = reached
        if not gain > 1 and (finished or not many):
            break
        before = widths
        widths = rough_widths(free, u, before, density.noise)
        widest = np.maximum(widest, widths)
        same_widths = np.abs(np.log(widths / before)).max() < np.log(10)
        if (widths < _COLLAPSED * widest).any() or (many and finished and same_widths):
            break
    # Later steps are taken relative to each weight's size, so one that has decayed to nothing must be exactly zero.
    u = np.where(np.abs(u) < _NOTHING * widths, 0, u)
    return u if free is density else free.to_declared(u)


def whitened_ascent(
    density: Density,
    start: Array,
    metric: Curvature,
    iterations: int,
    tolerance: float,
    noise: float = 0.0,
    visit: Callable[[Iterate], object] | None = None,
) -> tuple[Array, float, bool]:
    """L-BFGS in coordinates that `metric` whitens: the end, its height, and whether the iterations were enough."""
    step = np.clip(10 * np.sqrt(noise), 1e-4, 1e-2)
    visits = 0

    def count(iterate: Iterate) -> None:
        nonlocal visits
        visits += 1
        if visit:
            visit(
                Iterate(start + metric.draw(iterate.x), iterate.value, metric.multiply(metric.draw(iterate.gradient)))
            )

    function = whitened(density, start, metric, step)
    end = ascend(function, np.zeros(len(start)), iterations, tolerance, count)
    return start + metric.draw(end.x), end.value, visits <= iterations


def whitened(density: Density, origin: Array, metric: Curvature, step: float) -> Callable[[Array], tuple[float, Array]]:
    """The value and the gradient in z at origin + B z. Without an exact gradient, it is differenced over `step`."""

    def exactly(z: Array) -> tuple[float, Array]:
        (value,), (gradient,) = density.values_and_gradients((origin + metric.draw(z))[None])
        return value, _finite(metric.pullback(gradient))

    def by_differences(z: Array) -> tuple[float, Array]:
        moves = step * np.eye(len(z))
        values = density.values(origin + metric.draw(np.vstack([z, z + moves, z - moves])))
        above, below = values[1:].reshape(2, -1)
        return values[0], _finite((above - below) / (2 * step))

    return exactly if density.has_gradient else by_differences


def together(
    density: Density, starts: Array, metric: Curvature, noise: float, is_done: Callable[[Array, Array], Array | bool]
) -> tuple[Array, Array]:
    """Rough climbs from all of `starts` (k, d) in step, so that each evaluation is a batch: the ends and heights.

    The density has no bounds, and `metric` roughly whitens it. `is_done` is given points (k, d) with their heights, and
    says which climbs need not go on.
    """
    d = starts.shape[1]
    step = max(1e-4, 3 * np.sqrt(noise))

    def exactly(W: Array, floors: Array) -> tuple[Array, Array]:
        heights, gradients = density.values_and_gradients(W)
        return heights, _finite(metric.pullback(gradients))

    def by_differences(W: Array, floors: Array) -> tuple[Array, Array]:
        heights = density.values(W)
        gradients = np.zeros(W.shape)
        higher = heights > floors
        if higher.any():
            beside = (W[higher, None] + step * metric.draw(np.eye(d))).reshape(-1, d)
            gradients[higher] = (density.values(beside).reshape(-1, d) - heights[higher, None]) / step
        return heights, _finite(gradients)

    return ascend_together(
        exactly if density.has_gradient else by_differences,
        starts,
        steps=80 + 10 * min(d, policy.MODERATE),
        is_done=lambda W, heights, _: is_done(W, heights),
        limits=Limits(gain=_ROUGH_GAIN + noise, radius=10 * step, first_step=1.0, cosine=_ROUGH_COSINE),
        basis=metric.draw,
    )


def _finite(gradients: Array) -> Array:
    """With zero for each entry that is not finite, as beside a wall."""
    return np.where(np.isfinite(gradients), gradients, 0)
