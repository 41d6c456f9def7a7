"""Gaussians and their normal-inverse-Wishart prior, written as a chain of regressions.

    x_j − mean_j = Σ_{l<j} slope_jl · (x_l − mean_l) + sd_j · noise

With T = I − slopes, the covariance is T⁻¹ diag(sd²) T⁻ᵀ. Any slopes and positive sds give a valid one, so box bounds
suffice; and each regression is normal-gamma, which stays conjugate when the prior is raised to a power.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import betaln, gammainccinv, gammaln, ndtr

from bayesapprox.models.conjugacy.factor import Factor, NoMaximum
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds


@dataclass(frozen=True, eq=False)
class NormalWishart(Factor):
    """exp(constant) · Π_j sd_j^−powers_j · exp(−T_j (scatter + Σ counts · d dᵀ) T_jᵀ / 2sd_j²), d = mean − centres.

    There are G means and B covariances, where B is G, or 1 if the groups share theirs. The weights are the means, then
    the slopes, then the sds.
    """

    counts: Array  # (G,)
    centres: Array  # (G, p)
    scatter: Array  # (B, p, p)
    powers: Array  # (B, p)
    constant: float = 0.0

    @classmethod
    def prior(cls, centre: Array, sd: Array, count: float, df: float, groups: int, shared: bool) -> Self:
        """Σ is inverse-Wishart(diag(sd²), df + p − 1), and each mean is N(centre, Σ/count)."""
        p = len(centre)
        blocks = 1 if shared else groups
        powers = df + 1 + 2 * np.arange(p) + groups // blocks
        scatter = np.tile(np.diag(sd**2), (blocks, 1, 1))
        return cls(np.full(groups, count), np.tile(centre, (groups, 1)), scatter, np.tile(powers, (blocks, 1)))

    def names(self, groups: Sequence[str], columns: Sequence[str]) -> list[str]:
        """The weights' names, from a prefix for each group and a suffix for each column."""
        blocks = groups if len(self.scatter) == len(groups) else [""]
        return [
            *(f"{group}mean{column}" for group in groups for column in columns),
            *(f"{b}slope{columns[j]}{columns[i]}" for b in blocks for j, i in zip(*self._below, strict=True)),
            *(f"{block}sd{column}" for block in blocks for column in columns),
        ]

    @cached_property
    def _below(self) -> tuple[Array, Array]:
        return np.tril_indices(self.centres.shape[1], -1)

    @cached_property
    def bounds(self) -> Bounds:  # type: ignore[override]
        free = self.centres.size + len(self.scatter) * len(self._below[0])
        low = np.append(np.full(free, -np.inf), np.zeros(self.powers.size))
        return Bounds(low, np.full(len(low), np.inf))

    def _unpack(self, W: Array) -> tuple[Array, Array, Array]:
        """The means (k, G, p), T (k, B, p, p) and the sds (k, B, p)."""
        k = len(W)
        blocks, p = self.powers.shape
        T = np.tile(np.eye(p), (k, blocks, 1, 1))
        T[..., *self._below] = -W[:, self.centres.size : -blocks * p].reshape(k, blocks, len(self._below[0]))
        return W[:, : self.centres.size].reshape(k, -1, p), T, W[:, -blocks * p :].reshape(k, blocks, p)

    def _pack(self, means: Array, T: Array, sds: Array) -> Array:
        return np.hstack([part.reshape(len(means), part[0].size) for part in (means, -T[..., *self._below], sds)])

    def gaussians(self, W: Array) -> tuple[Array, Array]:
        """The means (k, G, p), and roots (k, G, p, p) whose products root · rootᵀ are the covariances."""
        means, T, sds = self._unpack(W)
        roots = np.linalg.inv(T) * sds[..., None, :]
        return means, np.broadcast_to(roots, (*means.shape, means.shape[2]))

    def _pooled(self, each: Array, axis: int = 0) -> Array:
        """From one term a group to one a covariance."""
        return each.sum(axis, keepdims=True) if len(self.scatter) == 1 else each

    def times(self, power: float, other: Self, other_power: float) -> Self:
        own = power * self.counts
        new = other_power * other.counts
        share = new / np.where(own + new > 0, own + new, 1)
        gap = other.centres - self.centres
        between = (own * share)[:, None, None] * gap[:, :, None] * gap[:, None]
        return type(self)(
            own + new,
            (1 - share[:, None]) * self.centres + share[:, None] * other.centres,
            power * self.scatter + other_power * other.scatter + self._pooled(between),
            power * self.powers + other_power * other.powers,
            power * self.constant + other_power * other.constant,
        )

    def _spread(self, means: Array) -> Array:
        """The scatter about the given means, (k, B, p, p)."""
        d = means - self.centres
        return self.scatter + self._pooled((self.counts[:, None] * d)[..., None] * d[..., None, :], axis=1)

    def log_kernel(self, W: Array) -> Array:
        means, T, sds = self._unpack(W)
        squares = (T @ self._spread(means) * T).sum(3)
        values = self.constant - (self.powers * np.log(sds) + squares / (2 * sds**2)).sum((1, 2))
        return np.where((sds > 0).all((1, 2)), values, -np.inf)

    def gradient(self, W: Array) -> Array:
        means, T, sds = self._unpack(W)
        weighted_root = T @ self._spread(means) / sds[..., None] ** 2
        d = (self.counts[:, None] * (means - self.centres))[..., None]
        by_means = -T.mT @ (T @ d / sds[..., None] ** 2)
        return self._pack(by_means, -weighted_root, ((weighted_root * T).sum(3) - self.powers) / sds)

    @cached_property
    def _root(self) -> Array:
        """C (B, p, p), lower triangular, with CCᵀ = scatter."""
        return np.linalg.cholesky(self.scatter)

    @cached_property
    def _diagonal(self) -> Array:
        return np.diagonal(self._root, axis1=1, axis2=2)

    @cached_property
    def _shapes(self) -> Array:
        """With the means and slopes integrated out, 1/sd² is Gamma(shape, rate C_jj²/2): (B, p)."""
        return (self.powers - np.arange(self.powers.shape[1]) - len(self.counts) // len(self.scatter) - 1) / 2

    def log_z(self) -> float:
        if self._shapes.min() <= 0:
            return np.inf
        p = self.powers.shape[1]
        log_diagonal = np.log(self._diagonal)
        gaussian = (~self.bounds.bounded).sum() * np.log(2 * np.pi) / 2 - p * np.log(self.counts).sum() / 2
        gamma = gammaln(self._shapes) - self._shapes * (2 * log_diagonal - np.log(2)) - np.log(2)
        return float(self.constant + gaussian - (log_diagonal @ np.arange(p)[::-1]).sum() + gamma.sum())

    def mode(self) -> Array:
        for group in np.flatnonzero(self.counts == 0)[:1]:
            raise NoMaximum("it has no rows", int(group))
        rounding = 1e-26 * self._pooled(self.counts[:, None] * self.centres**2)
        for block, (scatter, n) in enumerate(zip(self.scatter, self._pooled(self.counts), strict=True)):
            sd = np.sqrt(np.diag(scatter))
            if (sd**2 <= rounding[block]).any() or np.linalg.eigvalsh(scatter / sd / sd[:, None])[0] < 1e-12:
                reason = f"the covariance is singular, with {n:g} rows in {len(sd)} dimensions"
                group = block if len(self.scatter) == len(self.counts) else None
                raise NoMaximum(reason if len(sd) > 1 else "the values do not vary", group)
        return self._at_centres(self._diagonal / np.sqrt(self.powers))

    def _at_centres(self, sds: Array) -> Array:
        T = self._diagonal[..., None] * np.linalg.inv(self._root)
        return self._pack(self.centres[None], T[None], sds[None])[0]

    def from_normals(self, z: Array) -> Array:
        for_means, for_slopes, for_sds = self._unpack(z)
        sds = self._diagonal / np.sqrt(2 * gammainccinv(self._shapes, ndtr(for_sds)))
        whitened = sds[..., None] * np.tril(for_slopes, -1) + self._diagonal[..., None] * np.eye(sds.shape[2])
        T = whitened @ np.linalg.inv(self._root)
        offsets = np.linalg.solve(T, (sds * for_means)[..., None])[..., 0]
        return self._pack(self.centres + offsets / np.sqrt(self.counts)[:, None], T, sds)

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Array, Array]:
        shapes = self._shapes
        p = self.powers.shape[1]
        sds = np.where(shapes > 0.5, np.exp(gammaln(shapes - 0.5) - gammaln(shapes)) * self._diagonal / 2**0.5, np.inf)
        if shapes.min() <= 1:
            return self._at_centres(sds), np.full((len(self.bounds.low),) * 2, np.inf)
        ratios = 1 / (2 * shapes - 2)  # E sd² / C_jj²
        # In the coordinates that C whitens, each regression adds its noise to that of the ones before it.
        widths = ratios * np.cumprod(1 + ratios, axis=1) / (1 + ratios)
        of_means = self._root * widths[:, None] @ self._root.mT / self.counts[:, None, None]
        variances = ratios * self._diagonal**2
        inverses = np.linalg.inv(self._root)
        of_slopes = [
            variance[j] * inverse[:j, :j].T @ inverse[:j, :j]
            for variance, inverse in zip(variances, inverses, strict=True)
            for j in range(1, p)
        ]
        return self._at_centres(sds), block_diag(*of_means, *of_slopes, np.diag((variances - sds**2).ravel()))

    def student(self) -> tuple[float, float, float]:
        """For one group and one column: the predictive's centre, scale and degrees of freedom."""
        df = 2 * self._shapes.item()
        return self.centres.item(), self._diagonal.item() * np.sqrt((1 + 1 / self.counts.item()) / df), df

    def log_predictive(self, values: Array) -> Array:
        squares = np.square(np.linalg.solve(self._root, values.T - self.centres[..., None]))
        earlier = np.cumsum(np.pad(squares[:, :-1], ((0, 0), (1, 0), (0, 0))), axis=1)
        widths = 1 + 1 / self.counts[:, None, None] + earlier
        shapes = self._shapes[..., None]
        normaliser = betaln(0.5, shapes) + np.log(self._diagonal[..., None]) + np.log(widths) / 2
        return -((shapes + 0.5) * np.log1p(squares / widths) + normaliser).sum(1)

    def likelihood(self, values: Array, groups: Array) -> Self:
        members = [values[groups == group] for group in range(len(self.counts))]
        p = values.shape[1]
        counts = np.array([len(own) for own in members], float)
        centres = np.array([own.sum(0) / max(len(own), 1) for own in members])
        scatter = np.array([(own - centre).T @ (own - centre) for own, centre in zip(members, centres, strict=True)])
        powers = np.outer(self._pooled(counts), np.ones(p))
        return type(self)(counts, centres, self._pooled(scatter), powers, -values.size * np.log(2 * np.pi) / 2)

    def log_prob(self, W: Array, values: Array) -> Array:
        means, T, sds = self._unpack(W)
        z = T / sds[..., None] @ (values.T - means[..., None])
        return -np.square(z).sum(2) / 2 - np.log(sds * np.sqrt(2 * np.pi)).sum(2)[..., None]

    def log_partition(self, W: Array, beta: float) -> Array:
        means, _, sds = self._unpack(W)
        each = ((1 - beta) * np.log(sds * np.sqrt(2 * np.pi)) - np.log(beta) / 2).sum(2)
        return np.broadcast_to(each, means.shape[:2])

    def partition_gradient(self, W: Array, beta: float, shares: Array) -> Array:
        means, T, sds = self._unpack(W)
        return self._pack(0 * means, 0 * T, (1 - beta) * self._pooled(shares, axis=1)[..., None] / sds)

    def untempered(self, w: Array, beta: float) -> Array:
        return np.where(self.bounds.bounded, w * np.sqrt(beta), w)

    def draw(self, W: Array, groups: Array, beta: float, rng: np.random.Generator) -> Array:
        means, roots = (part[np.arange(len(W))[:, None], groups] for part in self.gaussians(W))
        return means + (roots @ rng.standard_normal((*means.shape, 1)))[..., 0] / np.sqrt(beta)
