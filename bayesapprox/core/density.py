"""A log density over weights, with its derivatives and bounds. This is all that a method sees."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.space import Space
from bayesapprox.core.user import BOUNDS_HINT
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, finite_array, show
from bayesapprox.numerics.bounds import Bounds


class OutOfEvaluations(NotConverged):
    """The next step would pass `max_evaluations`."""


@dataclass
class Meter:
    """Work done, in evaluations: a value or an exact gradient counts 1, and an exact Hessian d."""

    limit: float = np.inf
    spent: int = 0

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def charge(self, count: int) -> None:
        if count > self.left:
            raise OutOfEvaluations(f"It needs more than {self.limit:,.0f} evaluations. Raise max_evaluations.")
        self.spent += count

    @contextmanager
    def allowing(self, count: float) -> Iterator[None]:
        """Hold the work inside the block to `count` evaluations, so that it leaves some for what follows."""
        limit, self.limit = self.limit, min(self.limit, self.spent + count)
        try:
            yield
        finally:
            self.limit = limit


class Density(ABC):
    """An immutable, unnormalised log density. A subclass gives `space`, `meter` and `_evaluate`.

    `log_density`, `gradient` and `hessian` check their argument and take one point or a batch. Inside the package,
    `evaluate`, `values`, `gradients` and `hessian_at` do the same work unchecked. The rest are optional hooks.
    """

    space: Space
    meter: Meter
    beta = 1.0
    tempering = "posterior"
    #: Whether `_gradient` exists and costs about one evaluation.
    has_gradient = False
    #: Whether `_hessian` and `_gradient` exist, at whatever cost. Finite differences stand in for them otherwise.
    has_hessian = False
    #: Whether a batch of points costs much less than as many single calls.
    batched = False
    #: Whether it is known to be log-concave, and known to be smooth apart from `l1`.
    concave = False
    smooth = False
    #: A known reason to doubt an expansion about the mode.
    roughness: str | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable. Use .at(beta), or build another.")

    def _set(self, **values: Any) -> Self:
        vars(self).update(values)
        return self

    def _with(self, **values: Any) -> Self:
        return copy.copy(self)._set(**values)

    @property
    def names(self) -> tuple[str, ...]:
        """The weights' names."""
        return self.space.names

    @property
    def init(self) -> Array:
        """A point (d,) with positive density."""
        return self.space.init.copy()

    @property
    def bounds(self) -> Bounds:
        return self.space.bounds

    @property
    def l1(self) -> Array:
        """The strengths (d,) of a term −Σ strength · |w|, whose kinks an optimiser should land on exactly."""
        return np.zeros(len(self.space))

    def log_density(self, w: Any) -> Any:
        """log posterior + log Z_W at w, which is (d,) or a batch (k, d). −∞ outside the bounds."""
        W, shape = self._points(w)
        values = self.evaluate(W)
        for undefined in W[~(values < np.inf)][:1]:
            self.explain(undefined)
        return values.reshape(shape)[()]

    def gradient(self, w: Any) -> Array:
        """The gradient of `log_density`: (d,), or (k, d) for a batch."""
        return self._derivative(self.gradients, w)

    def hessian(self, w: Any) -> Array:
        """The Hessian of `log_density`: (d, d), or (k, d, d) for a batch."""
        return self._derivative(lambda W: np.array([self.hessian_at(point) for point in W]), w)

    def unconstrained(self) -> "Density":
        """The same distribution in coordinates without bounds, Jacobian included."""
        return Unconstrained(self) if self.bounds else self

    def _points(self, w: Any) -> tuple[Array, tuple[int, ...]]:
        given, d = np.atleast_1d(finite_array(w, "w")), len(self.space)
        if given.ndim > 2 or given.shape[-1] != d or not given.size:
            raise ValueError(f"w must have shape ({d},) or (k, {d}), but has shape {given.shape}.")
        return given.reshape(-1, d), given.shape[:-1]

    def _derivative(self, function: Callable[[Array], Array], w: Any) -> Array:
        W, shape = self._points(w)
        values = function(W)
        undefined = ~np.isfinite(values).reshape(len(W), -1).all(1) | ~self.bounds.contains(W)
        for point in W[undefined][:1]:
            self.log_density(point)
            raise ValueError(
                f"There is no derivative at w = {show(point, self.names)}: the density is 0 there or beside it."
            )
        return values.reshape(shape + values.shape[1:])

    @abstractmethod
    def _evaluate(self, W: Array) -> Array: ...

    def _gradient(self, W: Array) -> Array:
        raise NotImplementedError

    def _hessian(self, w: Array) -> Array:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def evaluate(self, W: Array) -> Array:
        """(k, d) → (k,), with NaN where the density is undefined."""
        self.meter.charge(len(W))
        if not self.bounds or (inside := self.bounds.contains(W)).all():
            return self._evaluate(W)
        values = np.full(len(W), -np.inf)
        if inside.any():
            values[inside] = self._evaluate(W[inside])
        return values

    def values(self, W: Array) -> Array:
        """`evaluate` for searches, which take an undefined density for none."""
        values = self.evaluate(W)
        return np.where(values < np.inf, values, -np.inf)

    @property
    def _gradient_cost(self) -> int:
        return 1 if self.has_gradient else 2 * len(self.space) + 1

    def _without_l1(self, W: Array) -> Array:
        return self.values(W) + np.abs(W) @ self.l1

    @np.errstate(all="ignore")
    def gradients(self, W: Array) -> Array:
        """Gradients, (k, d) → (k, d). At a kink of `l1`, the middle of the one-sided derivatives."""
        if self.has_gradient or self.has_hessian:
            self.meter.charge(len(W) * self._gradient_cost)
            return self._gradient(W)
        smooth = [derivatives.gradient_and_steps(self._without_l1, w, self.bounds)[0] for w in W]
        return np.array(smooth) - self.l1 * np.sign(W)

    @np.errstate(all="ignore")
    def hessian_at(self, w: Array) -> Array:
        """The Hessian, (d,) → (d, d)."""
        if self.has_hessian:
            self.meter.charge(len(w) if self.has_gradient else (4 * len(w) + 3) * self._gradient_cost)
            return self._hessian(w)
        if not self.has_gradient:
            return derivatives.hessian(self._without_l1, w, self.bounds)
        steps = derivatives.gradient_and_steps(self._without_l1, w, self.bounds)[1]
        rough = derivatives.differentiate(lambda W: self.gradients(W) + self.l1 * np.sign(W), w, steps / 4, self.bounds)
        return (rough + rough.T) / 2

    def explain(self, w: Array) -> None:
        """Raise a ValueError that says why the density is undefined at w."""
        raise ValueError(
            f"The log density is NaN or +∞ at w = {show(w, self.names)} and β = {self.beta:g}. {BOUNDS_HINT}"
        )

    def _check_start(self) -> None:
        value = self.log_density(self.space.init)
        if value == -np.inf:
            raise ValueError(
                f"The density is zero at the starting weights {show(self.space.init, self.names)}. Give an init at "
                "which the prior and every row of data are possible."
            )

    def metered(self, limit: float = np.inf) -> Self:
        """A copy with a meter of its own, which refuses work beyond `limit`."""
        return self._with(meter=Meter(limit))

    @property
    def declared(self) -> "Density":
        """This density in the coordinates that the user declared."""
        return self

    def to_declared(self, W: Array) -> Array:
        return W

    def prior(self) -> "Density | None":
        """The tempered prior, in the same coordinates."""
        return None

    def log_prior_mass(self) -> float | None:
        """log Z_H: +∞ for an improper prior, None where it takes sampling."""
        return 0.0

    def without_prior(self) -> "Density":
        """The likelihood alone."""
        raise NotApplicable("A log density has no likelihood apart from its prior, so it has no MLE.")

    def why_no_optimum(self, w: Array | None) -> str | None:
        """Why the density rises for ever, where the model can tell. `w` is an apparent optimum."""
        return None

    def residuals(self, w: Array) -> Array | None:
        """r, where the log density is −½|r|² plus a constant."""
        return None

    def curvature_root(self, w: Array) -> Array | None:
        """M, where −Hessian is MᵀM plus any curvature of the architecture. It is the Jacobian of `residuals`."""
        return None

    def gauss_newton(self, w: Array) -> Array:
        """−Hessian, with the architecture taken as linear about w and the data replaced by their expectation."""
        raise NotApplicable("A log density has no architecture, so it has no Gauss-Newton curvature.")

    def smoothed(self, width: float) -> "Density | None":
        """Where the likelihood has known kinks: the density with them rounded off over `width`."""
        return None

    def thinned(self, stride: int) -> "Density | None":
        """Where there are very many rows: the density of one row in `stride`, with a meter of its own."""
        return None

    def optimum(self) -> tuple[Array, tuple[str, ...]] | None:
        """The maximum and its warnings, where the model has its own way to find it."""
        return None

    def conjugate(self) -> Any:
        """The distribution in closed form, as a `Conjugate` or an `Exact`."""
        raise NotApplicable("A log density given as a function has no closed form.")


class Unconstrained(Density):
    """A bounded density in u, where w = g(u): its value at g(u) plus log |det g′(u)|, which β never multiplies."""

    _inner: Density

    def __init__(self, inner: Density) -> None:
        space = Space(inner.names, inner.bounds.unconstrain(inner.space.init), Bounds.free(len(inner.space)))
        shared = ("meter", "beta", "tempering", "has_gradient", "has_hessian", "batched", "smooth", "roughness")
        self._set(_inner=inner, space=space, **{name: getattr(inner, name) for name in shared})
        # The map carries a log-concave density to one that is often not, and an L1 kink to an unknown place.
        self._set(smooth=inner.smooth and not inner.l1[inner.bounds.bounded].any())

    @property
    def declared(self) -> Density:
        return self._inner

    def to_declared(self, W: Array) -> Array:
        return self._inner.bounds.constrain(W)

    def metered(self, limit: float = np.inf) -> Self:
        return type(self)(self._inner.metered(limit))

    @property
    def l1(self) -> Array:
        return np.where(self._inner.bounds.bounded, 0, self._inner.l1)

    def _evaluate(self, W: Array) -> Array:
        declared, bounds = self.to_declared(W), self._inner.bounds
        inside = ((declared > bounds.low) & (declared < bounds.high)).all(1)  # far out, g(u) rounds onto a bound
        if inside.all():
            return self._inner._evaluate(declared) + bounds.log_jacobian(W)
        values = np.full(len(W), -np.inf)
        if inside.any():
            values[inside] = self._evaluate(W[inside])
        return values

    def _gradient(self, W: Array) -> Array:
        slope, first, _ = self._inner.bounds.derivatives(W)
        return self._inner._gradient(self.to_declared(W)) * slope + first

    def _hessian(self, w: Array) -> Array:
        (slope, first, second), declared = self._inner.bounds.derivatives(w), self.to_declared(w)
        through_map = self._inner._gradient(declared[None])[0] * slope * first + second
        return self._inner._hessian(declared) * np.outer(slope, slope) + np.diag(through_map)

    def gauss_newton(self, w: Array) -> Array:
        slope, first, second = self._inner.bounds.derivatives(w)
        # At a mode the declared gradient times g′ is −first, which turns the map's own curvature into this.
        return self._inner.gauss_newton(self.to_declared(w)) * np.outer(slope, slope) + np.diag(first**2 - second)

    def explain(self, w: Array) -> None:
        self._inner.explain(self.to_declared(w))

    def prior(self) -> Density | None:
        inner = self._inner.prior()
        return inner and inner.unconstrained()

    def log_prior_mass(self) -> float | None:
        return self._inner.log_prior_mass()

    def why_no_optimum(self, w: Array | None) -> str | None:
        return self._inner.why_no_optimum(None if w is None else self.to_declared(w))

    def smoothed(self, width: float) -> Density | None:
        inner = self._inner.smoothed(width)
        return inner and inner.unconstrained()
