"""Ways to go uphill. Each returns its last point and promises nothing about it; `mode` does the checking."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from bayesapprox.core import policy
from bayesapprox.core.capabilities import SumOverRows
from bayesapprox.core.density import Density
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature
from bayesapprox.numerics.lbfgs import ascend
from bayesapprox.numerics.spectrum import Spectrum

_REMEMBERED = 16  # steps of a climb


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


def quasi_newton(density: Density, start: Array, rounds: int = 5) -> Array:
    """L-BFGS in unbounded coordinates, without their Jacobian, rescaled at each round."""
    bounds, u = density.bounds, density.bounds.unconstrain(start)
    free, step = type(bounds).free(len(u)), np.clip(10 * np.sqrt(density.noise), 1e-4, 1e-2)

    def f(U: Array) -> Array:
        return density.values(bounds.constrain(U) if bounds else U)

    level, widest = f(u[None])[0], np.zeros(len(u))
    for _ in range(rounds if np.isfinite(level + u.sum()) else 0):
        basis = np.diag(100 * derivatives.gradient_and_steps(f, u, free, density.noise)[1])
        if (np.diag(basis) < 1e-10 * (widest := np.maximum(widest, np.diag(basis)))).any():
            break  # it is far down the neck of a funnel, which has no end
        probes = step * np.vstack([basis.T, -basis.T])

        def rise(z: Array, u: Array = u, basis: Array = basis, probes: Array = probes) -> tuple[float, Array]:
            at = u + basis @ z
            if density.has_gradient:
                (value,), (gradient,) = density.values_and_gradients(bounds.constrain(at)[None])
                gradient = bounds.pullback(at, gradient) @ basis
            else:
                value, gradient = f(at[None])[0], np.subtract(*f(at + probes).reshape(2, -1)) / (2 * step)
            return value, np.nan_to_num(gradient, posinf=0, neginf=0)

        moved = u + basis @ ascend(rise, np.zeros(len(u)), 60 + 20 * min(len(u), 2 * policy.FEW), 1e-4).x
        gain = f(moved[None])[0] - level
        if gain > 0:
            u, level = moved, level + gain
        if not gain > 1.0:
            break
    return bounds.constrain(u) if np.isfinite(u).all() else start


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


def direct_search(density: Density, start: Array, scale: Array, rng: np.random.Generator) -> tuple[Array, bool]:
    """Nelder–Mead from fresh random simplices, for kinks and walls. Also says whether it stopped gaining."""
    w, level, d, quiet = start, height(density, start), len(start), 0
    for attempt in range(40):
        basis = scale[:, None] * np.linalg.qr(rng.normal(size=(d, d)))[0] * 10.0 ** -(attempt % 3)
        options = {
            "initial_simplex": np.eye(d + 1, d, -1),
            "xatol": 1e-7,
            "fatol": 1e-9,
            "adaptive": d > 2,
            "maxfev": 400 * d,
        }
        found = optimize.minimize(
            lambda z, w, basis: -height(density, w + basis @ z), np.zeros(d), (w, basis), "Nelder-Mead", options=options
        )
        quiet = quiet + 1 if -found.fun - level < 1e-6 else 0
        w, level = w + basis @ found.x, -found.fun
        if quiet == 3:
            return w, True
        if not np.abs(w).max() < 1e100:
            break
    return w, False


def curvature_at(density: Density, w: Array, free: Array) -> Spectrum | None:
    """Of −log density among the `free` weights; None if it is not finite."""
    A = -density.hessian_at(w)[np.ix_(free, free)]
    if not np.isfinite(A).all():
        return None
    curvature = Spectrum.from_matrix(A, 1e-12 if density.has_hessian else 1e-8)
    if not density.has_hessian and curvature.flat.sum() == 1 and free.all():
        curvature = _along_the_valley(density, w, curvature)
    M = rows.curvature_root(w) if curvature.values.min() <= 1e-7 and (rows := structure(density)) else None
    if M is None or not np.isfinite(M).all():
        return curvature
    M = M[:, free]
    rooted = Spectrum.from_root(M, 1e-24 if density.has_gradient else 1e-15)
    if density.concave or not rooted.positive:
        return curvature if curvature.values.min() < -1e-6 else rooted
    return rooted.plus(A - M.T @ M)


def _along_the_valley(density: Density, w: Array, curvature: Spectrum) -> Spectrum:
    """A curvature too slight for a differenced Hessian, as in a hierarchy's neck, may show along its own direction."""
    flat, steps = curvature.flat, np.array([0.01, 0.1])
    moves = np.outer(steps, curvature.root[:, flat])
    falls = 2 * height(density, w) - density.values(w + moves) - density.values(w - moves)
    near, far = curvature.floor * falls / steps**2
    # A level line whose direction is off by rounding climbs the valley's side, and looks curved by about this much.
    spurious = curvature.floor**2 / curvature.values[~flat].min(initial=1.0)
    if not (spurious > 0 and far > 1e4 * spurious and abs(near / far - 1) < 0.01):
        return curvature
    return replace(curvature, values=np.where(flat, far, curvature.values), floor=far / 100)


@dataclass(frozen=True, eq=False)
class Stop:
    """Where Newton's method stopped."""

    w: Array
    height: float
    free: Array  # the weights not held by a bound or an L1 kink
    curvature: Spectrum | None  # among the free weights
    step: Array  # the step that it would take next
    landing: bool  # whether that step would put a weight on a bound or a kink
    gain: float  # twice the rise that it expects of that step: the squared distance to the optimum, in sds


def newton(density: Density, start: Array, iterations: int = 200) -> Stop:
    """Newton's method within the bounds and the current orthant of the L1 part, with a line search."""
    w, level, l1, previous = start, height(density, start), density.l1, np.inf
    for iteration in range(iterations + 1):
        gradient, low, high = density.gradients(w[None])[0], density.bounds.low, density.bounds.high
        if l1.any():
            gradient = np.where(w == 0, np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0), gradient)
            side = np.where(w == 0, np.sign(gradient), np.sign(w))
            low = np.where((l1 > 0) & (side >= 0), np.maximum(low, 0), low)
            high = np.where((l1 > 0) & (side <= 0), np.minimum(high, 0), high)
        free, step = ~(((w <= low) & (gradient <= 0)) | ((w >= high) & (gradient >= 0))), np.zeros(len(w))
        if not free.any():
            return Stop(w, level, free, None, step, False, 0.0)
        curvature = curvature_at(density, w, free) if np.isfinite(gradient[free]).all() else None
        if curvature is None:
            return Stop(w, level, free, None, step, False, np.inf)
        step[free] = _step(curvature, gradient[free], (low - w)[free], (high - w)[free])
        # Land on an edge exactly, whatever the rounding.
        whole = np.where(
            step <= (low - w) * (1 - 1e-12), low, np.where(step >= (high - w) * (1 - 1e-12), high, w + step)
        )
        landing = bool((((whole == low) | (whole == high)) & (whole != w)).any())
        stop = Stop(w, level, free, curvature, step, landing, float(gradient[free] @ step[free]))
        # Convergence is quadratic, so a tiny gain that has stopped shrinking is rounding.
        if iteration == iterations or (
            not landing and (stop.gain < 1e-18 + density.noise / 10 or previous / 2 < stop.gain < 1e-9)
        ):
            break
        # A step that is lost in the rounding of the height changes the curvature by under a millionth.
        if density.concave and curvature.positive and not landing and stop.gain < min(1e-13 * abs(level), 1e-8):
            return replace(stop, w=whole)
        previous, slack = stop.gain, 1e-14 * abs(level) + 1e-9 * (stop.gain < 1e-7)
        for size in 0.3 ** np.arange(45):
            trial = whole if size == 1 else np.clip(w + size * step, low, high)
            if (found := height(density, trial)) > level - slack * (size == 1):
                break
        else:
            break
        w, level = trial, found
    return stop


def _step(curvature: Spectrum, gradient: Array, low: Array, high: Array) -> Array:
    """The step between `low` and `high` that maximises the quadratic model."""
    pull = curvature.root.T @ gradient
    pull[curvature.flat & (np.abs(curvature.directions.T @ gradient) < 1e-9)] = 0  # rounding would send it far away
    step = curvature.root @ pull
    if ((step >= low) & (step <= high)).all() or not np.isfinite(step).all():
        return step
    scale = curvature.scale
    within = optimize.lsq_linear(curvature.whitener / scale, pull, (low * scale, high * scale), "bvls", tol=1e-14)
    return np.where(within.active_mask < 0, low, np.where(within.active_mask > 0, high, within.x / scale))
