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
from bayesapprox.numerics.lbfgs import Iterate, ascend

#: The steps that each of several climbs remembers.
_REMEMBERED = 16
#: The iterations after which a climb among many weights measures their widths again.
_ROUNDS = 30, 100, 300, 1000, 3000
#: The gradient, in each weight's own width, at which a climb hands over to Newton's method. Where a Hessian is
#: expensive, it goes on until one will be enough.
_TOLERANCE, _FINE_TOLERANCE = 1e-4, 1e-7
#: A climb on which some width has shrunk by this factor is far down the neck of a funnel, which has no end.
_COLLAPSED = 1e-10
#: A weight of less than this many widths cannot be told from zero.
_NOTHING = 1e-20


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
        return value, np.nan_to_num(metric.pullback(gradient), posinf=0, neginf=0)

    def by_differences(z: Array) -> tuple[float, Array]:
        moves = step * np.eye(len(z))
        values = density.values(origin + metric.draw(np.vstack([z, z + moves, z - moves])))
        above, below = values[1:].reshape(2, -1)
        return values[0], np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)

    return exactly if density.has_gradient else by_differences


def together(
    density: Density, starts: Array, metric: Curvature, noise: float, is_done: Callable[[Array, float], bool]
) -> tuple[Array, Array]:
    """L-BFGS from all of `starts` (k, d) in step, so that each evaluation is a batch: the ends, and their heights.

    The density has no bounds, and `metric` roughly whitens it. Steps begin at one sd and grow only while they succeed,
    so that a climb stays in its own basin.
    """
    (k, d), step = starts.shape, max(1e-4, 3 * np.sqrt(noise))

    def visit(W: Array, least: Array | float) -> tuple[Array, Array]:
        """The heights, and the whitened gradients of those that exceed `least`."""
        if density.has_gradient:
            heights, gradients = density.values_and_gradients(W)
            return heights, np.nan_to_num(metric.pullback(gradients[heights > least]), posinf=0, neginf=0)
        heights = density.values(W)
        beside = (W[heights > least, None] + step * metric.draw(np.eye(d))).reshape(-1, d)
        rises = density.values(beside).reshape(-1, d) - heights[heights > least, None] if len(beside) else beside
        return heights, np.nan_to_num(rises / step, posinf=0, neginf=0)

    W, G, radius = starts.copy(), np.zeros((k, d)), np.ones(k)
    heights, first = visit(W, -np.inf)
    G[active := np.flatnonzero(heights > -np.inf)] = first
    memory = _Memory(1 / (np.linalg.norm(G, axis=1) + 1e-300), d)
    for _ in range(80 + 10 * min(d, policy.MODERATE)):
        moves = memory.solve(active, G[active])
        lengths, gains = np.linalg.norm(moves, axis=1), np.vecdot(moves, G[active])
        going = (gains > (1e-5 + noise) * memory.learned[active]) & (radius[active] > 10 * step) & np.isfinite(lengths)
        going &= ~np.array([is_done(W[i], heights[i]) for i in active], bool)
        if not len(active := active[going]):
            break
        moves = moves[going] * np.minimum(1, radius[active] / lengths[going])[:, None]
        found, new = visit(trials := W[active] + metric.draw(moves), heights[active])
        better, lengths = found > heights[active], np.linalg.norm(moves, axis=1)
        radius[active] = np.where(better, np.maximum(radius[active], 3 * lengths), lengths / 4)
        if len(moved := active[better]):
            W[moved], heights[moved] = trials[better], found[better]
            memory.add(moved, moves[better], G[moved] - new)
            G[moved] = new
    return W, heights


class _Memory:
    """Each climb's last steps s and changes of gradient y, which update the inverse curvature `scale` (k,) · I.

    The compact form of Byrd, Nocedal and Schnabel (1994) applies them all at once.
    """

    def __init__(self, scale: Array, d: int) -> None:
        self.scale, self.learned = scale, np.zeros(len(scale), bool)
        self.s, self.y = np.zeros((2, len(scale), _REMEMBERED, d))

    def add(self, climbs: Array, s: Array, y: Array) -> None:
        curved = np.vecdot(s, y) > 1e-3 * np.linalg.norm(s, axis=1) * np.linalg.norm(y, axis=1)
        # Where there is no curvature yet, stride out.
        self.scale[climbs[~curved]] *= 3
        self.y[climbs[~curved]] /= 3
        climbs, s, y = climbs[curved], s[curved], y[curved]
        self.scale[climbs], self.learned[climbs] = np.vecdot(s, y) / np.vecdot(y, y), True
        for kept, new in (self.s, s), (self.y, y):
            kept[climbs] = np.concatenate([kept[climbs, 1:], new[:, None]], axis=1)

    def solve(self, climbs: Array, gradients: Array) -> Array:
        s, y, scale = self.s[climbs], self.y[climbs], self.scale[climbs, None, None]
        products = s @ y.mT
        diagonal = np.diagonal(products, axis1=1, axis2=2)[..., None]
        upper = np.triu(products) + np.eye(_REMEMBERED) * (diagonal == 0)  # an empty place does nothing
        first = np.linalg.solve(upper, s @ gradients[..., None])
        moves = scale * (gradients[..., None] - y.mT @ first)
        return (moves + s.mT @ np.linalg.solve(upper.mT, diagonal * first - y @ moves))[..., 0]
