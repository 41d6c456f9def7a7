"""The curvature of an energy at a point, decomposed so that the weights' units do not matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesapprox.numerics.arrays import Array, first_few


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A symmetric A with directionsᵀ · A · directions = diag(values). A value within `floor` of zero counts as zero."""

    values: Array
    directions: Array
    inverse: Array  # of `directions`
    scale: Array  # √diag A
    floor: float

    @classmethod
    def from_matrix(cls, A: Array, floor: float) -> "Spectrum":
        scale = _unit_if_zero(np.sqrt(np.abs(np.diag(A))))
        values, vectors = np.linalg.eigh(A / scale / scale[:, None])
        return cls(values, vectors / scale[:, None], vectors.T * scale, scale, floor)

    @classmethod
    def from_root(cls, M: Array, floor: float = 1e-24) -> "Spectrum":
        """Of MᵀM, by the SVD of M with unit columns: twice the digits that the product would leave."""
        scale = _unit_if_zero(np.linalg.norm(M, axis=0))
        R = np.linalg.qr(np.vstack([M / scale, np.zeros((max(M.shape[1] - len(M), 0), M.shape[1]))]), mode="r")
        _, singular, vectors = np.linalg.svd(R)
        return cls(singular**2, vectors.T / scale[:, None], vectors * scale, scale, floor)

    def plus(self, S: Array) -> "Spectrum":
        """Of A + S, for a positive definite A, without leaving the coordinates in which A is the identity."""
        values, vectors = np.linalg.eigh(np.eye(len(S)) + self.root.T @ S @ self.root)
        return Spectrum(values, self.root @ vectors, vectors.T @ self.whitener, self.scale, 1e-7)

    @property
    def flat(self) -> Array:
        return np.abs(self.values) <= self.floor

    @property
    def positive(self) -> bool:
        return bool((self.values > self.floor).all())

    @cached_property
    def _size(self) -> Array:
        return np.sqrt(np.maximum(np.abs(self.values), self.floor))

    @cached_property
    def root(self) -> Array:
        """B with BBᵀ = A⁻¹. Negative curvature counts by its size, which keeps a Newton step uphill."""
        return self.directions / self._size

    @property
    def whitener(self) -> Array:
        """B⁻¹."""
        return self.inverse * self._size[:, None]

    @property
    def log_volume(self) -> float:
        """log ∫exp(−½ wᵀAw)dw."""
        return gaussian_log_volume(self.root)

    def describe(self, names: Sequence[str]) -> str:
        """Which weights take part in the directions without positive curvature."""
        moves = np.abs(self.directions[:, self.values <= self.floor]) * self.scale[:, None]
        return f"the direction along {involved((moves / moves.max(0)).max(1), names)} is flat"


def gaussian_log_volume(root: Array) -> float:
    """log ∫exp(−½|B⁻¹w|²)dw, for B = root."""
    size = np.abs(root).max(1)
    return np.linalg.slogdet(root / size[:, None])[1] + np.log(size).sum() + len(root) / 2 * np.log(2 * np.pi)


def involved(shares: Array, names: Sequence[str]) -> str:
    """The names of the weights with more than a trace of the largest share."""
    chosen = [name for name, share in zip(names, shares, strict=True) if share >= 1e-3 * shares.max()]
    return first_few(chosen, 10)


def _unit_if_zero(scale: Array) -> Array:
    return np.where(scale > 1e-150, scale, 1.0)
