"""A coin and its Beta prior, in the probability θ itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv, betaln, expit, logit, ndtr, xlogy

from bayesapprox.models.conjugacy.factor import Factor, NoMaximum
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds


@dataclass(frozen=True, eq=False)
class Beta(Factor):
    """(1 − θ)^counts[0] · θ^counts[1], for one group."""

    counts: Array

    @property
    def bounds(self) -> Bounds:
        return Bounds(np.zeros(1), np.ones(1))

    def times(self, power: float, other: Self, other_power: float) -> Self:
        return type(self)(power * self.counts + other_power * other.counts)

    def log_kernel(self, W: Array) -> Array:
        return xlogy(self.counts, _sides(W)).sum(1)

    def gradient(self, W: Array) -> Array:
        return np.diff(np.where(self.counts == 0, 0, self.counts / _sides(W)))

    def log_z(self) -> float:
        return float(betaln(*(self.counts + 1))) if self.counts.min() > -1 else np.inf

    def mode(self) -> Array:
        if self.counts.min() < 0:
            raise NoMaximum(f"the density is infinite at θ = {1 - self.counts.argmin()}")
        return self.counts[1:] / self.counts.sum()

    def from_normals(self, z: Array) -> Array:
        return betaincinv(self.counts[1] + 1, self.counts[0] + 1, ndtr(z))

    def moments(self) -> tuple[Array, Array]:
        total = self.counts.sum() + 2
        sides = (self.counts + 1) / total
        return sides[1:], np.full((1, 1), sides.prod() / (total + 1))

    def log_predictive(self, values: Array) -> Array:
        return np.log((self.counts + 1) / (self.counts.sum() + 2))[values.T.astype(int)]

    def likelihood(self, values: Array, groups: Array) -> Self:
        return type(self)(np.array([len(values) - values.sum(), values.sum()]))

    def log_prob(self, W: Array, values: Array) -> Array:
        return np.log(_sides(W))[:, values.T.astype(int)]

    def log_partition(self, W: Array, beta: float) -> Array:
        return np.logaddexp(beta * np.log(W), beta * np.log1p(-W))

    def partition_gradient(self, W: Array, beta: float, shares: Array) -> Array:
        return beta * shares * (expit(beta * logit(W)) - W) / (W * (1 - W))

    def untempered(self, w: Array, beta: float) -> Array:
        return w if beta == 1 else expit(logit(w) / beta)

    def draw(self, W: Array, groups: Array, beta: float, rng: np.random.Generator) -> Array:
        return 1.0 * (rng.random(groups.shape) < expit(beta * logit(W)))[..., None]


def _sides(W: Array) -> Array:
    return np.hstack([1 - W, W])
