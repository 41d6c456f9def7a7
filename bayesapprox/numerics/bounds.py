"""A box, and the smooth map w = g(u) from all of space onto its inside."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.transforms import Transform

# Measured from a bound this many times its own size away, a weight would keep only half of its digits.
_FAR = 1e7
_NO_BOUND = 1e200  # people write the largest float for an open end, and an interval's length would overflow


@dataclass(frozen=True, eq=False)
class Bounds(Transform):
    """`low` and `high`, each (d,) and infinite at an open end. g is exp on a half-line, logistic on an interval.

    Where `centred` (d,) is true, u is shifted and scaled so that w ≈ u around zero, which lies far inside the bounds.
    """

    low: Array
    high: Array
    centred: Array | None = None

    @classmethod
    def free(cls, d: int) -> "Bounds":
        return cls(np.full(d, -np.inf), np.full(d, np.inf))

    @classmethod
    def parse(cls, pairs: Any, d: int) -> "Bounds":
        """From one (low, high) pair a weight, with None for an open end."""
        if pairs is None:
            return cls.free(d)
        try:
            ends = [(None, None) if pair is None else tuple(pair) for pair in pairs]
            low = np.array([-np.inf if a is None else a for a, _ in ends], float)
            high = np.array([np.inf if b is None else b for _, b in ends], float)
        except (TypeError, ValueError):
            low = high = np.empty(0)
        if low.shape != (d,) or not (low < high).all():
            raise ValueError(
                f"bounds must be {d} (low, high) pairs, one a weight, with low < high and None for an open end; "
                f"got {pairs!r}."
            )
        return cls(np.where(low < -_NO_BOUND, -np.inf, low), np.where(high > _NO_BOUND, np.inf, high))

    def about(self, w: Array) -> "Bounds":
        """With the map centred for each weight that is tiny beside its distance from the bounds."""
        far = np.minimum(-self.low, self.high) > _FAR * np.where(w == 0, 1, np.abs(w))
        return replace(self, centred=self.bounded & far)

    def __and__(self, other: "Bounds") -> "Bounds":
        return Bounds(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def __getitem__(self, which: Any) -> "Bounds":
        return Bounds(self.low[which], self.high[which], None if self.centred is None else self.centred[which])

    @cached_property
    def interval(self) -> Array:
        """Which coordinates have two ends."""
        return np.isfinite(self.low) & np.isfinite(self.high)

    @cached_property
    def half(self) -> Array:
        """Which coordinates have one end."""
        return np.isfinite(self.low) ^ np.isfinite(self.high)

    @cached_property
    def bounded(self) -> Array:
        return self.interval | self.half

    @cached_property
    def logarithmic(self) -> Array:
        """Where a unit of u multiplies the distance from a bound, and so is large whatever the weight's own units."""
        return self.bounded if self.centred is None else self.bounded & ~self.centred

    def __bool__(self) -> bool:
        return self._any_bounded

    @cached_property
    def _any_bounded(self) -> bool:
        return bool(self.bounded.any())

    def contains(self, w: Array) -> Array:
        return np.asarray(((w >= self.low) & (w <= self.high)).all(-1))

    def constrain(self, u: Array) -> Array:
        given, u = u, self._plain(u)
        w, (end, side) = np.array(u, float), self._half_lines
        low, high, t = self.low[self.interval], self.high[self.interval], u[..., self.interval]
        with np.errstate(over="ignore"):
            w[..., self.half] = end + side * np.exp(u[..., self.half])
        # Measuring from the nearer end keeps full precision beside both.
        gap = (high - low) * expit(-np.abs(t))
        w[..., self.interval] = np.where(t < 0, low + gap, high - gap)
        if (zero := self._around_zero).which.any():
            w[..., zero.which] = zero.constrain(given[..., zero.which])
        return w

    def unconstrain(self, w: Array) -> Array:
        u, (end, side), inner = np.array(w, float), self._half_lines, w[..., self.interval]
        with np.errstate(divide="ignore"):
            u[..., self.half] = np.log(side * (w[..., self.half] - end))
            u[..., self.interval] = np.log(inner - self.low[self.interval]) - np.log(self.high[self.interval] - inner)
        if (zero := self._around_zero).which.any():
            u[..., zero.which] = zero.unconstrain(w[..., zero.which])
        return u

    def _plain(self, u: Array) -> Array:
        """u as the logarithm or logit itself."""
        zero = self._around_zero
        return u / zero.scale + zero.origin if zero.which.any() else u

    @cached_property
    def _around_zero(self) -> "_AroundZero":
        return _AroundZero(self)

    def log_jacobian(self, u: Array) -> Array:
        u, scale = self._plain(u), self._around_zero.scale
        t, length = u[..., self.interval], (self.high - self.low)[self.interval]
        return u[..., self.half].sum(-1) + (np.log(length) + log_expit(t) + log_expit(-t)).sum(-1) - np.log(scale).sum()

    def pullback(self, u: Array, gradient: Array) -> Array:
        return gradient * self._derivatives(u)[0]

    def log_jacobian_gradient(self, u: Array) -> Array:
        return self._derivatives(u)[1]

    def hessian(self, u: Array, gradient: Array, jacobian: bool) -> Array:
        derivative, first, second = self._derivatives(u)
        return np.diag(gradient * derivative * first + jacobian * second)

    def _derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        """g′(u), and the first two derivatives of log |g′(u)|, each shaped like u."""
        u, scale = self._plain(u), self._around_zero.scale
        derivative, first, second = np.ones_like(u), np.zeros_like(u), np.zeros_like(u)
        with np.errstate(over="ignore"):
            derivative[..., self.half] = self._half_lines[1] * np.exp(u[..., self.half])
        first[..., self.half] = 1
        p, q = expit(u[..., self.interval]), expit(-u[..., self.interval])
        derivative[..., self.interval] = (self.high - self.low)[self.interval] * p * q
        first[..., self.interval], second[..., self.interval] = q - p, -2 * p * q
        return derivative / scale, first / scale, second / scale / scale

    def interior(self, w: Array) -> Array:
        """`w`, with any coordinate on or beyond a bound moved well inside."""
        return np.where((w > self.low) & (w < self.high), w, self.constrain(np.zeros_like(w)))

    @cached_property
    def _half_lines(self) -> tuple[Array, Array]:
        """The finite end of each half-line, and +1 or −1 for the side on which it runs."""
        upward = np.isfinite(self.low[self.half])
        return np.where(upward, self.low[self.half], self.high[self.half]), np.where(upward, 1.0, -1.0)


class _AroundZero:
    """The same map in a form that keeps every digit of a w near zero, for the weights whose u is zero there too.

    With zero at distances a and b from the bounds, and v the logarithm or logit less its value at zero,
    ±w = (eᵛ − 1) / (1/a + eᵛ/b). The sign is − below an upper bound alone, and b is infinite on a half-line.
    """

    @np.errstate(all="ignore")
    def __init__(self, bounds: Bounds) -> None:
        upward, centred = np.isfinite(bounds.low), bounds.bounded & ~bounds.logarithmic
        a, b = np.where(upward, [-bounds.low, bounds.high], [bounds.high, -bounds.low])
        origin = np.log(a) - np.log(np.where(bounds.interval, b, 1))
        self.which = which = centred | (bounds.bounded & (a > 0) & (origin == 0))
        self.origin, self.scale = np.where(centred, origin, 0), np.where(centred, 1 / (1 / a + 1 / b), 1)
        self._a, self._b, self._sign = a[which], b[which], np.where(upward, 1, -1)[which]

    @np.errstate(all="ignore")
    def constrain(self, u: Array) -> Array:
        a, b, v = self._a, self._b, u / self.scale[self.which]
        small, rest = np.exp(-np.abs(v)), -np.expm1(-np.abs(v))
        return self._sign * np.where(v < 0, -a * rest / (1 + small * a / b), np.minimum(rest / (small / a + 1 / b), b))

    @np.errstate(all="ignore")
    def unconstrain(self, w: Array) -> Array:
        w = self._sign * w
        return self.scale[self.which] * (np.log1p(w / self._a) - np.log1p(-w / self._b))
