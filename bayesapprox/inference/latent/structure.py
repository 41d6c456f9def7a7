"""A density split into hyperparameters θ and a latent field x, with the field's curvature at any point.

The field is ordered as its `Bordered` curvature is: the sparsely coupled weights, then the border, whose last weights
are the coefficients.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.sparse import Bordered, Pattern


@dataclass(frozen=True, eq=False)
class Hessians:
    """Minus the second derivatives in the field, at k points."""

    pattern: Pattern
    inner: Array  # (k, slots)
    cross: Array  # (k, p, q)
    corner: Array  # (k, p, p)

    @property
    def diagonal(self) -> Array:
        return np.hstack([self.inner[:, self.pattern.diagonal], np.diagonal(self.corner, 0, 1, 2)])

    def factor(self, added: Array | None = None) -> Bordered:
        """With `added` (k, q + p) on the diagonal."""
        inner, corner = self.inner, self.corner
        if added is not None:
            q = self.pattern.size
            inner = inner.copy()
            inner[:, self.pattern.diagonal] += added[:, :q]
            corner = corner + added[:, q:, None] * np.eye(corner.shape[1])
        return Bordered.factor(self.pattern.factor(inner), self.cross, corner)


class Structure(ABC):
    """Of a `density` without constraints. `hyper` and `field` index its weights, and so does `shared`, which marks the
    weights that many others depend on."""

    density: Density
    #: The density whose modes and Hessians are taken: the same, unless that has kinks to be rounded off.
    smooth: Density
    pattern: Pattern
    shared: Array
    hyper: Array
    field: Array
    #: How many of the field's last weights are coefficients, which lme4 and TMB would not integrate out.
    coefficients: int
    #: Roughly the sd of each weight with all the others held fixed, (d,).
    scales: Array
    #: The weights that are known to be hyperparameters, (d,), and a point at which to begin.
    required: Array
    start: Array
    #: Whether the field's density is known to be log-concave, so that it has one mode at each θ.
    is_concave = False

    @abstractmethod
    def split(self, hyper: Array) -> Self:
        """The same density with these weights for θ."""

    @abstractmethod
    def hessians(self, U: Array, gradients: Array) -> Hessians:
        """At points (k, d), whose gradients (k, d) are known."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """About how many gradients one Hessian is worth."""

    @property
    def footprint(self) -> int:
        """About how many numbers one Hessian takes."""
        return self.pattern.footprint + (len(self.field) - self.pattern.size + 1) * len(self.field)

    @property
    def has_kinks(self) -> bool:
        """Laplace's method then means nothing, but the correction needs only slopes."""
        return self.smooth is not self.density

    @property
    def is_independent(self) -> bool:
        """Whether no two weights of the field share a term."""
        return len(self.pattern) == len(self.field) == self.pattern.size

    def revised(self, point: Array, curvature: Bordered) -> Self:
        """Itself, unless the Hessian at `point` (d,) has entries that were too small to see where it was first
        probed."""
        return self

    def rescaled(self, diagonal: Array) -> Self:
        """With the field's `scales` taken from the diagonal of its Hessian, wherever that is known."""
        other = copy.copy(self)
        usable = np.isfinite(diagonal) & (diagonal != 0)
        other.scales = self.scales.copy()
        other.scales[self.field[usable]] = np.abs(diagonal[usable]) ** -0.5
        return other

    def moved(self, U: Array, change: Array) -> Array:
        """Points (k, d) with `change` (…, k, n) added to their field: (…, k, d)."""
        points = np.tile(U, (*change.shape[:-2], 1, 1))
        points[..., self.field] += change
        return points
