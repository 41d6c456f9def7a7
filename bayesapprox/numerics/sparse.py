"""Sparse Cholesky factors of k matrices at once, which share a pattern. SciPy has none, and CHOLMOD needs a compiler.

Variables that do not touch each other are eliminated together, a stage at a time, and what is left when that stops
paying is factored as a dense matrix. Nested groups leave nothing; crossed ones leave all but the largest grouping.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature

# One sparse update takes as long as this many dense multiplications.
_DENSE_SPEEDUP = 200
# A stage must take this many variables, or this share of those left, to be worth its overhead.
_LEAST_STAGE, _LEAST_SHARE = 50, 0.01
# Up to this many updates in a stage, their memory is no concern.
_FEW_UPDATES = 2_000_000


def scatter(values: Array, index: Array, size: int) -> Array:
    """Sums of `values` (…, n) by their `index` (n,): (…, size)."""
    count = math.prod(values.shape[:-1])
    flat = index if count == 1 else (index + size * np.arange(count)[:, None]).ravel()
    return np.bincount(flat, values.ravel(), count * size).reshape(*values.shape[:-1], size)


@dataclass(frozen=True, eq=False)
class _Stage:
    pivots: Array  # the variables eliminated
    diagonal: Array  # their slots
    edges: Array  # the slots of their entries off the diagonal, each of which joins…
    owner: Array  # …a pivot, by its place in `pivots`,
    other: Array  # …to a later variable
    first: Array  # pairs of edges of one pivot, with first ≤ second
    second: Array
    target: Array  # the slot that each pair updates


class Pattern:
    """Where a symmetric matrix and its factor are not zero. Each such entry of the upper triangle has a slot.

    The entries are the diagonal and (`rows`, `columns`). The variables are eliminated in the given `order`.
    """

    def __init__(self, order: Array, rows: Array, columns: Array) -> None:
        self.size = size = len(order)
        self._rank = np.argsort(order)
        live = _distinct(self._key(rows, columns).ravel(), np.arange(size) * (size + 1))
        left, keys, stages = np.ones(size, bool), [live], []
        while remaining := int(left.sum()):
            i, j = np.divmod(live, size)
            ready = left.copy()
            ready[j[i < j]] = False
            count, is_edge = ready.sum(), ready[i] & (i < j)
            i, j = i[is_edge], j[is_edge]
            partners = np.searchsorted(i, i, side="right") - np.arange(len(i))
            if (
                _DENSE_SPEEDUP * partners.sum() > remaining**2 * float(count)
                or partners.sum() > max(_FEW_UPDATES, remaining**2 / 3)
                or count < min(_LEAST_STAGE, _LEAST_SHARE * remaining)
            ):
                break
            first = np.repeat(np.arange(len(i)), partners)
            second = first + np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners)
            fill = j[first] * size + j[second]
            stages.append((np.flatnonzero(ready), i, j, first, second, fill))
            live, left = _distinct(live[~ready[live // size]], fill), left & ~ready
            keys.append(live)
        self._keys = _distinct(*keys)
        slot = self._keys.searchsorted
        self.stages = [
            _Stage(order[at], slot(at * (size + 1)), slot(i * size + j), at.searchsorted(i), order[j], a, b, slot(fill))
            for at, i, j, a, b, fill in stages
        ]
        #: The variables that are left to the dense factor, and where its slots lie in it.
        self.dense, self.dense_slots = order[left], slot(live)
        self.dense_places = tuple((np.cumsum(left) - 1)[ranks] for ranks in np.divmod(live, size))
        self.diagonal = slot(self._rank * (size + 1))

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def footprint(self) -> int:
        """About how many numbers factoring one matrix holds at once."""
        return len(self) + len(self.dense) ** 2 + max((len(stage.first) for stage in self.stages), default=0)

    def _key(self, rows: Array, columns: Array) -> Array:
        a, b = self._rank[rows], self._rank[columns]
        return np.minimum(a, b) * self.size + np.maximum(a, b)

    def slots(self, rows: Array, columns: Array) -> Array:
        return self._keys.searchsorted(self._key(rows, columns))

    @np.errstate(all="ignore")
    def factor(self, entries: Array) -> "Sparse":
        """Of the matrices whose slots hold `entries` (k, slots). One that is not positive definite gets NaN."""
        values = entries.copy()
        for stage in self.stages:
            pivots, edges = values.take(stage.diagonal, -1), values.take(stage.edges, -1)
            multipliers = edges / pivots.take(stage.owner, -1)
            values -= scatter(multipliers.take(stage.first, -1) * edges.take(stage.second, -1), stage.target, len(self))
            values[:, stage.edges], values[:, stage.diagonal] = multipliers, pivots**-0.5
        rest = np.zeros((len(values), len(self.dense), len(self.dense)))
        rest[:, *self.dense_places] = values[:, self.dense_slots]
        return Sparse(self, entries, values, inverse_roots(rest))


def _distinct(*parts: Array) -> Array:
    """Faster than np.unique, which hashes integers before it sorts them."""
    values = np.sort(np.concatenate(parts))
    return values[np.diff(values, prepend=-1) > 0]


def inverse_roots(matrices: Array) -> Array:
    """Upper triangular B with BBᵀ = A⁻¹, from the upper triangles of (k, d, d). NaN unless A is positive definite."""
    roots = np.full(matrices.shape, np.nan)
    for root, matrix in zip(roots, matrices, strict=True) if matrices.size else ():
        factor, failed = lapack.dpotrf(matrix.T, lower=1)
        if not failed:
            root[:] = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0].T
    return roots


def _times(vectors: Array, matrices: Array) -> Array:
    """Vectors (…, k, a) times their own matrices (k, a, b), with one matrix product for each of the k."""
    *batch, k, a = vectors.shape
    stacked = vectors.reshape(math.prod(batch), k, a).swapaxes(0, 1)
    return (stacked @ matrices).swapaxes(0, 1).reshape(*batch, max(k, len(matrices)), matrices.shape[2])


@dataclass(frozen=True, eq=False)
class Sparse(Curvature):
    """k curvatures A = LDLᵀ, with B = L⁻ᵀD^−½. Vectors are (…, k, d), and `sd` and `log_volume` have k rows."""

    pattern: Pattern
    entries: Array  # A, by slot
    values: Array  # L off the diagonal and D^−½ on it, by slot
    root: Array  # B of the dense part

    def draw(self, z: Array) -> Array:
        x, dense = np.array(z, float), self.pattern.dense
        if len(dense):
            x[..., dense] = _times(x[..., dense], self.root.mT)
        for stage in reversed(self.pattern.stages):
            own = x.take(stage.pivots, -1) * self.values.take(stage.diagonal, -1)
            if len(stage.edges):
                own -= scatter(self.values.take(stage.edges, -1) * x.take(stage.other, -1), stage.owner, own.shape[-1])
            x[..., stage.pivots] = own
        return x

    def pullback(self, gradient: Array) -> Array:
        x, dense = np.array(gradient, float), self.pattern.dense
        for stage in self.pattern.stages:
            own = x.take(stage.pivots, -1)
            if len(stage.edges):
                x -= scatter(self.values.take(stage.edges, -1) * own.take(stage.owner, -1), stage.other, x.shape[-1])
            x[..., stage.pivots] = own * self.values.take(stage.diagonal, -1)
        if len(dense):
            x[..., dense] = _times(x[..., dense], self.root)
        return x

    def multiply(self, v: Array) -> Array:
        pattern = self.pattern
        i, j = np.argsort(pattern._rank)[np.array(np.divmod(pattern._keys, pattern.size))]
        upper = scatter(self.entries * v[..., j], i, pattern.size)
        return upper + scatter(self.entries * (i != j) * v[..., i], j, pattern.size)

    def selected_inverse(self) -> Array:
        """A⁻¹ at the slots, (k, slots), by the recursion of Takahashi, Fagan and Chin (1973)."""
        pattern, inverse = self.pattern, np.zeros(self.values.shape)
        if len(pattern.dense):
            products = np.array([lapack.dlauum(root.T, lower=1)[0].T for root in self.root])
            inverse[:, pattern.dense_slots] = products[:, *pattern.dense_places]
        for stage in reversed(pattern.stages):
            L, known = self.values.take(stage.edges, -1), inverse.take(stage.target, -1)
            known[:, stage.first == stage.second] /= 2  # such a pair is met from both of its ends
            edges = -scatter(known * L.take(stage.second, -1), stage.first, L.shape[1])
            edges -= scatter(known * L.take(stage.first, -1), stage.second, L.shape[1])
            own = self.values.take(stage.diagonal, -1) ** 2 - scatter(L * edges, stage.owner, len(stage.pivots))
            inverse[:, stage.edges], inverse[:, stage.diagonal] = edges, own
        return inverse

    def sd(self) -> Array:
        return np.sqrt(self.selected_inverse()[:, self.pattern.diagonal])

    def log_volume(self) -> Array:  # type: ignore[override]
        scales = [self.values.take(stage.diagonal, -1) for stage in self.pattern.stages]
        return np.log(np.hstack([*scales, np.diagonal(self.root, 0, 1, 2)]) * np.sqrt(2 * np.pi)).sum(1)


@dataclass(frozen=True, eq=False)
class Bordered:
    """k curvatures of q variables that are coupled sparsely, followed by a border of p that may touch all the rest.

    It is held as a root B of the inverse, as a `Curvature` is, and vectors are (…, k, q + p). B is triangular, so the
    border's last variables depend only on the last standard normals.
    """

    inner: Sparse
    cross: Array  # (k, p, q): the block between the two, pulled back by `inner`
    root: Array  # (k, p, p): B of the border, with the others integrated out

    @classmethod
    @np.errstate(all="ignore")
    def factor(cls, inner: Sparse, cross: Array, corner: Array) -> "Bordered":
        """From the matrix's own blocks, `cross` (k, p, q) and `corner` (k, p, p). NaN unless it is positive
        definite."""
        pulled = inner.pullback(cross.swapaxes(0, 1)).swapaxes(0, 1)
        return cls(inner, pulled, inverse_roots(corner - pulled @ pulled.mT))

    def draw(self, z: Array) -> Array:
        """B z."""
        q = self.cross.shape[2]
        border = _times(z[..., q:], self.root.mT)
        return np.concatenate([self.inner.draw(z[..., :q] - _times(border, self.cross)), border], axis=-1)

    def pullback(self, gradient: Array) -> Array:
        """Bᵀ gradient."""
        q = self.cross.shape[2]
        inner = self.inner.pullback(gradient[..., :q])
        border = _times(gradient[..., q:] - _times(inner, self.cross.mT), self.root)
        return np.concatenate([inner, border], axis=-1)

    def sd(self) -> Array:
        """√diag A⁻¹, (k, q + p)."""
        followed = self.inner.draw((self.root.mT @ self.cross).swapaxes(0, 1))
        inner = np.sqrt(np.square(self.inner.sd()) + np.square(followed).sum(0))
        return np.hstack([inner, np.linalg.norm(self.root, axis=2)])

    def log_volume(self) -> Array:
        """log ∫exp(−½ wᵀAw)dw, (k,)."""
        return self.inner.log_volume() + np.log(np.diagonal(self.root, 0, 1, 2) * np.sqrt(2 * np.pi)).sum(1)
