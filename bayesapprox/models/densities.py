"""Density estimation with no inputs: a coin, a die and a Gaussian, each with its conjugate prior."""

from typing import Any

import numpy as np

from bayesapprox.models import distributions
from bayesapprox.models.base import Model
from bayesapprox.models.conjugacy.beta import Beta
from bayesapprox.models.conjugacy.dirichlet import Dirichlet
from bayesapprox.models.conjugacy.factor import Product
from bayesapprox.models.conjugacy.model import Factorised, Part
from bayesapprox.models.conjugacy.normal_wishart import NormalWishart
from bayesapprox.models.conjugacy.priors import NormalInverseWishart, gaussian_prior
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes, Counts, Real, Vectors
from bayesapprox.numerics.arrays import Array, finite_array, positive


class _Unsupervised(Factorised):
    takes_inputs = False

    def _observed(self, y: Array, rows: Rows) -> tuple[Array, Array]:
        return np.zeros(len(y), int), y.reshape(len(y), -1)


class _Discrete(_Unsupervised):
    support: Classes

    def distribution(self, W: Array, rows: Rows, beta: float) -> distributions.Distribution:
        return _at_each(rows, self._joint(W, np.arange(self.support.k)[:, None], beta))

    def exact_distribution(self, posterior: Product, rows: Rows) -> distributions.Distribution:
        return _at_each(rows, self._exact_joint(posterior, np.arange(self.support.k)[:, None]))


def _at_each(rows: Rows, joint: Array) -> distributions.Categorical:
    return distributions.Categorical(np.repeat(joint.mT, len(rows), axis=2))


class Bernoulli(_Discrete):
    """E = −y log θ − (1 − y) log(1 − θ) for y in {0, 1}, with X = None and one weight, θ = P(y = 1).

    The prior is Beta(a, b), H = −(a − 1) log θ − (b − 1) log(1 − θ), and any regularizer is added to that. The MLE is
    h/m. The posterior is a Beta under "posterior" and "likelihood", but under "energy" only at β = 1.
    """

    def __init__(self, a: float = 1.0, b: float = 1.0) -> None:
        self.a = positive(a, "a")
        self.b = positive(b, "b")
        self.support = Classes(2)

    def _bind(self, X: Array, y: Array) -> None:
        self._assemble([Part(Beta(np.array([self.b - 1, self.a - 1])), slice(None), ["theta"])], y, X)

    def __repr__(self) -> str:
        return f"Bernoulli(a={self.a:g}, b={self.b:g})"


class Categorical(_Discrete):
    """E = −log p_y for y in 0 … k−1, with X = None. The k − 1 weights are log odds against the value 0.

    k defaults to one more than the largest y. The prior is Dirichlet(concentration), one number or k, and any
    regularizer is added to it. In these weights the MAP is additive smoothing, p ∝ counts + concentration.
    """

    def __init__(self, k: int | None = None, *, concentration: Any = 1.0) -> None:
        self.k = None if k is None else Classes(k).k
        self.concentration = finite_array(concentration, "concentration")

    def _bind(self, X: Array, y: Array) -> None:
        self.support = Classes(self.k or count_codes(y, "y"))
        k = self.support.k
        given = self.concentration
        if given.shape not in ((), (k,)) or given.min() <= 0:
            raise ValueError(f"concentration must be one number above 0, or {k} of them, got {given.tolist()}.")
        names = [f"{value}:log odds" for value in range(1, k)]
        self._assemble([Part(Dirichlet(np.full((1, k), given)), slice(None), names)], y, X)

    def __repr__(self) -> str:
        return f"Categorical({self.k or ''})"


def count_codes(codes: Array, name: str) -> int:
    """How many categories the codes 0, 1, … imply; at least two."""
    Counts().check(codes, name)
    if codes.max() >= 1000:
        raise ValueError(
            f"{name} must hold category codes below 1000, but reaches {codes.max():g}. Recode it with "
            "np.unique(values, return_inverse=True)."
        )
    return max(int(codes.max()) + 1, 2)


class RealOrVector(Model):
    """A model whose y is (n,) or (n, p), as the training data were."""

    def read_targets(self, y: Any, name: str) -> Array:
        if not hasattr(self, "support"):
            table = finite_array(y, name)
            return table if table.ndim == 2 and table.size > len(table) else super().read_targets(y, name)
        return self.support.read(y, name) if isinstance(self.support, Vectors) else super().read_targets(y, name)

    def _read_columns(self, y: Array) -> list[str]:
        """Set `support`, and return what each column adds to a weight's name."""
        self.support = Real() if y.ndim == 1 else Vectors(y.shape[1])
        return [""] if y.ndim == 1 else [f"[{j}]" for j in range(y.shape[1])]

    @property
    def distribution_size(self) -> int:
        return len(self.space)


class Gaussian(RealOrVector, _Unsupervised):
    """E = −log N(y; mean, Σ), with X = None and y of shape (n,) or (n, p).

    In one dimension the weights are `mean` and `sd`. In more, each column is regressed on those before it, with `slope`
    weights and its own `sd`; `parameters` turns them into Σ. Any regularizer is added to the `prior`, which is a
    `NormalInverseWishart`. The exact predictive is a Student-t.
    """

    def __init__(self, prior: NormalInverseWishart | None = None) -> None:
        self.prior = gaussian_prior(prior)

    def _bind(self, X: Array, y: Array) -> None:
        self.prior = self.prior.settled(y.reshape(len(y), -1))
        self._gaussian = self.prior.factor(1)
        self._assemble([Part(self._gaussian, slice(None), self._gaussian.names([""], self._read_columns(y)))], y, X)

    def parameters(self, w: Array) -> dict[str, Array]:
        """The `mean` (p,) and `covariance` (p, p) that the weights (d,) stand for, at β = 1."""
        (mean,), (root,) = (part[0] for part in self._gaussian.gaussians(np.reshape(w, (1, len(self.space)))))
        return {"mean": mean, "covariance": root @ root.T}

    def distribution(self, W: Array, rows: Rows, beta: float) -> distributions.Distribution:
        if self.support.scalar:
            return distributions.LocationScale(
                np.repeat(W[:, :1], len(rows), axis=1), W[:, 1:], distributions.normal(beta**-0.5)
            )
        return distributions.VectorDistribution(
            lambda y: self._joint(W, y, beta)[:, 0],
            lambda which, rng: self.draw(W[which], np.zeros((len(which), len(rows)), int), beta, rng),
        )

    def exact_distribution(self, posterior: Product, rows: Rows) -> distributions.Distribution:
        if not self.support.scalar:
            return distributions.VectorDistribution(lambda y: self._exact_joint(posterior, y)[:, 0])
        gaussian = posterior.factors[1]
        assert isinstance(gaussian, NormalWishart)
        centre, scale, df = gaussian.student()
        return distributions.LocationScale(np.full((1, len(rows)), centre), scale, distributions.student(df))
