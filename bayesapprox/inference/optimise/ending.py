"""The one judgement of where a climb ended: on a peak, a corner or a plateau, or at no maximum at all."""

from dataclasses import replace

import numpy as np

from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.newton import Shape, Stop
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense, LowRank
from bayesapprox.numerics.spectrum import involved

#: Two climbs to one optimum may differ by this many nats.
SAME_HEIGHT = 1e-6
#: A width this small beside the weight itself is a few thousand roundings.
_RESOLUTION = 1e-12
#: A gap or a width that has shrunk by this factor since the start suggests a funnel.
_COLLAPSED = 1e-6
#: Where gradients suggest which weights have narrowed, this many of them are measured exactly.
_SUSPECTS = 8
#: In coordinates without bounds: how far a weight must have come to be near a bound, and the steps on towards it.
_FAR, _ONWARD = 3.0, np.array([1.0, 2.0, 4.0, 8.0, 16.0])
#: A weight with fewer nats than this left to gain has reached its bound.
_LEFT_TO_GAIN = 1e-2


def judge(density: Density, stop: Stop) -> Mode:
    """What kind of place Newton's method stopped at."""
    shape = stop.shape
    mode = Mode(stop.w, stop.height, shape.curvature if shape else LowRank.diagonal(np.ones(len(stop.w))))
    converged = stop.has_converged(density.noise)
    if converged and shape and len(shape.level):
        if off_a_saddle(density, stop) is not None:
            return replace(mode, kind="failed", reason="the curvature is that of a saddle")
        return _level_asymptote(density, stop) or _plateau(density, stop, shape)
    if shape and not (density.concave and density.smooth) and (endless := _asymptote(density, stop, shape)):
        return endless
    if not converged:
        return replace(mode, kind="failed", reason="the gradient is not zero")
    may_hide_kinks = not density.smooth and density.roughness is None and not density.l1.any()
    if shape and may_hide_kinks and not _is_parabolic(density, mode, shape):
        which = involved(np.abs(shape.axes / shape.widths).max(0), density.names)
        return replace(mode, kind="failed", reason=f"the curvature along {which} is unclear")
    return mode if stop.free.all() else _corner(density, mode, ~stop.free)


def off_a_saddle(density: Density, stop: Stop) -> Array | None:
    """A higher point, if Newton's method stopped on a saddle."""
    if density.concave or stop.shape is None or stop.shape.negative is None:
        return None
    return _highest_above(
        density, stop, stop.w + np.outer(np.outer([1, -1], 0.3 ** np.arange(12)), stop.shape.negative)
    )


def _highest_above(density: Density, stop: Stop, points: Array) -> Array | None:
    heights = density.values(points)
    return points[heights.argmax()] if heights.max() > stop.height + 1e-9 + 1e-14 * abs(stop.height) else None


# Maxima on a bound.


def keeps_the_maximum(density: Density) -> bool:
    """Whether these are coordinates without bounds in which a maximum on a bound lies infinitely far away."""
    return isinstance(density, Unconstrained) and not density._jacobian


def onto_bounds(density: Density, w: Array) -> tuple[Array, Array]:
    """The point w with the weights that are only creeping on towards a bound taken there, and which those are (d,).

    Along such a weight the declared weights come to rest, and the density rises to a finite limit.
    """
    held = np.zeros(len(w), bool)
    if not keeps_the_maximum(density):
        return w, held
    come = w - density.init
    for j in np.flatnonzero(np.abs(come) > _FAR):
        points = np.tile(w, (1 + len(_ONWARD), 1))
        points[1:, j] += np.sign(come[j]) * _ONWARD
        first, second = np.abs(np.diff(density.to_declared(points[:3]), axis=0)).max(1)
        if not second <= 0.6 * first:
            continue
        heights = density.values(points)
        # Far enough out, a weight rounds onto its bound, where the density is taken as zero.
        rises = heights[heights > -np.inf] - heights[0]
        if len(rises) and rises.min() > -1e-9 - 1e-14 * abs(heights[0]) and rises.max() < _LEFT_TO_GAIN:
            held[j] = True
            w = points[heights > -np.inf][-1]
    return w, held


def off_a_bound(density: Density, stop: Stop, held: Array) -> Array | None:
    """A higher point further in. Near a bound the gradient vanishes in these coordinates, whichever way it points."""
    for j in np.flatnonzero(held):
        points = np.tile(stop.w, (16, 1))
        points[:, j] = density.init[j] + np.sign(stop.w[j] - density.init[j]) * np.linspace(-2, 20, len(points))
        if (higher := _highest_above(density, stop, points)) is not None:
            return higher
    return None


def _corner(density: Density, mode: Mode, held: Array) -> Mode:
    at_bound = (mode.w <= density.bounds.low) | (mode.w >= density.bounds.high)
    at_bound = held & (at_bound | (keeps_the_maximum(density) & (density.l1 == 0)))
    if isinstance(mode.curvature, Dense):
        root = mode.curvature.root.copy()
        root[held, held] = np.nan_to_num(climb.exact_widths(density, mode.w, held), posinf=1)
        mode = replace(mode, curvature=Dense(root))
    if not at_bound.any():
        reason = f"it lies on the L1 prior's kink, at zero in {involved(1.0 * held, density.names)}"
        return replace(mode, kind="corner", reason=reason)
    reason = f"it lies on the bound of {involved(1.0 * at_bound, density.names)}"
    return replace(mode, kind="corner", reason=reason, warnings=(f"The optimum is no smooth peak: {reason}.",))


# Singularities, as in the neck of a funnel.


def spike(density: Density, w: Array) -> Mode | None:
    """The end of a climb that has gone into a singularity, if it has."""
    if (rising := _rises_to_a_bound(density, w)).any():
        reason = f"the density rises without limit towards the bound of {involved(1.0 * rising, density.names)}"
    elif (narrow := _has_narrowed(density, w)).any():
        which = involved(1.0 * narrow, density.names)
        reason = f"the density keeps rising as it narrows along {which}, as in a funnel where a scale can go to zero"
    else:
        return None
    return Mode(w, climb.height(density, w), LowRank.diagonal(np.ones(len(w))), "spike", reason)


def may_be_in_a_neck(density: Density, w: Array) -> bool:
    """A cheap sign that Newton's method would only creep further down a funnel, at the cost of a Hessian a step."""
    if density.concave:
        return False
    gap, first = (np.minimum(at - density.bounds.low, density.bounds.high - at) for at in (w, density.space.init))
    near = gap < _COLLAPSED * first
    if near.any() and (near & _rises_to_a_bound(density, w)).any():
        return True
    if not climb.widths_by_gradient(density):
        return False
    free, u = climb.without_bounds(density, w)
    if not np.isfinite(u).all():
        return False
    widths = climb.rough_widths(free, u)
    # A narrow peak differs from a neck in that the climb has come to rest on it.
    if not np.abs(free.gradients(u[None])[0] * widths).max() > 1e-2:
        return False
    return bool((widths < 100 * _COLLAPSED * climb.rough_widths(free, free.init)).any())


def _has_narrowed(density: Density, w: Array) -> Array:
    """Along which weights. A narrow kink is no singularity, unless the density was far wider where the search began."""
    suspects = np.ones(len(w), bool)
    free, u = climb.without_bounds(density, w)
    if climb.widths_by_gradient(density) and len(u) == len(w) and np.isfinite(u).all():
        shrinkage = climb.rough_widths(free, u) / climb.rough_widths(free, free.init)
        suspects[np.argsort(shrinkage)[_SUSPECTS:]] = False
    widths = climb.exact_widths(density, w, suspects)
    first = climb.exact_widths(density, density.space.init, suspects, np.min)
    size = np.abs(w[suspects])
    collapsed = np.isfinite(first) & (widths < 1e-4 * np.clip(size, 1e-4 * first, first))
    narrowed = np.zeros(len(w), bool)
    narrowed[suspects] = collapsed | (widths < _RESOLUTION * size + 1e-100)
    return narrowed


@np.errstate(all="ignore")
def _rises_to_a_bound(density: Density, w: Array) -> Array:
    """Along which weights the log density gains as much each time that the gap to the nearer bound shrinks tenfold."""
    low, high = density.bounds.low, density.bounds.high
    rising = np.zeros(len(w), bool)
    for j in np.flatnonzero(density.bounds.bounded):
        end = low[j] if w[j] - low[j] < high[j] - w[j] else high[j]
        gap = max(abs(w[j] - end), 1e-12 * abs(end), 1e-200)  # the climb may have used up every digit
        points = np.tile(w, (3, 1))
        points[:, j] = end + (gap if end == low[j] else -gap) * np.array([1, 0.1, 0.01])
        first, second = np.diff(density.values(points))
        rising[j] = second > 0.8 * first > 1e-3
    return rising


# Asymptotes and plateaus.


def _asymptote(density: Density, stop: Stop, shape: Shape) -> Mode | None:
    """On an asymptote the gradient vanishes too. Go on the way that the search was heading, and see if it falls."""
    sd = np.where(stop.free, shape.curvature.sd(), 1)
    onward = [stop.step / np.sqrt(stop.gain)] if stop.gain > 0 else []
    # A climb that began at the mode has come no way at all, and over so short a way nothing falls.
    come = _way_come(density, stop)
    come /= min(np.abs(come / sd)[stop.free].max(), 1) or 1
    directions = np.array([*onward, come, *shape.axes, *-shape.axes])
    return _never_falls(density, stop, directions[np.isfinite(directions).all(1) & directions.any(1)], sd)


def _way_come(density: Density, stop: Stop) -> Array:
    come = stop.w - density.space.init
    return come * stop.free if keeps_the_maximum(density) else come


def _level_asymptote(density: Density, stop: Stop) -> Mode | None:
    """Far along an asymptote the density is level to rounding. It was lower on the way there."""
    if density.concave:
        return None
    assert stop.shape
    come = _way_come(density, stop)
    # Among many weights, only those that take part in the level directions are tried alone.
    shares = np.abs(stop.shape.level / stop.shape.widths).max(0)
    alone = np.argsort(-shares)[:_SUSPECTS] if climb.is_large(density) else np.arange(len(come))
    ways = np.vstack([come, come * (alone[:, None] == np.arange(len(come)))])
    ways = ways[density.values(stop.w - ways) < stop.height - SAME_HEIGHT]
    return _never_falls(density, stop, ways, np.ones(len(come)))


def _never_falls(density: Density, stop: Stop, directions: Array, scale: Array) -> Mode | None:
    for distance in (1.0, 30.0, 1e3):
        if len(directions):
            heights = density.values(stop.w + distance * directions)
            directions = directions[heights > stop.height - 1e-4 - 5 * density.noise]
    if not len(directions):
        return None
    reason = f"the density never falls along {involved(np.abs(directions[0]) / scale, density.names)}"
    return Mode(stop.w, stop.height, LowRank.diagonal(scale), "endless", reason, onward=directions[0])


def _plateau(density: Density, stop: Stop, shape: Shape) -> Mode:
    """Tell a level stretch that ends, which can still be sampled, from one that does not."""
    moves = np.abs(shape.level / shape.widths)
    reason = f"the direction along {involved((moves / moves.max(1, keepdims=True)).max(0), density.names)} is flat"
    lengths = derivatives.reach(density.values, stop.w, shape.level).max(0)
    ends = stop.w + 2 * np.nan_to_num(lengths, posinf=0)[:, None] * shape.level
    # A level line that is known only to rounding meets the valley's side in the end; a true wall comes much sooner.
    walled = (
        (lengths < 1e-2)
        | ((density.values(ends) == -np.inf) & (lengths < np.inf))
        | (not density.smooth and lengths.max() < 1)
        # Without the whole spectrum, a direction along which the density falls at all may be a very wide peak.
        | (not isinstance(shape.curvature, Dense) and lengths.max() < np.inf)
    )
    if not walled.all():
        return Mode(stop.w, stop.height, shape.curvature, "ridge", reason)
    curvature = shape.curvature
    if isinstance(curvature, Dense):
        root = curvature.root.copy()
        for direction, length in zip(shape.level, lengths, strict=True):
            root[:, (direction == curvature.root.T).all(1)] *= length
        curvature = Dense(root)
    return Mode(stop.w, stop.height, curvature, "flat", reason)


def _is_parabolic(density: Density, mode: Mode, shape: Shape) -> bool:
    """Whether the density falls as its Hessian says, at two small distances in a row. At a kink it cannot at both.

    On a curved ridge the distances must be very small, and with noise they cannot be.
    """
    # A sum over many weights is rounded many times.
    least = np.sqrt(300 * replace(mode, noise=density.noise).resolution * max(1, np.sqrt(len(mode.w)) / 2))
    steps = [step for step in (2e-2, 2e-3, 2e-4, 2e-5) if step > least]
    fitted = False
    for step in steps if len(steps) > 1 else (3 * least, least):
        falls = mode.height - density.values(mode.w + step * np.vstack([shape.axes, -shape.axes]))
        ratios = falls.reshape(2, -1).sum(0) / step**2
        # With noise far above the misfit, one sd of a least-squares fit can be a long way.
        fits = bool((ratios > 0 if climb.is_least_squares(density, mode.w) else np.abs(ratios - 1) < 0.25).all())
        if fits and fitted:
            return True
        fitted = fits
    return False
