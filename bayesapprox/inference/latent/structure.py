"""A density split into hyperparameters θ and a latent field x, with the field's curvature at any point.

The field is ordered as its `Bordered` curvature is: the sparsely coupled weights, then the border, whose last weights
are the coefficients.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesapprox.core.density import Density
from bayesapprox.inference.latent.sparsity import BATCH, Colouring, dense_rows, neighbours
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.sparse import Bordered, Pattern

#: The step of a difference, in a weight's sd with all the others held fixed.
_STEP = 1e-5
#: An error of the whitened Hessian that differences alone would seldom make.
_MISMATCH = 3e-4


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


class Differenced(Structure):
    """Any density with a gradient. `few` (d,) says which weights belong to a variable of few elements."""

    _colouring: Colouring

    def __init__(self, density: Density, few: Array, rng: np.random.Generator) -> None:
        self.density = self.smooth = density
        self._few, self._rng = few, rng
        self.scales = 1 + np.abs(density.init)
        self.required, self.start = np.zeros(len(few), bool), density.init
        self._set_graph(self._probed(density.init))

    def _probed(self, point: Array) -> csr_array:
        """The pattern at a point nearby with nothing special about it, since products vanish where a factor is zero."""
        for spread in (0.1, 1e-3, 1e-6):
            steps = spread * self.scales * self._rng.uniform(0.5, 1, len(point))
            jittered = point + steps * self._rng.standard_normal(len(point))
            value, gradient = self.density.values_and_gradients(jittered[None])
            if np.isfinite(value[0]) and np.isfinite(gradient).all():
                break
        return neighbours(self.density, jittered, steps, self._rng)

    def _set_graph(self, graph: csr_array) -> None:
        degrees = np.diff(graph.indptr)
        self._graph = graph
        self.shared = self._few & (degrees >= degrees[dense_rows(graph)].min(initial=len(degrees)))

    @np.errstate(all="ignore")
    def revised(self, point: Array, curvature: Bordered) -> Self:
        if self.pattern.size == 1:
            return self
        # Along any whitened direction t, the whitened gradient must change by −t.
        t = _STEP * self._rng.standard_normal((1, len(self.field)))
        ahead, behind = self.density.gradients(self.moved(point[None], curvature.draw(np.array([t, -t])))[:, 0])
        if np.abs(curvature.pullback((ahead - behind)[None, self.field]) / 2 + t).max() < _MISMATCH * _STEP:
            return self
        graph = self._graph + self._probed(point)
        if graph[self.field][:, self.field].nnz == self._graph[self.field][:, self.field].nnz:
            return self
        other = copy.copy(self)
        other._set_graph(graph)
        return other.split(self.hyper)

    def split(self, hyper: Array) -> Self:
        other = copy.copy(self)
        rest = np.setdiff1d(np.arange(len(self.shared)), hyper)
        border = rest[dense_rows(self._graph[rest][:, rest])]
        inner = np.setdiff1d(rest, border)
        border = border[np.argsort(self.shared[border], kind="stable")]
        other.hyper, other.field = hyper, np.concatenate([inner, border])
        other.coefficients = int(self.shared[border].sum())
        other._colouring = Colouring.of(self._graph[inner][:, inner])
        other.pattern = other._colouring.pattern
        return other

    @property
    def cost(self) -> int:
        return self._colouring.count + len(self.field) - self.pattern.size

    @np.errstate(all="ignore")
    def hessians(self, U: Array, gradients: Array) -> Hessians:
        colouring, field = self._colouring, self.field
        (k, d), q, colours = U.shape, self.pattern.size, colouring.count
        x = U[:, field]
        steps = np.maximum(_STEP * self.scales[field], 1e-12 * np.abs(x))
        steps = (x + steps) - x  # the step that rounding leaves
        # Each colour moves once, and then each weight of the border.
        move_of = np.concatenate([colouring.colours, colours + np.arange(len(field) - q)])
        falls = np.empty((self.cost, k, len(field)))
        for part in blocks(self.cost, k * d, BATCH):
            moving = move_of == np.arange(part.start, part.stop)[:, None, None]
            there = self.density.gradients(self.moved(U, moving * steps).reshape(-1, d))
            falls[part] = (gradients - there.reshape(-1, k, d))[..., field]
        falls = falls.swapaxes(0, 1)

        inner = np.zeros((k, len(self.pattern)))
        inner[:, colouring.slots] = falls[:, move_of[colouring.columns], colouring.rows] / steps[:, colouring.columns]
        border = falls[:, colours:] / steps[:, q:, None]
        return Hessians(self.pattern, inner, border[..., :q], (border[..., q:] + border[..., q:].mT) / 2)
