"""A box, and the smooth map w = g(u) from all of space onto its inside."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.transforms import Transform


@dataclass(frozen=True, eq=False)
class Bounds(Transform):
    """`low` and `high`, each (d,) and infinite at an open end. g is exp on a half-line, logistic on an interval."""

    low: Array
    high: Array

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
        return cls(low, high)

    def __and__(self, other: "Bounds") -> "Bounds":
        return Bounds(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def __getitem__(self, which: Any) -> "Bounds":
        return Bounds(self.low[which], self.high[which])

    def extended(self, low: float, high: float) -> "Bounds":
        """With one more coordinate."""
        return Bounds(np.append(self.low, low), np.append(self.high, high))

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

    def __bool__(self) -> bool:
        return bool(self.bounded.any())

    def contains(self, w: Array) -> Array:
        return np.asarray(((w >= self.low) & (w <= self.high)).all(-1))

    def constrain(self, u: Array) -> Array:
        w, (end, side) = np.array(u, float), self._half_lines
        low, high, t = self.low[self.interval], self.high[self.interval], u[..., self.interval]
        with np.errstate(over="ignore"):
            w[..., self.half] = end + side * np.exp(u[..., self.half])
        # Measuring from the nearer end keeps full precision beside both.
        gap = (high - low) * expit(-np.abs(t))
        w[..., self.interval] = np.where(t < 0, low + gap, high - gap)
        return w

    def unconstrain(self, w: Array) -> Array:
        u, (end, side), inner = np.array(w, float), self._half_lines, w[..., self.interval]
        with np.errstate(divide="ignore"):
            u[..., self.half] = np.log(side * (w[..., self.half] - end))
            u[..., self.interval] = np.log(inner - self.low[self.interval]) - np.log(self.high[self.interval] - inner)
        return u

    def log_jacobian(self, u: Array) -> Array:
        t, length = u[..., self.interval], (self.high - self.low)[self.interval]
        return u[..., self.half].sum(-1) + (np.log(length) + log_expit(t) + log_expit(-t)).sum(-1)

    def pullback(self, u: Array, gradient: Array) -> Array:
        return gradient * self._derivatives(u)[0]

    def log_jacobian_gradient(self, u: Array) -> Array:
        return self._derivatives(u)[1]

    def hessian(self, u: Array, gradient: Array, jacobian: bool) -> Array:
        derivative, first, second = self._derivatives(u)
        return np.diag(gradient * derivative * first + jacobian * second)

    def _derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        """g′(u), and the first two derivatives of log |g′(u)|, each shaped like u."""
        derivative, first, second = np.ones_like(u), np.zeros_like(u), np.zeros_like(u)
        with np.errstate(over="ignore"):
            derivative[..., self.half] = self._half_lines[1] * np.exp(u[..., self.half])
        first[..., self.half] = 1
        p, q = expit(u[..., self.interval]), expit(-u[..., self.interval])
        derivative[..., self.interval] = (self.high - self.low)[self.interval] * p * q
        first[..., self.interval], second[..., self.interval] = q - p, -2 * p * q
        return derivative, first, second

    def interior(self, w: Array) -> Array:
        """`w`, with any coordinate on or beyond a bound moved well inside."""
        return np.where((w > self.low) & (w < self.high), w, self.constrain(np.zeros_like(w)))

    @cached_property
    def _half_lines(self) -> tuple[Array, Array]:
        """The finite end of each half-line, and +1 or −1 for the side on which it runs."""
        upward = np.isfinite(self.low[self.half])
        return np.where(upward, self.low[self.half], self.high[self.half]), np.where(upward, 1.0, -1.0)
