"""The Gibbs distribution over a finite set of locations, whose MLE has the maximum entropy."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesapprox.core.capabilities import Optimum
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.base import Model
from bayesapprox.models.closure import closure
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Inputs, Rows
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.models.sparse_newton import minimise_with_l1
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import normalise, quantiles

_BLOCK = 2**21  # numbers; draws × locations is never held whole


class MaxEnt(Model):
    """E = −w · features[y], so G_β(y) ∝ exp(β w · features[y]) over the locations y = 0 … N−1, with X = None.

    `features` is (N, d); a DataFrame's columns, or `names`, name the weights. The MLE is the distribution of maximum
    entropy among those whose feature means equal the m samples'. `Lasso(m · b)` lets each mean miss by up to b.
    """

    support: Classes
    has_gradient = has_hessian = convex = smooth = True
    distribution_size, takes_inputs = 1, False

    def __init__(self, features: Any, *, names: Sequence[str] | None = None) -> None:
        if np.ndim(features) not in (1, 2) or len(features) < 2 or not np.size(features):
            raise ValueError(
                f"features must have shape (locations, d), with two or more locations, got {np.shape(features)}."
            )
        self._columns, self.features = Inputs.read(features, len(features))
        self.support, start = Classes(len(self.features)), np.zeros(self._columns.width)
        self.space = Space.declared(start, None, self._columns.labels if names is None else names)

    def _bind(self, X: Array, y: Array) -> None:
        self.support.check(y, advice="These are the indices of locations: give the features a row for each.")

    def __repr__(self) -> str:
        return "MaxEnt({} locations, {} features)".format(*self.features.shape)

    def _at(self, y: Array) -> Array:
        return self.features[y.astype(int)]

    def by_batch(self, W: Array, beta: float) -> Iterator[tuple[slice, Array, Array]]:
        """A few weight vectors at a time: which they are, their G_β (c, N) and their log Z_E (c,)."""
        for batch in blocks(len(W), self.support.k, max(2**16, min(64 * self.support.k, 4 * _BLOCK))):
            yield batch, *normalise(beta * W[batch] @ self.features.T)

    def log_z(self, W: Array, beta: float) -> Array:
        """log Z_E, (k,)."""
        return np.concatenate([np.empty(0), *(log_z for _, _, log_z in self.by_batch(W, beta))])

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        return -W @ self._at(y).T

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return self.distribution(W, rows, beta).log_prob(y)

    def distribution(self, W: Array, rows: Rows, beta: float) -> "Gibbs":
        return Gibbs(self, W, beta, len(rows))

    def log_likelihood(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta * W @ self._at(y).sum(0) - len(y) * self.log_z(W, beta)

    def gradient(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        means = np.vstack([q @ self.features for _, q, _ in self.by_batch(W, beta)])
        return beta * (self._at(y).sum(0) - len(y) * means)

    def _covariance(self, w: Array, beta: float, which: Any = slice(None)) -> Array:
        """Of some features under G_β."""
        q = normalise(self.features @ (beta * w))[0]
        mean = (q @ self.features)[which]
        total = np.zeros((len(mean), len(mean)))
        for part in blocks(len(q), len(w), _BLOCK):
            root = (self.features[part][:, which] - mean) * np.sqrt(q[part, None])
            total += root.T @ root
        return total

    def hessian(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        return -self.gauss_newton(w, y, rows, beta)

    def gauss_newton(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta**2 * len(y) * self._covariance(w, beta)

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        found = closure(self.features if free.all() else self.features[:, free], y.astype(int))
        if found.support.all():
            return None
        return f"{found.describe(np.array(self.space.names)[free].tolist())} (lectures.maximum_entropy gives it)"

    def optimum(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Optimum | None:
        """Under an L1 prior few of many features are in play, and Newton's method need see no others."""
        H = regularizer
        t = temperatures
        if not (H.l1.any() and H.has_gradient and H.convex) or H.space.bounds:
            return None
        if H.flat.any() and (reason := self.why_no_optimum(None, y, rows, t.energy, H.flat)):
            raise NotApplicable(
                f"The posterior's mode does not exist: {reason}. Give every feature a strength above 0."
            )
        data = (y, rows, t.energy)
        w = minimise_with_l1(
            lambda w: t.prior * H(w[None])[0] - t.likelihood * self.log_likelihood(w[None], *data)[0],
            lambda w: (t.prior * H.gradient(w[None]) - t.likelihood * self.gradient(w[None], *data))[0],
            lambda w, some: (
                t.prior * H.hessian(w)[np.ix_(some, some)]
                + t.likelihood * t.energy**2 * len(y) * self._covariance(w, t.energy, some)
            ),
            t.prior * H.l1,
        )
        return w, ()


class Gibbs(Distribution):
    """G_β over the locations for each weight vector, the same at each of m rows, worked out in blocks on demand."""

    def __init__(self, model: MaxEnt, W: Array, beta: float, m: int) -> None:
        self.model = model
        self.W = W
        self.beta = beta
        self.m = m

    @cached_property
    def log_z(self) -> Array:
        return self.model.log_z(self.W, self.beta)

    def log_relative(self, features: Array) -> Iterator[Array]:
        """log G_β at any locations with these features, against the model's own Z_E: blocks (k, some) of them."""
        for part in blocks(len(features), len(self.W), _BLOCK):
            yield self.beta * (self.W @ features[part].T) - self.log_z[:, None]

    def _at_each_row(self, values: Array) -> Array:
        return np.broadcast_to(values[..., None], (*values.shape, self.m))

    def log_prob(self, y: Array) -> Array:
        return np.hstack(list(self.log_relative(self.model.features[y.astype(int)])))

    def mixed_probabilities(self, weights: Array) -> Array:
        parts = self.model.by_batch(self.W, self.beta)
        return self._at_each_row(np.asarray(sum(weights[batch] @ q for batch, q, _ in parts)))

    def probability_quantiles(self, weights: Array, levels: Array) -> Array:
        parts = self.log_relative(self.model.features)
        return self._at_each_row(np.hstack([quantiles(np.exp(logs), weights, levels) for logs in parts]))

    def moments(self) -> tuple[Array, Array]:
        powers = np.arange(self.model.support.k, dtype=float)[:, None] ** [1, 2]
        mean, square = np.vstack([q @ powers for _, q, _ in self.model.by_batch(self.W, self.beta)]).T
        return self._at_each_row(mean), self._at_each_row(np.maximum(square - mean**2, 0))

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        y = np.empty((len(levels), len(components), self.m), int)
        for batch, qs, _ in self.model.by_batch(self.W[components], self.beta):
            for i, q in enumerate(qs, batch.start):
                y[:, i] = np.searchsorted(np.cumsum(q[:-1]), levels[:, i])
        return y
