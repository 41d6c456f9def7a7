"""A positive definite curvature A, held as a root B of its inverse: BBᵀ = A⁻¹. Vectors lie along the last axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.spectrum import gaussian_log_volume

#: Up to this many weights, the whole matrix takes under 75 MB and about a second to factorise.
MOST_DENSE = 3000


class Curvature(ABC):
    """The precision of a Gaussian, whether or not a d × d array would fit in memory."""

    @abstractmethod
    def draw(self, z: Array) -> Array:
        """B z, which is N(0, A⁻¹) for a standard normal z."""

    @abstractmethod
    def pullback(self, gradient: Array) -> Array:
        """Bᵀ gradient: the gradient in z."""

    @abstractmethod
    def multiply(self, v: Array) -> Array:
        """A v."""

    @abstractmethod
    def sd(self) -> Array:
        """√diag A⁻¹, (d,)."""

    @abstractmethod
    def log_volume(self) -> float:
        """log ∫exp(−½ wᵀAw)dw."""

    def solve(self, v: Array) -> Array:
        """A⁻¹ v."""
        return self.draw(self.pullback(v))


@dataclass(frozen=True, eq=False)
class Dense(Curvature):
    """`root` is B, (d, d)."""

    root: Array

    def draw(self, z: Array) -> Array:
        return z @ self.root.T

    def pullback(self, gradient: Array) -> Array:
        return gradient @ self.root

    def multiply(self, v: Array) -> Array:
        return np.linalg.solve(self.root.T, np.linalg.solve(self.root, v.T)).T

    def sd(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    def log_volume(self) -> float:
        return gaussian_log_volume(self.root)


@dataclass(frozen=True, eq=False)
class LowRank(Curvature):
    """B stretches the orthonormal columns of `basis` (d, rank) by `stretch` (rank,), then each axis by `scale` (d,).

    With a rank of 0 it is diagonal.
    """

    scale: Array
    basis: Array
    stretch: Array

    @classmethod
    def diagonal(cls, scale: Array) -> "LowRank":
        return cls(scale, np.empty((scale.shape[-1], 0)), np.empty(0))

    def _stretched(self, v: Array, power: int) -> Array:
        if not len(self.stretch):
            return v
        return v + v @ self.basis * (self.stretch**power - 1) @ self.basis.T

    def draw(self, z: Array) -> Array:
        return self.scale * self._stretched(z, 1)

    def pullback(self, gradient: Array) -> Array:
        return self._stretched(self.scale * gradient, 1)

    def whiten(self, v: Array) -> Array:
        """B⁻¹ v."""
        return self._stretched(v / self.scale, -1)

    def multiply(self, v: Array) -> Array:
        return self._stretched(v / self.scale, -2) / self.scale

    def sd(self) -> Array:
        return self.scale * np.sqrt(1 + self.basis**2 @ (self.stretch**2 - 1))

    def log_volume(self) -> float:
        return np.log(self.scale * np.sqrt(2 * np.pi)).sum() + np.log(self.stretch).sum()


@dataclass(frozen=True, eq=False)
class Kronecker(Curvature):
    """Over the entries of a matrix, row by row: B = (`left` ⊗ `right`) diag(`scale`), with orthogonal factors.

    `left` is (rows, rows), `right` is (columns, columns) and `scale` is (rows, columns).
    """

    left: Array
    right: Array
    scale: Array

    @classmethod
    def from_factors(cls, left: Array, right: Array, diagonal: Array) -> "Kronecker":
        """A = `left` ⊗ `right` + diag(`diagonal`), for symmetric factors. A scale is ∞ where A is not positive.

        A constant diagonal is added exactly. Of any other, what is diagonal in the factors' eigenvectors is kept.
        """
        (a, U), (b, V) = np.linalg.eigh(left), np.linalg.eigh(right)
        diagonal = diagonal.reshape(len(a), len(b))
        values = np.outer(a.clip(0), b.clip(0)) + np.square(U).T @ diagonal @ np.square(V)
        with np.errstate(divide="ignore"):
            return cls(U, V, np.where(values > 1e-14 * values.max(), values, 0) ** -0.5)

    def _matrices(self, v: Array) -> Array:
        return v.reshape(*v.shape[:-1], *self.scale.shape)

    def draw(self, z: Array) -> Array:
        return (self.left @ (self.scale * self._matrices(z)) @ self.right.T).reshape(z.shape)

    def pullback(self, gradient: Array) -> Array:
        return (self.scale * (self.left.T @ self._matrices(gradient) @ self.right)).reshape(gradient.shape)

    def multiply(self, v: Array) -> Array:
        return Kronecker(self.left, self.right, 1 / self.scale).solve(v)

    def sd(self) -> Array:
        return np.sqrt(np.square(self.left) @ np.square(self.scale) @ np.square(self.right).T).ravel()

    def log_volume(self) -> float:
        return np.log(self.scale * np.sqrt(2 * np.pi)).sum()


@dataclass(frozen=True, eq=False)
class BlockDiagonal(Curvature):
    """Among `size` weights, each of `parts` is the curvature of those at its `places`.

    A weight in no part is held fixed. It has no spread, and is left out of `multiply` and `log_volume`.
    """

    size: int
    places: Sequence[Array]
    parts: Sequence[Curvature]

    def _by_part(self, v: Array, operation: Callable[[Curvature, Array], Array]) -> Array:
        found = np.zeros(v.shape)
        for places, part in zip(self.places, self.parts, strict=True):
            found[..., places] = operation(part, v[..., places])
        return found

    def draw(self, z: Array) -> Array:
        return self._by_part(z, lambda part, z: part.draw(z))

    def pullback(self, gradient: Array) -> Array:
        return self._by_part(gradient, lambda part, gradient: part.pullback(gradient))

    def multiply(self, v: Array) -> Array:
        return self._by_part(v, lambda part, v: part.multiply(v))

    def sd(self) -> Array:
        return self._by_part(np.zeros(self.size), lambda part, _: part.sd())

    def log_volume(self) -> float:
        return sum(part.log_volume() for part in self.parts)
