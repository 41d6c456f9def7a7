"""Logistic and softmax regression."""

from collections.abc import Sequence

import numpy as np

from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Binary, Categorical
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.separation import endless_ascent
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp, normalise


class Softmax(OutputModel):
    """E = −F_y, so G_β(y) ∝ exp(βF_y), for classes y = 0 … k−1.

    The first class is the baseline, with F₀ = 0: there are k − 1 outputs, each the log odds of a later class against
    it, and a linear model has (k − 1) × p weights, class by class. k is the number of `labels`, which name the
    classes, or else one more than the largest y.
    """

    support: Classes
    smooth = convex_in_output = True

    def __init__(self, architecture: Architecture | None = None, *, labels: Sequence[str] | None = None) -> None:
        super().__init__(architecture)
        self.labels = None if labels is None else tuple(map(str, labels))

    def _bind(self, X: Array, y: Array) -> None:
        self.support = Classes.of(y, self.labels)
        self._bind_architecture(X, [f"{label}:" for label in (self.labels or range(self.support.k))[1:]])

    def _bind_architecture(self, X: Array, outputs: Sequence[str] = ("",)) -> None:
        super()._bind_architecture(X, outputs)
        if self.architecture.gives_probabilities:
            raise ValueError(
                f"{type(self).__name__} takes logits, but the module returns probabilities or their logarithms. "
                "Remove its last sigmoid or softmax."
            )

    def _scores(self, F: Array, beta: float) -> Array:
        """βF of every class, (k, classes, n)."""
        scores = np.zeros((len(F), F.shape[1] + 1, F.shape[2]))
        np.multiply(F, beta, out=scores[:, 1:])
        return scores

    def _log_probabilities(self, F: Array, beta: float) -> Array:
        scores = self._scores(F, beta)
        return scores - log_sum_exp(scores, axis=1)[:, None]

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        return -np.pad(self._outputs(W, rows), ((0, 0), (1, 0), (0, 0)))[:, y.astype(int), np.arange(len(y))]

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> Categorical:
        return Categorical(self._log_probabilities(F, beta))

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta * ((y == np.arange(1, self.support.k)[:, None]) - np.exp(self._log_probabilities(F, beta)[:, 1:]))

    def _sum_and_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> tuple[Array, Array]:
        scores = self._scores(F, beta)
        p, log_z = normalise(scores, axis=1)
        observed = scores[:, y.astype(int), np.arange(len(y))]
        gradients = beta * ((y == np.arange(1, self.support.k)[:, None]) - p[:, 1:])
        return rows.weighted(observed - log_z).sum(1), gradients

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        p = np.exp(self._log_probabilities(F, beta)[0, 1:])
        return beta**2 * p * (np.eye(len(p))[..., None] - p[:, None])

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        # A torch layer has weights for the first class too. It is level along their sum, separated or not.
        if not self.architecture.linear or len(self.space) != (self.support.k - 1) * rows.X.shape[1]:
            return None
        # At a true optimum the rows balance with these probabilities as multipliers, which rules separation out.
        if w is not None and self.distribution(w[None], rows, beta).probabilities.min() > 3e-7:
            return None
        classes = np.eye(self.support.k)[:, 1:]
        observed = y.astype(int)
        row, rival = np.nonzero(observed[:, None] != np.arange(self.support.k))
        gains = ((classes[observed[row]] - classes[rival])[..., None] * rows.X[row, None]).reshape(len(row), -1)
        found = endless_ascent(gains, self.space.names, free, np.tile(rows.X, self.support.k - 1))
        return found and found.separation("the classes")


class Logistic(Softmax):
    """E = −yF for y in {0, 1}, so G_β(1) = σ(βF). `labels` names the two classes.

    `offset` is a `Column` of X that is added to F as it stands.
    """

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        labels: Sequence[str] | None = None,
        offset: Column | None = None,
    ) -> None:
        OutputModel.__init__(self, architecture, offset=offset)
        self.labels = None if labels is None else tuple(map(str, labels))

    def _bind(self, X: Array, y: Array) -> None:
        if self.labels and len(self.labels) != 2:
            raise ValueError(f"Logistic has two classes, but got the labels {self.labels}. For more, use Softmax.")
        self.support = Classes(2)
        self._bind_architecture(X)

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> Categorical:
        return Binary(beta * F[:, 0])

    def _summed(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        if rows.frequency is not None:
            return super()._summed(W, y, rows, beta)
        odds = self._outputs(W, rows)[:, 0]
        odds *= beta * (1 - 2 * y)
        np.exp(odds, out=odds)
        odds += 1
        total, rough = _minus_log_product(odds)
        if rough.any():
            total[rough] = super()._summed(W[rough], y, rows, beta)
        return total

    def _sum_and_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> tuple[Array, Array]:
        if rows.frequency is None:
            against = beta * (1 - 2 * y)
            odds = np.exp(F * against)
            factors = odds + 1
            total, rough = _minus_log_product(factors[:, 0])
            if not rough.any():
                return total, odds / factors * -against
        return OutputModel._sum_and_gradient(self, F, W, y, rows, beta)

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        sign = beta * (2 * y - 1)
        odds = np.exp(F * sign)
        odds += 1
        return np.divide(sign, odds, out=odds)

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        odds = np.exp(-beta * np.abs(F))
        return beta**2 * odds / np.square(1 + odds)


def _minus_log_product(factors: Array) -> tuple[Array, Array]:
    """−Σ log factors along each row of (k, n), and which of the sums have lost their digits.

    One logarithm serves the product of many factors, which is three times as fast. But far out the product overflows,
    and for a nearly perfect fit it rounds to 1.
    """
    total = -np.log(np.multiply.reduceat(factors, np.arange(0, factors.shape[1], 64), axis=1)).sum(1)
    return total, (total == -np.inf) | (total > -1e-3)


FAMILIES = [
    Family("logistic", Logistic, "binary", "logistic regression", "the log odds of {positive}", "odds ratio"),
    Family("softmax", Softmax, "multiclass", "softmax regression", "the log odds against {baseline}", "odds ratio"),
]
