"""Newton's method, which finishes a climb and measures the curvature where it stops."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from bayesapprox.core.density import Density
from bayesapprox.inference.optimise.climb import height, is_large, structure, whitened_ascent
from bayesapprox.inference.optimise.hessian import FLAT, Hessian, NotPositive
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, Dense, LowRank
from bayesapprox.numerics.spectrum import Spectrum

#: The squared distance to the optimum, in sds, that counts as none.
_CONVERGED = 1e-6
#: Beyond this many nats of noise, a Hessian by differences may be wrong by several per cent.
NOISY = 1e-3
#: Among many weights: the most Hessians that are taken, and the iterations of L-BFGS between two of them.
_MOST_HESSIANS, _ITERATIONS_BETWEEN = 5, 200
#: Up to this many weights, a direction that seems flat is measured again from the whole spectrum.
_MOST_FOR_SPECTRUM = 1000
#: Among many weights, the number that are tested for a kink.
_SUSPECTS = 4


@dataclass(frozen=True, eq=False)
class Shape:
    """The curvature of −log density among the weights that are free to move. Each direction has all d entries."""

    #: Negative curvature counts by its size in this, and none as the least that could have been measured.
    curvature: Curvature
    #: Directions (k, d), each one sd long, along which the density is to be tested against the curvature.
    axes: Array
    #: The directions (k, d) whose curvature is not positive, and the one of these that is the most plainly negative.
    level: Array
    negative: Array | None
    #: Each weight's sd if the others were fixed, (d,).
    widths: Array


@dataclass(frozen=True, eq=False)
class Stop:
    """Where Newton's method stopped. `shape` is None if no weight is free, or if the curvature is not finite."""

    w: Array
    height: float
    #: The weights that no bound or L1 kink holds.
    free: Array
    shape: Shape | None
    #: The step that it would take next, and whether that would put a weight on a bound or a kink.
    step: Array
    landing: bool
    #: Twice the rise that it expects of that step: the squared distance to the optimum, in sds.
    gain: float

    def has_converged(self, noise: float) -> bool:
        return self.gain < _CONVERGED + 30 * noise + 1e-13 * abs(self.height)


def newton(density: Density, start: Array, iterations: int = 200, held: Array | None = None) -> Stop:
    """Newton's method within the bounds and the current orthant of the L1 part. The weights `held` (d,) stay."""
    movable = np.ones(len(start), bool) if held is None else ~held
    if not is_large(density) or density.space.constrained:
        return _with_every_hessian(density, start, iterations, movable)
    iterations = min(iterations, _MOST_HESSIANS - 1)
    stop = _with_few_hessians(density, start, iterations, movable)
    seems_flat = stop.shape is not None and len(stop.shape.level) and stop.shape.negative is None
    if seems_flat and len(start) <= _MOST_FOR_SPECTRUM:
        return _with_every_hessian(density, stop.w, iterations, movable)
    return stop


def _with_every_hessian(density: Density, start: Array, iterations: int, movable: Array) -> Stop:
    """Each step maximises the quadratic model within the bounds, and is shortened until it gains."""
    w = start
    level = height(density, start)
    previous_gain = np.inf
    for iteration in range(iterations + 1):
        gradient, low, high = _in_orthant(density, w)
        free = movable & ~(((w <= low) & (gradient <= 0)) | ((w >= high) & (gradient >= 0)))
        step = np.zeros(len(w))
        if not free.any():
            return Stop(w, level, free, None, step, False, 0.0)
        spectrum = _spectrum_at(density, w, free) if np.isfinite(gradient[free]).all() else None
        if spectrum is None:
            return Stop(w, level, free, None, step, False, np.inf)
        step[free] = _step(spectrum, gradient[free], (low - w)[free], (high - w)[free])
        # Land on an edge exactly, whatever the rounding.
        whole = np.where(
            step <= (low - w) * (1 - 1e-12), low, np.where(step >= (high - w) * (1 - 1e-12), high, w + step)
        )
        landing = bool((((whole == low) | (whole == high)) & (whole != w)).any())
        gain = float(gradient[free] @ step[free])
        stop = Stop(w, level, free, None, step, landing, gain)
        # Convergence is quadratic, so a tiny gain that has stopped shrinking is rounding.
        is_rounding = gain < 1e-18 + density.noise / 10 or previous_gain / 2 < gain < 1e-9
        if iteration == iterations or (is_rounding and not landing):
            break
        # A step that is lost in the rounding of the height changes the curvature by under a millionth.
        if density.concave and spectrum.positive and not landing and gain < min(1e-13 * abs(level), 1e-8):
            stop = replace(stop, w=whole)
            break
        previous_gain = gain
        slack = 1e-14 * abs(level) + 1e-9 * (gain < 1e-7)
        for size in 0.3 ** np.arange(45):
            trial = whole if size == 1 else np.clip(w + size * step, low, high)
            if (found := height(density, trial)) > level - slack * (size == 1):
                break
        else:
            break
        w = trial
        level = found
    assert spectrum
    return replace(stop, shape=_shape(spectrum, free))


def _in_orthant(density: Density, w: Array) -> tuple[Array, Array, Array]:
    """The gradient on the side of each L1 kink to which it leads, and the bounds that keep a step on that side."""
    gradient = density.gradients(w[None])[0]
    low, high = density.bounds.low, density.bounds.high
    if (l1 := density.l1).any():
        gradient = np.where(w == 0, np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0), gradient)
        side = np.where(w == 0, np.sign(gradient), np.sign(w))
        low = np.where((l1 > 0) & (side >= 0), np.maximum(low, 0), low)
        high = np.where((l1 > 0) & (side <= 0), np.minimum(high, 0), high)
    return gradient, low, high


def _step(curvature: Spectrum, gradient: Array, low: Array, high: Array) -> Array:
    """The step between `low` and `high` that maximises the quadratic model."""
    slope = curvature.root.T @ gradient
    slope[curvature.flat & (np.abs(curvature.directions.T @ gradient) < 1e-9)] = 0  # rounding would send it far away
    step = curvature.root @ slope
    if ((step >= low) & (step <= high)).all() or not np.isfinite(step).all():
        return step
    scale = curvature.scale
    within = optimize.lsq_linear(curvature.whitener / scale, slope, (low * scale, high * scale), "bvls", tol=1e-14)
    return np.where(within.active_mask < 0, low, np.where(within.active_mask > 0, high, within.x / scale))


def _spectrum_at(density: Density, w: Array, free: Array) -> Spectrum | None:
    """Of −log density among the `free` weights; None if it is not finite."""
    A = -density.hessian_at(w)[np.ix_(free, free)]
    if not np.isfinite(A).all():
        return None
    curvature = Spectrum.from_matrix(A, 1e-12 if density.has_hessian else 1e-8)
    if density.noise > NOISY and not density.has_gradient and free.all():
        curvature = _through_the_noise(density, w, curvature)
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


def _through_the_noise(density: Density, w: Array, rough: Spectrum) -> Spectrum:
    """The curvature again, by differences over one sd along each of its own axes, where noise does the least harm."""
    d = len(w)
    pairs = (rough.root.T[:, None] + np.array([1, -1])[:, None, None, None] * rough.root.T).reshape(-1, d)
    sums, differences = (density.values(w + pairs) + density.values(w - pairs)).reshape(2, d, d)
    A = rough.whitener.T @ (differences - sums) @ rough.whitener / 4
    return Spectrum.from_matrix(A, rough.floor) if np.isfinite(A).all() else rough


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


def _shape(spectrum: Spectrum, free: Array) -> Shape:
    root = np.eye(len(free))
    root[np.ix_(free, free)] = spectrum.root
    axes = root.T[free]
    widths = np.ones(len(free))
    widths[free] = 1 / spectrum.scale
    negative = axes[spectrum.values.argmin()] if spectrum.values.min() < -spectrum.floor else None
    return Shape(Dense(root), axes, axes[spectrum.values <= spectrum.floor], negative, widths)


def _with_few_hessians(density: Density, w: Array, iterations: int, free: Array) -> Stop:
    """Each step is a run of L-BFGS in the coordinates that the last Hessian whitens."""
    rng = np.random.default_rng(0)
    widths = np.where(free, 1.0, 0.0)
    for iteration in range(iterations + 1):
        hessian = Hessian(density, w, widths).equilibrated(rng)
        widths = hessian.scale
        (level,), (gradient,) = density.values_and_gradients(w[None])
        gradient = np.where(free, gradient, 0)
        shape = _shape_from_products(hessian, rng)
        if shape is None or not np.isfinite(gradient).all():
            return Stop(w, level, free, None, np.zeros(len(w)), False, np.inf)
        step = shape.curvature.solve(gradient)
        stop = Stop(w, float(level), free, shape, step, False, float(gradient @ step))
        if iteration == iterations or stop.has_converged(density.noise) or shape.negative is not None:
            break
        w, reached, _ = whitened_ascent(density, w, shape.curvature, _ITERATIONS_BETWEEN, 1e-7)
        if not reached > level:
            break
    return stop


def _shape_from_products(hessian: Hessian, rng: np.random.Generator) -> Shape | None:
    widths = np.where(hessian.scale > 0, hessian.scale, 1)
    none = np.empty((0, len(widths)))
    try:
        curvature = hessian.curvature(rng)
    except NotPositive as found:
        direction = found.direction * hessian.scale / np.sqrt(max(-found.value, 10 * FLAT))
        negative = direction if found.value < -100 * FLAT else None
        return Shape(LowRank.diagonal(hessian.scale), none, direction[None], negative, widths)
    except ValueError:  # it is not finite
        return None
    return Shape(
        curvature, none if hessian.density.smooth else hessian.least_steady(_SUSPECTS, rng), none, None, widths
    )
