"""A heavy-tailed mixture that can be sampled, evaluated and fitted: the proposal of every sampler here."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import chdtri, gammaln, ndtr, ndtri

from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.draws import moments, normalise
from bayesapprox.numerics.spectrum import gaussian_log_volume

_WIDER = 1.4
#: Up to this many numbers, a copy of the root for each point costs less than a loop over the components.
_MOST_GATHERED = 2**16
#: The normal scores at which the quantiles of a chi-squared distribution are tabulated.
_SCORES = np.linspace(-7, 7, 701)


@lru_cache(maxsize=64)
def _log_chi_squared(df: float) -> Array:
    """Interpolating in this table is a hundred times as fast as inverting the distribution."""
    return np.log(chdtri(df, ndtr(_SCORES)))


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Components with `weights` (K,), `means` (K, d) and covariance `roots` (K, d, d).

    Each is nearly Gaussian, which is efficient where the fit is good, plus a little of a very heavy Student-t, which
    keeps importance weights bounded where it is not. The roots are dense, so it serves up to a few hundred weights.
    """

    weights: Array
    means: Array
    roots: Array
    defence: float = 0.08  # the share of each component that is wider, with 3 degrees of freedom

    @classmethod
    def diagonal(cls, mean: Array, sd: Array) -> "StudentMixture":
        return cls(np.ones(1), mean[None], np.diag(sd)[None])

    @cached_property
    def _sds(self) -> Array | None:
        """The diagonal of the root, if there is one component and its root has nothing else."""
        sds = np.diagonal(self.roots[0])
        return sds if len(self.weights) == 1 and np.count_nonzero(self.roots) == np.count_nonzero(sds) else None

    @cached_property
    def _whiteners(self) -> Array:
        size = np.abs(self.roots).max(2)
        return np.linalg.inv(self.roots / size[..., None]) / size[:, None]

    @cached_property
    def _offsets(self) -> Array:
        volumes = np.array([gaussian_log_volume(root) for root in self.roots])
        return np.log(self.weights) - volumes + self.means.shape[1] / 2 * np.log(2 * np.pi)

    @cached_property
    def _tails(self) -> list[tuple[float, float, float]]:
        """Degrees of freedom, df · scale², and the log of the share times the normaliser, for the two parts."""
        d = self.means.shape[1]
        parts = (12.0 + 5 * d, 1.0, 1 - self.defence), (3.0, _WIDER, self.defence)
        return [
            (
                df,
                df * s * s,
                np.log(share) + gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(np.pi * df * s * s),
            )
            for df, s, share in parts
        ]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        (df, spread, _), (heavy_df, heavy_spread, _) = self._tails
        variance, heavy = spread / rng.chisquare(df, count), np.flatnonzero(rng.random(count) < self.defence)
        variance[heavy] = heavy_spread / rng.chisquare(heavy_df, len(heavy))
        z = rng.standard_normal((count, self.means.shape[1]))
        z *= np.sqrt(variance)[:, None]
        several = len(self.weights) > 1
        which = (
            rng.choice(len(self.weights), count, p=self.weights / self.weights.sum()) if several else np.zeros(count)
        )
        return self._placed(z, which)

    def from_levels(self, levels: Array) -> Array:
        """Points (n, d) from uniform `levels` (n, d + 1), which may be quasi-random.

        The first level picks a component and one of its two parts. What is left of that level gives the radius.
        """
        edges = np.append(0, np.cumsum(np.outer(self.weights, [1 - self.defence, self.defence]))) / self.weights.sum()
        cell = np.searchsorted(edges[1:-1], levels[:, 0], side="right")
        within = (levels[:, 0] - edges[cell]) / (edges[cell + 1] - edges[cell])
        which, part = np.divmod(cell, 2)
        scores = ndtri(within.clip(0, 1))
        z = ndtri(levels[:, 1:])
        for index, (df, spread, _) in enumerate(self._tails):
            log_chi_squared = np.interp(scores[part == index], _SCORES, _log_chi_squared(df))
            z[part == index] *= np.sqrt(spread) * np.exp(-log_chi_squared / 2)[:, None]
        return self._placed(z, which)

    def _placed(self, z: Array, which: Array) -> Array:
        """Whitened points (n, d), each carried to the component that `which` (n,) names."""
        if len(self.weights) == 1:
            return self.means[0] + (z @ self.roots[0].T if self._sds is None else z * self._sds)
        if z.size * z.shape[1] <= _MOST_GATHERED:
            return self.means[which] + np.einsum("nij,nj->ni", self.roots[which], z)
        for k in np.unique(which):
            z[which == k] = z[which == k] @ self.roots[k].T
        return self.means[which] + z

    def _parts(self, x: Array) -> tuple[Array, Array, Array]:
        """Whitened offsets (K, d, n), their squared lengths (K, n), and the two parts' log densities (2, K, n)."""
        # With the points on the last axis, NumPy's inner loops are long even where the weights are few.
        offsets = np.ascontiguousarray(x.T) - self.means[..., None]
        z = self._whiteners @ offsets if self._sds is None else offsets / self._sds[:, None]
        squares = np.einsum("kdn,kdn->kn", z, z)
        df, spread, constant = np.transpose(self._tails)[..., None, None]
        logs = np.log(1 + squares / spread)
        logs *= -(df + x.shape[1]) / 2
        logs += constant + self._offsets[:, None]
        return z, squares, logs

    def by_component(self, x: Array) -> Array:
        """The log of each component's weighted density, (K, n)."""
        return np.hstack([np.logaddexp(*self._parts(x[part])[2]) for part in blocks(len(x), self.means.size, 2**16)])

    @np.errstate(invalid="ignore")
    def log_prob(self, x: Array) -> Array:
        """At points (n, d)."""
        found = np.empty(len(x))
        for part in blocks(len(x), self.means.size, 2**16):
            logs = np.concatenate(self._parts(x[part])[2])
            top = logs.max(0)
            # Terms are kept from underflowing, which makes exp many times slower.
            found[part] = top + np.log(np.exp(np.fmax(logs - top, -300)).sum(0))
        return found

    def gradient(self, x: Array) -> Array:
        z, squares, logs = self._parts(x)
        shares = normalise(np.concatenate(logs), axis=0)[0].reshape(2, *squares.shape)
        strength: Any = sum(
            share * (df + x.shape[1]) / (s + squares) for share, (df, s, _) in zip(shares, self._tails, strict=True)
        )
        return -((strength[:, None] * z).swapaxes(1, 2) @ self._whiteners).sum(0)

    @cached_property
    def local_curvature(self) -> Dense:
        """The inverse of the covariance within a typical component."""
        top = self.weights.argmax()
        relative = self._whiteners[top] @ self.roots
        return Dense(self.roots[top] @ np.linalg.cholesky(np.einsum("k,kij,klj->il", self.weights, relative, relative)))

    def blended(self, other: "StudentMixture", share: float) -> "StudentMixture":
        """With `share` of the mass given to `other`."""
        return StudentMixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.vstack([self.means, other.means]),
            np.vstack([self.roots, other.roots]),
        )

    def sharpened(self, x: Array, log_density: Array) -> "StudentMixture":
        """For one component that already fits well: shifted and scaled by regressing the log density at `x` (n, d).

        The residual of that regression is small, so it is far less noisy than the moments of the same points.
        """
        z = (x - self.means[0]) @ self._whiteners[0].T
        terms = np.c_[np.ones(len(z)), z, -np.square(z).sum(1) / 2]
        _, *slope, precision = np.linalg.lstsq(terms, log_density - log_density.max())[0]
        variance = 1 / np.clip(precision, 0.7, 1.2)
        return StudentMixture(
            self.weights, self.means + variance * self.roots @ slope, self.roots * variance**0.5, 0.02
        )

    def refitted(self, x: Array, effective: float, iterations: int = 1) -> "StudentMixture":
        """After steps of EM on points `x` (n, d), worth `effective` independent ones.

        Each component is shrunk towards its old shape, so that one with few points neither collapses nor drifts.
        """
        mixture, d = self, x.shape[1]
        for _ in range(iterations):
            shares = normalise(mixture.by_component(x), axis=0)[0]
            means, roots, counts = [], [], effective * shares.mean(1)
            for mean, root, whitener, share, count in zip(
                self.means, self.roots, self._whiteners, shares, counts, strict=True
            ):
                shift, spread = np.zeros(d), np.eye(d)
                if count > 1:
                    shift, found = moments((x - mean) @ whitener.T, share / share.sum())
                    trust, size = count / (count + 2 * d + 2), max(np.trace(found) / d, 1e-12) if count > 4 else 1.0
                    floor = np.exp(np.log(np.linalg.eigvalsh(found).clip(1e-12)).mean()) if count > 10 * d else size
                    shift, spread = trust**0.25 * shift, trust * found + (1 - trust) * floor * spread
                means.append(mean + root @ shift)
                roots.append(root @ np.linalg.cholesky(spread + 1e-12 * np.trace(spread) * np.eye(d)))
            mixture = StudentMixture((counts + 0.5) / (counts + 0.5).sum(), np.array(means), np.array(roots))
        return mixture

    def split(self, x: Array, count: int) -> "StudentMixture":
        """With its `count` heaviest components each cut in two, across the direction in which `x` is least Gaussian."""
        weights, means, roots = list(self.weights), list(self.means), list(self.roots)
        shares = normalise(self.by_component(x), axis=0)[0]
        for k in np.argsort(-self.weights)[:count]:
            z = (x - means[k]) @ self._whiteners[k].T
            skew = (shares[k] * np.minimum(np.einsum("nd,nd->n", z, z), 50 * z.shape[1])) @ z + 1e-9
            direction = skew / np.linalg.norm(skew)
            weights[k], move = weights[k] / 2, 0.7 * roots[k] @ direction
            roots[k] = roots[k] @ (np.eye(len(move)) - 0.25 * np.outer(direction, direction))
            weights, means, roots = [*weights, weights[k]], [*means, means[k] + move], [*roots, roots[k]]
            means[k] = means[k] - move
        return StudentMixture(np.array(weights), np.array(means), np.array(roots))
