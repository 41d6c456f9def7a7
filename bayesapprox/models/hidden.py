"""Gaussians behind a hidden state: a mixture, and a Markov chain of states.

Relabelling the states changes no prediction, and would give the posterior a copy of every mode. So the states are
ordered by their means: the weights hold the first state's mean and then positive gaps.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.special import gammaln, ndtr, ndtri

from bayesapprox.core.errors import UnknownNormaliser
from bayesapprox.core.space import Space
from bayesapprox.models.base import Model
from bayesapprox.models.conjugacy.dirichlet import Dirichlet, pick
from bayesapprox.models.conjugacy.factor import Product
from bayesapprox.models.conjugacy.priors import ConjugatePrior, NormalInverseWishart, gaussian_prior
from bayesapprox.models.densities import RealOrVector
from bayesapprox.models.distributions import Distribution, VectorDistribution
from bayesapprox.models.inputs import Rows
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.models.supports import Vectors
from bayesapprox.numerics.arrays import Array, whole
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.draws import log_sum_exp, normalise


class _Hidden(Model):
    """E = −log p(y | w), summed over the states, so Z_E is known only at β = 1."""

    smooth, takes_inputs = True, False
    mle_caveat = "This maximum is only local: the likelihood rises without bound as one state narrows onto one value."

    def __init__(self, states: int, prior: NormalInverseWishart | None) -> None:
        self.states = whole(states, "The number of states", least=2)
        self.prior = gaussian_prior(prior)

    @abstractmethod
    def _count_states(self, states: Array, y: Array) -> Dirichlet:
        """The likelihood of the odds, if the values had these states."""

    def _assemble(self, y: Array, values: Array, odds: list[str], columns: list[str]) -> None:
        self.prior = self.prior.settled(values)
        self._odds = Dirichlet(np.ones((len(odds) // (self.states - 1), self.states)))
        self._gaussians = self.prior.factor(self.states)
        self._prior = Product([self._odds, self._gaussians])
        names = odds + self._gaussians.names([f"{state}:" for state in range(self.states)], columns)
        self._ordered = len(odds) + len(columns) * np.arange(self.states)
        for j in self._ordered[1:]:
            names[j] = names[j].replace("mean", "gap")
        states = _clusters(values, self.states)
        low = self._prior.bounds.low
        clustered = Product([self._count_states(states, y), self._gaussians.likelihood(values, states)])
        start = self._prior.times(1, clustered, 1).mode()
        start[self._ordered[1:]] = np.maximum(np.diff(start[self._ordered]), self.prior.sd[0] / 100)
        low[self._ordered[1:]] = 0
        self.space = Space(tuple(names), start, Bounds(low, self._prior.bounds.high))

    def _split(self, W: Array) -> tuple[Array, Array]:
        """The log probabilities of the states, and the Gaussians' weights with means in place of gaps."""
        (_, odds), (_, rest) = self._prior.split(_with_means(W, self._ordered))
        return self._odds.log_probabilities(odds), rest

    def _parameters(self, w: Array) -> tuple[Array, Array, Array]:
        logs, rest = self._split(np.reshape(w, (1, len(self.space))))
        means, roots = self._gaussians.gaussians(rest)
        return np.exp(logs[0]), means[0], (roots @ roots.mT)[0]

    def full_regularizer(self, regularizer: Regularizer) -> Regularizer:
        return _OrderedPrior(self._prior, self._ordered).with_users(regularizer, self.space)

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        if beta != 1:
            raise UnknownNormaliser

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.states})"


def _with_means(W: Array, ordered: Array) -> Array:
    plain = W.astype(float)
    plain[:, ordered] = np.cumsum(W[:, ordered], axis=1)
    return plain


def _clusters(values: Array, k: int) -> Array:
    """A state for each row of `values` (n, p), in order of the first column: k-means from its widest direction."""
    from scipy.cluster.vq import vq

    z = (values - values.mean(0)) / np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
    states = np.argsort(np.argsort(z @ np.linalg.eigh(z.T @ z)[1][:, -1])) * k // len(z)
    for _ in range(30):
        centres = np.array([z[states == state].sum(0) / max((states == state).sum(), 1) for state in range(k)])
        states = vq(z, centres[np.argsort(centres[:, 0])])[0]
    return states


class _OrderedPrior(ConjugatePrior):
    """An exchangeable prior on one of its k! equal parts."""

    def __init__(self, product: Product, ordered: Array) -> None:
        super().__init__(product)
        self.ordered = ordered

    def __call__(self, W: Array) -> Array:
        return super().__call__(_with_means(W, self.ordered))

    def gradient(self, W: Array) -> Array:
        gradients = super().gradient(_with_means(W, self.ordered))
        gradients[:, self.ordered[::-1]] = np.cumsum(gradients[:, self.ordered[::-1]], axis=1)
        return gradients

    def log_z(self, power: float, bounds: Bounds) -> float:
        return super().log_z(power, bounds) - gammaln(len(self.ordered) + 1)


class GaussianMixture(RealOrVector, _Hidden):
    """p(y) = Σ share · N(y; mean, Σ) over `states` components, with X = None and y of shape (n,) or (n, p).

    The weights are the shares' log odds, then each component's as in `Gaussian`. Components are ordered by their mean
    in the first column, which after the first is given as the `gap` above the one before. The shares have a uniform
    prior and the components the `prior`; any regularizer is added. Z_E is known only at β = 1.
    """

    def __init__(self, states: int = 2, *, prior: NormalInverseWishart | None = None) -> None:
        super().__init__(states, prior)

    def _bind(self, X: Array, y: Array) -> None:
        odds = [f"{state}:log odds" for state in range(1, self.states)]
        self._assemble(y, y.reshape(len(y), -1), odds, self._read_columns(y))

    def _count_states(self, states: Array, y: Array) -> Dirichlet:
        return self._odds.likelihood(states[:, None], 0 * states)

    def parameters(self, w: Array) -> dict[str, Array]:
        """The `shares` (k,), `means` (k, p) and `covariances` (k, p, p) that the weights (d,) stand for."""
        shares, means, covariances = self._parameters(w)
        return {"shares": shares[0], "means": means, "covariances": covariances}

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        shares, rest = self._split(W)
        return log_sum_exp(shares.mT + self._gaussians.log_prob(rest, y.reshape(len(y), -1)), axis=1)

    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        shares, rest = self._split(W)
        if self.support.scalar:
            return _ScalarMixture(shares[:, 0], rest[:, : self.states], rest[:, self.states :], len(rows))

        def draw(which: Array, rng: np.random.Generator) -> Array:
            states = pick(np.exp(shares[which]), (len(which), len(rows)), rng)
            return self._gaussians.draw(rest[which], states, 1.0, rng)

        return VectorDistribution(lambda y: self.log_prob(W, y, rows, beta), draw)


class _ScalarMixture(Distribution):
    """The same mixture at each of m rows. Log shares, means and sds are (k, states)."""

    def __init__(self, log_shares: Array, means: Array, sds: Array, m: int) -> None:
        self.log_shares = log_shares
        self.shares = np.exp(log_shares)
        self.means = means
        self.sds = sds
        self.m = m
        self.cdf = lambda y: (self.shares[..., None] * ndtr(self._standardised(y))).sum(1)

    def _standardised(self, y: Array) -> Array:
        return (y - self.means[..., None]) / self.sds[..., None]

    def log_prob(self, y: Array) -> Array:
        heights = self.log_shares - np.log(self.sds * np.sqrt(2 * np.pi))
        return log_sum_exp(heights[..., None] - self._standardised(y) ** 2 / 2, axis=1)

    def moments(self) -> tuple[Array, Array]:
        mean = (self.shares * self.means).sum(1, keepdims=True)
        variance = (self.shares * (self.sds**2 + (self.means - mean) ** 2)).sum(1, keepdims=True)
        return np.repeat(mean, self.m, axis=1), np.repeat(variance, self.m, axis=1)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        # A level picks the state, and what is left of it the place within that state, which keeps draws stratified.
        which = components[:, None]
        ends = np.cumsum(self.shares, axis=1)
        levels = np.broadcast_to(levels, (len(levels), len(components), self.m))
        state = (levels[..., None] > ends[which, :-1]).sum(3)
        within = np.clip((ends[which, state] - levels) / self.shares[which, state], 1e-15, 1 - 1e-15)
        return self.means[which, state] - self.sds[which, state] * ndtri(within)


class HiddenMarkov(_Hidden):
    """A Markov chain over `states`, each of which emits N(mean, sd²). Each row of y is a sequence, and X = None.

    Sequences may differ in length, and start in every state with equal probability. The weights are the log odds of
    each transition against that to state 0, the first mean, the positive `gap` to each later mean, and the sds. Each
    row of transitions has a uniform prior and the emissions the `prior`. Z_E is known only at β = 1.
    """

    support: Vectors

    def __init__(self, states: int = 2, *, prior: NormalInverseWishart | None = None) -> None:
        super().__init__(states, prior)
        self.support = Vectors()

    def read_targets(self, y: Any, name: str) -> Array:
        return self.support.read(y, name)

    def _bind(self, X: Array, y: Array) -> None:
        odds = [f"{a}→{b}:log odds" for a in range(self.states) for b in range(1, self.states)]
        self._length = y.shape[1]
        self._assemble(y, y[~np.isnan(y)][:, None], odds, [""])

    @property
    def distribution_size(self) -> int:
        return self._length

    def _count_states(self, states: Array, y: Array) -> Dirichlet:
        follows = np.nonzero(~np.isnan(y))[1][1:] > 0
        return self._odds.likelihood(states[1:, None][follows], states[:-1][follows])

    def parameters(self, w: Array) -> dict[str, Array]:
        """The `transitions` (from, to), `means` (k,) and `sds` (k,) that the weights (d,) stand for."""
        transitions, means, variances = self._parameters(w)
        return {"transitions": transitions, "means": means[:, 0], "sds": np.sqrt(variances[:, 0, 0])}

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """The forward algorithm."""
        logs, rest = self._split(W)
        onward = np.exp(logs).mT
        means = rest[:, : self.states, None]
        sds = rest[:, self.states :, None]
        heights = -np.log(sds * np.sqrt(2 * np.pi))
        total = np.zeros((len(W), len(y)))
        belief = np.full((1, self.states, 1), 1 / self.states)
        for values in y.T:
            emitted = np.where(np.isnan(values), 0, heights - ((values - means) / sds) ** 2 / 2)
            belief, step = normalise(np.log(belief) + emitted, axis=1)
            belief = onward @ belief
            total = total + step
        return total

    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        def draw(which: Array, rng: np.random.Generator) -> Array:
            logs, rest = self._split(W[which])
            shape = (len(which), len(rows))
            states = rng.integers(self.states, size=shape)
            emitted = []
            for _ in range(self._length):
                emitted.append(self._gaussians.draw(rest, states, 1.0, rng))
                states = pick(np.exp(logs[np.arange(len(which))[:, None], states]), shape, rng)
            return np.concatenate(emitted, axis=2)

        return VectorDistribution(lambda y: self.log_prob(W, y, rows, beta), draw)
