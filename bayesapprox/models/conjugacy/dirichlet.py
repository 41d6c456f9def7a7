"""Categorical distributions and their Dirichlet prior, in log odds against the first value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import betaincinv, digamma, gammaln, ndtr, polygamma

from bayesapprox.models.conjugacy.factor import Factor
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.draws import log_sum_exp, normalise

_NOTHING = 1e-100  # the count that stands for zero, whose log odds would be infinite


@dataclass(frozen=True, eq=False)
class Dirichlet(Factor):
    """Π p^counts, which as a density over the log odds is Dirichlet(counts). `counts` is (G, values)."""

    counts: Array

    @property
    def bounds(self) -> Bounds:
        return Bounds.free(self.counts[:, 1:].size)

    def log_probabilities(self, W: Array, beta: float = 1.0) -> Array:
        """(k, G, values)."""
        scores = np.zeros((len(W), *self.counts.shape))
        scores[..., 1:] = beta * W.reshape(scores[..., 1:].shape)
        return scores - log_sum_exp(scores)[..., None]

    def times(self, power: float, other: Self, other_power: float) -> Self:
        return type(self)(power * self.counts + other_power * other.counts)

    def log_kernel(self, W: Array) -> Array:
        return np.tensordot(self.log_probabilities(W), self.counts, 2)

    def gradient(self, W: Array) -> Array:
        expected = np.exp(self.log_probabilities(W)) * self.counts.sum(1, keepdims=True)
        return (self.counts - expected)[..., 1:].reshape(W.shape)

    def log_z(self) -> float:
        return float(gammaln(self.counts).sum() - gammaln(self.counts.sum(1)).sum())

    def mode(self) -> Array:
        return _odds(np.log(np.maximum(self.counts, _NOTHING))).ravel()

    def impossible(self) -> Array:
        return np.argwhere(self.counts == 0)

    def from_normals(self, z: Array) -> Array:
        # Stick-breaking: the share of each value among those up to it is Beta-distributed, independently.
        own = self.counts[:, 1:]
        earlier = np.cumsum(self.counts, axis=1)[:, :-1]
        z = z.reshape(len(z), *own.shape)
        share = betaincinv(own, earlier, ndtr(z))
        rest = betaincinv(earlier, own, ndtr(-z))
        odds = np.log(np.maximum(share, 1e-300)) - np.cumsum(np.log(np.maximum(rest, 1e-300)), axis=2)
        return odds.reshape(len(z), own.size)

    def moments(self) -> tuple[Array, Array]:
        blocks = [np.diag(spread[1:]) + spread[0] for spread in polygamma(1, self.counts)]
        return _odds(digamma(self.counts)).ravel(), block_diag(*blocks)

    def log_predictive(self, values: Array) -> Array:
        return np.log(self.counts / self.counts.sum(1, keepdims=True))[:, values[:, 0].astype(int)]

    def likelihood(self, values: Array, groups: Array) -> Self:
        counts = np.zeros(self.counts.shape)
        np.add.at(counts, (groups, values[:, 0].astype(int)), 1)
        return type(self)(counts)

    def log_prob(self, W: Array, values: Array) -> Array:
        return self.log_probabilities(W)[..., values[:, 0].astype(int)]

    def log_partition(self, W: Array, beta: float) -> Array:
        return log_sum_exp(beta * self.log_probabilities(W))

    def partition_gradient(self, W: Array, beta: float, shares: Array) -> Array:
        change = np.exp(self.log_probabilities(W, beta)) - np.exp(self.log_probabilities(W))
        return beta * (shares[..., None] * change)[..., 1:].reshape(W.shape)

    def untempered(self, w: Array, beta: float) -> Array:
        return w / beta

    def draw(self, W: Array, groups: Array, beta: float, rng: np.random.Generator) -> Array:
        p = normalise(self.log_probabilities(W, beta))[0][np.arange(len(W))[:, None], groups]
        return 1.0 * pick(p, groups.shape, rng)[..., None]


def pick(probabilities: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Values of the given shape, from probabilities along the last axis."""
    return (rng.random((*shape, 1)) > np.cumsum(probabilities[..., :-1], axis=-1)).sum(-1)


def _odds(logs: Array) -> Array:
    return logs[:, 1:] - logs[:, :1]
