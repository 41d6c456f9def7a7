"""Models of the form p(class) · Π p(some columns | class). A plain density has one class."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesapprox.core.capabilities import Optimum
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.base import Exact, Model
from bayesapprox.models.conjugacy.dirichlet import Dirichlet
from bayesapprox.models.conjugacy.factor import Factor, NoMaximum, Product
from bayesapprox.models.conjugacy.priors import ConjugatePrior
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp, normalise


@dataclass(frozen=True)
class Part:
    """The prior of the distribution of some `columns` in each class, its weights' `names`, and its own `title`."""

    prior: Factor
    columns: slice
    names: Sequence[str]
    title: str = ""


class Factorised(Model):
    """E = −log p(class, values | w), so Z_E is 1 at β = 1, and known in closed form at any other.

    A subclass says where the classes and values are, calls `_assemble` from `_bind`, and gives the two distributions.
    """

    has_gradient = smooth = True

    @abstractmethod
    def _observed(self, y: Array, rows: Rows) -> tuple[Array, Array]:
        """The classes (n,) and the values (n, p)."""

    @abstractmethod
    def exact_distribution(self, posterior: Product, rows: Rows) -> Distribution:
        """The predictive under a conjugate posterior."""

    def _assemble(self, parts: Sequence[Part], y: Array, X: Array, classes: Sequence[str] = ("",)) -> None:
        self.support.check(y)
        self._parts = parts
        self._classes = classes
        self._shares = Dirichlet(np.ones((1, len(classes))))
        self._prior = Product([self._shares, *(part.prior for part in parts)])
        names = (*(f"{label}:log odds" for label in classes[1:]), *(name for part in parts for name in part.names))
        posterior = self._prior.times(1, self._likelihood(y, self.prepare(X)), 1)
        try:
            start = posterior.mode()
        except NoMaximum:
            start = posterior.moments()[0]
        self.space = Space(names, self._prior.bounds.interior(start), self._prior.bounds)

    def _likelihood(self, y: Array, rows: Rows) -> Product:
        if rows.cache.get("y") is not y:
            classes, values = self._observed(y, rows)
            factors = [part.prior.likelihood(values[:, part.columns], classes) for part in self._parts]
            rows.cache.update(
                y=y, likelihood=Product([self._shares.likelihood(classes[:, None], 0 * classes), *factors])
            )
        return rows.cache["likelihood"]

    def full_regularizer(self, regularizer: Regularizer) -> Regularizer:
        return ConjugatePrior(self._prior).with_users(regularizer, self.space)

    def _class_masses(self, W: Array, beta: float) -> Array:
        """log ∫exp(−βE) over the values, for each class: (k, classes)."""
        (_, odds), *parts = self._prior.split(W)
        masses = beta * self._shares.log_probabilities(odds)[:, 0]
        return masses + sum(factor.log_partition(V, beta) for factor, V in parts)

    def _log_z(self, W: Array, beta: float) -> Array:
        return np.zeros(len(W)) if beta == 1 else log_sum_exp(self._class_masses(W, beta))

    def _joint(self, W: Array, values: Array, beta: float) -> Array:
        """log G_β(class, values | w), (k, classes, m)."""
        (_, odds), *parts = self._prior.split(W)
        total = self._shares.log_probabilities(odds).mT
        for (factor, V), part in zip(parts, self._parts, strict=True):
            total = total + factor.log_prob(V, values[:, part.columns])
        return beta * total - self._log_z(W, beta)[:, None, None]

    def _exact_joint(self, posterior: Product, values: Array) -> Array:
        """log p(class, values | S), (1, classes, m)."""
        shares, *factors = posterior.factors
        total = shares.log_predictive(np.arange(len(self._classes))[:, None]).T
        for factor, part in zip(factors, self._parts, strict=True):
            total = total + factor.log_predictive(values[:, part.columns])
        return total[None]

    def draw(self, W: Array, classes: Array, beta: float, rng: np.random.Generator) -> Array:
        """Values (k, m, p) from the given classes (k, m)."""
        _, *parts = self._prior.split(W)
        return np.concatenate([factor.draw(V, classes, beta, rng) for factor, V in parts], axis=2)

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        classes, values = self._observed(y, rows)
        return self._joint(W, values, beta)[:, classes, np.arange(len(y))]

    def log_likelihood(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        if not len(W):
            return np.empty(0)
        return beta * self._likelihood(y, rows).log_kernel(W) - len(y) * self._log_z(W, beta)

    def gradient(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        gradients = beta * self._likelihood(y, rows).gradient(W)
        if beta == 1:
            return gradients
        (_, odds), *parts = self._prior.split(W)
        shares = normalise(self._class_masses(W, beta))[0]
        by_odds = beta * (shares - np.exp(self._shares.log_probabilities(odds)[:, 0]))[:, 1:]
        return gradients - len(y) * np.hstack([by_odds, *(f.partition_gradient(V, beta, shares) for f, V in parts)])

    def optimum(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Optimum | None:
        t = temperatures
        likelihood = self._likelihood(y, rows)
        if regularizer.flat.all():
            w, warnings = self._mode(likelihood, "The MLE")
            return self._untempered(w, t.energy), warnings
        if isinstance(regularizer, ConjugatePrior) and t.energy == 1:
            return self._mode(self._prior.times(t.prior, likelihood, t.likelihood), "The posterior's mode")
        return None

    def _mode(self, product: Product, subject: str) -> Optimum:
        modes = [product.factors[0].mode()]
        never = []
        for factor, part in zip(product.factors[1:], self._parts, strict=True):
            try:
                modes.append(factor.mode())
            except NoMaximum as error:
                raise NotApplicable(
                    f"{subject} does not exist: {error}{self._place(part, error.group)}. ClosedForm() gives a finite "
                    "predictive."
                ) from None
            never += [f"the value {value}{self._place(part, group)}" for group, value in factor.impossible()]
        warning = (
            f"{subject} gives probability 0 to what the data never show: {'; '.join(never[:4])}"
            f"{f'; and {len(never) - 4} more' * (len(never) > 4)}. Log odds near ±230 stand for infinite ones."
        )
        return np.concatenate(modes), (warning,) * bool(never)

    def _place(self, part: Part, group: int | None) -> str:
        named = group is not None and len(self._classes) > 1
        return f" in {part.title!r}" * bool(part.title) + f" for class {self._classes[group or 0]!r}" * named

    def _untempered(self, w: Array, beta: float) -> Array:
        """G_β stays in the family, so the MLE at any β is the same distribution under other weights."""
        (_, odds), *parts = self._prior.split(w)
        rest = np.concatenate([factor.untempered(v, beta) for factor, v in parts])
        masses = self._class_masses(np.append(0 * odds, rest)[None], beta)[0]
        return np.append((odds - (masses[1:] - masses[0])) / beta, rest)

    def conjugate(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Exact:
        if not isinstance(regularizer, ConjugatePrior):
            raise NotApplicable(
                f"{type(self).__name__} has a closed form only under its own prior. State the prior in the model's "
                "arguments, and pass no regularizer."
            )
        if temperatures.energy != 1:
            raise NotApplicable(
                'Under tempering="energy", Z_E depends on the weights at any β but 1, so the prior is not conjugate.'
            )
        product = self._prior.times(temperatures.prior, self._likelihood(y, rows), temperatures.likelihood)
        if not np.isfinite(product.log_z()):
            raise NotApplicable("The posterior is improper at this β. Use a β nearer 1, or a firmer prior.")
        return Exact(product.log_z(), product.from_normals, product.moments, partial(self.exact_distribution, product))
