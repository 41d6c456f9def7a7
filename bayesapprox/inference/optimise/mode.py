"""A verified mode: gradient and curvature are checked at the answer, and a failure is tried again from elsewhere."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesapprox.core.capabilities import Solvable
from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.errors import Improper, NoMode, NotApplicable, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.core.sharing import shared_work
from bayesapprox.core.wording import either
from bayesapprox.inference.optimise import climb, ending, kinks
from bayesapprox.inference.optimise.newton import NOISY, Stop, newton
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.curvature import Dense

#: The most further starts, and the most times that one climb goes on from a saddle or a bound.
_RETRIES, _ESCAPES = 12, 5
#: With very many rows, Newton's first steps use one in this many.
_STRIDE = 16
_WITHOUT_A_MODE = "Sampling and mean-field-vi need no mode."
#: What a user should know when the mode of all the weights at once is missing or of no use.
FOR_A_HIERARCHY = (
    "If the model is a hierarchy, use marginal-laplace, which integrates the effects out first, as INLA and lme4 do. "
    "This is about the joint mode of all the weights, and is no verdict on them."
)


def find_mode(density: Density, rng: np.random.Generator, likelihood: bool = False) -> Mode:
    """The maximum reached from `init`: a peak, a corner or a plateau. That of a `likelihood` is called the MLE."""
    tried: list[Mode] = []
    for start in _starts(density, rng):
        mode = (local_mode if tried else _shared_climb)(density, start, rng)
        tried.append(mode)
        if len(tried) == 1 and isinstance(declared := density.declared, Solvable):
            apparent = density.to_declared(mode.w) if mode.kind == "peak" else None
            if reason := declared.why_no_optimum(apparent):
                raise _no_mode(likelihood, "does not exist", reason, improper=True)
        highest = max(tried, key=lambda found: found.height)
        if mode.kind in ("peak", "corner") and mode.height >= highest.height - ending.SAME_HEIGHT:
            return mode
        # A plateau reached three times over is the answer, not bad luck.
        level = [m for m in tried if m.kind in ("flat", "ridge") and m.height > highest.height - ending.SAME_HEIGHT]
        # Among many weights a second climb is expensive, and seldom ends otherwise.
        if density.concave or climb.is_large(density) or len(level) >= 3 or sum(m.kind == "spike" for m in tried) >= 2:
            break
    if local := [mode for mode in tried if mode.kind in ("peak", "corner")]:
        warning = f"This optimum is only local: {_place(density, highest.w)} is higher, though {highest.reason}."
        return replace(max(local, key=lambda found: found.height), warnings=(warning,))
    if highest.kind == "flat":
        return highest
    if highest.kind == "spike":
        subject = "The MLE" if likelihood else "The posterior's mode"
        hierarchy = f" {FOR_A_HIERARCHY}" if may_be_a_hierarchy(density) and not likelihood else ""
        raise NoMode(f"{subject} cannot be found: {highest.reason}.{hierarchy} {_WITHOUT_A_MODE}")
    if highest.kind != "failed":
        fault = "is not unique" if highest.kind == "ridge" else "does not exist"
        raise _no_mode(likelihood, fault, highest.reason, highest.kind == "ridge" or _keeps_its_mass(density, highest))
    raise NotConverged(
        f"The optimiser failed from {len(tried)} start{'s' * (len(tried) > 1)}. Its best point was "
        f"{_place(density, highest.w)}, where {highest.reason}. "
        + either("Try another init, bounds on the weights, or a regularizer.", "Try a narrower prior.")
    )


def may_be_a_hierarchy(density: Density) -> bool:
    """Whether marginal Laplace might serve it: it has a gradient, and room for a mean, a scale and a few effects."""
    return density.has_gradient and len(density.space) > 4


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
    if ending.keeps_the_maximum(density):
        return False
    far = end.w + 30 * end.onward
    ratios = climb.exact_widths(density, end.w) / climb.exact_widths(density, far)
    narrowing = np.nan_to_num(np.log(ratios), nan=0, neginf=0, posinf=0)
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
    if not climb.is_large(density) and _smoothed(density, 1.0):
        return _through_smoothing(density, start)
    w = _rough(_with_noise(density, start), start)
    if ending.may_be_in_a_neck(density, w) and (spike := ending.spike(density, w)):
        return spike
    density = _with_noise(density, w)
    if density.noise > NOISY and (spike := ending.spike(density, w)):
        return spike
    mode = replace(_from_nearby(density, w, rng), noise=density.noise)
    if mode.kind == "peak" and density.noise > NOISY:
        noisy = f"The log density has noise of about {density.noise:.1g}, as float32 or a loose solver gives"
        return replace(mode, warnings=(f"{noisy}, so its mode and curvature are rough.",))
    return mode


#: For the climb from `init`, with which most methods begin.
_shared_climb = shared_work(local_mode)


def _with_noise(density: Density, w: Array) -> Density:
    """The density, with derivatives that allow for the noise that it has around w."""
    return density if density.smooth or density.concave else density._with(noise=derivatives.noise(density.values, w))


def _from_nearby(density: Density, w: Array, rng: np.random.Generator) -> Mode:
    for attempt in range(_ESCAPES + 1):
        w, held = ending.onto_bounds(density, w)
        stop = _polish(density, w, held)
        higher = ending.off_a_saddle(density, stop)
        if higher is None:
            higher = ending.off_a_bound(density, stop, held)
        if higher is not None:
            if attempt == _ESCAPES or ending.spike(density, stop.w):
                break
            w = _rough(density, higher)
        elif (ending.onto_bounds(density, stop.w)[1] & ~held).any():  # Newton's method has itself crept to a bound
            w = stop.w
        else:
            break
    mode = ending.judge(density, stop)
    # At the bottom of a neck, rounding makes the density look level.
    if mode.kind in ("flat", "ridge", "failed") and not density.concave and (spike := ending.spike(density, stop.w)):
        return spike
    if mode.kind == "failed" and not density.smooth and kinks.serves(density):
        return _on_kinks(density, stop.w, rng) or mode
    return mode


def _on_kinks(density: Density, start: Array, rng: np.random.Generator) -> Mode | None:
    """Where Newton's method fails, the maximum may lie on a kink or against a wall of −∞."""
    w, settled, approximate = kinks.search(density, start, rng)
    if spike := ending.spike(density, w):
        return spike
    if not settled or not np.isfinite(widths := climb.exact_widths(density, w)).all():
        return None
    if (again := ending.judge(density, newton(density, w, 3))).kind == "peak":
        return again
    reason = "the log density has a kink, a wall of −∞ or no curvature there"
    if density.noise > NOISY:
        reason = f"the log density has noise of about {density.noise:.1g}, as float32 or a loose solver gives"
    caveat = f"The optimum may be inexact: {reason}, and a search without derivatives is slow among so many weights."
    return Mode(w, climb.height(density, w), Dense(np.diag(widths)), "corner", reason, (caveat,) * approximate)


def _rough(density: Density, start: Array) -> Array:
    """A point from which Newton's method is safe."""
    if climb.is_large(density):
        return climb.quasi_newton(density, start)
    if density.concave:
        if not ((rows := climb.structure(density)) and (few := rows.thinned(_STRIDE))):
            return start
        # Newton's first steps are as good on a part of the rows.
        near = newton(few, start, 6).w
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


def _polish(density: Density, w: Array, held: Array) -> Stop:
    # Where the misfit is tiny, the residuals have already resolved more than the log density can.
    if not density.concave and climb.is_least_squares(density, w):
        stop = newton(density, w, 0)
        if stop.gain < 1e-14 and not stop.landing:
            return stop
    return newton(density, w, 200 if density.has_hessian else 30, held)


def _through_smoothing(density: Density, start: Array) -> Mode:
    """Follow the optimum as the kinks are rounded off less and less, as an interior-point method does."""
    w, curvature = start, None
    for width in 10.0 ** np.arange(0 if not density.concave else 4, -10, -1):
        rounded = _smoothed(density, width)
        assert rounded
        stop = newton(rounded, _rough(rounded, w) if width >= 1 else w)
        w = stop.w
        if width == 1:
            if (soft := ending.judge(rounded, stop)).kind not in ("peak", "corner"):
                return soft
            curvature = soft.curvature
    assert curvature
    if not stop.gain < 1e-4:
        return Mode(w, climb.height(density, w), curvature, "failed", "the gradient is not zero")
    return Mode(w, climb.height(density, w), curvature, "corner", "the energy has a kink there")
