"""L-BFGS, from one start or from several in step, that is safe where a function overflows or is undefined.

In place of a line search, each climb has a radius. Its steps begin at unit length at most, and grow only while
they succeed. So every iteration is one evaluation, and a climb tends to stay in its own basin.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesapprox.numerics.arrays import Array

#: The steps that a climb remembers.
_REMEMBERED = 20
#: The factor by which a step may be longer than one that succeeded. After a failure, the next is between these shares.
_GROWTH, _BACK_OFF = 3.0, (0.1, 0.5)
#: A gain of less than this share of the function's value is lost in its rounding.
_ROUNDING = 1e-16


class Iterate(NamedTuple):
    x: Array
    value: float
    gradient: Array


class Limits(NamedTuple):
    """The defaults suit a climb that is to end as near to the top as rounding allows."""

    #: A climb stops when its curvature promises less than this gain, or when its radius is less than this length.
    gain: float = 0.0
    radius: float = 0.0
    #: The first step is as long as the gradient, which is right for a unit curvature, but between this and 1.
    first_step: float = 0.01
    #: The fall of the gradient over a step counts as curvature if the cosine between the two exceeds this. In the neck
    #: of a funnel, true curvature gives cosines that are barely above rounding.
    cosine: float = 1e-16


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
    last = Iterate(start, -np.inf, np.full(len(start), np.inf))
    visits = 0

    def as_batch(X: Array, _: Array) -> tuple[Array, Array]:
        value, gradient = function(X[0])
        if np.isfinite(value) and np.isfinite(gradient).all():
            return np.array([value]), gradient[None]
        return np.array([-np.inf]), np.zeros(X.shape)

    def is_done(X: Array, values: Array, gradients: Array) -> bool:
        nonlocal last, visits
        if values[0] > last.value:
            last = Iterate(X[0], float(values[0]), gradients[0])
            visits += 1
            visit(last)
        return visits > iterations or np.abs(last.gradient).max() <= tolerance

    ascend_together(as_batch, start[None], 10 + 2 * iterations, is_done, Limits())
    return last


@np.errstate(all="ignore")
def ascend_together(
    function: Callable[[Array, Array], tuple[Array, Array]],
    starts: Array,
    steps: int,
    is_done: Callable[[Array, Array, Array], Array | bool],
    limits: Limits,
    basis: Callable[[Array], Array] = lambda moves: moves,
) -> tuple[Array, Array]:
    """Maximise from each of `starts` (k, d), with one call of `function` for each step of all: the ends and values.

    function(X, floors): the values (k,), which are −∞ where undefined, and finite gradients (k, d) in z. A gradient is
        read only where the value exceeds its floor.
    is_done(X, values, gradients): which climbs (k,) are to stop where they are.
    basis: the linear map from a move in z, in which lengths are measured, to a move in x.
    """
    ends = starts.copy()
    tops, gradients = function(starts, np.full(len(starts), -np.inf))
    climbs = np.flatnonzero(tops > -np.inf)
    if not len(climbs):
        return ends, tops
    X = starts[climbs]
    values = tops[climbs]
    gradients = gradients[climbs]
    radii = np.ones(len(climbs))
    memory = _Memory(gradients, limits)
    for step in range(steps + 1):
        moves = memory.solve(gradients)
        going = np.vecdot(moves, gradients) > limits.gain * memory.has_curvature
        lengths = np.sqrt(np.vecdot(moves, moves))
        moves *= np.minimum(1, radii / lengths)[:, None]
        slopes = np.vecdot(moves, gradients)
        going &= (slopes > _ROUNDING * np.abs(values)) & (radii > limits.radius) & (step < steps)
        going &= np.logical_not(is_done(X, values, gradients))
        if not going.all():
            ends[climbs] = X
            tops[climbs] = values
            if not going.any():
                break
            state = climbs, X, values, gradients, radii, moves, lengths, slopes
            climbs, X, values, gradients, radii, moves, lengths, slopes = (each[going] for each in state)
            memory.keep(going)

        trials = X + basis(moves)
        found, found_gradients = function(trials, values)
        better = found > values
        lengths = np.minimum(lengths, radii)
        radii = np.maximum(radii, _GROWTH * lengths)
        if not better.all():
            # A failed step is cut back to the top of the parabola that has its slope and its two values.
            shares = np.fmax(slopes / (slopes + values - found) / 2, _BACK_OFF[0])
            radii = np.where(better, radii, lengths * np.minimum(shares, _BACK_OFF[1]))
            trials = np.where(better[:, None], trials, X)
            found = np.where(better, found, values)
            found_gradients = np.where(better[:, None], found_gradients, gradients)
        memory.add(moves, gradients - found_gradients, better)
        X = trials
        values = found
        gradients = found_gradients
    return ends, tops


class _Memory:
    """Each climb's last steps s and falls of the gradient y, which update an inverse curvature of `scale` (k,) · I.

    The compact form of Byrd, Nocedal and Schnabel (1994) applies them all at once. It needs the inverse of R, the upper
    triangle of SYᵀ, which is kept up to date as the newest pair takes the oldest's slot. An empty slot is all zeros.
    """

    def __init__(self, gradients: Array, limits: Limits) -> None:
        k, d = gradients.shape
        self._least_cosine = limits.cosine
        self.has_curvature = np.zeros(k, bool)
        norms = np.hypot.reduce(gradients, axis=1, initial=1e-300)  # Their squares may overflow.
        self._scale = norms.clip(limits.first_step, 1) / norms
        self._s = np.zeros((k, _REMEMBERED, d))
        self._y = np.zeros((k, _REMEMBERED, d))
        self._diagonal = np.zeros((k, _REMEMBERED, 1))
        self._inverse = np.zeros((k, _REMEMBERED, _REMEMBERED))
        self._pairs = 0

    def keep(self, climbs: Array) -> None:
        for name in "has_curvature", "_scale", "_s", "_y", "_diagonal", "_inverse":
            setattr(self, name, getattr(self, name)[climbs])

    def add(self, s: Array, y: Array, moved: Array) -> None:
        """Learn from the climbs that `moved` (k,). The others have y = 0."""
        sy = np.vecdot(s, y)
        yy = np.vecdot(y, y)
        curved = sy > self._least_cosine * np.sqrt(np.vecdot(s, s) * yy)
        if (straight := moved & ~curved).any():
            # Where a step has met no curvature, all that was learned is weakened, so that the next step is longer.
            self._scale[straight] *= _GROWTH
            self._inverse[straight] *= _GROWTH
            self._y[straight] /= _GROWTH
            self._diagonal[straight] /= _GROWTH
        if not curved.any():
            return
        self.has_curvature |= curved
        self._scale = np.where(curved, sy / yy, self._scale)
        reciprocal = np.where(curved, 1 / sy, 0)
        slot = self._pairs % _REMEMBERED
        self._pairs += 1
        self._s[:, slot] = s * curved[:, None]
        self._y[:, slot] = y = np.where(curved[:, None], y, 0)
        self._diagonal[:, slot, 0] = np.where(curved, sy, 0)
        self._inverse[:, slot] = 0
        self._inverse[:, :, slot] = (self._inverse @ (self._s @ y[..., None]))[..., 0] * -reciprocal[:, None]
        self._inverse[:, slot, slot] = reciprocal

    def solve(self, gradients: Array) -> Array:
        """The quasi-Newton steps (k, d)."""
        columns = gradients[..., None]
        first = self._inverse @ (self._s @ columns)
        moves = self._scale[:, None, None] * (columns - self._y.mT @ first)
        second = self._inverse.mT @ (self._diagonal * first - self._y @ moves)
        return (moves + self._s.mT @ second)[..., 0]
