"""Generative classifiers: a density of the inputs for each class, inverted by Bayes' rule."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bayesapprox.core.errors import NotApplicable
from bayesapprox.models import distributions
from bayesapprox.models.conjugacy.dirichlet import Dirichlet
from bayesapprox.models.conjugacy.factor import Product
from bayesapprox.models.conjugacy.model import Factorised, Part
from bayesapprox.models.conjugacy.normal_wishart import NormalWishart
from bayesapprox.models.conjugacy.priors import NormalInverseWishart, gaussian_prior
from bayesapprox.models.densities import count_codes
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, one_of, positive, whole
from bayesapprox.numerics.draws import log_sum_exp


class Generative(Factorised):
    """E = −log p(y) − log p(x | y), a density over (x, y) for the classes y = 0 … k−1.

    The first k − 1 weights are the classes' log odds against the first, with a uniform prior on their shares. The
    predictive integrates the joint over the weights and then applies Bayes' rule.
    """

    support: Classes
    generative = True

    def __init__(self, labels: Sequence[str] | None) -> None:
        self.labels = None if labels is None else tuple(map(str, labels))
        if self.labels and len(set(self.labels)) < len(self.labels):
            raise ValueError(f"labels must all differ, got {self.labels}.")

    @abstractmethod
    def _describe_inputs(self, X: Array, prefixes: Sequence[str]) -> list[Part]:
        """The parts of p(x | y); `prefixes` begin the names of each class's weights."""

    @abstractmethod
    def with_labels(self, labels: Sequence[str]) -> "Generative":
        """An unbound model of other classes, with the prior that this one settled on."""

    def _bind(self, X: Array, y: Array) -> None:
        if not X.shape[1]:
            raise ValueError(f"{type(self).__name__} needs inputs X. For the classes alone, use Categorical.")
        self.support = Classes.of(y, self.labels)
        if not (self.labels or y.any()):
            raise ValueError("Expected rows of two classes or more, but y is 0 throughout. Pass labels= to name them.")
        classes = self.labels or tuple(map(str, range(self.support.k)))
        self._assemble(self._describe_inputs(X, [f"{label}:" for label in classes]), y, X, classes)

    @property
    def distribution_size(self) -> int:
        return self.support.k * self.inputs.width

    def _observed(self, y: Array, rows: Rows) -> tuple[Array, Array]:
        return y.astype(int), rows.X

    def distribution(self, W: Array, rows: Rows, beta: float) -> distributions.Distribution:
        return _bayes_rule(self._joint(W, rows.X, beta))

    def exact_distribution(self, posterior: Product, rows: Rows) -> distributions.Distribution:
        return _bayes_rule(self._exact_joint(posterior, rows.X))


def _bayes_rule(joint: Array) -> distributions.Categorical:
    log_inputs = log_sum_exp(joint, axis=1)
    return distributions.Categorical(joint - log_inputs[:, None], log_inputs)


class GaussianClassifier(Generative):
    """p(x | y) = N(x; mean_y, Σ_y), for inputs X (n, p) without a column of ones.

    `covariance` is "shared" (linear discriminant analysis), "separate" (quadratic) or "diagonal" (Gaussian naive
    Bayes). The weights of each Gaussian are as in `Gaussian`, and any regularizer is added to the `prior`, which is a
    `NormalInverseWishart`. `labels` names the classes.
    """

    def __init__(
        self,
        covariance: str = "shared",
        *,
        prior: NormalInverseWishart | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        super().__init__(labels)
        self.covariance = one_of(covariance, ("shared", "separate", "diagonal"), "covariance")
        self.prior = gaussian_prior(prior)

    def with_labels(self, labels: Sequence[str]) -> "GaussianClassifier":
        if self.covariance == "shared":
            raise NotApplicable(
                'A new class would change the covariance that all share. Refit, or use "separate" or "diagonal".'
            )
        return GaussianClassifier(self.covariance, prior=self.prior, labels=labels)

    def _describe_inputs(self, X: Array, prefixes: Sequence[str]) -> list[Part]:
        self.prior, names, parts = self.prior.settled(X), self.inputs.names, []
        diagonal = self.covariance == "diagonal"
        for columns in [slice(j, j + 1) for j in range(len(names))] if diagonal else [slice(None)]:
            factor = self.prior.factor(len(prefixes), columns, shared=self.covariance == "shared")
            weights = factor.names(prefixes, [f"[{name}]" for name in names[columns]])
            parts.append(Part(factor, columns, weights, names[columns][0] * diagonal))
        return parts

    def parameters(self, w: Array) -> dict[str, Array]:
        """The `shares` (k,), `means` (k, p) and `covariances` (k, p, p) that the weights (d,) stand for, at β = 1."""
        (_, odds), *parts = self._prior.split(np.reshape(w, (1, len(self.space))))
        k = self.support.k
        p = self.inputs.width
        means = np.empty((k, p))
        roots = np.zeros((k, p, p))
        for (factor, V), part in zip(parts, self._parts, strict=True):
            assert isinstance(factor, NormalWishart)
            (means[:, part.columns],), (roots[:, part.columns, part.columns],) = factor.gaussians(V)
        shares = np.exp(self._shares.log_probabilities(odds)[0, 0])
        return {"shares": shares, "means": means, "covariances": roots @ roots.mT}

    def __repr__(self) -> str:
        return f"GaussianClassifier({self.covariance!r})"


class NaiveBayes(Generative):
    """p(x | y) = Π p(x_j | y), for inputs X (n, p) that hold category codes 0, 1, ….

    `levels` is the number of categories, one for all columns or one each; by default, one more than each column's
    largest code. Each table has log odds for weights and a Dirichlet(concentration) prior, to which any regularizer is
    added. The MAP is then additive smoothing, and predicts as the exact posterior does. `labels` names the classes.
    """

    def __init__(
        self,
        levels: int | Sequence[int] | None = None,
        *,
        concentration: float = 1.0,
        labels: Sequence[str] | None = None,
    ) -> None:
        super().__init__(labels)
        self.levels = levels
        self.concentration = positive(concentration, "concentration")

    def with_labels(self, labels: Sequence[str]) -> "NaiveBayes":
        return NaiveBayes(self.levels, concentration=self.concentration, labels=labels)

    def _describe_inputs(self, X: Array, prefixes: Sequence[str]) -> list[Part]:
        names = self.inputs.names
        given = self.levels
        if given is None:
            given = [count_codes(column, f"Column {name!r}") for name, column in zip(names, X.T, strict=True)]
        if np.shape(given) not in ((), (len(names),)):
            raise ValueError(f"levels must be one number, or one for each of the {len(names)} columns, got {given!r}.")
        self.levels = levels = tuple(whole(k, "levels", least=2) for k in np.full(len(names), given).tolist())
        return [
            Part(
                Dirichlet(np.full((len(prefixes), k), self.concentration)),
                slice(j, j + 1),
                [f"{prefix}log odds[{name}={value}]" for prefix in prefixes for value in range(1, k)],
                name,
            )
            for j, (name, k) in enumerate(zip(names, levels, strict=True))
        ]

    def prepare(self, X: Array) -> Rows:
        for name, column, k in zip(self.inputs.names, X.T, np.asarray(self.levels), strict=True):
            if len(bad := np.flatnonzero(~Classes(k).holds(column))):
                raise ValueError(
                    f"Column {name!r} must hold the codes 0 to {k - 1}, but has {column[bad[0]]:g} at row {bad[0]}, "
                    "counting from 0. Recode it, or declare more categories with levels=."
                )
        return Rows(X)
