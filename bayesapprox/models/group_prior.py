"""The prior of a model with groups, and the correlation matrices of their effects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln

from bayesapprox.core.space import Space
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.transforms import Transform

# Below this, what is left of a unit variance is rounding error.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class Correlations(Transform):
    """The entries below the diagonal of a correlation matrix, row by row. tanh u are its partial correlations."""

    size: int

    @property
    def _below(self) -> Array:
        return np.tri(self.size, k=-1, dtype=bool)

    def root(self, w: Array) -> Array:
        """The Cholesky factor (…, size, size). Where the matrix is singular, a whole column of it is zero."""
        root = np.zeros((*w.shape[:-1], self.size, self.size)) + np.eye(self.size)
        root[..., self._below] = w
        for j in range(self.size):
            column = root[..., j:, j] - (root[..., j:, :j] * root[..., j, None, :j]).sum(-1)
            pivot = column[..., :1]
            root[..., j:, j] = column / np.sqrt(np.where(pivot > _SINGULAR, pivot, np.inf))
        return root

    def root_derivatives(self, root: Array) -> Array:
        """Of `root` (k, size, size) in each correlation: (k, correlations, size, size)."""
        inverse = np.linalg.inv(root + _SINGULAR * np.eye(self.size)).swapaxes(1, 2)
        a, b = (inverse[:, side] for side in np.nonzero(self._below))
        change = a[..., None] * b[..., None, :] + b[..., None] * a[..., None, :]
        return root[:, None] @ (change * (np.tri(self.size) - np.eye(self.size) / 2))

    def of(self, root: Array) -> Array:
        """The correlations of root · rootᵀ, for rows of any length. A row of zeros has correlations of zero."""
        length = np.linalg.norm(root, axis=-1, keepdims=True)
        unit = root / np.where(length > 0, length, 1)
        return (unit @ unit.swapaxes(-1, -2))[..., self._below].clip(-1, 1)

    def constrain(self, u: Array) -> Array:
        partial = np.zeros((*u.shape[:-1], self.size, self.size)) + np.eye(self.size)
        partial[..., self._below] = np.tanh(u)
        left = np.cumprod(np.sqrt(1 - partial**2), axis=-1)
        partial[..., 1:] *= left[..., :-1]
        return self.of(partial)

    @np.errstate(all="ignore")
    def unconstrain(self, w: Array) -> Array:
        root = self.root(w)
        return np.arctanh((root / np.sqrt(1 - np.cumsum(root**2, axis=-1) + root**2))[..., self._below])

    def contains(self, w: Array) -> Array:
        root = self.root(w)
        return np.asarray((np.abs((root @ root.swapaxes(-1, -2))[..., self._below] - w) < 1e-6).all(-1)) & (
            np.abs(np.square(root).sum(-1) - 1) < 1e-6
        ).all(-1)

    @property
    def _shapes(self) -> Array:
        """Under LKJ(1) the partial correlations are independent, and Beta on (−1, 1) with these shapes."""
        return (self.size - np.nonzero(self._below)[1]) / 2

    def log_jacobian(self, u: Array) -> Array:
        return 2 * (np.log(2) - np.logaddexp(u, -u)) @ self._shapes

    def log_volume(self) -> float:
        """Of the set of all such matrices."""
        return float(((2 * self._shapes - 1) * np.log(2) + betaln(self._shapes, self._shapes)).sum())


class GroupPrior(Regularizer):
    """H = H(coefficients) + Σ sd / group_sd + ½ Σ z², which is flat in the correlations: LKJ(1).

    `sds` and `effects` say where those weights are, and `sizes` how many effects are correlated in each term.
    """

    separable = convex = False

    def __init__(
        self, inner: Regularizer, coefficients: Space, sds: Array, effects: slice, sizes: Sequence[int], group_sd: float
    ) -> None:
        self.inner = inner.bind(coefficients)
        self._sds = sds
        self._effects = effects
        self._sizes = sizes
        self._group_sd = group_sd
        self._p = len(coefficients)
        self.has_gradient, self.batched, self.smooth = self.inner.has_gradient, self.inner.batched, self.inner.smooth

    def _bind(self, d: int) -> None:
        inner = self.inner.space
        own = self.space
        bounds = Bounds(
            *(self._joined(getattr(inner.bounds, end), getattr(own.bounds, end)) for end in ("low", "high"))
        )
        self.space = replace(own, init=self._joined(inner.init, own.init), bounds=bounds)

    def _joined(self, first: Array, rest: Array | float) -> Array:
        """`first` for the coefficients, and `rest` for the other weights."""
        return np.concatenate([first, np.broadcast_to(rest, len(self.space))[self._p :]])

    def __call__(self, W: Array) -> Array:
        z = W[:, self._effects]
        return self.inner(W[:, : self._p]) + W[:, self._sds].sum(1) / self._group_sd + np.vecdot(z, z) / 2

    def gradient(self, W: Array) -> Array:
        gradient = np.zeros(W.shape)
        gradient[:, : self._p] = self.inner.gradient(W[:, : self._p])
        gradient[:, self._sds], gradient[:, self._effects] = 1 / self._group_sd, W[:, self._effects]
        return gradient

    def hessian(self, w: Array) -> Array:
        hessian = np.diag(1.0 * (np.arange(len(w)) >= self._effects.start))
        hessian[: self._p, : self._p] = self.inner.hessian(w[: self._p])
        return hessian

    @property
    def flat(self) -> Array:
        return self._joined(self.inner.flat, False)

    @property
    def l1(self) -> Array:
        return self._joined(self.inner.l1, 0.0)

    def check(self, w: Array) -> None:
        self.inner.check(w[: self._p])

    def log_z(self, power: float, bounds: Bounds) -> float | None:
        if (inner := self.inner.log_z(power, bounds[: self._p])) is None:
            return None
        scales = sum(size * math.log(self._group_sd / power) + Correlations(size).log_volume() for size in self._sizes)
        return inner + scales + (self._effects.stop - self._effects.start) * math.log(2 * math.pi / power) / 2
