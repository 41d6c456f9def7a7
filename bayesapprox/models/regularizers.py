"""Regularizers H(w). The prior is exp(−H), raised to whatever power the tempering convention gives it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from bayesapprox.core.calls import fill
from bayesapprox.core.labels import by_name, labels_of
from bayesapprox.core.space import Space
from bayesapprox.core.user import UserFunction
from bayesapprox.models.recorded import Recorded
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.partition.line import Line


class Regularizer(Recorded, ABC):
    """H(w). Regularizers add with `+`, to each other, to functions and to SciPy distributions.

    The attributes and methods below `bind` are for a bound copy; `W` is (k, d). Only `hessian` builds a d × d array:
    with many weights, use `gradient`, or the diagonal that `quadratic` gives.
    """

    space: Space
    #: Whether it has `gradient` and `hessian`. Both leave out the L1 part.
    has_gradient = True
    batched = True
    convex = True
    smooth = True
    #: Whether `terms` is defined: H is a sum of one function for each weight.
    separable = True

    def bind(self, space: Space) -> Self:
        """A copy for these weights, whose own `space` are confined to the prior's support."""
        bound = copy.copy(self)
        bound.space = space
        bound._bind(len(space))
        return bound

    def _bind(self, d: int) -> None:
        """Check the sizes of its parameters."""

    def __add__(self, other: Any) -> "Sum":
        return Sum(self, as_regularizer(other))

    def __radd__(self, other: Any) -> "Regularizer":
        return self if isinstance(other, int) and other == 0 else Sum(as_regularizer(other), self)

    def __call__(self, W: Array) -> Array:
        """H, (k,)."""
        return self.terms(W).sum(1)

    def terms(self, W: Array) -> Array:
        """Each weight's share of H, (k, d)."""
        raise NotImplementedError

    def gradient(self, W: Array) -> Array:
        return np.zeros(W.shape)

    def hessian(self, w: Array) -> Array:
        return np.zeros((len(w), len(w)))

    @property
    @abstractmethod
    def flat(self) -> Array:
        """Which weights it is known to ignore, (d,)."""

    @property
    def l1(self) -> Array:
        """The strength (d,) of its part Σ strength · |w|."""
        return np.zeros(len(self.space))

    @property
    def quadratic(self) -> tuple[Array, Array, float] | None:
        """Strength, center and constant, if H = ½ Σ strength · (w − center)² + constant."""
        return None

    def check(self, w: Array) -> None:
        """Raise a ValueError that says why H is undefined at w, if it is."""

    def log_z(self, power: float, bounds: Bounds) -> float | None:
        """log Z_H = log ∫exp(−power · H) over the bounds: +∞ if the prior is improper, None if it takes sampling."""
        if (self.flat & ~bounds.interval).any():
            return np.inf
        if not self.separable:
            return None

        def integrals(columns: Array) -> float:
            """Of weights with the same bounds, all at once: one at a time would cost d² terms."""

            def energy(index: Array, values: Array) -> Array:
                # A weight may be asked for several times over, and each repeat needs rows of W to itself.
                repeat = np.arange(len(index)) - np.searchsorted(index, index)
                W = np.tile(self.space.init, (repeat.max() + 1, values.shape[1], 1))
                W[repeat, :, columns[index]] = values
                return power * self.terms(W.reshape(-1, W.shape[2])).reshape(W.shape)[repeat, :, columns[index]]

            low, high = bounds.low[columns[0]], bounds.high[columns[0]]
            return Line(energy, self.space.init[columns], 1.0, low, high).log_z().sum()

        kinds = np.unique(np.c_[bounds.low, bounds.high], axis=0, return_inverse=True)[1].ravel()
        return sum(integrals(np.flatnonzero(kinds == kind)) for kind in range(kinds.max() + 1))


def _numbers(values: Any, name: str, least: float = -np.inf) -> Any:
    """A checked copy. One with labels keeps them until the weights' names are known."""
    numbers = finite_array(list(values.values()) if isinstance(values, Mapping) else values, name)
    if (numbers < least).any():
        raise ValueError(f"{name} must be {least:g} or more, got {values!r}.")
    return copy.deepcopy(values) if labels_of(values) or hasattr(values, "columns") else numbers


def _one_a_weight(given: Any, space: Space, name: str) -> Array:
    values = finite_array(by_name(given, space.names, name), name)
    if values.shape not in ((), (len(space),)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {len(space)} weights "
            f"({', '.join(space.names[:8])}{', …' * (len(space) > 8)}), but has shape {values.shape}."
        )
    return np.full(len(space), values)


def _plain(values: Any) -> Any:
    return (
        values.to_dict() if hasattr(values, "to_dict") else values if isinstance(values, Mapping) else values.tolist()
    )


class Ridge(Regularizer):
    """H = ½ Σ strength · (w − center)²: at β = 1, a Gaussian prior with sd 1/√strength.

    `strength` and `center` are numbers, or one a weight: in order, or by name in a Series or a dict. A strength of 0
    leaves a weight free. With `relative=True`, for a model that learns its noise, the sd is noise/√strength, which
    makes least squares conjugate.
    """

    def __init__(self, strength: Any, center: Any = 0.0, *, relative: bool = False) -> None:
        self.strength = _numbers(strength, "Ridge's strength", 0)
        self.center = _numbers(center, "Ridge's center")
        self.relative = bool(relative)

    def _bind(self, d: int) -> None:
        if self.relative:
            raise ValueError('Ridge(relative=True) scales with a learned noise: pass noise="learn" to the model.')
        self.strength = _one_a_weight(self.strength, self.space, "Ridge's strength")
        self.center = _one_a_weight(self.center, self.space, "Ridge's center")

    def __call__(self, W: Array) -> Array:
        return np.square(W - self.center) @ self.strength / 2

    def terms(self, W: Array) -> Array:
        return self.strength / 2 * np.square(W - self.center)

    def gradient(self, W: Array) -> Array:
        return self.strength * (W - self.center)

    def hessian(self, w: Array) -> Array:
        return np.diag(self.strength)

    @property
    def flat(self) -> Array:
        return self.strength == 0

    @property
    def quadratic(self) -> tuple[Array, Array, float]:
        return self.strength, self.center, 0.0

    def log_z(self, power: float, bounds: Bounds) -> float:
        flat = self.flat
        held = ~self.flat
        precision = np.sqrt(power * self.strength[held])
        a, b = (precision * (end - self.center)[held] for end in (bounds.low, bounds.high))
        # Mirrored into the lower tail, where log Φ keeps its digits.
        lower = log_ndtr(np.where(a > 0, -b, a))
        upper = log_ndtr(np.where(a > 0, -a, b))
        inside = upper + np.log1p(-np.exp(lower - upper))
        return np.log(bounds.high - bounds.low)[flat].sum() + (np.log(np.sqrt(2 * np.pi) / precision) + inside).sum()

    def __repr__(self) -> str:
        return f"Ridge({_plain(self.strength)}, center={_plain(self.center)})"


class Lasso(Regularizer):
    """H = Σ strength · |w|, with one strength or one a weight. Its MAP has exact zeros."""

    def __init__(self, strength: Any) -> None:
        self.strength = _numbers(strength, "Lasso's strength", 0)

    def _bind(self, d: int) -> None:
        self.strength = _one_a_weight(self.strength, self.space, "Lasso's strength")

    def terms(self, W: Array) -> Array:
        return self.strength * np.abs(W)

    @property
    def flat(self) -> Array:
        return self.strength == 0

    @property
    def l1(self) -> Array:
        return self.strength

    def log_z(self, power: float, bounds: Bounds) -> float | None:
        if bounds or self.flat.any():
            return super().log_z(power, bounds)
        return np.log(2 / (power * self.strength)).sum()

    def __repr__(self) -> str:
        return f"Lasso({_plain(self.strength)})"


class Function(Regularizer):
    """The user's own H(w) -> float."""

    has_gradient = batched = convex = smooth = False

    def __init__(self, function: Callable[[Array], float]) -> None:
        self._function = UserFunction(function, "the regularizer H(w)")

    def _bind(self, d: int) -> None:
        self.separable = d == 1

    def __call__(self, W: Array) -> Array:
        return fill(np.empty(len(W)), self._function, W)

    def terms(self, W: Array) -> Array:
        return self(W)[:, None]

    @property
    def flat(self) -> Array:
        return np.zeros(len(self.space), bool)

    def check(self, w: Array) -> None:
        self._function.checked(w, [], self.space.names, [()])


class Distributions(Regularizer):
    """H = −Σ log pdf, for continuous SciPy distributions: one for all weights, or one (or None) for each."""

    has_gradient = convex = smooth = False

    def __init__(self, distributions: Any) -> None:
        self._given = copy.copy(distributions) if _is_listed(distributions) else distributions

    def _bind(self, d: int) -> None:
        self._given = by_name(self._given, self.space.names, "The regularizer")
        listed = isinstance(self._given, Sequence)
        if listed and len(self._given) != d:
            raise ValueError(f"Give one prior for each of the {d} weights {self.space.names}, got {len(self._given)}.")
        parts: list[tuple[slice, Any]] = [(slice(j, j + 1), p) for j, p in enumerate(self._given)] if listed else []
        self._parts = [(where, p) for where, p in parts or [(slice(None), self._given)] if p is not None]
        low = np.full(d, -np.inf)
        high = np.full(d, np.inf)
        middle = self.space.init.copy()
        for where, prior in self._parts:
            try:
                low[where], high[where] = prior.support()
                middle[where] = prior.median()
            except (AttributeError, TypeError, ValueError):
                middle[where] = np.nan
            if np.isnan(middle[where]).any() or not hasattr(prior, "logpdf"):
                raise ValueError(
                    "A prior must be a continuous SciPy distribution of one variable with valid parameters, such as "
                    f"scipy.stats.norm(0, 1), or None; got {prior!r}. For a joint prior p, pass the function "
                    "lambda w: -p.logpdf(w)."
                )
        start = np.where((self.space.init > low) & (self.space.init < high), self.space.init, middle)
        self.space = Space(self.space.names, start, self.space.bounds).within(Bounds(low, high))

    def terms(self, W: Array) -> Array:
        terms = np.zeros(W.shape)
        for where, prior in self._parts:
            terms[:, where] = -prior.logpdf(W[:, where])
        return terms

    @property
    def flat(self) -> Array:
        flat = np.ones(len(self.space), bool)
        for where, _ in self._parts:
            flat[where] = False
        return flat


class Sum(Regularizer):
    """H₁ + H₂ + …"""

    def __init__(self, *parts: Regularizer) -> None:
        self.parts: list[Regularizer] = [
            term for part in parts for term in (part.parts if isinstance(part, Sum) else [part])
        ]

    def _bind(self, d: int) -> None:
        bound = []
        for part in self.parts:
            bound.append(part.bind(self.space))
            self.space = bound[-1].space
        self.parts = bound
        for quality in ("has_gradient", "batched", "convex", "smooth", "separable"):
            setattr(self, quality, all(getattr(part, quality) for part in bound))

    def __call__(self, W: Array) -> Array:
        return np.sum([part(W) for part in self.parts], axis=0)

    def terms(self, W: Array) -> Array:
        return np.sum([part.terms(W) for part in self.parts], axis=0)

    def gradient(self, W: Array) -> Array:
        return np.sum([part.gradient(W) for part in self.parts], axis=0)

    def hessian(self, w: Array) -> Array:
        return np.sum([part.hessian(w) for part in self.parts], axis=0)

    @property
    def flat(self) -> Array:
        return np.all([part.flat for part in self.parts], axis=0)

    @property
    def l1(self) -> Array:
        return np.sum([part.l1 for part in self.parts], axis=0)

    @property
    def quadratic(self) -> tuple[Array, Array, float] | None:
        forms = [form for part in self.parts if (form := part.quadratic)]
        if len(forms) < len(self.parts):
            return None
        strength = np.sum([s for s, _, _ in forms], axis=0)
        center = np.sum([s * c for s, c, _ in forms], axis=0) / np.where(strength > 0, strength, 1)
        return strength, center, self(center[None])[0]

    def check(self, w: Array) -> None:
        for part in self.parts:
            part.check(w)


def _is_listed(priors: Any) -> bool:
    return isinstance(priors, list | tuple | Mapping) or hasattr(priors, "iloc")


def as_regularizer(given: Any) -> Regularizer:
    """Whatever a user may pass as `regularizer`. None is a Ridge of strength 0, the flat prior."""
    if given is None:
        return Ridge(0.0)
    if isinstance(given, Regularizer):
        return given
    if hasattr(given, "logpdf") or _is_listed(given):
        return Distributions(given)
    if callable(given) and not isinstance(given, type):
        return Function(given)
    raise ValueError(
        "regularizer must be Ridge(strength), Lasso(strength), a function H(w), a SciPy distribution or a list of "
        f"them, a sum of these, or None; got {given!r}."
    )
