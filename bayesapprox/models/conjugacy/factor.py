"""A function of the weights in conjugate form. A prior, a likelihood and their posterior are all of one type."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol, Self

import numpy as np
from scipy.linalg import block_diag

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds


class Factor(Protocol):
    """One distribution of some `values` (m, p) for each of G groups, and a kernel over those distributions' weights.

    `W` is (k, size). The first half of the methods is about the kernel; the second needs only its shape.
    """

    @property
    def bounds(self) -> Bounds: ...

    def times(self, power: float, other: Self, other_power: float) -> Self:
        """self^power · other^other_power."""

    def log_kernel(self, W: Array) -> Array:
        """(k,)."""

    def gradient(self, W: Array) -> Array:
        """The gradient of `log_kernel`, (k, size)."""

    def log_z(self) -> float:
        """The log of the kernel's integral; +∞ if there is none."""

    def mode(self) -> Array:
        """(size,). Raises `NoMaximum` where there is none."""

    def impossible(self) -> Array:
        """The (group, value) pairs to which `mode` gives probability 0 through an infinite weight."""
        return np.empty((0, 2), int)

    def from_normals(self, z: Array) -> Array:
        """Standard normals (k, size), turned into draws from the normalised kernel."""

    def moments(self) -> tuple[Array, Array]:
        """The mean (size,) and covariance (size, size) of those draws."""

    def log_predictive(self, values: Array) -> Array:
        """log ∫p(values | group, w)·(normalised kernel)dw, (G, m)."""

    def likelihood(self, values: Array, groups: Array) -> Self:
        """Π p(values | group, w), through its sufficient statistics."""

    def log_prob(self, W: Array, values: Array) -> Array:
        """log p(values | group, w), (k, G, m)."""

    def log_partition(self, W: Array, beta: float) -> Array:
        """log ∫p^β over the values, (k, G)."""

    def partition_gradient(self, W: Array, beta: float, shares: Array) -> Array:
        """The gradient (k, size) of Σ shares · `log_partition`, with `shares` (k, G) held fixed."""

    def untempered(self, w: Array, beta: float) -> Array:
        """The weights at which p^β, normalised, is what p is at w."""

    def draw(self, W: Array, groups: Array, beta: float, rng: np.random.Generator) -> Array:
        """Values (k, m, p) from p^β, normalised, for `groups` (k, m)."""


class NoMaximum(Exception):
    """The kernel rises without bound. `group` is the one at fault, or None if they all share the fault."""

    def __init__(self, reason: str, group: int | None = None) -> None:
        super().__init__(reason)
        self.group = group


class Product:
    """Independent factors, each over its own stretch of the weights."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = list(factors)
        ends = np.cumsum([0, *(len(factor.bounds.low) for factor in factors)])
        self.spans = [slice(a, b) for a, b in pairwise(ends)]

    def split(self, W: Array) -> Iterator[tuple[Factor, Array]]:
        """Each factor with its own weights."""
        return ((factor, W[..., span]) for factor, span in zip(self.factors, self.spans, strict=True))

    @property
    def bounds(self) -> Bounds:
        boxes = [factor.bounds for factor in self.factors]
        return Bounds(np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes]))

    def times(self, power: float, other: "Product", other_power: float) -> "Product":
        return Product([a.times(power, b, other_power) for a, b in zip(self.factors, other.factors, strict=True)])

    def log_kernel(self, W: Array) -> Array:
        return np.sum([factor.log_kernel(V) for factor, V in self.split(W)], axis=0)

    def gradient(self, W: Array) -> Array:
        return np.hstack([factor.gradient(V) for factor, V in self.split(W)])

    def log_z(self) -> float:
        return sum(factor.log_z() for factor in self.factors)

    def mode(self) -> Array:
        return np.concatenate([factor.mode() for factor in self.factors])

    def from_normals(self, z: Array) -> Array:
        return np.hstack([factor.from_normals(own) for factor, own in self.split(z)])

    def moments(self) -> tuple[Array, Array]:
        means, covariances = zip(*(factor.moments() for factor in self.factors), strict=True)
        return np.concatenate(means), block_diag(*covariances)
