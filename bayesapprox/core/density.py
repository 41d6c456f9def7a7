"""A log density over weights, with its derivatives and bounds. This is all that a method sees."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

import numpy as np

from bayesapprox.core.findings import Findings
from bayesapprox.core.meter import Meter
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.core.traced import Traced
from bayesapprox.core.user import BOUNDS_HINT
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, finite_array, first_few, one_of, positive, show
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.transforms import Transform


class Density(ABC):
    """An immutable, unnormalised log density. A subclass gives `space` and `_evaluate`.

    `log_density`, `gradient` and `hessian` check their argument and take one point or a batch. Inside the package,
    `values`, `gradients` and `hessian_at` do the same work unchecked. Whatever else it can do is in `capabilities`.
    """

    space: Space
    beta = 1.0
    tempering = "posterior"
    #: The conventions under which it can be tempered.
    temperings: tuple[str, ...] = ("posterior",)
    #: Only a `metered` copy keeps accounts, so the user's own density can be shared between threads.
    _meter: Meter | None = None
    _findings: Findings | None = None
    _unmetered: Any = None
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
    #: Why it has no predictive, unless it `Predicts`.
    no_predictive: str | None = "it has no model of y"
    #: Why it has no evidence, and why its likelihood cannot be tempered, if that is so.
    no_evidence: str | None = None
    no_tempering: str | None = None
    #: The `variables` that are drawn at random given the weights, as Stan's `_rng` quantities are.
    random_variables: Collection[str] = ()
    #: Those that a fit's summary lists after the weights.
    summarised_variables: Collection[str] = ()
    #: The scatter of its values about a smooth function, on a copy whose finite differences should allow for it.
    noise = 0.0

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable. Use .at(beta), or build another.")

    def _set(self, **values: Any) -> Self:
        vars(self).update(values)
        return self

    def _with(self, **values: Any) -> Self:
        return copy.copy(self)._set(**{"_unmetered": None, **values})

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
    def meter(self) -> Meter:
        return self._meter or Meter()

    @property
    def findings(self) -> Findings:
        return self._findings or Findings()

    @property
    def temperatures(self) -> Temperatures:
        """β inside G, the likelihood's power, and the prior's."""
        return Temperatures.of(self.beta, self.tempering)

    def at(self, beta: float, *, tempering: str | None = None) -> Self:
        """The same density at another β, and under another convention if `tempering` is given."""
        tempering = one_of(self.tempering if tempering is None else tempering, self.temperings, "tempering")
        return self._with(beta=positive(beta, "beta"), tempering=tempering)

    def with_data(self, /, **named: Any) -> "Density":
        """The same model and β on other data. What is not named stays, and this density is unchanged."""
        raise ValueError(f"A {type(self).__name__} holds no data that can be replaced. Build another.")

    def describe(self) -> list[str]:
        """Sentences on any choices that were made in building it."""
        return []

    def variables(self, W: Array) -> dict[str, Array]:
        """What the user calls by name, at weights (k, d): each (k, *shape)."""
        return self.space.split(W)

    def named_variables(self, W: Array, names: Collection[str]) -> dict[str, Array]:
        """At least those of `variables` that are in `names`. A density may spare itself the work of the others."""
        return self.variables(W)

    def main_variables(self, W: Array) -> dict[str, Array]:
        """Those of `variables` that are judged and reported when the user names none."""
        return self.variables(W)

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

    def unconstrained(self, *, jacobian: bool = True) -> "Density":
        """The same distribution in coordinates without constraints. Without the `jacobian`, it keeps its maximum."""
        return Unconstrained(self, jacobian) if self.space.constrained else self

    def _points(self, w: Any) -> tuple[Array, tuple[int, ...]]:
        given, d = np.atleast_1d(finite_array(w, "w")), len(self.space)
        if given.ndim > 2 or given.shape[-1] != d or not given.size:
            raise ValueError(f"w must have shape ({d},) or (k, {d}), but has shape {given.shape}.")
        return given.reshape(-1, d), given.shape[:-1]

    def _derivative(self, function: Callable[[Array], Array], w: Any) -> Array:
        W, shape = self._points(w)
        values = function(W)
        undefined = ~np.isfinite(values).reshape(len(W), -1).all(1) | ~self.space.transform.contains(W)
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
        if not self.space.constrained or (inside := self.space.transform.contains(W)).all():
            values = self._evaluate(W)
        else:
            values = np.full(len(W), -np.inf)
            if inside.any():
                values[inside] = self._evaluate(W[inside])
        if self._findings and (undefined := np.isnan(values)).any():
            self._findings.undefined.append(self.to_declared(W[undefined]))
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
        smooth = [derivatives.gradient_and_steps(self._without_l1, w, self.bounds, self.noise)[0] for w in W]
        return np.array(smooth) - self.l1 * np.sign(W)

    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        """Both at once, for a density that gets its value free with its gradient. Where the value is −∞, the gradient
        means nothing."""
        values, gradients = self.values(W), np.zeros(W.shape)
        if (possible := values > -np.inf).any():
            gradients[possible] = self.gradients(W[possible])
        return values, gradients

    @np.errstate(all="ignore")
    def hessian_at(self, w: Array) -> Array:
        """The Hessian, (d,) → (d, d)."""
        if self.has_hessian:
            self.meter.charge(len(w) if self.has_gradient else (4 * len(w) + 3) * self._gradient_cost)
            return self._hessian(w)
        if not self.has_gradient:
            return derivatives.hessian(self._without_l1, w, self.bounds, self.noise)
        steps = derivatives.gradient_and_steps(self._without_l1, w, self.bounds, self.noise)[1]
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

    def metered(self, limit: float = np.inf, findings: Findings | None = None) -> Self:
        """A working copy with a meter of its own, which refuses work beyond `limit`. It keeps any findings so far."""
        if not self._meter:
            Traced.distrust_all()
        return self._with(_meter=Meter(limit), _findings=findings or self.findings, _unmetered=self.unmetered())

    def unmetered(self) -> Self:
        """The density of which this is a working copy."""
        return self._unmetered or (self._with(_meter=None, _findings=None) if self._meter else self)

    @property
    def declared(self) -> "Density":
        """This density in the coordinates that the user declared."""
        return self

    def to_declared(self, W: Array) -> Array:
        return W

    def from_declared(self, W: Array) -> Array:
        return W


def check_data_names(named: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuse a name given to `with_data` that is not `known`. `what` says what the known names are."""
    for name in named:
        if name not in known:
            listed = f"They are {first_few(map(repr, known), 20)}." if known else "There are none."
            raise ValueError(f"The new data have {name!r}, which is not among {what}. {listed}")


class Unconstrained(Density):
    """A constrained density in u, where w = g(u): its value at g(u) plus log |det g′(u)|, which β never multiplies.

    Without the `jacobian`, its maximum is that of the declared density.
    """

    _inner: Density
    _jacobian: bool
    _map: Transform

    def __init__(self, inner: Density, jacobian: bool = True) -> None:
        start = inner.space.transform.unconstrain(inner.space.init)
        names = inner.names if len(start) == len(inner.names) else tuple(f"u{j}" for j in range(len(start)))
        shared = "_meter", "_findings", "beta", "tempering", "has_gradient", "has_hessian", "batched", "roughness"
        self._set(_inner=inner, _jacobian=jacobian, _map=inner.space.transform)
        self._set(space=Space(names, start, Bounds.free(len(start))), **{name: getattr(inner, name) for name in shared})
        # The map carries a log-concave density to one that is often not, and an L1 kink to an unknown place.
        self._set(smooth=inner.smooth and np.count_nonzero(inner.l1) == np.count_nonzero(self.l1))

    @property
    def declared(self) -> Density:
        return self._inner

    def to_declared(self, W: Array) -> Array:
        return self._map.constrain(W)

    def from_declared(self, W: Array) -> Array:
        return self._map.unconstrain(W)

    def around(self, declared: Density) -> "Unconstrained":
        """Another density over the same weights, in these coordinates."""
        return type(self)(declared, self._jacobian)

    def at(self, beta: float, *, tempering: str | None = None) -> Any:
        return self.around(self._inner.at(beta, tempering=tempering))

    def with_data(self, /, **named: Any) -> Density:
        return self._inner.with_data(**named).unconstrained(jacobian=self._jacobian)

    def metered(self, limit: float = np.inf, findings: Findings | None = None) -> Any:
        return self.around(self._inner.metered(limit, findings))

    def unmetered(self) -> Any:
        return self.around(self._inner.unmetered())

    @property
    def l1(self) -> Array:
        space = self._inner.space
        return np.zeros(len(self.space)) if space.blocks else np.where(space.bounds.bounded, 0, self._inner.l1)

    def _evaluate(self, W: Array) -> Array:
        declared, bounds = self.to_declared(W), self._inner.bounds
        inside = ((declared > bounds.low) & (declared < bounds.high)).all(1)  # far out, g(u) rounds onto a bound
        if inside.all():
            return self._inner._evaluate(declared) + self._jacobian * self._map.log_jacobian(W)
        values = np.full(len(W), -np.inf)
        if inside.any():
            values[inside] = self._evaluate(W[inside])
        return values

    def _gradient(self, W: Array) -> Array:
        inner = self._inner._gradient(self.to_declared(W))
        return self._map.pullback(W, inner) + self._jacobian * self._map.log_jacobian_gradient(W)

    @np.errstate(all="ignore")
    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        declared, bounds = self.to_declared(W), self._inner.bounds
        if not (self.has_gradient and ((declared > bounds.low) & (declared < bounds.high)).all()):
            return super().values_and_gradients(W)
        values, gradients = self._inner.values_and_gradients(declared)
        return (
            values + self._jacobian * self._map.log_jacobian(W),
            self._map.pullback(W, gradients) + self._jacobian * self._map.log_jacobian_gradient(W),
        )

    def _hessian(self, w: Array) -> Array:
        declared = self.to_declared(w)
        return self.pulled_back(w, self._inner._hessian(declared), self._inner._gradient(declared[None])[0])

    def pulled_back(self, u: Array, hessian: Array, gradient: Array | None = None) -> Array:
        """A Hessian in the declared coordinates, carried to these. Without its `gradient`, u is taken for a mode."""
        J = self._map.pullback(np.tile(u, (len(hessian), 1)), np.eye(len(hessian)))
        if gradient is None:
            size = np.abs(J).max(1)
            gradient = np.linalg.lstsq(J.T / size, -self._map.log_jacobian_gradient(u))[0] / size
        return J.T @ hessian @ J + self._map.hessian(u, gradient, self._jacobian)

    def explain(self, w: Array) -> None:
        self._inner.explain(self.to_declared(w))
