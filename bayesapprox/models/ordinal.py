"""Ordinal regression by cumulative logits, also called proportional odds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.architectures import Architecture, Linear
from bayesapprox.models.distributions import Categorical
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Inputs, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.regularizers import Regularizer, Ridge
from bayesapprox.models.separation import endless_ascent
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, positive
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.numerics.transforms import Transform

_MODERATE = 300


class Ordinal(OutputModel):
    """E = −log P(y), where P(y ≤ j) = σ(cut_j − F), for the ordered classes y = 0 … k−1.

    The last k − 1 weights are the rising cut-points, named `cut[a|b]` after the classes on either side. They stand for
    the intercept, so X has no column of ones, and may be None. The regularizer does not see them: their prior is
    N(0, cut_sd²) on each, held in order. `labels` names the classes, and `offset` is a `Column` that is added to F.
    """

    support: Classes
    smooth = convex_in_output = True

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        labels: Sequence[str] | None = None,
        offset: Column | None = None,
        cut_sd: float = 10.0,
    ) -> None:
        super().__init__(architecture, offset=offset)
        self.labels = None if labels is None else tuple(map(str, labels))
        self._own_prior = _OrderedRidge(positive(cut_sd, "cut_sd") ** -2)

    def _bind(self, X: Array, y: Array) -> None:
        self.support = Classes.of(y, self.labels)
        self.support.check(y)
        if type(self.architecture) is Linear and X.shape[1] == len(self.columns):
            self.architecture = _Zero()
        self._bind_architecture(X)
        counts = np.bincount(y.astype(int), minlength=self.support.k) + 0.5
        names = [f"cut[{a}|{b}]" for a, b in pairwise(self.labels or range(self.support.k))]
        self._add_own(names, special.logit(np.cumsum(counts)[:-1] / counts.sum()), low=-np.inf)
        if self.own > 1:
            self.space = replace(
                self.space, blocks=(*self.space.blocks, (slice(self._seen, len(self.space)), Rising()))
            )

    def own_in_units(self, own: Array, shift: Array, scale: float) -> Array:
        return own - shift

    def _edges(self, W: Array) -> Array:
        """The cut-points between −∞ and ∞, (k, classes + 1, 1)."""
        ends = np.full((len(W), 1), np.inf)
        return np.hstack([-ends, W[:, -self.own :], ends])[..., None]

    def convex_at(self, beta: float) -> bool:
        return beta == 1 and self.architecture.linear  # Pratt (1981)

    def _log_probabilities(self, F: Array, W: Array, beta: float) -> Array:
        edges = self._edges(W)
        if not _is_moderate(F, W[:, -self.own :]) or beta > _MODERATE / self.support.k:
            logs = _log_between(edges[:, :-1], edges[:, 1:], F)
            return logs if beta == 1 else beta * logs - log_sum_exp(beta * logs, axis=1)[:, None]
        below, above = _sides(edges[:, 1:-1], F)
        logs = np.empty((len(F), self.support.k, F.shape[2]))
        logs[:, :-1] = below
        logs[:, -1] = 1
        logs[:, 1:] *= above
        logs *= -np.expm1(-np.diff(edges, axis=1))
        np.log(logs, out=logs)
        if beta != 1:
            logs *= beta
            logs -= np.log(np.exp(logs).sum(1, keepdims=True))
        return logs

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> Categorical:
        return Categorical(self._log_probabilities(F, W, beta))

    def _log_prob(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        if beta != 1:
            return _of_class(self._log_probabilities(F, W, beta), y)
        edges = self._edges(W)[..., 0]
        y = y.astype(int)
        if not _is_moderate(F, W[:, -self.own :]):
            return _log_between(edges[:, y], edges[:, y + 1], F[:, 0])
        over, under = _odds_of_missing(edges, F, y)
        return np.log(-np.expm1(-np.diff(edges))).take(y, 1) - np.log((1 + over) * (1 + under))

    def _shares(self, F: Array, W: Array, y: Array, beta: float) -> Array:
        """How much each class's log P counts in the derivatives of log G_β, (k, classes, n)."""
        observed = 1.0 * (y == np.arange(self.support.k)[None, :, None])
        return observed if beta == 1 else beta * (observed - np.exp(self._log_probabilities(F, W, beta)))

    def _gradients(self, F: Array, W: Array, shares: Array) -> Array:
        """Of Σ shares · log P over the classes, in F and the cut-points."""
        edges = self._edges(W)
        cuts = edges[:, 1:-1]
        from_gap = shares * (1 / np.expm1(np.diff(edges, axis=1)))
        below, above = _sides(cuts, F) if _is_moderate(F, cuts) else (special.expit(cuts - F), special.expit(F - cuts))
        logistic = shares[:, :-1] * above - shares[:, 1:] * below
        return np.concatenate([-logistic.sum(1, keepdims=True), logistic - np.diff(from_gap, axis=1)], axis=1)

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return self._gradients(F, W, self._shares(F, W, y, beta))

    def _sum_and_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> tuple[Array, Array]:
        observed = 1.0 * (y == np.arange(self.support.k)[:, None])
        if beta != 1 or not _is_moderate(F, W[:, -self.own :]):
            logs = self._log_probabilities(F, W, beta)
            shares = observed[None] if beta == 1 else beta * (observed - np.exp(logs))
            return rows.weighted(_of_class(logs, y)).sum(1), self._gradients(F, W, shares)
        # Only the two cut-points around a row's own class count.
        edges = self._edges(W)[..., 0]
        y = y.astype(int)
        gaps = np.diff(edges)
        over, under = _odds_of_missing(edges, F, y)
        not_over = 1 / (1 + over)
        not_under = 1 / (1 + under)
        logs = np.log(not_over * not_under) + np.log(-np.expm1(-gaps)).take(y, 1)
        from_gap = (1 / np.expm1(gaps)).take(y, 1)
        by_high = over * not_over + from_gap
        by_low = under * not_under + from_gap
        gradients = np.empty((len(F), self.support.k, len(y)))
        gradients[:, 0] = not_over - not_under
        gradients[:, 1:] = by_high[:, None] * observed[:-1] - by_low[:, None] * observed[1:]
        return rows.weighted(logs).sum(1), gradients

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        (edges,) = self._edges(W)
        (shares,) = self._shares(F, W, y, beta)
        k = self.support.k
        distance = edges[1:-1] - F[0]
        from_gap = 1 / np.expm1(np.diff(edges, axis=0)[1:-1])
        # log P is a sum of functions of one number each: a cut-point less F, or the gap between two cut-points.
        directions = np.vstack([np.eye(k)[1:] - np.eye(k)[0], np.diff(np.eye(k)[1:], axis=0)])
        logistic = (shares[:-1] + shares[1:]) * special.expit(distance) * special.expit(-distance)
        curvatures = np.vstack([logistic, shares[1:-1] * from_gap * (1 + from_gap)])
        hessian = np.tensordot(directions[:, :, None] * directions[:, None], curvatures, (0, 0))
        return hessian if beta == 1 else hessian + self._fisher(F, W, y, rows, beta)

    def _fisher(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        p = np.exp(self._log_probabilities(F, W, beta))
        scores = beta * (self._gradients(F, W, np.eye(self.support.k)[..., None]) - self._gradients(F, W, p))
        return np.einsum("cn,can,cbn->abn", p[0], scores, scores)

    def optimum(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> None:
        if len(empty := np.setdiff1d(np.arange(1, self.own), y)):
            raise NotApplicable(
                f"There is no maximum: no row has the class {self._label(empty[0])}, so the cut-points on either side "
                "of it meet. Leave it out of the order."
            )

    def _label(self, j: int) -> str:
        return repr(self.labels[j]) if self.labels else str(j)

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        y = y.astype(int)
        if free[-1] and len(empty := np.setdiff1d(np.arange(self.support.k), y)):
            return f"no row has the class {self._label(empty[0])}, so its probability falls to 0"
        if not self.architecture.linear:
            return None
        if w is not None and self.distribution(w[None], rows, beta).probabilities.min() > 3e-7:
            return None
        cuts = np.eye(self.support.k + 1)[:, 1:-1]
        gains = np.vstack([np.c_[-rows.X, cuts[y + 1]][y < self.own], np.c_[rows.X, -cuts[y]][y > 0]])
        found = endless_ascent(gains, self.space.names, free, np.pad(rows.X, ((0, 0), (0, self.own))))
        return found and found.separation("the classes")


def _of_class(values: Array, y: Array) -> Array:
    """From (k, classes, n), each row's own: (k, n)."""
    return values.reshape(len(values), -1).take(y.astype(int) * len(y) + np.arange(len(y)), 1)


def _is_moderate(F: Array, cuts: Array) -> bool:
    """Whether products of their exponentials stay within the range of floats. Then one exponential serves a row."""
    return bool(np.abs(F).max(initial=0) + np.abs(cuts).max(initial=0) < _MODERATE)


def _sides(cuts: Array, F: Array) -> tuple[Array, Array]:
    """σ(cut − F) and σ(F − cut), each (k, cut-points, n)."""
    odds = np.exp(F) * np.exp(-cuts)
    below = 1 / (1 + odds)
    return below, np.multiply(odds, below, out=odds)


def _odds_of_missing(edges: Array, F: Array, y: Array) -> tuple[Array, Array]:
    """The odds (k, n) of a class above y, and of one below it."""
    odds = np.exp(F[:, 0])
    return odds * np.exp(-edges[:, 1:]).take(y, 1), np.exp(edges[:, :-1]).take(y, 1) / odds


def _log_between(low: Array, high: Array, F: Array) -> Array:
    """log(σ(high − F) − σ(low − F)), as a product, which keeps its digits in both tails."""
    above = high - F
    below = F - low
    tails = np.log((1 + np.exp(-np.abs(above))) * (1 + np.exp(-np.abs(below))))
    return np.minimum(above, 0) + np.minimum(below, 0) - tails + np.log(-np.expm1(low - high))


class Rising(Transform):
    """Values in rising order. u holds the first, then the logs of the gaps."""

    def constrain(self, u: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.cumsum(np.concatenate([u[..., :1], np.exp(u[..., 1:])], axis=-1), axis=-1)

    @np.errstate(all="ignore")
    def unconstrain(self, w: Array) -> Array:
        return np.concatenate([w[..., :1], np.log(np.diff(w))], axis=-1)

    def log_jacobian(self, u: Array) -> Array:
        return u[..., 1:].sum(-1)

    def contains(self, w: Array) -> Array:
        return np.asarray((np.diff(w) > 0).all(-1))

    def pullback(self, u: Array, gradient: Array) -> Array:
        return np.cumsum(gradient[..., ::-1], axis=-1)[..., ::-1] * np.exp(u * self.log_jacobian_gradient(u))

    def log_jacobian_gradient(self, u: Array) -> Array:
        return np.ones_like(u) * (np.arange(u.shape[-1]) > 0)

    def hessian(self, u: Array, gradient: Array, jacobian: bool) -> Array:
        return np.diag(self.pullback(u, gradient) * self.log_jacobian_gradient(u))


class _OrderedRidge(Ridge):
    """A Gaussian on one of its d! equal parts."""

    def log_z(self, power: float, bounds: Bounds) -> float:
        return super().log_z(power, bounds) - special.gammaln(len(self.space) + 1)


class _Zero(Architecture):
    """F = 0, for the cut-points alone."""

    linear = True

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        self.space = Space.free([])

    def __call__(self, W: Array, X: Array) -> Array:
        return np.zeros((len(W), 1, len(X)))

    def jacobian(self, w: Array, X: Array) -> Array:
        return X[None]

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        return W

    def sandwich(self, w: Array, X: Array, hessians: Array) -> Array:
        return np.zeros((0, 0))

    def variables(self, W: Array) -> dict[str, Array]:
        return {}


FAMILIES = [
    Family(
        "ordinal",
        Ordinal,
        "ordered",
        "ordinal regression (cumulative logit)",
        "the log odds of a higher {target}",
        "odds ratio",
    )
]
