"""A verified mode: gradient and curvature are checked at the answer, and a failure is tried again from elsewhere."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesapprox.core.capabilities import Solvable
from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.errors import Improper, NoMode, NotApplicable, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import either
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.peak import is_large, local_peak
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.spectrum import involved

_RETRIES = 12
_STRIDE = 16  # with very many rows, Newton's first steps use one in this many
_SAME_HEIGHT = 1e-6  # nats: what two climbs to one optimum may differ by
_CONVERGED = 1e-7  # the squared distance to the optimum, in sds, that counts as none
_NOISY = 1e-3  # nats of noise, beyond which a Hessian by differences may be wrong by several per cent
_RESOLUTION = 1e-12  # a width this small beside the weight itself is a few thousand roundings
_SIMPLEX_LIMIT = 40  # weights; Nelder–Mead gets nowhere among more
_WITHOUT_A_MODE = "Sampling and mean-field-vi need no mode."


def find_mode(density: Density, rng: np.random.Generator, likelihood: bool = False) -> Mode:
    """The maximum reached from `init`: a peak, a corner or a plateau. That of a `likelihood` is called the MLE."""
    tried: list[Mode] = []
    for start in _starts(density, rng):
        tried.append(mode := local_mode(density, start, rng))
        if len(tried) == 1 and isinstance(declared := density.declared, Solvable):
            apparent = density.to_declared(mode.w) if mode.kind == "peak" else None
            if reason := declared.why_no_optimum(apparent):
                raise _no_mode(likelihood, "does not exist", reason, improper=True)
        highest = max(tried, key=lambda found: found.height)
        if mode.kind in ("peak", "corner") and mode.height >= highest.height - _SAME_HEIGHT:
            return mode
        # A plateau reached three times over is the answer, not bad luck.
        level = [m for m in tried if m.kind in ("flat", "ridge") and m.height > highest.height - _SAME_HEIGHT]
        # Among many weights a second climb is dear, and seldom ends otherwise.
        if density.concave or is_large(density) or len(level) >= 3 or sum(m.kind == "spike" for m in tried) >= 2:
            break
    if local := [mode for mode in tried if mode.kind in ("peak", "corner")]:
        warning = f"This optimum is only local: {_place(density, highest.w)} is higher, though {highest.reason}."
        return replace(max(local, key=lambda found: found.height), warnings=(warning,))
    if highest.kind == "flat":
        return highest
    if highest.kind == "spike":
        subject = "The MLE" if likelihood else "The posterior's mode"
        raise NoMode(f"{subject} cannot be found: {highest.reason}. {_WITHOUT_A_MODE}")
    if highest.kind != "failed":
        fault = "is not unique" if highest.kind == "ridge" else "does not exist"
        raise _no_mode(likelihood, fault, highest.reason, highest.kind == "ridge" or _keeps_its_mass(density, highest))
    raise NotConverged(
        f"The optimiser failed from {len(tried)} start{'s' * (len(tried) > 1)}. Its best point was "
        f"{_place(density, highest.w)}, where {highest.reason}. "
        + either("Try another init, bounds on the weights, or a regularizer.", "Try a narrower prior.")
    )


def _place(density: Density, w: Array) -> str:
    return f"w = {show(density.to_declared(w), density.names)}"


def _no_mode(likelihood: bool, fault: str, reason: str, improper: bool) -> NotApplicable:
    remedy = f"A proper prior{either(', such as Ridge(1.0) for a built-in model,', '')} gives a finite answer."
    if likelihood:
        return NoMode(f"The MLE {fault}: {reason}. {remedy}")
    if improper:
        return Improper(f"The posterior's mode {fault}: {reason}. The posterior is improper. {remedy}")
    return NoMode(f"The posterior's mode {fault}: {reason}. {_WITHOUT_A_MODE}")


@np.errstate(all="ignore")
def _keeps_its_mass(density: Density, end: Mode) -> bool:
    """Whether the way that never falls is endless and does not narrow, so that the mass along it is infinite."""
    if isinstance(density, Unconstrained) and not density._jacobian:
        return False
    far = end.w + 30 * end.onward
    narrowing = np.nan_to_num(np.log(_widths(density, end.w) / _widths(density, far)), nan=0, neginf=0, posinf=0)
    return climb.height(density, far) - end.height > narrowing.clip(0).sum() - 3


def _smoothed(density: Density, width: float) -> Density | None:
    rounded = rows.smoothed(width) if (rows := climb.structure(density.declared)) else None
    return density.around(rounded) if rounded and isinstance(density, Unconstrained) else rounded


def _starts(density: Density, rng: np.random.Generator) -> Iterator[Array]:
    """`init`, and then points scattered ever more widely about it, each weight on its own scale."""
    yield density.init
    bounds = density.bounds
    u = bounds.unconstrain(density.space.init)
    for spread in np.geomspace(0.2, 3, _RETRIES):
        noise = spread * rng.normal(size=(8, len(u)))
        candidates = bounds.constrain(np.where((u == 0) | bounds.logarithmic, u + noise, u * np.exp(noise)))
        heights = density.values(candidates)
        if heights.max() > -np.inf:
            yield candidates[heights.argmax()]


@np.errstate(all="ignore")
def local_mode(density: Density, start: Array, rng: np.random.Generator) -> Mode:
    """Climb from one start by whichever route suits the density, and say what was reached."""
    if is_large(density) and not density.space.constrained:
        return local_peak(density, start, rng)
    if _smoothed(density, 1.0):
        return _through_smoothing(density, start)
    w = _rough(_with_noise(density, start), start)
    # Newton's method would only creep further down such a neck, at the cost of a Hessian a step.
    if _has_run_into_a_bound(density, w) and (spike := _spike(density, w)):
        return spike
    density = _with_noise(density, w)
    if density.noise > _NOISY and (spike := _spike(density, w)):
        return spike
    mode = replace(_from_nearby(density, w, rng), noise=density.noise)
    if mode.kind == "peak" and density.noise > _NOISY:
        noisy = f"The log density has noise of about {density.noise:.1g}, as float32 or a loose solver gives"
        return replace(mode, warnings=(f"{noisy}, so its mode and curvature are rough.",))
    return mode


def _with_noise(density: Density, w: Array) -> Density:
    """The density, with derivatives that allow for the noise that it has around w."""
    return density if density.smooth or density.concave else density._with(noise=derivatives.noise(density.values, w))


def _from_nearby(density: Density, w: Array, rng: np.random.Generator) -> Mode:
    stop = _polish(density, w)
    for _ in range(5):
        if (higher := _higher_point(density, stop)) is None or _spike(density, stop.w):
            break
        stop = _polish(density, _rough(density, higher))
    mode = _classify(density, stop)
    # At the bottom of a neck, rounding makes the density look level.
    if mode.kind in ("flat", "ridge", "failed") and not density.concave and (spike := _spike(density, stop.w)):
        return spike
    if mode.kind != "failed" or density.smooth or len(w) > _SIMPLEX_LIMIT:
        return mode
    # Perhaps a kink or a wall of −∞, about which derivatives say nothing.
    widths = _widths(density, stop.w)
    w, settled = climb.direct_search(density, stop.w, np.where(np.isfinite(widths), widths, 1), rng)
    if spike := _spike(density, w):
        return spike
    if not settled or not np.isfinite(widths := _widths(density, w)).all():
        return mode
    if (again := _classify(density, climb.newton(density, w, 3))).kind == "peak":
        return again
    reason = "the log density has a kink, a wall of −∞ or no curvature there"
    if density.noise > _NOISY:
        reason = f"the log density has noise of about {density.noise:.1g}, as float32 or a loose solver gives"
    return Mode(w, climb.height(density, w), Dense(np.diag(widths)), "corner", reason)


def _spike(density: Density, w: Array) -> Mode | None:
    """The end of a climb that has gone into a singularity, if it has."""
    if (rising := _rises_to_a_bound(density, w)).any():
        reason = f"the density rises without limit towards the bound of {involved(1.0 * rising, density.names)}"
    elif (narrow := _has_narrowed(density, w)).any():
        which = involved(1.0 * narrow, density.names)
        reason = f"the density keeps rising as it narrows along {which}, as it does where a scale can go to zero"
    else:
        return None
    return Mode(w, climb.height(density, w), Dense(np.eye(len(w))), "spike", reason)


def _has_narrowed(density: Density, w: Array) -> Array:
    """Along which weights. A narrow kink is no singularity, unless the density was far wider where the search began."""
    widths, first = _widths(density, w), _widths(density, density.space.init, np.min)
    collapsed = np.isfinite(first) & (widths < 1e-4 * np.clip(np.abs(w), 1e-4 * first, first))
    return collapsed | (widths < _RESOLUTION * np.abs(w) + 1e-100)


def _has_run_into_a_bound(density: Density, w: Array) -> bool:
    """Whether a weight has come a million times nearer to a bound than it began, and still gains by going on."""
    gap, first = (np.minimum(at - density.bounds.low, density.bounds.high - at) for at in (w, density.space.init))
    near = gap < 1e-6 * first
    return not density.concave and bool(near.any() and (near & _rises_to_a_bound(density, w)).any())


@np.errstate(all="ignore")
def _rises_to_a_bound(density: Density, w: Array) -> Array:
    """Along which weights the log density gains as much each time that the gap to the nearer bound shrinks tenfold."""
    low, high, rising = density.bounds.low, density.bounds.high, np.zeros(len(w), bool)
    for j in np.flatnonzero(density.bounds.bounded):
        end, points = low[j] if w[j] - low[j] < high[j] - w[j] else high[j], np.tile(w, (3, 1))
        gap = max(abs(w[j] - end), 1e-12 * abs(end), 1e-200)  # the climb may have used up every digit
        points[:, j] = end + (gap if end == low[j] else -gap) * np.array([1, 0.1, 0.01])
        first, second = np.diff(density.values(points))
        rising[j] = second > 0.8 * first > 1e-3
    return rising


def _rough(density: Density, start: Array) -> Array:
    """A point from which Newton's method is safe."""
    if density.concave:
        if not ((rows := climb.structure(density)) and (few := rows.thinned(_STRIDE))):
            return start
        # Newton's first steps are as good on a part of the rows.
        near = climb.newton(few, start, 6).w
        density.meter.charge(few.meter.spent // _STRIDE)
        return max(start, near, key=lambda w: climb.height(density, w))
    declared = density.declared
    if not declared.space.blocks and climb.is_least_squares(declared, density.to_declared(start)):
        w = climb.least_squares(declared, density.to_declared(start))
        if declared is density:
            return w
        u = declared.bounds.unconstrain(w)
        start = u if np.isfinite(u).all() and climb.height(density, u) > climb.height(density, start) else start
    return climb.quasi_newton(density, start)


def _polish(density: Density, w: Array) -> climb.Stop:
    # Where the misfit is tiny, the residuals have already resolved more than the log density can.
    if not density.concave and climb.is_least_squares(density, w):
        stop = climb.newton(density, w, 0)
        if stop.gain < 1e-14 and not stop.landing:
            return stop
    return climb.newton(density, w, 200 if density.has_hessian else 30)


def _through_smoothing(density: Density, start: Array) -> Mode:
    """Follow the optimum as the kinks are rounded off less and less, as an interior-point method does."""
    w, curvature = start, None
    for width in 10.0 ** np.arange(0 if not density.concave else 4, -10, -1):
        rounded = _smoothed(density, width)
        assert rounded
        stop = climb.newton(rounded, _rough(rounded, w) if width >= 1 else w)
        w = stop.w
        if width == 1:
            if (soft := _classify(rounded, stop)).kind not in ("peak", "corner"):
                return soft
            curvature = soft.curvature
    assert curvature
    if not stop.gain < 1e-4:
        return Mode(w, climb.height(density, w), curvature, "failed", "the gradient is not zero")
    return Mode(w, climb.height(density, w), curvature, "corner", "the energy has a kink there")


def _higher_point(density: Density, stop: climb.Stop) -> Array | None:
    """A way off a saddle, if Newton's method stopped on one."""
    if density.concave or stop.curvature is None or stop.curvature.values.min() >= -stop.curvature.floor:
        return None
    direction = np.zeros(len(stop.w))
    direction[stop.free] = stop.curvature.root[:, stop.curvature.values.argmin()]
    points = stop.w + np.outer(np.outer([1, -1], 0.3 ** np.arange(12)), direction)
    heights = density.values(points)
    return points[heights.argmax()] if heights.max() > stop.height + 1e-9 else None


def _widths(density: Density, w: Array, side: Any = np.max) -> Array:
    """How far each weight can move alone, on its wider `side`, before the log density has fallen by ½."""
    scale = np.where(w == 0, 1, np.abs(w)) / 100
    return scale * side(derivatives.reach(density.values, w, np.diag(scale)), axis=0)


def _classify(density: Density, stop: climb.Stop) -> Mode:
    w, curvature = stop.w, stop.curvature
    root = np.eye(len(w))
    if curvature is not None:
        root[np.ix_(stop.free, stop.free)] = curvature.root
    mode = Mode(w, stop.height, Dense(root))
    converged = stop.gain < _CONVERGED + 30 * density.noise + 1e-13 * abs(stop.height)
    if converged and curvature is not None and not curvature.positive:
        if not curvature.flat[curvature.values <= curvature.floor].all() and _higher_point(density, stop) is not None:
            return replace(mode, kind="failed", reason="the curvature is that of a saddle")
        # Far along an asymptote the density is level to rounding.
        ways = np.vstack([w - density.space.init, np.diag(w - density.space.init)])
        ways = ways[:0] if density.concave else ways[density.values(w - ways) < stop.height - _SAME_HEIGHT]
        if len(ways) and (endless := _never_falls(density, stop, ways, np.ones(len(w)))):
            return endless
        return _plateau(density, stop, mode)
    if not (density.concave and density.smooth) and (endless := _rises_for_ever(density, stop, root)):
        return endless
    if not converged:
        return replace(mode, kind="failed", reason="the gradient is not zero")
    if not stop.free.all():
        held, at_bound = ~stop.free, (w <= density.bounds.low) | (w >= density.bounds.high)
        root[held, held] = np.nan_to_num(_widths(density, w)[held], posinf=1)
        bounded = bool((held & at_bound).any())
        which = involved(1.0 * (held & at_bound if bounded else held), density.names)
        reason = (
            f"it lies on the bound of {which}" if bounded else f"it lies on the L1 prior's kink, at zero in {which}"
        )
        warnings = (f"The optimum is no smooth peak: {reason}.",) * bounded
        return Mode(w, stop.height, Dense(root), "corner", reason, warnings)
    if not density.smooth and density.roughness is None and not _is_parabolic(density, mode):
        which = involved(np.ones(len(w)), density.names)
        return replace(mode, kind="failed", reason=f"the curvature along {which} is unclear")
    return mode


def _plateau(density: Density, stop: climb.Stop, mode: Mode) -> Mode:
    """Tell a level stretch that ends, which can still be sampled, from one that does not."""
    assert stop.curvature
    reason = stop.curvature.describe(np.array(density.names)[stop.free].tolist())
    level = np.flatnonzero(stop.free)[stop.curvature.values <= stop.curvature.floor]
    directions = mode.root[:, level].T
    lengths = derivatives.reach(density.values, stop.w, directions).max(0)
    ends = stop.w + 2 * np.nan_to_num(lengths, posinf=0)[:, None] * directions
    # A level line that is known only to rounding meets the valley's side in the end; a true wall comes much sooner.
    walled = (
        (lengths < 1e-2)
        | ((density.values(ends) == -np.inf) & (lengths < np.inf))
        | (not density.smooth and lengths.max() < 1)
    )
    if not walled.all():
        return replace(mode, kind="ridge", reason=reason)
    root = mode.root.copy()
    root[:, level] *= lengths
    return replace(mode, curvature=Dense(root), kind="flat", reason=reason)


def _rises_for_ever(density: Density, stop: climb.Stop, root: Array) -> Mode | None:
    """On an asymptote the gradient vanishes too. Go on the way that the search was heading, and see if it falls."""
    if stop.curvature is None:
        return None
    onward = [stop.step / np.sqrt(stop.gain)] if stop.gain > 0 else []
    # A climb that began at the mode has come no way at all, and over so short a way nothing falls.
    come = stop.w - density.space.init
    come /= min(np.linalg.norm(stop.curvature.whitener @ come[stop.free]), 1) or 1
    directions = np.array([*onward, come, *root.T[stop.free], *-root.T[stop.free]])
    return _never_falls(
        density, stop, directions[np.isfinite(directions).all(1) & directions.any(1)], np.abs(root).max(1)
    )


def _never_falls(density: Density, stop: climb.Stop, directions: Array, scale: Array) -> Mode | None:
    for distance in (1.0, 30.0, 1e3):
        directions = directions[density.values(stop.w + distance * directions) > stop.height - 1e-4 - 5 * density.noise]
        if not len(directions):
            return None
    reason = f"the density never falls along {involved(np.abs(directions[0]) / scale, density.names)}"
    return Mode(stop.w, stop.height, Dense(np.diag(scale)), "endless", reason, onward=directions[0])


def _is_parabolic(density: Density, mode: Mode) -> bool:
    """Whether the density falls as its Hessian says, at two small distances in a row. At a kink it cannot at both.

    On a curved ridge the distances must be very small, and with noise they cannot be.
    """
    least, fitted = np.sqrt(300 * replace(mode, noise=density.noise).resolution), False
    steps = [step for step in (2e-2, 2e-3, 2e-4, 2e-5) if step > least]
    for step in steps if len(steps) > 1 else (3 * least, least):
        falls = mode.height - density.values(mode.w + step * np.vstack([mode.root.T, -mode.root.T]))
        ratios = falls.reshape(2, -1).sum(0) / step**2
        # With noise far above the misfit, one sd of a least-squares fit can be a long way.
        fits = bool((ratios > 0 if climb.is_least_squares(density, mode.w) else np.abs(ratios - 1) < 0.25).all())
        if fits and fitted:
            return True
        fitted = fits
    return False
