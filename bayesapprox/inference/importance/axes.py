"""Coordinates about one mode, in which the density is a standard normal along every axis.

The mode's curvature gives the axes. The density is then read at a few places along each, and the axis is stretched so
that a normal quantile lands on the same quantile of what was read. This extends the split Student's t of Geweke (1989).
It removes the skew and the long tails that belong to single weights, such as the logarithm of an sd.
"""

from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.core.space import Space
from bayesapprox.numerics.arrays import Array, blocks

#: The distances from the mode, in its sds, at which the density is read on each side.
_READ_AT = np.array([0.8, 1.8, 3.2, 6.0, 15.0])
#: The distances between which it is interpolated and integrated.
_FINE = np.sinh(np.linspace(-4.6, 4.6, 513))
#: The normal scores at which the stretch is tabulated. Beyond them it goes on as a straight line.
_SCORES, _SCORE_STEP = np.linspace(-4.5, 4.5, 73, retstep=True)
#: Beside a wall, the density is taken to fall as a Gaussian would that is this many times as narrow as the mode's.
_STEEPEST = 4.0
#: This share of a Student's t is mixed into each axis, and less where the axes are so many that the shares add up.
_TAIL_SHARE, _TOTAL_TAIL_SHARE = 0.02, 0.3
_TAIL_DEGREES = 5
#: A tail is long if, this many sds from the mode, the log density is so many nats above the Gaussian's.
_FAR, _LONG_TAIL = 4.0, 2.5


class Stretched(Density):
    """The density of z, where w = mode + axes · g(z) and g acts on each coordinate alone.

    `table` (scores, d) holds g at `_SCORES`. Without one, g is the identity.
    """

    inner: Density
    _mode: Mode
    _axes: Array
    _table: Array | None

    def __init__(self, inner: Density, mode: Mode, axes: Array, table: Array | None) -> None:
        self._set(inner=inner, _mode=mode, _axes=axes, _table=table, space=Space.free(inner.names))
        self._set(_meter=inner._meter, _findings=inner._findings, batched=inner.batched)

    @classmethod
    def whitened(cls, density: Density, mode: Mode) -> "Stretched":
        """Along the axes that whiten the mode and lie nearest to the weights' own (Kessy, Lewin and Strimmer 2018)."""
        sd = mode.curvature.sd()[:, None]
        turn, sizes, _ = np.linalg.svd(mode.root / sd)
        return cls(density, mode, sd * (turn * sizes) @ turn.T, None)

    def _falls(self, distances: Array) -> Array:
        """How far the log density is below the mode's at these distances along each axis, (distances, d)."""
        d = len(self.space)
        heights = np.empty((len(distances), d))
        for part in blocks(d, len(distances) * d, 2**20):
            points = self._mode.w + distances[:, None, None] * self._axes.T[part]
            heights[:, part] = self.inner.values(points.reshape(-1, d)).reshape(len(distances), -1)
        return self._mode.height - heights

    def has_a_long_tail(self) -> bool:
        """Along some axis, at the cost of two evaluations each.

        Points drawn about the mode may never enter such a tail. Their weights are then even, and do not show it.
        """
        return bool(self._falls(np.array([-_FAR, _FAR])).min() < _FAR**2 / 2 - _LONG_TAIL)

    def fitted(self) -> "Stretched":
        """With each axis stretched to suit the density along it, at the cost of ten evaluations an axis."""
        d = len(self.space)
        distances = np.concatenate([-_READ_AT[::-1], _READ_AT])
        # Under a Gaussian this ratio is 1. Its logarithm changes slowly with the distance, whatever the tails.
        steepness = np.sqrt(2 * self._falls(distances).clip(1e-4)) / np.abs(distances)[:, None]
        fine_steepness = np.exp(_interpolation() @ np.log(steepness.clip(max=_STEEPEST)))
        along = np.exp(-np.square(fine_steepness * _FINE[:, None]) / 2)
        tail = (1 + _FINE[:, None] ** 2 / _TAIL_DEGREES) ** (-(_TAIL_DEGREES + 1) / 2)
        masses = _cell_masses(along) + min(_TAIL_SHARE, _TOTAL_TAIL_SHARE / d) * _cell_masses(tail)
        scores = ndtri(np.cumsum(masses, axis=0)[:-1] / masses.sum(0))
        table = np.column_stack([np.interp(_SCORES, column, _FINE[1:-1]) for column in scores.T])
        # Where a long tail has run off the grid, the table would stop rising.
        return Stretched(self.inner, self._mode, self._axes, table + 1e-2 * _SCORES[:, None])

    @cached_property
    def _log_determinant(self) -> float:
        """Of the axes."""
        return self._mode.curvature.log_volume() - len(self.space) / 2 * np.log(2 * np.pi)

    def to_inner(self, Z: Array) -> tuple[Array, Array]:
        """The points (k, d) of the inner density, and the logs (k,) of the map's Jacobian."""
        if self._table is None:
            return self._mode.w + Z @ self._axes.T, np.full(len(Z), self._log_determinant)
        position = (Z - _SCORES[0]) / _SCORE_STEP
        cell = position.clip(0, len(_SCORES) - 2).astype(int)
        start = np.take_along_axis(self._table, cell, axis=0)
        rise = np.take_along_axis(self._table, cell + 1, axis=0) - start
        stretched = start + (position - cell) * rise
        return self._mode.w + stretched @ self._axes.T, np.log(rise / _SCORE_STEP).sum(1) + self._log_determinant

    def _evaluate(self, W: Array) -> Array:
        points, log_jacobian = self.to_inner(W)
        return self.inner._evaluate(points) + log_jacobian

    @property
    def declared(self) -> Density:
        return self.inner.declared

    def to_declared(self, W: Array) -> Array:
        return self.inner.to_declared(self.to_inner(W)[0])


@cache
def _interpolation() -> Array:
    """The matrix that carries values at the places read to the fine grid, linearly in the arcsinh of the distance."""
    places = np.arcsinh(np.concatenate([-_READ_AT[::-1], _READ_AT]))
    return np.column_stack([np.interp(np.arcsinh(_FINE), places, unit) for unit in np.eye(len(places))])


def _cell_masses(heights: Array) -> Array:
    """Each column's share of its integral in each cell of the fine grid, by the trapezoid rule."""
    masses = (heights[1:] + heights[:-1]) * np.diff(_FINE)[:, None]
    return masses / masses.sum(0)
