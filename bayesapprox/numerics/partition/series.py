"""Σ exp(−f) over the counts from about thirty values of f, for an f that is smooth in log y.

The energies of the usual counts are, however long the tail. So f is interpolated, and the many terms of the sum are
read off the interpolant, which costs far less than the user's function does. Every sum checks its own error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.partition.panels import Energies

_HEAD = 5  # the counts below this are never interpolated, so an excess of zeros or ones does no harm
# At these multiples of `top`, f must have risen by this much more each time, which rules out a heavy tail.
_FAR, _RISE = np.array([4.0, 100.0]), 7.0
# The size of the last two Chebyshev coefficients, which is well above the error; and of the last term, in the sum.
_TOLERANCE, _LAST_TERM = 3e-7, 1e-10
# The sum takes every count at first, and hands over smoothly to an integral: where, and over what width.
_HANDOVER, _BLEND = 20.0, 2.4
# How fast the integral's steps grow: first for a wide distribution, then for one as narrow as a Poisson's.
_GROWTHS = (0.08, 0.01)
# A Fourier component of the terms this large at the Nyquist frequency leaves an error of about its fourth power.
_ROUGH = 5e-3


@dataclass(frozen=True, eq=False)
class Series:
    """For distributions whose mass lies below `top`."""

    top: float

    @property
    def _degree(self) -> int:
        """Enough for a negative binomial of any shape, whose log Γ has poles π from the real axis of log y."""
        return int(5 + 2.5 * np.log(self.top / _HEAD))

    @cached_property
    def nodes(self) -> Array:
        """The counts at which f is needed: the head, Chebyshev's nodes in log y, and the far ones."""
        order = np.arange(self._degree + 1)
        spread = _HEAD * (self.top / _HEAD) ** ((1 - np.cos(np.pi * order / self._degree)) / 2)
        distinct = np.maximum(np.round(spread), _HEAD + order)
        return np.concatenate([np.arange(_HEAD), distinct, np.round(_FAR * self.top)])

    def _basis(self, y: Array) -> Array:
        return chebyshev.chebvander(2 * np.log(y / _HEAD) / np.log(self.top / _HEAD) - 1, self._degree)

    @cached_property
    def _coefficients(self) -> Array:
        """From f at the nodes to its Chebyshev coefficients: (nodes, degree + 1)."""
        inner = np.linalg.inv(self._basis(self.nodes[_HEAD : -len(_FAR)])).T
        return np.pad(inner, ((_HEAD, len(_FAR)), (0, 0)))

    def interpolation(self, y: Array) -> Array:
        """From f at the nodes to f at y: (nodes, len(y))."""
        matrix = self._coefficients @ self._basis(np.maximum(y, _HEAD)).T * (y >= _HEAD)
        matrix[:_HEAD] = np.arange(_HEAD)[:, None] == y
        return matrix

    @cached_property
    def _rules(self) -> list[tuple[Array, Array]]:
        """For each growth: the interpolation to its terms, and the columns that sum them and judge the sum."""
        rules, counts = [], np.arange(_HANDOVER + 6 * _BLEND)
        for growth in _GROWTHS:
            # Steps are never under 1, so terms that are smooth over them have an integral that equals their sum.
            u = np.arange(_HEAD + 1, np.arcsinh(growth * self.top) / growth)
            y = np.append(counts, np.sinh(growth * u) / growth)
            summed = np.arange(len(y)) < len(counts)
            steps = np.append(np.ones(len(counts)), np.cosh(growth * u))
            weights = steps * ndtr(np.where(summed, _HANDOVER - y, y - _HANDOVER) / _BLEND)
            phases = np.pi * np.outer(np.arange(len(y)), [1, 0.93])
            waves = np.c_[np.cos(phases), np.sin(phases)] * ~summed[:, None]
            rules.append((self.interpolation(y), weights[:, None] * np.c_[np.ones(len(y)), waves, y == y[-1]]))
        return rules

    def sum(self, f: Energies, count: int, rule: bool = False) -> tuple[Array, Array, Array]:
        """log Σ exp(−f) (N,), and where it holds (N,). With `rule`, also weights (N, nodes) for the mean of anything
        that is as smooth as f. Some of those are negative."""
        values = f(np.arange(count), np.broadcast_to(self.nodes, (count, len(self.nodes))))
        rising = (np.diff(values[:, -len(_FAR) - 1 :]) > _RISE).all(1)
        values[:, -len(_FAR) :] = 0
        misfit = np.abs(values @ self._coefficients[:, -2:]).sum(1)
        log_z, holds, weights = np.empty(count), np.zeros(count, bool), np.zeros(values.shape if rule else 0)
        pending = np.flatnonzero(rising & (misfit < _TOLERANCE))
        for interpolation, columns in self._rules:
            terms = interpolation.T @ values[pending].T
            least = terms.min(0)
            # exp is slow where it underflows.
            np.exp(np.maximum(np.subtract(least, terms, out=terms), -600, out=terms), out=terms)
            total, *waves, last = columns.T @ terms
            rough = np.abs(waves).max(0) > _ROUGH * total
            log_z[pending] = np.log(total) - least
            holds[pending] = ~rough & (last < _LAST_TERM * total)
            if rule:
                weights[pending] = (interpolation @ (columns[:, :1] * terms) / total).T
            if not len(pending := pending[rough]):
                break
        return log_z, holds, weights

    def suits(self, f: Energies, count: int, y: Array) -> bool:
        """Whether the interpolant is right at the counts `y`. No sum can see a spike that lies between its nodes."""
        rows = np.arange(count)
        at_nodes, at_y = (f(rows, np.tile(places, (count, 1))) for places in (self.nodes, y))
        misfit = at_nodes[:, : -len(_FAR)] @ self.interpolation(y)[: -len(_FAR)] - at_y
        return bool((np.abs(misfit) < 100 * _TOLERANCE).all())
